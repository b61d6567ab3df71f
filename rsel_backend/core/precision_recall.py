"""Estimate each class's precision and recall in a finished set, from a plan's draw. It is no promise.

A settled label is right by definition, so all false positives and misses lie in the other labels. While the clock of a
`Trial` runs, each label is drawn at its rate. So the sum of errors / rate over the drawn labels has the same mean as
the sum of errors x time in the draw over all frozen labels, however the rates were chosen. Taking away the settled
labels' part of that leaves the errors that are still in the set, each weighted by its label's time in the draw.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv

from rsel_backend.core.certify.effort import RATES
from rsel_backend.core.certify.trial import Trial
from rsel_backend.core.intervals import CAUTION, TAIL, span

Counts = Mapping[str, int]
"""How many tags or objects of each class one image has."""

DIGITS = 4


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval. The value is None if no draw has been answered, so that only bounds are known."""

    value: float | None
    low: float
    high: float

    def __str__(self) -> str:
        return span(self.value, self.low, self.high)


@dataclass(frozen=True)
class ClassEstimate:
    label: str
    n_given: int  # its tags or objects in the set
    precision: Estimate | None  # Both are None if there are none.
    recall: Estimate | None


class Errors(NamedTuple):
    """How a frozen label differs from its settled answer."""

    false_positives: Counts
    misses: Counts


class Draw(NamedTuple):
    """A trial's times and rates for each frozen label, scaled so that the longest time of each clock is 1."""

    exposures: np.ndarray  # how long it was in the draw
    weights: np.ndarray  # 1 / rate if it was drawn and settled, and otherwise 0
    most_weight: float  # that of a label with the lowest rate that a plan gives

    @classmethod
    def of(cls, trial: Trial, parts: Iterable[Sequence[int]], is_settled: np.ndarray) -> "Draw":
        """Each of the `parts` lists the places of labels that share a clock.

        A plan ends with a few draws unanswered. The answered ones stand in for those.
        """
        exposures, weights, most_weight = np.zeros(len(is_settled)), np.zeros(len(is_settled)), 0.0
        for places in map(np.array, parts):
            own, settled = trial.part(places), is_settled[places]
            times, inverse_rates = own.restarted().starts, 1 / own.rates
            if inverse_rates[settled].any() and not settled.all():
                clock = times.max() * inverse_rates[settled].sum() / inverse_rates.sum()
                exposures[places], weights[places] = times / times.max(), settled * inverse_rates / clock
                most_weight = max(most_weight, 1 / (RATES[0] * clock))
        return cls(exposures, weights, most_weight)


def estimate_classes(
    classes: Sequence[str],
    draw: Draw,
    errors: Mapping[int, Errors],
    settled: Iterable[Counts],
    unchecked: Sequence[tuple[int | None, Counts]],
) -> list[ClassEstimate]:
    """Estimate the precision and recall of a set that is made of the `settled` and the `unchecked` labels.

    Args:
        classes: The classes to report.
        draw: The plan's draw among its frozen labels.
        errors: By place, those of the frozen labels that a settled answer has shown to be wrong.
        settled: The labels that are settled answers.
        unchecked: The other labels, each with its place among the frozen ones, or None if it is not among them.
    """
    exposures = np.array([0 if place is None else draw.exposures[place] for place, _ in unchecked], float)
    in_settled, in_unchecked = _by_class(enumerate(settled)), _by_class(enumerate(own for _, own in unchecked))
    false_positives = _by_class((place, own.false_positives) for place, own in errors.items())
    misses = _by_class((place, own.misses) for place, own in errors.items())
    estimates = []
    for name in classes:
        rows, given = in_unchecked[name]
        counts = np.append(in_settled[name][1], given)
        n_given = int(counts.sum())
        # A label is taken to miss at most as many objects as an image with that class usually has.
        usual = counts @ counts / n_given if n_given else 1
        wrong = _errors_left(draw, *false_positives[name], exposures[rows], given, usual)
        missed = _errors_left(draw, *misses[name], exposures, np.full(len(exposures), usual), usual)
        precision, recall = (_share(n_given, wrong, others) if n_given else None for others in (wrong, missed))
        estimates.append(ClassEstimate(name, n_given, precision, recall))
    return estimates


def _by_class(labels: Iterable[tuple[int, Counts]]) -> defaultdict[str, tuple[np.ndarray, np.ndarray]]:
    """Return, for each class, the numbers of the labels that have any of it, and their counts."""
    found: defaultdict[str, Counter[int]] = defaultdict(Counter)
    for number, counts in labels:
        for name in filter(counts.get, counts):
            found[name][number] = counts[name]
    arrays = {name: (np.array(list(own)), np.array(list(own.values()), float)) for name, own in found.items()}
    return defaultdict(lambda: (np.empty(0, np.intp), np.empty(0)), arrays)


def _errors_left(
    draw: Draw, places: np.ndarray, counts: np.ndarray, exposures: np.ndarray, most: np.ndarray, usual: float
) -> Estimate:
    """Estimate the errors in labels with those `exposures` and at `most` so many each, from the `counts` at `places`.

    The interval is the gamma interval of a weighted sum of Poisson counts, whose upper end allows for one more term.
    One image's errors come together, so that term is a whole `usual` image until many smaller ones have been drawn.
    """
    if not (exposed := exposures @ most):
        return Estimate(None if most.any() else 0, 0, most.sum())
    terms, known = counts * draw.weights[places], counts @ draw.exposures[places]
    total, variance, drawn = terms.sum(), terms @ terms, counts[terms > 0]
    largest = drawn.max(initial=0)
    more = draw.most_weight * max(largest, (CAUTION * usual + len(drawn) * largest) / (CAUTION + len(drawn)))
    least = _gamma_quantile(total, variance, TAIL) - known if total else 0
    greatest = max(_gamma_quantile(total + more, variance + more**2, 1 - TAIL) - known, more)
    # The errors may lie in the labels that were in the draw longest, or in those that were there for the least time.
    order = np.argsort(exposures)
    low, high = (
        _filled(least, exposures[order[::-1]], most[order[::-1]]),
        _filled(greatest, exposures[order], most[order]),
    )
    return Estimate(float(np.clip((total - known) * most.sum() / exposed, low, high)), low, high)


def _gamma_quantile(mean: float, variance: float, level: float) -> float:
    return gammaincinv(mean**2 / variance, level) * variance / mean


def _filled(weighted: float, exposures: np.ndarray, most: np.ndarray) -> float:
    """Count the errors that add up to a `weighted` sum, if the labels hold their `most` in this order."""
    return float(np.interp(weighted, np.cumsum([0, *(exposures * most)]), np.cumsum([0, *most])))


def _share(n_given: int, wrong: Estimate, others: Estimate) -> Estimate:
    """Return right / (right + others), which is the precision or the recall. Each end takes both counts' same end."""

    def at(n_wrong: float, n_others: float) -> float:
        return round(float((n_given - n_wrong) / (n_given - n_wrong + n_others)), DIGITS) if n_others else 1.0

    value = None if wrong.value is None or others.value is None else at(wrong.value, others.value)
    return Estimate(value, at(wrong.high, others.high), at(wrong.low, others.low))
