"""Decisions to a finished set, from no labels, for teams of scripted annotators; and how good the forecasts were.

An archive has the arrays features and labels. A folder has a folder of images for each class, and goes through
`Campaign.from_images` with its classes listed. The team `real` needs an archive that also has `classes` and `votes`,
which counts the votes that people gave each image for each class, as CIFAR-10H does.
"""

import argparse
from pathlib import Path

import numpy as np
from photos import Photos
from pools import print_header, print_row

from rsel_backend import Campaign
from rsel_backend.evaluation.team import Annotator, SimulatedTeam
from rsel_backend.labels.answer import OneClass

ACCURACY = 0.95
SLIPS = {"perfect": [0, 0, 0], "careful": [0.03] * 3, "mixed": [0.02, 0.08, 0.03], "hasty": [0.1] * 3, "alone": [0.08]}


class RecordedTeam(SimulatedTeam):
    """Each answer is drawn from the votes that people gave the image, so that hard images stay hard."""

    def __init__(self, truth: np.ndarray, classes: np.ndarray, votes: np.ndarray, seed: int) -> None:
        super().__init__(truth, [Annotator()] * 5, seed)
        self._names, self._shares = classes, votes / votes.sum(axis=1, keepdims=True)

    def answers(self, rows: np.ndarray, name: str) -> list[OneClass]:
        self.n_decisions += len(rows)
        return [OneClass(str(self._rng.choice(self._names, p=self._shares[row]))) for row in rows]


def scripted_team(name: str, truth: np.ndarray, seed: int) -> SimulatedTeam:
    """The last person of the team `mixed` also takes the two commonest classes for each other, half of the time."""
    annotators = [Annotator(p_slip) for p_slip in SLIPS[name]]
    if name == "mixed":
        classes, sizes = np.unique(truth, return_counts=True)
        annotators[-1] = annotators[-1]._replace(confused=tuple(classes[np.argsort(-sizes)[:2]]), p_confused=0.5)
    return SimulatedTeam(truth, annotators, seed)


def start(source: Photos | Path, n_rows: int | None, name: str, seed: int) -> tuple[Campaign, SimulatedTeam]:
    if isinstance(source, Photos):
        return source.campaign(seed=seed), scripted_team(name, source.truth, seed)
    with np.load(source) as data:
        rows = np.sort(np.random.default_rng(seed).permutation(len(data["labels"]))[:n_rows])
        campaign, truth = (
            Campaign(data["features"][rows].astype(np.float32), seed=seed),
            data["labels"][rows].astype(str),
        )
        if name == "real":
            return campaign, RecordedTeam(truth, data["classes"], data["votes"][rows].astype(float), seed)
    return campaign, scripted_team(name, truth, seed)


def run(campaign: Campaign, team: SimulatedTeam) -> tuple[list[float], np.ndarray]:
    """Return the rows, decisions, share right and whether it is proven; and three forecasts, each over the truth."""
    plan = campaign.finish(ACCURACY)
    forecasts = {made: plan.forecast() for made in team.follow(campaign, plan, max(20, len(campaign) // 100))}
    total = team.n_decisions
    moments = [min(forecasts, key=lambda made: abs(made - share * total)) for share in (0.25, 0.5, 0.75)]
    ratios = np.array([np.divide(forecasts[made], max(total - made, 1)) for made in moments])
    return [len(campaign), total, 100 * team.accuracy(plan), plan.proven], ratios


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("sources", nargs="+", type=Path, help="archives or folders")
    options.add_argument("--teams", nargs="+", choices=[*SLIPS, "real"], default=["perfect"])
    options.add_argument("--rows", type=int, help="of each archive")
    options.add_argument("--seeds", type=int, default=5)
    arguments = options.parse_args()
    print_header(
        ["", "Team", "Rows", "Decisions", "Least right", "Proven", "Forecast within a quarter", "In its range"]
    )
    for path in arguments.sources:
        source = Photos(path) if path.is_dir() else path
        for name in arguments.teams:
            runs = [run(*start(source, arguments.rows, name, seed)) for seed in range(arguments.seeds)]
            n_rows, decisions, right, proven = np.array([figures for figures, _ in runs]).T
            middle, low, high = np.concatenate([ratios for _, ratios in runs]).T
            hits = proven > 0, abs(middle - 1) <= 0.25, (low <= 1) & (high >= 1)
            counts = (f"{each.sum()} of {len(each)}" for each in hits)
            print_row([path.stem, name, f"{n_rows[0]:,.0f}", f"{decisions.mean():,.0f}", right.min(), *counts])


if __name__ == "__main__":
    main()
