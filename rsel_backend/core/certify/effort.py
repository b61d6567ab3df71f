"""Estimate the cheapest way to a proof from `p_wrong`, the probability that each label is wrong.

Where the promise is about F1, `p_wrong` is a label's expected error. These estimates only steer a plan.
No promise rests on them.
"""

from bisect import bisect_left
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit, softmax

from rsel_backend.core.certify.trial import CHOSEN

# A rate nearer to 1 saves few draws, and a single confident error would then undo much of a proof.
RATES = np.append(1 + np.geomspace(0.35, 12, 11), CHOSEN)
# By F1, a label of many objects is hardly ever wholly wrong. With this many edits to settle, it may have this rate.
MANY_EDITS, LEAST_RATE_OF_MANY = 5, 1.05
_EDGES = expit(np.linspace(-6, 2, 33))  # of the bins of error probability that share a rate
_HORIZONS = np.geomspace(0.7, 40, 14)  # as multiples of the time that a proof takes if it finds no error
_PRICES = np.geomspace(1, 1e4, 32)  # how many decisions one unit of evidence is worth
# Opening an image and looking it over is as much work as this many edits.
EDITS_PER_LOOK = 3.0
_EDIT_EDGES = np.array([2, 5, 10, 20, 50])  # of the bins of edits that share a rate

# One training label removes this many errors for each unit of the mean of the highest error probabilities.
TRAINING_GAIN, TOP_SHARE, LEAST_TOP = 0.9, 0.02, 20
# A detector's errors are spread over all images. They fall with this power of the number of labels.
LEARNING_POWER = 0.45
# Of the slips in training labels, this share goes unnoticed. Finding the others takes this many looks for each slip.
UNNOTICED, LOOKS_PER_SLIP = 0.25, 3.0
_LEFT = np.geomspace(1, 0.005, 24)  # the shares of the errors that training may leave

# The prior of a `Recalibration`. Below the pivot, the slope sets how many errors hide among the many sure labels.
# Doubtful labels have a slope of their own, since their share of errors levels off and says little about that.
USUAL_SHIFT, SHIFT_DEVIATION = -0.1, 0.5
USUAL_SLOPE, SLOPE_DEVIATION, UPPER_DEVIATION = 1.1, 0.25, 0.4
_GRID = np.meshgrid(np.linspace(-3, 5, 41), np.linspace(0, 1.8, 10), np.linspace(0.3, 1.5, 7))
_SHIFTS, _SLOPES, _UPPER_SLOPES = (each.reshape(-1, 1) for each in _GRID)
_PIVOT = -2.0


@dataclass(frozen=True)
class Effort:
    """People's work: the looks that they take, and the objects that they draw, move, rename or delete in those."""

    decisions: float = 0.0
    edits: float = 0.0

    @property
    def cost(self) -> float:
        """Both together, in decisions."""
        return self.decisions + self.edits / EDITS_PER_LOOK

    def __add__(self, other: "Effort") -> "Effort":
        return Effort(self.decisions + other.decisions, self.edits + other.edits)

    def __mul__(self, factor: float) -> "Effort":
        return Effort(self.decisions * factor, self.edits * factor)


class Route(NamedTuple):
    effort: Effort
    rates: np.ndarray  # one for each label, where CHOSEN says to check it without a draw


class Standing(NamedTuple):
    """Where a proof stands."""

    needed: float  # the total to reach
    n_errors: float  # how many would break the promise
    now: float = 0.0
    scored: float = 0.0  # the total score of the errors that were found
    error_size: float = 1.0  # the mean size of an error, with each weighed by its size


class OpenLabels(NamedTuple):
    """Labels that are not settled. Each array has an entry for each."""

    p_wrong: np.ndarray
    n_looks: np.ndarray  # how many would settle it, if they agreed
    weights: np.ndarray  # how many labels it stands for
    delays: np.ndarray  # how far the clock must move before it takes part in the draw
    edits: np.ndarray  # how many those looks would take

    @classmethod
    def of(cls, p_wrong: ArrayLike, n_looks: ArrayLike = 2, edits: ArrayLike = 0.0) -> "OpenLabels":
        return cls(*np.broadcast_arrays(np.asarray(p_wrong, float), n_looks, 1.0, 0.0, edits))

    def part(self, kept: np.ndarray) -> "OpenLabels":
        return OpenLabels(*(each[kept] for each in self))

    def scaled(self, factors: np.ndarray) -> "OpenLabels":
        return self._replace(p_wrong=factors * self.p_wrong)

    def joined(self, *others: "OpenLabels") -> "OpenLabels":
        return OpenLabels(*map(np.concatenate, zip(self, *others, strict=True)))

    def costs(self, p_slip: float) -> tuple[np.ndarray, np.ndarray]:
        """The decisions and the edits that settling each should take. A wrong look takes another to overrule it."""
        return (self.n_looks + (self.n_looks == 1) * self.p_wrong) / (1 - p_slip), self.edits / (1 - p_slip)

    def to_settle(self, p_slip: float) -> Effort:
        return Effort(*(float(each @ self.weights) for each in self.costs(p_slip)))


class Pick(NamedTuple):
    """What one training label takes, and what it would take to settle it later."""

    edits: float = 0.0
    n_looks_to_settle: int = 1
    edits_to_settle: float = 0.0
    n_earlier: int | None = None  # the labels so far, where the errors follow a detector's learning curve


def cheapest(labels: OpenLabels, standing: Standing, p_slip: float) -> Route:
    """Choose each label's rate, and how long to draw, so as to need the least effort."""
    needed, n_errors, now, scored, size = standing
    n, n_spared = labels.weights.sum(), max(n_errors - 1, 0)
    by_hand = Route(labels.to_settle(p_slip) * (max(0, n - n_spared) / (n or 1)), np.full(len(labels.weights), CHOSEN))
    if n_errors < 1 or not by_hand.effort.decisions:
        return by_hand
    lacking = max(needed - scored - n_errors * now, 0.1)
    horizon = (_HORIZONS * max(lacking, 1) / n_errors)[:, None]
    groups = np.digitize(labels.p_wrong, _EDGES) + (len(_EDGES) + 1) * np.digitize(labels.delays, horizon[:, 0])
    groups = groups * (len(_EDIT_EDGES) + 1) + np.digitize(labels.edits, _EDIT_EDGES)
    keys, bins = np.unique(2 * groups + (labels.n_looks > 1), return_inverse=True)
    sizes, is_unseen = np.bincount(bins, labels.weights) + 1e-9, keys % 2 == 1
    p_wrong, delay, to_settle, to_draw = (
        np.bincount(bins, each * labels.weights) / sizes
        for each in (labels.p_wrong, labels.delays, *labels.costs(p_slip))
    )
    choices = np.tile(RATES, (len(sizes), 1))
    choices[(to_draw >= MANY_EDITS) & (size < 1), 0] = LEAST_RATE_OF_MANY
    rates = choices[:, :-1]
    # By horizon, bin and rate: the probability of being drawn, and a wrong label's mean score, which is 0 if it is not.
    start, span = (now + delay)[:, None], np.maximum(horizon - delay, 0)[..., None]
    drawn = -np.expm1(-rates * span)
    scores = np.dstack(
        [drawn * (start + np.log1p(-size / rates) / size + 1 / rates) - span * (1 - drawn), start + 0 * span]
    )
    # A chosen label gets one look. If that differs it is settled, and otherwise it stays in the draw at a low rate.
    # A look always changes a drawn label a little, so that one is always settled.
    one_look = (1 + np.minimum(p_wrong / size, 1) + p_slip + drawn[..., 0]) / (1 - p_slip)
    looks = np.dstack([to_settle[:, None] * drawn, np.where(is_unseen & (to_draw == 0), one_look, to_settle)])
    edits = to_draw[:, None] * np.dstack([drawn, np.ones_like(one_look)])
    spent = looks + edits / EDITS_PER_LOOK
    # For each horizon, price and bin, take the rate whose draws cost least for the evidence that they give.
    best = (spent[:, None] - _PRICES[:, None, None] * p_wrong[:, None] * scores[:, None]).argmin(axis=3)
    along = np.arange(len(horizon))[:, None, None]
    totals = np.stack([each[along, np.arange(len(sizes)), best] @ sizes for each in (looks, edits)], axis=1)
    gains = scores[along, np.arange(len(sizes)), best] @ (p_wrong * sizes) + n_errors * horizon
    options = [
        (Effort(*(float(np.interp(lacking, gain, each)) for each in total)), chosen[np.argmax(gain >= lacking)])
        for total, gain, chosen in zip(totals, gains, best, strict=True)
        if gain[-1] >= lacking
    ]
    effort, chosen = min(options, key=lambda option: option[0].cost, default=(Effort(np.inf), best[0, 0]))
    return Route(effort, choices[bins, chosen[bins]]) if effort.cost < by_hand.effort.cost else by_hand


class Prospect(NamedTuple):
    """One promise of an attempt that has yet to be made or extended."""

    key: Hashable  # as in `Part`
    places: np.ndarray  # of the pre-labels that it would freeze
    p_counts: np.ndarray  # for each of those, as in `Part`
    fixed: OpenLabels  # the other labels that it would cover, which training does not change
    standing: Standing


def total_effort(efforts: Iterable[tuple[Hashable, Effort]]) -> Effort:
    """Add up the efforts of parts, each with its key. Parts with one key share their draws, so the dearest counts."""
    dearest: dict[Hashable, Effort] = {}
    for key, effort in efforts:
        dearest[key] = max(effort, dearest.get(key, Effort()), key=lambda each: each.cost)
    return sum(dearest.values(), Effort())


def with_training(prelabels: OpenLabels, parts: Sequence[Prospect], p_slip: float, pick: Pick) -> tuple[Effort, Effort]:
    """Estimate the effort that should train the model first, and what proving all the `parts` takes after that.

    Retraining brings other pre-labels to the top, so the highest probabilities keep their ratio to the mean.
    """
    p_wrong = prelabels.p_wrong
    power = training_gain(p_wrong) / p_wrong.mean() if len(p_wrong) else 1.0
    if pick.n_earlier:
        power = 1 + LEARNING_POWER * len(p_wrong) / pick.n_earlier

    @cache
    def proving(n_labels: float) -> Effort:
        """The effort of a proof after that many more labels."""
        # Every pre-label stays, and counts as this share of one.
        share = 1 - n_labels / max(len(p_wrong), 1)
        fall = (1 + n_labels / pick.n_earlier) ** -LEARNING_POWER if pick.n_earlier else max(share, 1e-3) ** (power - 1)
        left = OpenLabels.of(np.minimum(p_wrong * fall, 1), edits=prelabels.edits)
        left = left._replace(weights=share * left.weights)

        def effort(part: Prospect) -> Effort:
            p_unnoticed = UNNOTICED * p_slip * part.standing.error_size
            slips = OpenLabels.of([p_unnoticed], pick.n_looks_to_settle, pick.edits_to_settle)
            slips = slips._replace(weights=(1 - share) * len(part.places) * slips.weights)
            labels = left.part(part.places).scaled(part.p_counts).joined(part.fixed, slips)
            return cheapest(labels, part.standing, p_slip).effort

        return total_effort((part.key, effort(part)) for part in parts)

    # The errors that are allowed can spare new pre-labels only as far as the fixed labels do not need them.
    spared = (max(each.standing.n_errors - 1 - np.count_nonzero(each.fixed.delays), 0) for each in parts)
    most = total_effort((each.key, Effort(len(each.places) - n)) for each, n in zip(parts, spared, strict=True)).cost
    tried = [*(n_labels for n_labels in len(p_wrong) * (1 - _LEFT ** (1 / power)) if n_labels < most), most]
    price = Effort(1 + LOOKS_PER_SLIP * p_slip, pick.edits)

    def is_enough(at: int) -> bool:
        """Whether the next labels would cost more than they save."""
        return price.cost * (tried[at + 1] - tried[at]) >= proving(tried[at]).cost - proving(tried[at + 1]).cost

    # The cost is flat while so much is wrong that all must be settled, so the search must not stop there.
    best = min(range(0, len(tried), 4), key=lambda at: price.cost * tried[at] + proving(tried[at]).cost)
    best = bisect_left(range(len(tried) - 1), True, max(best - 3, 0), min(best + 4, len(tried) - 1), key=is_enough)
    return price * tried[best], proving(tried[best])


def training_gain(p_wrong: np.ndarray) -> float:
    """How many errors one more training label is expected to remove."""
    return TRAINING_GAIN * float(np.sort(p_wrong)[-max(LEAST_TOP, round(TOP_SHARE * len(p_wrong))) :].mean())


class Recalibration:
    """Corrects error probabilities from a proof's answers, by a posterior over a shift and slopes in log odds."""

    def __init__(
        self,
        p_wrong: np.ndarray,
        wrong: np.ndarray,
        weight: float = 1.0,
        noise: float = 0.0,
        deviation: float = SHIFT_DEVIATION,
    ) -> None:
        """Fit to the probabilities that labels had when they were asked about, and how `wrong` each was, from 0 to 1.

        `noise` is the probability that slips settle on another answer, so that even a right label counts as wrong.
        `deviation` is that of the shift's prior.
        """
        asked, places, n_asked = np.unique(_nearest(p_wrong), return_inverse=True, return_counts=True)
        self._noise, odds = noise, logit(noise + (1 - noise) * _corrections()[1][:, asked])
        fit = weight * (odds @ np.bincount(places, wrong) - np.logaddexp(0, odds) @ n_asked)
        prior = ((_SHIFTS - USUAL_SHIFT) / deviation) ** 2 + ((_SLOPES - USUAL_SLOPE) / SLOPE_DEVIATION) ** 2
        prior += ((_UPPER_SLOPES - USUAL_SLOPE) / UPPER_DEVIATION) ** 2
        self._weights = softmax(fit - prior.ravel() / 2)

    def __call__(self, p_wrong: np.ndarray, deviations: float = 0) -> np.ndarray:
        """Return the posterior mean of each probability, or a value that many standard `deviations` above it."""
        grid, (mean, spread) = _corrections()[0], self._posterior
        own = expit(np.interp(_log_odds(p_wrong), logit(grid), logit(mean) + deviations * spread))
        return self._noise + (1 - self._noise) * own

    @cached_property
    def _posterior(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean of each probability of the grid, and its standard deviation in log odds."""
        table = _corrections()[1]
        mean = self._weights @ table
        return mean, np.sqrt(self._weights @ (table - mean) ** 2) / (mean * (1 - mean))

    def draw_errors(self, p_wrong: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        """Draw `n` times from the posterior of how many of those labels are wrong."""
        grid, table = _corrections()
        means = table @ np.bincount(_nearest(p_wrong), minlength=len(grid)) / len(p_wrong)
        return rng.binomial(len(p_wrong), rng.choice(means, n, p=self._weights))


@cache
def _corrections() -> tuple[np.ndarray, np.ndarray]:
    """Return a grid of probabilities, and what each choice of a shift and slopes turns them into."""
    grid = expit(np.linspace(-9, 9, 73))
    above = _log_odds(grid) - _PIVOT
    return grid, expit(_SHIFTS + _PIVOT + np.where(above > 0, _UPPER_SLOPES, _SLOPES) * above)


def _nearest(p_wrong: np.ndarray) -> np.ndarray:
    """Return each probability's place on the grid of `_corrections`."""
    odds = logit(_corrections()[0])
    return np.digitize(_log_odds(p_wrong), (odds[1:] + odds[:-1]) / 2)


def _log_odds(p_wrong: np.ndarray) -> np.ndarray:
    return logit(np.clip(p_wrong, 1e-4, 1 - 1e-4))
