"""What to do next on the way to a finished set: teach the model, mend doubtful pre-labels, or prove.

It keeps no state, so a campaign and a project can each store theirs in their own way.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from math import log
from typing import NamedTuple

import numpy as np

from rsel_backend.core.certify.effort import Recalibration, Route, Standing, cheapest, with_training
from rsel_backend.core.certify.proof import Promise, Verdict, check_share
from rsel_backend.core.certify.trial import Trial

# Each attempt takes all but this share of the risk that is left.
SPARE_RISK = 0.15
# With fewer, the model may be sure only because it has met few of the classes.
LEAST_LABELS = 40
LEAST_BATCH = 5
MOST_RATE = 30.0
FIRST_DRAWS, MENDS_PER_DRAW = 30, 1
# A new attempt must promise to cost less than this share of going on.
GOING_BACK = 0.75
# The least doubt about a frozen label that the model no longer gives, and the share of such that halves what we learnt.
CHANGED_DOUBT, HALVING_CHANGE = 0.5, 0.02
# For a forecast's interval: in standard deviations of the doubts, and as a factor for luck.
DEVIATIONS, LUCK = 1.0, 1.2


@dataclass(frozen=True)
class Cohort:
    """A named set of tasks or rows that one proof covers. With no `members` it has all, even those added later."""

    name: str = "all"
    members: frozenset[int] | None = None

    def __contains__(self, item: int) -> bool:
        return self.members is None or item in self.members


@dataclass(frozen=True)
class Goal:
    promise: Promise  # its precision is the accuracy of all the cohort's labels
    each_class: bool = False
    cohort: Cohort = Cohort()

    @classmethod
    def of(cls, accuracy: float, level: float, each_class: bool = False, cohort: Cohort = cohort) -> "Goal":
        check_share(accuracy, "accuracy")
        return cls(Promise(accuracy, level), bool(each_class), cohort)


class Stage(StrEnum):
    TEACHING = "teaching"  # picks are labelled to train the model
    MENDING = "mending"  # the pre-labels that are most likely wrong are corrected
    PROVING = "proving"  # a random sample is labelled
    PROVEN = "proven"
    STUCK = "stuck"  # nothing is left that can be asked about


class Forecast(NamedTuple):
    """The number of decisions that remain, with an interval around it."""

    decisions: int
    low: int
    high: int


class Attempt(NamedTuple):
    """Pre-labels that were frozen, with an entry for each."""

    number: int  # from 0
    trial: Trial
    verdicts: np.ndarray  # as `Trial.evidence` reads them
    classes: np.ndarray
    doubts: np.ndarray  # the model's: today's while it waits, and then as it was when it left the draw
    askable: np.ndarray  # whether it has no answer, and can be asked about now
    skipped: np.ndarray  # whether it is kept, and will get no answer

    @property
    def kept(self) -> np.ndarray:
        return (self.verdicts == Verdict.UNSAMPLED) | (self.verdicts == Verdict.PENDING)

    @property
    def coming(self) -> np.ndarray:
        """The places that have left the draw and await an answer, in the order that they left it."""
        places = np.flatnonzero(self.askable & ~self.trial.waiting)
        return places[np.argsort(self.trial.times[places], kind="stable")]


def doubts_about(same: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """Frozen labels, given whether today's pre-label is the `same`, and its confidence."""
    return np.where(same, 1 - confidence, np.maximum(confidence, CHANGED_DOUBT))


class Asked(NamedTuple):
    """Places in an attempt, to be labelled: by choice, or as drawn."""

    trial: Trial  # as it is after this
    chosen: np.ndarray
    drawn: np.ndarray


class _Part(NamedTuple):
    """What one promise is about: all of an attempt's labels, or one class's."""

    places: np.ndarray
    trial: Trial
    allowed: int
    needed: float


@dataclass(frozen=True)
class Situation:
    goal: Goal
    labelled: Counter[str]  # people's labels, by class
    # Of the model's pre-labels now, for all that can still get an answer:
    doubts: np.ndarray
    classes: np.ndarray
    last: Attempt | None = None
    dropped: bool = False  # the last attempt is over, and only tells how good the doubts are
    n_strays: int = 0  # have no answer, and no label in that attempt
    skipped: Counter[str] = field(default_factory=Counter)  # pre-labels that stay, and that nobody will check

    @property
    def attempt(self) -> Attempt | None:
        return None if self.dropped else self.last

    @cached_property
    def proven(self) -> bool:
        return self.attempt is not None and not self.n_strays and not self._unproven

    @property
    def most_wrong(self) -> int:
        """Of the attempt's labels that are kept, once it is proven."""
        assert self.attempt is not None
        kept = self.attempt.kept
        return sum(min(part.allowed, int(kept[part.places].sum())) for part in self._parts())

    @property
    def most_taught(self) -> int:
        """After this many more labels, the rest could all be wrong."""
        n_skipped = self.skipped.total()
        spare = self.goal.promise.allowed(self.labelled.total() + n_skipped + len(self.doubts)) - n_skipped
        return len(self.doubts) if self.goal.each_class or spare < 0 else max(0, len(self.doubts) - spare)

    def should_freeze(self) -> bool:
        """With no attempt under way."""
        return not self.most_taught or (self.labelled.total() >= LEAST_LABELS and not self._afresh(self.goal)[0])

    def should_go_back(self) -> bool:
        return not self.proven and sum(self._afresh(self.goal)) + LEAST_BATCH < GOING_BACK * self._going_on(self.goal)

    def ask(self, k: int, rng: np.random.Generator) -> Asked:
        """Up to `k` more of the attempt's labels. Fewer near the end, so that none is asked for in vain."""
        attempt = self.attempt
        assert attempt is not None
        # Only what can be answered is worth a draw.
        trial = attempt.trial
        for part in self._parts():
            trial = trial.merged(part.places, part.trial.without(np.flatnonzero(~attempt.askable[part.places])))
        chosen, drawn = [np.empty(0, np.intp)], [np.empty(0, np.intp)]
        for part in self._unproven:
            own = trial.part(part.places)
            if not own.waiting.any() or not (room := k - sum(map(len, chosen + drawn))):
                continue
            route, waiting = self._route(part._replace(trial=own)), part.places[own.waiting]
            size = min(room, max(LEAST_BATCH, round(route.decisions / 3)))
            outright, n_drawn = waiting[np.isinf(route.rates)], np.isfinite(own.rates).sum()
            # Only a draw shows how good the low doubts are, and so how much needs mending at all.
            n_mended = (~own.waiting).sum() - n_drawn
            if len(outright) == len(waiting) or (
                len(outright) >= LEAST_BATCH and n_mended + FIRST_DRAWS <= MENDS_PER_DRAW * n_drawn
            ):
                chosen.append(outright[np.argsort(-attempt.doubts[outright], kind="stable")[:size]])
            else:
                rates = np.ones(len(part.places))
                rates[own.waiting] = np.minimum(route.rates, MOST_RATE)
                own, places = own.draw(rates, size, rng)
                trial = trial.merged(part.places, own)
                drawn.append(part.places[places])
        return Asked(trial, np.concatenate(chosen), np.concatenate(drawn))

    def forecast(self, accuracy: float | None = None) -> Forecast:
        """For the goal, or for another `accuracy`."""
        goal = self.goal if accuracy is None else Goal.of(accuracy, self.goal.promise.level, self.goal.each_class)

        def cost(deviations: float) -> float:
            afresh = sum(self._afresh(goal, deviations))
            if self.attempt is None:
                return afresh
            going_on = self._going_on(goal, deviations)
            return afresh if afresh < GOING_BACK * going_on else going_on

        low, middle, high = sorted(min(cost(each), len(self.doubts)) for each in (-DEVIATIONS, 0, DEVIATIONS))
        return Forecast(round(middle), round(low / LUCK), round(min(high * LUCK, len(self.doubts))))

    def _needed(self, number: int, n_parts: int) -> float:
        return -log(self.goal.promise.risk * (1 - SPARE_RISK) / n_parts) - number * log(SPARE_RISK)

    def _groups(self, classes: np.ndarray) -> Iterator[tuple[np.ndarray, int, int]]:
        """The places that each promise is about, and how many labelled and skipped ones it covers."""
        if not self.goal.each_class:
            yield np.arange(len(classes)), self.labelled.total(), self.skipped.total()
            return
        for name in sorted(set(classes.tolist())):
            yield np.flatnonzero(classes == name), self.labelled[name], self.skipped[name]

    def _parts(self, goal: Goal | None = None) -> list[_Part]:
        attempt = self.attempt
        assert attempt is not None
        groups, kept = list(self._groups(attempt.classes)), attempt.kept
        needed = self._needed(attempt.number, max(len(groups), 1))
        return [
            _Part(
                places,
                attempt.trial.part(places),
                (goal or self.goal).promise.allowed(n + int(kept[places].sum())),
                needed,
            )
            for places, n, _ in groups
        ]

    def _is_proven(self, part: _Part) -> bool:
        assert self.attempt is not None
        return part.trial.evidence(self.attempt.verdicts[part.places], part.allowed) >= part.needed

    @cached_property
    def _unproven(self) -> list[_Part]:
        return [part for part in self._parts() if not self._is_proven(part)]

    @cached_property
    def _correction(self) -> Recalibration:
        """For the doubts about the attempt's labels."""
        return self._learnt(1)

    @cached_property
    def _correction_afresh(self) -> Recalibration:
        """For those about today's. The further the model has moved on from the attempt, the less that says of it."""
        doubts = self.last.doubts[self.last.kept] if self.last else np.empty(0)
        return self._learnt(0.5 ** ((doubts >= CHANGED_DOUBT).sum() / max(len(doubts), 1) / HALVING_CHANGE))

    def _learnt(self, weight: float) -> Recalibration:
        if (last := self.last) is None:
            return Recalibration(np.empty(0), np.empty(0, bool))
        seen = np.isin(last.verdicts, [Verdict.RIGHT, Verdict.WRONG]) & ~(last.trial.waiting & self.dropped)
        return Recalibration(last.doubts[seen], last.verdicts[seen] == Verdict.WRONG, weight)

    def _route(self, part: _Part, deviations: float = 0) -> Route:
        attempt, trial = self.attempt, part.trial
        assert attempt is not None
        doubts, askable = self._correction(attempt.doubts[part.places], deviations), attempt.askable[part.places]
        route = cheapest(doubts[askable & trial.waiting], self._standing(part, doubts, trial.now))
        return route._replace(decisions=route.decisions + len(self._coming(part)))

    def _coming(self, part: _Part) -> np.ndarray:
        """When each label that awaits an answer left the draw, earliest first."""
        assert self.attempt is not None
        awaited = (self.attempt.kept & self.attempt.askable & ~self.attempt.skipped)[part.places]
        return np.sort(part.trial.times[awaited & ~part.trial.waiting])

    def _standing(self, part: _Part, doubts: np.ndarray, at: float) -> Standing:
        """Answers that are on their way count as they are expected to, and those that will not come as wrong."""
        attempt, trial = self.attempt, part.trial
        assert attempt is not None
        verdicts, askable, kept = (each[part.places] for each in (attempt.verdicts, attempt.askable, attempt.kept))
        scores = trial.scores(at)
        stuck = attempt.skipped[part.places]
        coming = kept & ~stuck & ~(askable & trial.waiting)
        scored = scores[(verdicts == Verdict.WRONG) | stuck].sum() + scores[coming] @ doubts[coming]
        scored += np.minimum(scores[verdicts == Verdict.LOST], 0).sum()
        return Standing(part.needed, part.allowed + 1 - stuck.sum(), at, scored)

    def _decisions(self, part: _Part, deviations: float) -> float:
        """A project draws ahead so that nobody waits, and the first few of those answers may be enough."""
        assert self.attempt is not None
        doubts, times = self._correction(self.attempt.doubts[part.places], deviations), self._coming(part)

        def is_enough(at: float) -> bool:
            needed, n_errors, _, scored = self._standing(part, doubts, at)
            return scored + n_errors * at >= needed

        first = bisect_left(times.tolist(), True, key=is_enough)
        return first + 1 if first < len(times) else self._route(part, deviations).decisions

    def _going_on(self, goal: Goal, deviations: float = 0) -> float:
        parts = (
            self._unproven if goal is self.goal else [each for each in self._parts(goal) if not self._is_proven(each)]
        )
        return self.n_strays + sum(self._decisions(part, deviations) for part in parts)

    def _afresh(self, goal: Goal, deviations: float = 0) -> tuple[float, float]:
        """The decisions of a new attempt: to teach the model first, and then to prove."""
        doubts, groups = self._correction_afresh(self.doubts, deviations), list(self._groups(self.classes))
        needed = self._needed(self.last.number + 1 if self.last else 0, max(len(groups), 1))
        standings = [
            (places, Standing(needed, goal.promise.allowed(n_labelled + n_skipped + len(places)) + 1 - n_skipped))
            for places, n_labelled, n_skipped in groups
        ]
        return with_training(doubts, standings)
