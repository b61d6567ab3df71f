"""The figure of a simulation, in the shape of a slide."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from rsel_backend.evaluation.simulation import OURS, PLAIN, RANDOM, Curve

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = {OURS: "#D55E00", RANDOM: "#0072B2", PLAIN: "#777777"}
NAMES = {OURS: "rsel", RANDOM: "Random picks, rsel's pre-labels", PLAIN: "Random picks, plain classifier"}


def draw(
    curves: Mapping[str, Curve],
    n_classes: int,
    headline: str,
    caption: str,
    file: Path,
    measure: str,
    found: str = "Classes found",
) -> None:
    """Lines are means over the seeds, and bands run from the worst seed to the best."""
    figure = Figure(figsize=(12.8, 7.2), layout="constrained")
    figure.get_layout_engine().set(w_pad=0.3, h_pad=0.15)  # type: ignore[call-arg, union-attr]
    accuracy, classes = figure.subplots(1, 2, width_ratios=(3, 2))
    n_rounds = len(curves[OURS].n_labels)
    for method, curve in curves.items():
        counts, colour = curve.n_labels[:n_rounds], COLOURS[method]
        panels = [(accuracy, curve.accuracy)] + [(classes, curve.n_classes)] * (method != PLAIN)
        for panel, table in panels:
            values = table[:, :n_rounds]
            style = {"linewidth": 3.5, "zorder": 3} if method == OURS else {"linewidth": 2}
            panel.plot(counts, values.mean(axis=0), "o-", color=colour, label=NAMES[method], **style)
            panel.fill_between(counts, values.min(axis=0), values.max(axis=0), color=colour, alpha=0.13, linewidth=0)
    for panel, title in ((accuracy, measure), (classes, f"{found}, of {n_classes}")):
        panel.set_title(title, loc="left", fontsize=16)
        panel.set_xlabel("Images labelled", fontsize=14)
        panel.tick_params(labelsize=13)
        panel.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(axis="y", alpha=0.3)
    accuracy.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    accuracy.yaxis.set_major_formatter(PercentFormatter(1))
    accuracy.legend(frameon=False, fontsize=14, loc="lower right")
    classes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    classes.set_ylim(0, n_classes * 1.04)
    figure.suptitle(headline, x=0.025, ha="left", fontsize=18, weight="bold", parse_math=False)
    figure.supxlabel(caption, x=0.025, ha="left", fontsize=12, color="#555555", parse_math=False)
    figure.savefig(file, dpi=150)
