"""The part of an attempt that one promise covers: whether it is proven, what to ask next, and what that will cost."""

from bisect import bisect_left
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rsel_backend.core.certify.effort import Effort, OpenLabels, Prospect, Recalibration, Route, Standing, cheapest
from rsel_backend.core.certify.proof import Verdict
from rsel_backend.core.certify.trial import Trial, least_to_break

LEAST_BATCH = 5
# A label that is best checked by choice gets this rate while the others are being drawn.
MOST_RATE = 30.0
# Only a random draw shows how far low error probabilities can be trusted, so this many come before any choice.
FIRST_DRAWS = 30
# Checking doubtful labels says little about the sure ones, so too high an estimate of their errors would never be put
# right. Draws do put a low one right. So rates are planned with error probabilities this many deviations lower.
OPTIMISM = 1.0


@dataclass(frozen=True)
class Part:
    """All of an attempt's frozen labels, or those of one class or slice. Each array has an entry for each of these.

    A critical class has a part of its own on the same labels and draws, in which only errors about that class count.
    """

    key: Hashable  # Parts with the same key have the same labels.
    places: np.ndarray  # their positions in the attempt
    trial: Trial
    verdicts: np.ndarray
    labels: OpenLabels  # a pre-label's error probability here is the model's own, before `recalibration`
    is_prelabel: np.ndarray  # whether nobody has answered for its item
    askable: np.ndarray  # whether it is not settled, and can be drawn now
    held: np.ndarray  # whether it cannot be chosen now, though it can be drawn
    skipped: np.ndarray  # whether it stays in the set, and will get no answer
    allowed: int  # how many of the labels that are not settled may be wrong
    n_owed: int  # how many more may be, once the labels that have changed since the freeze are settled
    needed: float  # the evidence that proves this
    recalibration: Recalibration
    p_slip: float
    p_counts: np.ndarray  # the probability that an error in the label would count here
    is_critical: bool = False
    errors: np.ndarray | None = None  # With F1, each label's error, or 1 where that is not known.
    error_size: float = 1.0  # as in `Standing`

    @cached_property
    def is_proven(self) -> bool:
        return self.trial.evidence(self.verdicts, self.allowed, self.errors) >= self.needed

    @property
    def is_hopeless(self) -> bool:
        """Whether it would have too many errors even if every label that can be settled were."""
        return self.allowed + self.n_owed < self.skipped.sum()

    def about_class(self, verdicts: np.ndarray, allowed: int, p_counts: np.ndarray) -> "Part":
        """The same labels and draws, with only the errors about one critical class. Those are whole."""
        return replace(
            self, verdicts=verdicts, allowed=allowed, p_counts=p_counts, is_critical=True, errors=None, error_size=1.0
        )

    def ask(self, k: int, rng: np.random.Generator, *, may_wait: bool) -> tuple[Trial, list[int], list[int]]:
        """Return the trial after up to `k` more questions, the places that were drawn, and those that were chosen.

        It asks fewer near the end. If it `may_wait`, it asks none while the answers on their way may be enough.
        """
        # Labels that cannot be answered leave first, since drawing one would count as finding an error.
        trial = self.trial.without(np.flatnonzero(~self.askable))
        is_awaiting = (self._awaited.size or self.n_owed) and self._is_enough(self._labels(), self.trial.now)
        if self.is_proven or (may_wait and is_awaiting) or not k or not trial.waiting.any():
            return trial, [], []
        route, waiting = replace(self, trial=trial)._route(-OPTIMISM), np.flatnonzero(trial.waiting)
        size = min(k, max(LEAST_BATCH, round(route.effort.decisions / 4)))
        outright, n_drawn = waiting[np.isinf(route.rates)], np.isfinite(trial.rates).sum()
        free = outright[~self.held[outright]]
        if len(outright) == len(waiting) or (len(free) >= LEAST_BATCH and n_drawn >= FIRST_DRAWS):
            chosen = free[np.argsort(-(self.p_counts * self.labels.p_wrong)[free], kind="stable")[:size]]
            return trial, [], self.places[chosen].tolist()
        rates = np.ones(len(self.places))
        rates[waiting] = np.minimum(route.rates, MOST_RATE)
        trial, drawn = trial.draw(rates, size, rng)
        return trial, self.places[drawn].tolist(), []

    def effort(self, deviations: float) -> Effort:
        """Estimate the effort that remains. If more was drawn than is needed, the first few answers may be enough."""
        labels, awaited = self._labels(deviations), self._awaited
        first = bisect_left(self.trial.times[awaited].tolist(), True, key=lambda at: self._is_enough(labels, at))
        to_settle = labels.part(awaited[: first + 1]).to_settle(self.p_slip)
        return to_settle if first < len(awaited) else to_settle + self._route(deviations).effort

    def prospect(self, is_new: np.ndarray, places: np.ndarray, deviations: float) -> Prospect:
        """This part as it would be if the pre-labels that are new to it, with those `places`, were trained first."""
        labels = self._labels(deviations)
        fixed = labels.part(self.askable & self.trial.waiting & ~is_new)
        return Prospect(self.key, places, self.p_counts[is_new], fixed, self._standing(labels.p_wrong, self.trial.now))

    @cached_property
    def _awaited(self) -> np.ndarray:
        """The labels that have left the draw and are yet to be settled, earliest first."""
        awaited = np.flatnonzero(self.askable & ~self.trial.waiting)
        return awaited[np.argsort(self.trial.times[awaited], kind="stable")]

    def _labels(self, deviations: float = 0) -> OpenLabels:
        own, delays = self.labels.p_wrong, np.maximum(self.trial.starts - self.trial.now, 0)
        p_wrong = self.p_counts * np.where(self.is_prelabel, self.recalibration(own, deviations), own)
        return self.labels._replace(p_wrong=p_wrong, delays=delays)

    def _is_enough(self, labels: OpenLabels, at: float) -> bool:
        needed, n_errors, _, scored, _ = self._standing(labels.p_wrong, at)
        return scored + n_errors * at >= needed

    def _route(self, deviations: float) -> Route:
        labels = self._labels(deviations)
        standing = self._standing(labels.p_wrong, self.trial.now)
        return cheapest(labels.part(self.askable & self.trial.waiting), standing, self.p_slip)

    def _standing(self, p_wrong: np.ndarray, at: float) -> Standing:
        """Answers that are on their way count at their expected value, and those that will not come count as wrong."""
        coming = (self.verdicts == Verdict.PENDING) & ~self.skipped & ~(self.askable & self.trial.waiting)
        sizes = 1.0 if self.errors is None else np.where(coming, self.error_size, self.errors)
        scores = self.trial.scores(at, sizes)
        scored = scores[(self.verdicts == Verdict.WRONG) | self.skipped].sum()
        scored += scores[coming] @ p_wrong[coming] / self.error_size
        scored += np.minimum(scores[self.verdicts == Verdict.LOST], 0).sum()
        n_errors = least_to_break(self.allowed + self.n_owed, by_f1=self.errors is not None) - self.skipped.sum()
        return Standing(self.needed, n_errors, at, scored, self.error_size)
