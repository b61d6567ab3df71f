"""The cheapest way to a proof, if the doubts are true. It only steers: no promise rests on anything here.

A doubt is the chance that a pre-label is wrong.
"""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from rsel_backend.core.certify.trial import CHOSEN

# Nearer to 1, one confident error would undo a whole proof.
RATES = np.append(1 + np.geomspace(0.2, 12, 12), CHOSEN)
_EDGES = expit(np.linspace(-6, 2, 33))
_HORIZONS = np.geomspace(0.7, 40, 14)  # over the time that a proof takes if it finds no error
_PRICES = np.geomspace(1, 1e4, 32)  # in decisions, of one unit of evidence

# A label that teaches ends this many times the mean of the highest doubts.
TEACHING, TOP_SHARE, LEAST_TOP = 0.9, 0.02, 20
# A label given outright does more before the freeze, so teaching goes on while a proof would need many such.
MOST_OUTRIGHT = 0.24
_LEFT = np.geomspace(1, 0.005, 32)  # shares of the errors

# After picks the model doubts too much, since its held-out labels are all hard ones. In log odds:
USUAL_SHIFT, SHIFT_DEVIATION = -0.7, 0.5
USUAL_SLOPE, SLOPE_DEVIATION = 1.2, 0.25
_SHIFTS, _SLOPES = (each.ravel() for each in np.meshgrid(np.linspace(-3, 5, 41), np.linspace(0, 1.8, 10)))
_PIVOT = -2.0


class Route(NamedTuple):
    decisions: float
    rates: np.ndarray  # for each doubt. CHOSEN says to label it outright.


class Standing(NamedTuple):
    """Where a proof stands."""

    needed: float  # the total to reach
    n_errors: float  # how many would break the promise
    now: float = 0.0
    scored: float = 0.0  # by the errors that were found


def cheapest(doubts: np.ndarray, standing: Standing) -> Route:
    """Choose a rate for each doubt, and how long to draw."""
    needed, n_errors, now, scored = standing
    by_hand = Route(max(0, len(doubts) + 1 - n_errors), np.full(len(doubts), CHOSEN))
    if n_errors < 1 or not by_hand.decisions:
        return by_hand
    bins = np.unique(np.digitize(doubts, _EDGES), return_inverse=True)[1]
    sizes, errors = np.bincount(bins), np.bincount(bins, doubts)
    lacking = max(needed - scored - n_errors * now, 0.1)
    horizon, rates = (_HORIZONS * max(lacking, 1) / n_errors)[:, None], RATES[:-1]
    # By horizon and rate: the chance of being drawn, and the mean score of a wrong label, counting 0 if it is not.
    drawn = -np.expm1(-rates * horizon)
    scores = drawn * (now + np.log1p(-1 / rates) + 1 / rates) - horizon * (1 - drawn)
    drawn, scores = np.hstack([drawn, 1 + 0 * horizon]), np.hstack([scores, now + 0 * horizon])
    # By horizon, price and bin.
    worth = _PRICES[:, None, None] * (errors / sizes)[:, None] * scores[:, None, None]
    best = (drawn[:, None, None] - worth).argmin(axis=3)
    along = np.arange(len(horizon))[:, None, None]
    costs, gains = drawn[along, best] @ sizes, scores[along, best] @ errors + n_errors * horizon
    options = [
        (float(np.interp(lacking, gain, cost)), chosen[np.argmax(gain >= lacking)])
        for cost, gain, chosen in zip(costs, gains, best, strict=True)
        if gain[-1] >= lacking
    ]
    decisions, chosen = min(options, key=lambda option: option[0], default=(np.inf, best[0, 0]))
    return Route(decisions, RATES[chosen[bins]]) if decisions < by_hand.decisions else by_hand


def with_training(doubts: np.ndarray, parts: Sequence[tuple[np.ndarray, Standing]]) -> tuple[float, float]:
    """How many labels to teach the model with first, and what proving each part of the doubts costs after that.

    Retraining brings new doubts to the top, so those stay about the same multiple of the mean.
    """
    if not len(doubts):
        return 0, 0
    power = TEACHING * np.sort(doubts)[-max(LEAST_TOP, round(TOP_SHARE * len(doubts))) :].mean() / doubts.mean()

    @cache
    def proving(n_labels: float) -> float | None:
        """None if it is too early."""
        # Every row stays, and counts as this share of one.
        share = 1 - n_labels / len(doubts)
        left = np.minimum(doubts * share ** (power - 1), 1)
        routes = [cheapest(left[own], Standing(each.needed / share, each.n_errors / share)) for own, each in parts]
        decisions = sum(route.decisions for route in routes)
        n_outright = sum(np.isinf(route.rates).sum() for route in routes if route.decisions)
        return share * decisions if n_outright <= MOST_OUTRIGHT * decisions else None

    by_hand = sum(max(0, len(own) + 1 - each.n_errors) for own, each in parts)
    tried = [n_labels for n_labels in len(doubts) * (1 - _LEFT ** (1 / power)) if n_labels < min(by_hand, len(doubts))]
    first = 0 if tried and proving(0) is not None else bisect_left(tried, True, key=lambda n: proving(n) is not None)
    return (tried[first], proving(tried[first]) or 0) if first < len(tried) else (by_hand, 0)


class Recalibration:
    """What a proof's answers say of the model's doubts: a posterior over a shift and a slope of their log odds."""

    def __init__(self, doubts: np.ndarray, wrong: np.ndarray, weight: float = 1.0) -> None:
        """The `doubts` that some labels had when they were asked about, and whether each was `wrong`."""
        odds = _corrected(doubts)
        fit = -weight * np.logaddexp(0, np.where(wrong, -odds, odds)).sum(axis=1)
        fit -= ((_SHIFTS - USUAL_SHIFT) / SHIFT_DEVIATION) ** 2 / 2 + (
            (_SLOPES - USUAL_SLOPE) / SLOPE_DEVIATION
        ) ** 2 / 2
        self._weights = np.exp(fit - fit.max()) / np.exp(fit - fit.max()).sum()

    def __call__(self, doubts: np.ndarray, deviations: float = 0) -> np.ndarray:
        """The mean, or so many standard `deviations` above it."""
        grid = expit(np.linspace(-9, 9, 73))
        table = expit(_corrected(grid))
        mean = self._weights @ table
        spread = np.sqrt(self._weights @ (table - mean) ** 2) / (mean * (1 - mean))
        return expit(np.interp(_log_odds(doubts), logit(grid), logit(mean) + deviations * spread))


def _log_odds(doubts: np.ndarray) -> np.ndarray:
    return logit(np.clip(doubts, 1e-4, 1 - 1e-4))


def _corrected(doubts: np.ndarray) -> np.ndarray:
    return _SHIFTS[:, None] + _PIVOT + _SLOPES[:, None] * (_log_odds(doubts) - _PIVOT)
