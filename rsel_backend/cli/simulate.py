"""`rsel simulate`."""

import re
from collections.abc import Collection
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean

import numpy as np
import typer

from rsel_backend.api.campaign import Campaign
from rsel_backend.cli.folder_campaign import FolderCampaigns
from rsel_backend.cli.folder_flags import SimulateFlags
from rsel_backend.cli.inputs import ImageSet
from rsel_backend.cli.text import note, printable, split_list
from rsel_backend.core.certify.proof import check_share
from rsel_backend.errors import InputError, RselError
from rsel_backend.evaluation import simulation
from rsel_backend.evaluation.simulation import Curve
from rsel_backend.evaluation.team import PERFECT, Annotator
from rsel_backend.files import atomic, write_bytes
from rsel_backend.kinds.from_pixels import Pixels
from rsel_backend.kinds.registry import kind_named
from rsel_backend.progress import Bar
from rsel_backend.service.settings import load_settings
from rsel_backend.text import count, csv_bytes, first_few, percent

SMALL_GAP = 0.02
CSV_HEADER = ("method", "seed", "labels", "accuracy", "classes_found")
_RATE = r"\d*\.?\d+ ?%?"
_ANNOTATOR = re.compile(rf"(?P<slip>{_RATE})(?: *:(?P<pair>.+?)(?:: *(?P<confused>{_RATE}))?)?")


def simulate(flags: SimulateFlags) -> None:
    check_share(flags.accuracy, "accuracy")
    table_file, plot_file = _output_files(flags.output)
    image_set = ImageSet(flags.images, kind_named(flags.kind))
    is_slow, wording = image_set.kind.learner_type.needs_job, image_set.kind.presenter.wording
    rounds, seeds = flags.rounds or (3 if is_slow else 8), flags.seeds or (1 if is_slow else 3)
    for flag, is_given in (("--team", flags.team is not None), ("--arrivals", flags.arrivals)):
        if is_given and (is_slow or not flags.finish):
            reason = f"no set of {flags.kind} is finished here" if is_slow else "--no-finish leaves that out"
            raise InputError(f"{flag} is about finishing the set, and {reason}: leave out {flag}")
    features, truth, read = image_set.labelled(flags.labels, flags.encoder)
    n_classes = len(classes := {name for label in set(truth) for name in label.classes})
    team = PERFECT if flags.team is None else [_annotator(each, classes) for each in split_list(flags.team) or [""]]
    batch_size, pool_size = flags.batch_size, min(flags.pool_size, len(truth))
    sizes = range(pool_size - flags.arrivals * flags.arrival_size, pool_size + 1, flags.arrival_size)
    if sizes[0] < 2:
        raise InputError(
            f"{count(flags.arrivals, 'arrival')} of {flags.arrival_size:,} leave too few of the {pool_size:,} images "
            "to start with: give fewer --arrivals, or a smaller --arrival-size"
        )
    most = int(simulation.MOST_LABELLED * pool_size)
    if batch_size > most:
        raise InputError(
            f"a batch of {batch_size} leaves too few of {count(pool_size, 'image')} to measure accuracy on: "
            f"give more images, or a --batch-size of at most {most}"
        )
    if batch_size * rounds > most:
        rounds = most // batch_size
        note(f"Running {count(rounds, 'round')}, so that a fifth of the images is left to measure accuracy on")
    campaigns = FolderCampaigns(image_set, truth if is_slow else (), load_settings(encoder=flags.encoder))

    def start(rows: np.ndarray, seed: int) -> Campaign:
        """Start a campaign. It gets pixels only if its kind needs them, since jobs would add minutes to each run."""
        pixels = image_set.pixels([read[row] for row in rows], merge_copies=False) if is_slow else Pixels()
        # A scope of its own keeps the simulation from replacing the folder's detector.
        pixels = pixels._replace(scope=f"{pixels.scope} aside")
        return campaigns.start(features[rows], pixels, flags.selector.value, seed)

    settings = simulation.Replay(truth, start, batch_size, rounds, pool_size)
    run, n_points = partial(simulation.simulate, features, settings), settings.n_points
    if is_slow:
        note(f"This trains {2 * rounds * seeds} detectors, and each takes a minute or two.")
        run, n_points = partial(simulation.simulate_slowly, settings), 2 * rounds
    points: list[simulation.CurvePoint] = []
    with closing(campaigns), Bar("Simulating") as bar:
        for point in (point for seed in range(seeds) for point in run(seed)):
            points.append(point)
            bar.update(len(points), seeds * n_points)
    curves = {method: simulation.Curve.of(points, method) for method in dict.fromkeys(each.method for each in points)}
    caption = (
        f"{printable(flags.images.resolve().name)[:60]}: {pool_size:,} images in {n_classes:,} {wording.plural}, "
        f"batches of {batch_size}, mean of {count(seeds, 'run')}."
    )
    found = f"{wording.plural.title()} found"
    headline, savings = _savings(wording.score, *curves.values())
    typer.echo("\n".join([caption, "", *_table(wording.measure, found, *curves.values()), "", *savings]))
    write_bytes(table_file, csv_bytes(CSV_HEADER, (each._replace(accuracy=round(each.accuracy, 4)) for each in points)))
    from rsel_backend.evaluation.plot import draw  # This needs matplotlib, which is an optional extra.

    caption += " Bands run from the worst run to the best."
    with atomic(plot_file) as file:
        draw(curves, n_classes, headline, caption, file, wording.measure, found)
    note(f"Wrote {table_file} and {plot_file}")
    if flags.finish and not is_slow:
        grown = []
        for seed in range(seeds):
            with Bar(f"Finishing the set, run {seed + 1} of {seeds}") as bar:
                report = partial(bar.update, total=pool_size)
                grown.append(list(simulation.finish(features, settings, sizes, team, seed, flags.accuracy, report)))
        lines = _finished([run[0].extended for run in grown], flags.accuracy, sizes[0], wording.score)
        for line in [*lines, *(_growth(grown, sizes) if flags.arrivals else ())]:
            typer.echo(printable(line))


def _annotator(text: str, classes: Collection[str]) -> Annotator:
    """Read one part of --team, such as 0.08, 0.08:cat/dog or 0.08:cat/dog:0.5."""
    parts = _ANNOTATOR.fullmatch(text)
    given = [parts["slip"], parts["confused"]] if parts else []
    rates = [float(each.rstrip("%")) / (100 if "%" in each else 1) for each in given if each]
    if not parts or max(rates) > 1:
        raise InputError(
            f"--team has {text!r}: give each annotator's rate of slips from 0 to 1, as in 0.02,0.08:cat/dog,0.03"
        )
    if (pair := parts["pair"]) is None:
        return Annotator(rates[0])
    # A class's name can contain "/" too, so every place to split is tried.
    for names in ((pair[:at].strip(), pair[at + 1 :].strip()) for at, sign in enumerate(pair) if sign == "/"):
        if len(set(names).intersection(classes)) == 2:
            return Annotator(rates[0], names, *rates[1:])
    raise InputError(f"--team has {pair!r}: give two of these classes, as A/B: {first_few(sorted(classes), 20)}")


def _finished(runs: list[simulation.Finished], accuracy: float, pool_size: int, score: str) -> list[str]:
    proven, stuck = ([each for each in runs if bool(each.why_unproven) is failed] for failed in (False, True))

    def effort(own: list[simulation.Finished]) -> str:
        return count(round(fmean(each.n_decisions for each in own)), "decision")

    lines = [f"Proven {percent(accuracy)} {score} in {len(proven)} of {count(len(runs), 'run')}."]
    if proven:
        lines.append(
            f"A finished set takes {effort(proven)}; labelling all by hand takes {pool_size:,}, with no second look. "
            f"Against the true labels, it was {fmean(each.accuracy for each in proven):.1%} {score}, and "
            f"{min(each.accuracy for each in proven):.1%} in the worst run."
        )
    if stuck:
        right = fmean(each.accuracy for each in stuck)
        lines.append(
            f"With no proof, a run stopped after {effort(stuck)}, {right:.1%} {score}. {stuck[0].why_unproven}"
        )
    return lines


def _growth(runs: list[list[simulation.Release]], sizes: range) -> list[str]:
    lines = ["", f"{'Release':>7}{'Images':>8}{'Decisions':>11}{'Proven anew':>13}{'Least right':>13}{'Proven':>10}"]
    totals = np.zeros(2)
    for number, (size, own) in enumerate(zip(sizes, zip(*runs, strict=True), strict=True), 1):
        means = np.mean([[each.n_decisions for each in release] for release in own], axis=0)
        least, totals = min(each.extended.accuracy for each in own), totals + means * (number > 1)
        proven = f"{sum(not each.extended.why_unproven for each in own)} of {len(own)}"
        lines.append(f"{number:7}{size:8,}{means[0]:11,.0f}{means[1]:13,.0f}{least:13.1%}{proven:>10}")
    return [
        *lines,
        f"The arrivals take {count(round(totals[0]), 'decision')}. Proving the whole set anew each time, with people's "
        f"labels kept, takes {totals[1]:,.0f}.",
    ]


def _output_files(output: Path) -> tuple[Path, Path]:
    if find_spec("matplotlib") is None:
        raise RselError('the plot needs matplotlib. In the checkout of rsel-backend, run: pip install ".[plot]"')
    stem = output / "simulation" if output.is_dir() else output
    stem = stem.with_suffix("") if stem.suffix.lower() in (".csv", ".png") else stem
    if not stem.parent.is_dir():
        raise InputError(f"cannot write {output}: give a name in a folder that exists")
    table_file, header = Path(f"{stem}.csv"), csv_bytes(CSV_HEADER, [])
    if table_file.exists():
        with table_file.open("rb") as earlier:
            if earlier.read(len(header)) not in (header, b""):
                raise InputError(f"will not write over {table_file}, which is no simulation: give -o another name")
    return table_file, Path(f"{stem}.png")


def _table(measure: str, found: str, ours: Curve, random: Curve, plain: Curve | None = None) -> list[str]:
    title = "Random, plain" if plain else ""
    lines = [
        f"{'':15}{measure:^32}{found:>16}",
        f"{'Round':>5}{'Labels':>8}{'rsel':>8}{'Random':>9}{title:>16}{'rsel':>8}{'Random':>9}",
    ]
    for step, n_labels in enumerate(ours.n_labels):
        first, second = (curve.accuracy[:, step].mean() for curve in (ours, random))
        third = f"{plain.accuracy[:, step].mean():.1%}" if plain else ""
        found = f"{ours.n_classes[:, step].mean():8.1f}{random.n_classes[:, step].mean():9.1f}"
        lines.append(f"{step + 1:5}{n_labels:8,}{first:8.1%}{second:9.1%}{third:>16}{found}")
    return lines


def _savings(score: str, ours: Curve, random: Curve, plain: Curve | None = None) -> tuple[str, list[str]]:
    """Return a headline for the plot, and lines that state the labels saved against each random baseline."""
    accuracy = ours.accuracy[:, -1].mean()
    budget = ours.labels_to_reach(accuracy) or 0
    lines, needs = [f"rsel reached {accuracy:.1%} with {count(budget, 'label')}."], ""
    if plain is None:
        theirs, n_labels = random.accuracy[:, -1].mean(), ours.n_labels[-1]
        line = f"With {count(n_labels, 'label')}, rsel's picks reached {accuracy:.1%}, and random ones {theirs:.1%}."
        return f"{accuracy:.0%} {score} from {n_labels:,} labels; random picks give {theirs:.0%}", [line]
    for curve, how in ((random, "rsel's pre-labels"), (plain, "a plain classifier")):
        needed = curve.labels_to_reach(accuracy)
        needs = f"over {curve.n_labels[-1]:,}" if needed is None else f"{needed:,}"
        saved = (needed or curve.n_labels[-1]) - budget
        verdict = f"{count(saved, 'label')} saved" if saved > 0 else "no labels saved"
        if needed is None:
            verdict = f"over {verdict}" if saved > 0 else "the pool is too small to tell how many more"
        lines.append(f"Random picks with {how} need {needs}: {verdict}.")
    if (gap := accuracy - plain.accuracy[:, len(ours.n_labels) - 1].mean()) < SMALL_GAP:
        lines.append(
            f"At the last round the lead is only {100 * gap:.1f} points, so a few images can sway these counts."
        )
    return f"{accuracy:.0%} {score} from {budget:,} labels; random picks and a plain classifier need {needs}", lines
