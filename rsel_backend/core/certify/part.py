"""The part of an attempt that one promise covers: whether it is proven, what to ask next, and what that will cost."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rsel_backend.core.certify.effort import Recalibration, Route, Standing, cheapest
from rsel_backend.core.certify.proof import Verdict
from rsel_backend.core.certify.trial import Trial

LEAST_BATCH = 5
# A label that is best checked by choice gets this rate while the others are being drawn.
MOST_RATE = 30.0
# Only a random draw shows how far low error probabilities can be trusted, so draws stay this far ahead of choices.
FIRST_DRAWS = 30


@dataclass(frozen=True)
class Part:
    """All of an attempt's frozen labels, or those of one class. Each array has an entry for each of these labels."""

    places: np.ndarray  # their positions in the attempt
    trial: Trial
    verdicts: np.ndarray
    p_wrong: np.ndarray  # the model's own error probabilities, before `recalibration`
    askable: np.ndarray  # whether it has no answer, and can be drawn now
    skipped: np.ndarray  # whether it stays in the set, and will get no answer
    allowed: int  # how many of the unchecked labels may be wrong
    needed: float  # the evidence that proves this
    recalibration: Recalibration

    @cached_property
    def is_proven(self) -> bool:
        return self.trial.evidence(self.verdicts, self.allowed) >= self.needed

    def ask(self, k: int, rng: np.random.Generator) -> tuple[Trial, list[int], list[int]]:
        """Return the trial after up to `k` more questions, the places that were drawn, and those that were chosen.

        It asks fewer near the end, so that none is asked in vain.
        """
        # Labels that cannot be answered leave first, since drawing one would count as finding an error.
        trial = self.trial.without(np.flatnonzero(~self.askable))
        if self.is_proven or not k or not trial.waiting.any():
            return trial, [], []
        route, waiting = replace(self, trial=trial)._route(), np.flatnonzero(trial.waiting)
        size = min(k, max(LEAST_BATCH, round(route.decisions / 3)))
        outright, n_drawn = waiting[np.isinf(route.rates)], np.isfinite(trial.rates).sum()
        n_chosen = (~trial.waiting).sum() - n_drawn
        if len(outright) == len(waiting) or (len(outright) >= LEAST_BATCH and n_chosen + FIRST_DRAWS <= n_drawn):
            chosen = outright[np.argsort(-self.p_wrong[outright], kind="stable")[:size]]
            return trial, [], self.places[chosen].tolist()
        rates = np.ones(len(self.places))
        rates[waiting] = np.minimum(route.rates, MOST_RATE)
        trial, drawn = trial.draw(rates, size, rng)
        return trial, self.places[drawn].tolist(), []

    def cost(self, deviations: float) -> float:
        """Estimate the decisions that remain. If more was drawn than is needed, the first few answers may be enough."""
        p_wrong, times = self.recalibration(self.p_wrong, deviations), self._awaited

        def is_enough(at: float) -> bool:
            needed, n_errors, _, scored = self._standing(p_wrong, at)
            return scored + n_errors * at >= needed

        first = bisect_left(times, True, key=is_enough)
        return first + 1 if first < len(times) else self._route(deviations).decisions

    @property
    def _awaited(self) -> list[float]:
        """The times at which the labels that await an answer left the draw, earliest first."""
        return sorted(self.trial.times[self.askable & ~self.trial.waiting].tolist())

    def _route(self, deviations: float = 0) -> Route:
        p_wrong = self.recalibration(self.p_wrong, deviations)
        route = cheapest(p_wrong[self.askable & self.trial.waiting], self._standing(p_wrong, self.trial.now))
        return route._replace(decisions=route.decisions + len(self._awaited))

    def _standing(self, p_wrong: np.ndarray, at: float) -> Standing:
        """Answers that are on their way count at their expected value, and those that will not come count as wrong."""
        scores = self.trial.scores(at)
        coming = (self.verdicts == Verdict.PENDING) & ~self.skipped & ~(self.askable & self.trial.waiting)
        scored = scores[(self.verdicts == Verdict.WRONG) | self.skipped].sum() + scores[coming] @ p_wrong[coming]
        scored += np.minimum(scores[self.verdicts == Verdict.LOST], 0).sum()
        return Standing(self.needed, self.allowed + 1 - self.skipped.sum(), at, scored)
