"""Score a finished model on people's labels that it was not trained on."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rsel_backend.core.intervals import Share, clustered_share, share
from rsel_backend.labels.answer import Answer, Tally
from rsel_backend.model.description import Accuracy, ClassAccuracy, Sample


class ImageScore(NamedTuple):
    image: str
    tallies: Mapping[str, Tally]
    abstains: bool
    is_settled: bool = False

    @property
    def is_right(self) -> bool:
        return all(len(set(each)) == 1 for each in self.tallies.values())


def accuracy(outcomes: Sequence[ImageScore], sample: Sample, passed_over: Sequence[Answer] = ()) -> Accuracy | None:
    """`passed_over` has the labels that were drawn for measuring, but that their rare classes could not spare.

    The model may be right or wrong on images like those, so each interval allows for both.
    """
    if (found := _accuracy(outcomes, sample)) is None:
        return None
    wholly_right = [each.tallies(each) for each in passed_over]
    wholly_wrong = [{name: own._replace(n_right=0) for name, own in each.items()} for each in wholly_right]
    worst, best = (
        _accuracy([*outcomes, *(ImageScore("", tallies, abstains=False) for tallies in extreme)], sample)
        for extreme in (wholly_wrong, wholly_right)
    )
    for name in ("right", "right_if_answered", "recall", "precision"):
        if own := getattr(found, name):
            low, high = min(own.low, getattr(worst, name).low), max(own.high, getattr(best, name).high)
            setattr(found, name, replace(own, low=low, high=high))
    return found


def _accuracy(outcomes: Sequence[ImageScore], sample: Sample) -> Accuracy | None:
    answered = [each.is_right for each in outcomes if not each.abstains]
    right = share(sum(each.is_right for each in outcomes), len(outcomes))
    if right is None or (n_answered := share(len(answered), len(outcomes))) is None:
        return None
    totals = [Tally(*np.reshape(list(each.tallies.values()), (-1, 3)).sum(axis=0)) for each in outcomes]
    recall, precision = _recall_and_precision(totals)
    return Accuracy(
        sample=sample,
        right=right,
        answered=n_answered,
        right_if_answered=share(sum(answered), len(answered)),
        images=sorted(each.image for each in outcomes),
        recall=recall,
        precision=precision,
        n_settled=sum(each.is_settled for each in outcomes),
    )


def by_class(outcomes: Sequence[ImageScore], classes: Sequence[str], n_labels: Counter[str]) -> list[ClassAccuracy]:
    scores = []
    for name in classes:
        recall, precision = _recall_and_precision([each.tallies[name] for each in outcomes if name in each.tallies])
        scores.append(ClassAccuracy(label=name, n_labels=n_labels[name], recall=recall, precision=precision))
    return scores


def _recall_and_precision(images: Sequence[Tally]) -> tuple[Share | None, Share | None]:
    n_right, n_given, n_true = np.reshape(images, (-1, 3)).T
    return clustered_share(n_right, n_true), clustered_share(n_right, n_given)
