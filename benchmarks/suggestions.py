"""Decisions that prove a set with flipped labels, when those come in as suggestions; and with no labels at all.

Each folder has a folder for each class. It uses both encoders, with no names and no tuning.
"""

import argparse
from contextlib import closing
from pathlib import Path

import numpy as np
import photos
from pools import print_header, print_row

from rsel_backend import Campaign
from rsel_backend.core.estimator import Prelabels
from rsel_backend.core.examining import examined
from rsel_backend.jobs.worker import WorkerProcess

BATCH_SIZE = 20


class Suggested:
    """What a project's rounds do with suggestions, on arrays."""

    def __init__(self, campaign: Campaign, teacher, given: dict[int, str]) -> None:
        self._campaign, self._given, self._examined, self._last = campaign, given, examined(teacher.review()), None

    def prelabel(self) -> Prelabels:
        if self._last is None or self._last[0] != self._campaign.labels:
            self._last = self._campaign.labels, self._examined.checked(self._given, self._campaign.labels)
        found = [self._last[1].prelabels.get(row, (label, 0.9)) for row, label in self._given.items()]
        labels, confidence = zip(*found, strict=True)
        return Prelabels(np.array(labels, object), np.array(confidence), *[np.empty(0)] * 3)

    def propose(self, k: int) -> np.ndarray:
        order = np.argsort(self.prelabel().confidence, kind="stable")
        return order[~np.isin(order, list(self._campaign.labels))][:k]


def finish(campaign: Campaign, pupil, truth: np.ndarray, accuracy: float) -> tuple[int, float]:
    plan = campaign.finish(accuracy)
    plan._pupil = pupil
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
    with closing(WorkerProcess(0)) as executor:
        for pool in (photos.Photos(folder, executor) for folder in arguments.folders):
            studied, classes, table = pool.study({}, "", named=False), sorted(set(pool.truth)), []
            for seed in range(arguments.seeds):
                rng, given = np.random.default_rng(seed), dict(enumerate(pool.truth))
                for row in rng.permutation(len(given))[: round(arguments.flipped * len(given))].tolist():
                    given[row] = str(rng.choice([each for each in classes if each != given[row]]))
                (teacher := Campaign(pool.features)).label(given.keys(), given.values())
                pupil = Suggested(
                    campaign := Campaign(pool.features, seed=seed), studied.over(teacher, pool.contents), given
                )
                first = 100 * np.mean(pupil.prelabel().labels == pool.truth)
                table.append((first, *finish(campaign, pupil, pool.truth, arguments.accuracy)))
            bare = finish(
                campaign := Campaign(pool.features),
                studied.over(campaign, pool.contents),
                pool.truth,
                arguments.accuracy,
            )
            first, decisions, right = np.array(table).T
            print_row([pool.name, first.mean(), ", ".join(f"{each:.0f}" for each in decisions), right.min(), bare[0]])


if __name__ == "__main__":
    main()
