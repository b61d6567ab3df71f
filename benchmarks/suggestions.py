"""Decisions that prove a set with flipped labels, when those come in as suggestions; and with no labels at all.

Each folder has a folder for each class. It uses both encoders, with no names and no tuning.
"""

import argparse
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import photos
from pools import print_header, print_row

from rsel_backend import Campaign
from rsel_backend.core.estimator import Dataset, Prelabels
from rsel_backend.core.select.selectors import Selector
from rsel_backend.labels.answer import OneClass

BATCH_SIZE = 20


class Suggested:
    """An estimator that runs a project's learner, which has these suggestions, on each new set of answers."""

    def __init__(self, pool: photos.Photos, given: dict[int, str]) -> None:
        fit = pool.campaign(named=False, tune=False).state.loop.fit
        fit.trained()
        self._learner, self._given = fit.learner, {row: OneClass(label) for row, label in given.items()}

    def fit(self, data: Dataset, selector: Selector) -> SimpleNamespace:
        learner = self._learner
        learner.follow(dict.fromkeys(learner.placed), list, data.answers)
        learner.train(suggestions=self._given)
        result = Prelabels.blank(data.n_rows)
        for row, prelabel in learner.estimate().prelabels.items():
            result.labels[row], result.confidence[row] = prelabel
        return SimpleNamespace(prelabels=result, pick=lambda *arguments: np.array(learner.propose(arguments[-1]).tasks))


def finish(campaign: Campaign, truth: np.ndarray, accuracy: float) -> tuple[int, float]:
    plan = campaign.finish(accuracy)
    while len(rows := plan.next(BATCH_SIZE)):
        campaign.label(rows, truth[rows])
    return len(campaign.labels), 100 * np.mean(plan.labels == truth)


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folders", nargs="+", type=Path)
    options.add_argument("--accuracy", type=float, default=0.98)
    options.add_argument("--flipped", type=float, default=0.1)
    options.add_argument("--images", type=int, default=1_100)
    options.add_argument("--seeds", type=int, default=3)
    arguments = options.parse_args()
    photos.POOL_SIZE = arguments.images
    print_header(["", "Right at the start", "Decisions", "Least right at the end", "Decisions with no labels"])
    for pool in map(photos.Photos, arguments.folders):
        classes, table = sorted(set(pool.truth)), []
        for seed in range(arguments.seeds):
            rng, given = np.random.default_rng(seed), dict(enumerate(pool.truth))
            for row in rng.permutation(len(given))[: round(arguments.flipped * len(given))].tolist():
                given[row] = str(rng.choice([each for each in classes if each != given[row]]))
            campaign = Campaign(pool.features, seed=seed)
            campaign.state.loop.estimator = Suggested(pool, given)
            first = 100 * np.mean(campaign.prelabel().labels == pool.truth)
            table.append((first, *finish(campaign, pool.truth, arguments.accuracy)))
        bare = finish(pool.campaign(named=False, tune=False), pool.truth, arguments.accuracy)
        first, decisions, right = np.array(table).T
        print_row([pool.name, first.mean(), ", ".join(f"{each:.0f}" for each in decisions), right.min(), bare[0]])


if __name__ == "__main__":
    main()
