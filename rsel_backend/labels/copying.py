"""Notice an annotator who accepts whatever is pre-selected.

Agreeing with the model proves nothing by itself, since picks are harder than drawn images and the model improves. So
a person is compared with the colleagues who answered the same kind of image at the same time, once with the pre-label
in view and once with it hidden. Care raises a person's agreement in both. Copying raises it only in the first.

The comparisons are the test and the risk ratio of Mantel and Haenszel, with the variance of Greenland and Robins.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from math import log, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

# The probability that each comparison wrongly singles out anybody of a team.
FALSE_ALARM_RATE = 0.01
# To be named, a person must also correct pre-labels less than this share as often as colleagues do.
MOST_CORRECTIONS = 0.5


class Comparison(NamedTuple):
    """One answer, compared with the model's pre-label."""

    annotator: str | None
    stratum: Hashable  # Within a stratum, images are equally hard for the model whoever gets them.
    in_view: bool
    agrees: bool


class Rates(NamedTuple):
    """How many answers agreed with the pre-label, of a person's own and of their colleagues'."""

    n_agreed: int
    n: int
    n_others_agreed: int
    n_others: int


class Copying(NamedTuple):
    in_view: Rates
    hidden: Rates
    is_clear: bool  # whether the evidence that this person copies the pre-label is clear


def copying(comparisons: Iterable[Comparison]) -> dict[str | None, Copying]:
    """Test each annotator against the others. Somebody who works alone is never named."""
    listed, people = list(comparisons), dict[str | None, int]()
    for each in listed:
        people.setdefault(each.annotator, len(people))
    strata: defaultdict[tuple, np.ndarray] = defaultdict(lambda: np.zeros((len(people), 2)))
    for each in listed:
        strata[each.in_view, each.stratum][people[each.annotator]] += each.agrees, 1
    in_view, hidden = (
        np.reshape([counts for key, counts in strata.items() if key[0] == wanted], (-1, len(people) or 1, 2))
        for wanted in (True, False)
    )
    found, least_z = {}, -ndtri(FALSE_ALARM_RATE / (len(people) or 1))
    for name, place in people.items():
        tables = [np.hstack([each[:, place], each.sum(axis=1) - each[:, place]]) for each in (in_view, hidden)]
        own_in_view, own_hidden = (Rates(*map(int, each.sum(axis=0))) for each in tables)
        found[name] = Copying(own_in_view, own_hidden, _is_clear(tables[0], tables[1], least_z))
    return found


def _is_clear(in_view: np.ndarray, hidden: np.ndarray, least_z: float) -> bool:
    """Each table has a row of `Rates` for each stratum."""
    in_view, hidden = (each[(each[:, 1] > 0) & (each[:, 3] > 0)] for each in (in_view, hidden))
    if not (len(in_view) and len(hidden)):
        return False
    agreed, n, others_agreed, n_others = in_view.T
    if (n - agreed).sum() >= MOST_CORRECTIONS * (n * (1 - others_agreed / n_others)).sum():
        return False
    (shown, shown_variance), (blind, blind_variance) = _log_ratio(in_view), _log_ratio(hidden)
    return bool(min(_excess(in_view), (shown - blind) / sqrt(shown_variance + blind_variance)) >= least_z)


def _excess(table: np.ndarray) -> float:
    """How many more of the person's answers agree than chance gives, in standard deviations."""
    agreed, n, others_agreed, n_others = table.T
    total = n + n_others
    rate = (agreed + others_agreed) / total
    variance = (n * n_others * rate * (1 - rate) / (total - 1)).sum()
    return ((agreed - n * rate).sum() - 0.5) / sqrt(variance) if variance else 0.0


def _log_ratio(table: np.ndarray) -> tuple[float, float]:
    """The log of the person's rate of agreement over the colleagues', and its variance."""
    # Half an answer of each sort keeps a few answers that all agree from passing for certainty.
    agreed, n, others_agreed, n_others = (table + np.array([0.5, 1, 0.5, 1]) / len(table)).T
    total = n + n_others
    own, others = (agreed * n_others / total).sum(), (others_agreed * n / total).sum()
    spread = (n * n_others * (agreed + others_agreed) - agreed * others_agreed * total) / total**2
    return log(own / others), spread.sum() / (own * others)
