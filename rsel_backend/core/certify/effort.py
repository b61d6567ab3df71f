"""Estimate the cheapest way to a proof from `p_wrong`, the probability that each pre-label is wrong.

These estimates only steer a plan. No promise rests on them.
"""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, softmax

from rsel_backend.core.certify.trial import CHOSEN

# With a rate nearer to 1, one confident error would undo a whole proof.
RATES = np.append(1 + np.geomspace(0.2, 12, 12), CHOSEN)
_EDGES = expit(np.linspace(-6, 2, 33))  # of the bins of error probability that share a rate
_HORIZONS = np.geomspace(0.7, 40, 14)  # as multiples of the time that a proof takes if it finds no error
_PRICES = np.geomspace(1, 1e4, 32)  # how many decisions one unit of evidence is worth

# One training label removes this many errors for each unit of the mean of the highest error probabilities.
TRAINING_GAIN, TOP_SHARE, LEAST_TOP = 0.9, 0.02, 20
# A label also trains the model if it comes before the freeze. So training goes on while more than this share of a
# proof's decisions would be corrections and not random draws.
MOST_OUTRIGHT = 0.24
_LEFT = np.geomspace(1, 0.005, 32)  # the shares of the errors that training may leave

# The model overstates its errors, since its held-out labels are all hard picks. This is the prior, in log odds.
USUAL_SHIFT, SHIFT_DEVIATION = -0.7, 0.5
USUAL_SLOPE, SLOPE_DEVIATION = 1.2, 0.25
_SHIFTS, _SLOPES = (each.ravel() for each in np.meshgrid(np.linspace(-3, 5, 41), np.linspace(0, 1.8, 10)))
_PIVOT = -2.0


class Route(NamedTuple):
    decisions: float
    rates: np.ndarray  # one for each pre-label, where CHOSEN says to check it without a draw


class Standing(NamedTuple):
    """Where a proof stands."""

    needed: float  # the total to reach
    n_errors: float  # how many would break the promise
    now: float = 0.0
    scored: float = 0.0  # the total score of the errors that were found


def cheapest(p_wrong: np.ndarray, standing: Standing) -> Route:
    """Choose each pre-label's rate, and how long to draw, so as to need the fewest decisions."""
    needed, n_errors, now, scored = standing
    by_hand = Route(max(0, len(p_wrong) + 1 - n_errors), np.full(len(p_wrong), CHOSEN))
    if n_errors < 1 or not by_hand.decisions:
        return by_hand
    bins = np.unique(np.digitize(p_wrong, _EDGES), return_inverse=True)[1]
    sizes, errors = np.bincount(bins), np.bincount(bins, p_wrong)
    lacking = max(needed - scored - n_errors * now, 0.1)
    horizon, rates = (_HORIZONS * max(lacking, 1) / n_errors)[:, None], RATES[:-1]
    # By horizon and rate: the probability of being drawn, and the mean score of a wrong label, counting 0 if it is not.
    drawn = -np.expm1(-rates * horizon)
    scores = drawn * (now + np.log1p(-1 / rates) + 1 / rates) - horizon * (1 - drawn)
    drawn, scores = np.hstack([drawn, 1 + 0 * horizon]), np.hstack([scores, now + 0 * horizon])
    # For each horizon, price and bin, take the rate whose draws cost least for the evidence that they give.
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


def with_training(p_wrong: np.ndarray, parts: Sequence[tuple[np.ndarray, Standing]]) -> tuple[float, float]:
    """Estimate how many labels should train the model first, and what proving all the `parts` costs after that.

    Retraining brings other pre-labels to the top, so the highest probabilities keep their ratio to the mean.
    """
    if not len(p_wrong):
        return 0, 0
    power = TRAINING_GAIN * np.sort(p_wrong)[-max(LEAST_TOP, round(TOP_SHARE * len(p_wrong))) :].mean() / p_wrong.mean()

    @cache
    def proving(n_labels: float) -> float | None:
        """The cost of a proof after that many more labels, or None if it would be too early to freeze."""
        # Every row stays, and counts as this share of one.
        share = 1 - n_labels / len(p_wrong)
        left = np.minimum(p_wrong * share ** (power - 1), 1)
        routes = [cheapest(left[own], Standing(each.needed / share, each.n_errors / share)) for own, each in parts]
        decisions = sum(route.decisions for route in routes)
        n_outright = sum(np.isinf(route.rates).sum() for route in routes if route.decisions)
        return share * decisions if n_outright <= MOST_OUTRIGHT * decisions else None

    by_hand = sum(max(0, len(own) + 1 - each.n_errors) for own, each in parts)
    tried = [
        n_labels for n_labels in len(p_wrong) * (1 - _LEFT ** (1 / power)) if n_labels < min(by_hand, len(p_wrong))
    ]
    first = 0 if tried and proving(0) is not None else bisect_left(tried, True, key=lambda n: proving(n) is not None)
    return (tried[first], proving(tried[first]) or 0) if first < len(tried) else (by_hand, 0)


class Recalibration:
    """Corrects error probabilities from a proof's answers, by a posterior over a shift and a slope in log odds."""

    def __init__(self, p_wrong: np.ndarray, wrong: np.ndarray, weight: float = 1.0) -> None:
        """Fit to the probabilities that labels had when they were asked about, and whether each was `wrong`."""
        odds = _corrected(p_wrong)
        fit = -weight * np.logaddexp(0, np.where(wrong, -odds, odds)).sum(axis=1)
        fit -= ((_SHIFTS - USUAL_SHIFT) / SHIFT_DEVIATION) ** 2 / 2
        fit -= ((_SLOPES - USUAL_SLOPE) / SLOPE_DEVIATION) ** 2 / 2
        self._weights = softmax(fit)

    def __call__(self, p_wrong: np.ndarray, deviations: float = 0) -> np.ndarray:
        """Return the posterior mean of each probability, or a value that many standard `deviations` above it."""
        grid, table = _corrections()
        mean = self._weights @ table
        spread = np.sqrt(self._weights @ (table - mean) ** 2) / (mean * (1 - mean))
        return expit(np.interp(_log_odds(p_wrong), logit(grid), logit(mean) + deviations * spread))


@cache
def _corrections() -> tuple[np.ndarray, np.ndarray]:
    """Return a grid of probabilities, and what each pair of a shift and a slope turns them into."""
    grid = expit(np.linspace(-9, 9, 73))
    return grid, expit(_corrected(grid))


def _log_odds(p_wrong: np.ndarray) -> np.ndarray:
    return logit(np.clip(p_wrong, 1e-4, 1 - 1e-4))


def _corrected(p_wrong: np.ndarray) -> np.ndarray:
    return _SHIFTS[:, None] + _PIVOT + _SLOPES[:, None] * (_log_odds(p_wrong) - _PIVOT)
