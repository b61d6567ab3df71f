"""Whether releases keep their promise when a new class and a darker camera arrive.

A run finishes up to 1,500 photos, and then again after each of five arrivals of 200. Forty of the third are of a class
that the set has lacked, and forty of the fourth are darkened. The annotator is never wrong.
"""

import argparse
from pathlib import Path

import numpy as np
from drift import N_ARRIVALS, N_CHANGED, N_DARKENED, N_PROVEN, STRONG, Photos
from pools import print_header, print_row

from rsel_backend import Campaign
from rsel_backend.evaluation.team import SimulatedTeam

N_RELEASES, NEW_CLASS_IN, DARKER_IN = 6, 3, 4
ACCURACY, BATCH_SIZE = 0.95, 20


def lots(photos: Photos, rng: np.random.Generator) -> list[tuple[np.ndarray, np.ndarray]]:
    """The first set and each arrival: its rows of features, and those of the photos that they were made from."""
    names, sizes = np.unique(photos.truth, return_counts=True)
    lacking = np.flatnonzero(photos.truth == rng.choice(names[sizes >= N_CHANGED]))
    darkened = rng.permutation(np.setdiff1d(np.arange(N_DARKENED), lacking))[:N_CHANGED]
    usual = rng.permutation(np.setdiff1d(np.arange(len(photos.truth)), [*lacking, *darkened])).tolist()
    changed, found = {NEW_CLASS_IN: rng.permutation(lacking)[:N_CHANGED], DARKER_IN: darkened}, []
    for number in range(1, N_RELEASES):
        own = changed.get(number, lacking[:0])
        originals = np.append(own, [usual.pop() for _ in range(N_ARRIVALS - len(own))])
        rows = originals + photos.first_dark[STRONG] * np.isin(originals, darkened)
        found.append((rows, originals))
    return [(np.array(usual[:N_PROVEN]),) * 2, *found]


def run(photos: Photos, seed: int) -> list[tuple[int, float]]:
    """Return each release's decisions, and the share of its labels that are truly right."""
    (first, *arrivals), results = lots(photos, np.random.default_rng(seed)), []
    campaign, truth = Campaign(photos.features[first[0]], seed=seed), photos.truth[first[1]]
    for rows, originals in [(None, None), *arrivals]:
        if rows is not None:
            campaign.add(photos.features[rows])
            truth = np.append(truth, photos.truth[originals])
        team, plan = SimulatedTeam(truth), campaign.finish(ACCURACY)
        list(team.follow(campaign, plan, BATCH_SIZE))
        assert plan.proven
        results.append((team.n_decisions, team.accuracy(plan)))
    return results


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folders", nargs="+", type=Path)
    options.add_argument("--runs", type=int, default=10)
    arguments = options.parse_args()
    print_header(["", "Releases under 95%", "Lowest", "First release", *(f"Arrival {n}" for n in range(1, N_RELEASES))])
    for photos in map(Photos, arguments.folders):
        decisions, right = np.moveaxis([run(photos, seed) for seed in range(arguments.runs)], 2, 0)
        under = f"{(right < ACCURACY).sum()} of {right.size}"
        print_row([photos.name, under, f"{right.min():.1%}", *(f"{each:,.0f}" for each in decisions.mean(axis=0))])


if __name__ == "__main__":
    main()
