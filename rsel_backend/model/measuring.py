"""Try a finished model on people's labels that it has not learnt from."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import binomtest

from rsel_backend.model.description import Accuracy, ClassSkill, Sample, Share


class Tally(NamedTuple):
    """Of one class, in one image."""

    n_right: int
    n_given: int
    n_true: int


class Outcome(NamedTuple):
    image: str
    tallies: Mapping[str, Tally]
    abstains: bool

    @property
    def is_right(self) -> bool:
        return all(len(set(each)) == 1 for each in self.tallies.values())


def accuracy(outcomes: Sequence[Outcome], sample: Sample) -> Accuracy | None:
    answered = [each.is_right for each in outcomes if not each.abstains]
    right = share(sum(each.is_right for each in outcomes), len(outcomes))
    if right is None or (n_answered := share(len(answered), len(outcomes))) is None:
        return None
    return Accuracy(
        sample=sample,
        right=right,
        answered=n_answered,
        right_if_answered=share(sum(answered), len(answered)),
        images=sorted(each.image for each in outcomes),
    )


def by_class(outcomes: Sequence[Outcome], classes: Sequence[str], n_labels: Counter[str]) -> list[ClassSkill]:
    totals = {name: np.zeros(3, int) for name in classes}
    for name, tally in (pair for each in outcomes for pair in each.tallies.items()):
        totals.get(name, np.zeros(3, int))[:] += tally
    return [
        ClassSkill(label=name, n_labels=n_labels[name], recall=share(hits, n_true), precision=share(hits, n_given))
        for name, (hits, n_given, n_true) in totals.items()
    ]


def share(n_right: int, n: int) -> Share | None:
    if not n:
        return None
    low, high = binomtest(int(n_right), int(n)).proportion_ci()
    return Share(n=int(n), value=round(n_right / n, 4), low=round(low, 4), high=round(high, 4))
