"""Decide the next step on the way to a proven set: train the model, freeze its pre-labels, ask, go back or stop.

`Campaign.finish` and the service both follow this driver. It keeps no state, so each caller stores the attempt.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from math import log

import numpy as np

from rsel_backend.core.certify.effort import Recalibration, Standing, with_training
from rsel_backend.core.certify.part import LEAST_BATCH, Part
from rsel_backend.core.certify.plan import Cohort, Forecast, Goal, Stage
from rsel_backend.core.certify.proof import Promise, Verdict, by_aspect
from rsel_backend.core.certify.steps import Action, Attempt, Items, Step
from rsel_backend.core.certify.trial import Trial

# Each attempt leaves this share of the remaining risk to later attempts.
SPARE_RISK = 0.15
# With fewer labels, the model may be confident only because it has met few of the classes.
LEAST_LABELS = 40
# An attempt is dropped if a new one is expected to cost less than this share of going on.
GOING_BACK = 0.75
# A frozen label that the model no longer predicts is taken to be wrong with at least this probability.
CHANGED_P_WRONG = 0.5
# An attempt's answers count half as much towards judging a new model once this share of its labels has changed.
HALVING_CHANGE = 0.02
# A forecast's interval spans this many standard deviations of the recalibration, and this factor for luck in the draw.
DEVIATIONS, LUCK = 1.0, 1.2

_NO_ATTEMPT = Attempt(-1, False, Cohort(), [], [], Trial.of(0), np.empty(0), dropped=True)

Generators = Callable[[int, int], np.random.Generator]
"""Gives the generator for a draw, from the attempt's number and the count of labels that have left its draw."""


def seeded(seed: int) -> Generators:
    return lambda number, n_left: np.random.default_rng([seed, 3, number, n_left])


def unseeded(number: int, n_left: int) -> np.random.Generator:
    """With no seed, nobody can know a sample before it is drawn."""
    return np.random.default_rng()


class PlanDriver:
    """A plan at one moment, given its goal, the state of the items, and the last attempt if there was one."""

    def __init__(self, goal: Goal, items: Items, last: Attempt | None = None) -> None:
        self.goal, self.items, self._last = goal, items, last or _NO_ATTEMPT
        last = self._last
        is_for_goal = (last.each_class, last.cohort) == (goal.each_class, goal.cohort)
        self.is_under_way = is_for_goal and not last.dropped and not items.has_new_class
        self.labels = [label for item, label in items.labels.items() if item in goal.cohort]
        self.unanswered = sorted(item for item in items.unanswered if item in goal.cohort)
        self._skipped = [item for item in self.unanswered if item in items.skipped]
        self._open = [item for item in self.unanswered if item not in items.skipped]

        # With `each_class`, tags and boxes get a promise for each aspect, and each covers all the labels.
        # Plain classes get a promise for each class, which covers only the labels of that class.
        self._aspects = items.aspects if goal.each_class else ()
        self.is_by_class = goal.each_class and not self._aspects
        self._promise = goal.promise.sharing(len(self._aspects)) if self._aspects else goal.promise
        self._share = items.worst_share if self._aspects else 1.0

        pending = dict.fromkeys(self.unanswered, Verdict.PENDING)
        verdicts = (items.verdicts.get(item, pending.get(item, Verdict.LOST)) for item in last.items)
        self.verdicts = np.fromiter(verdicts, int)
        self.kept = self.verdicts == Verdict.PENDING
        """Whether each frozen label would be accepted: its item is still in the set, and has no answer."""
        self._unfrozen = np.setdiff1d(self.unanswered, np.array(last.items, int)[self.kept]).astype(int).tolist()

    @cached_property
    def proven(self) -> bool:
        return self.is_under_way and not self._unfrozen and all(part.is_proven for part in self._parts)

    @property
    def most_wrong(self) -> int:
        """The bound that a proof puts on the number of wrong labels among those that are kept."""
        return sum(min(part.allowed, int(self.kept[part.places].sum())) for part in self._parts)

    def next_step(self, k: int, generators: Generators) -> Step:
        """Decide what to do now, asking for at most `k` items."""
        items, last = self.items, self._last
        if last.dropped:
            return self._train_or_freeze(k)
        if self.proven:
            return Step(Action.STOP, Stage.PROVEN)
        # More is asked before the queue is empty, so that nobody waits.
        if self.is_under_way and len(items.queued) > k // 2:
            return self._asking()
        if not self.is_under_way or self._should_go_back():
            return Step(Action.GO_BACK, Stage.TEACHING, replace(last, dropped=True))
        # A label that has left the draw with no answer uses up one of the allowed errors, so it is asked for first.
        places = np.flatnonzero(self.kept & ~last.trial.waiting)
        owed = [last.items[place] for place in places[np.argsort(last.trial.times[places], kind="stable")]]
        passed = {*items.skipped, *items.held, *items.queued}
        for group in (owed, self._unfrozen):
            if chosen := [item for item in group if item not in passed]:
                return self._asking(chosen[:k])
        return self.draw(k, generators(last.number, int((~last.trial.waiting).sum())))

    def draw(self, k: int, rng: np.random.Generator) -> Step:
        """Take up to `k` more of the attempt's labels: at random, or by choice where they are likely to be wrong."""
        last, trial = self._last, self._last.trial
        drawn: list[int] = []
        chosen: list[int] = []
        for part in self._parts:
            own, more_drawn, more_chosen = part.ask(k - len(drawn) - len(chosen), rng)
            trial, drawn, chosen = trial.merged(part.places, own), drawn + more_drawn, chosen + more_chosen
        chosen = [place for place in chosen if last.items[place] not in self.items.queued]
        if not drawn and not chosen:
            return self._asking() if self.items.queued or self.items.exposed else Step(Action.STOP, Stage.STUCK)
        is_asked = ~trial.waiting
        is_asked[chosen] = True
        attempt = replace(last, trial=trial, p_wrong=np.where(is_asked, self._frozen_p_wrong, last.p_wrong))
        step = self._asking([last.items[place] for place in chosen], [last.items[place] for place in drawn])
        return step._replace(attempt=attempt)

    def most_decisions(self, accuracy: float | None = None) -> int:
        """Count the labels after which the promise would hold even if all the other pre-labels were wrong."""
        spare = self._promise_of(accuracy).allowed(len(self.labels) + len(self.unanswered)) - len(self._skipped)
        return len(self._open) if self.is_by_class or spare < 0 else max(0, len(self._open) - spare)

    def forecast(self, accuracy: float | None = None) -> Forecast:
        """Estimate the decisions that remain, for the goal or for another `accuracy`."""
        promise, n_open = self._promise_of(accuracy), len(self._open)
        parts = self._parts_for(promise) if self.is_under_way else []

        def cost(deviations: float) -> float:
            afresh = sum(self._cost_afresh(promise, deviations))
            going_on = self._cost_going_on(parts, deviations) if self.is_under_way else np.inf
            return afresh if afresh < GOING_BACK * going_on else going_on

        low, middle, high = sorted(min(cost(each), n_open) for each in (-DEVIATIONS, 0, DEVIATIONS))
        return Forecast(round(middle), round(low / LUCK), round(min(high * LUCK, n_open)))

    def _train_or_freeze(self, k: int) -> Step:
        if not self.labels and not self.unanswered:
            return Step(Action.STOP, Stage.STUCK)
        prelabels, goal = self.items.prelabels, self.goal
        frozen = [item for item in self.unanswered if item in prelabels]
        if self._open and (len(frozen) < len(self.unanswered) or self._should_train()):
            return Step(Action.TRAIN, Stage.TEACHING, n_picks=min(k, self.most_decisions() or k))
        labels, trial = [prelabels[item][0] for item in frozen], Trial.of(len(frozen))
        attempt = Attempt(
            self._last.number + 1, goal.each_class, goal.cohort, frozen, labels, trial, self._p_wrong(frozen)
        )
        return Step(Action.FREEZE, Stage.TEACHING, attempt)

    def _should_train(self) -> bool:
        if not self.items.can_pick or not self.most_decisions():
            return False
        return len(self.items.labels) < LEAST_LABELS or self._cost_afresh(self._promise)[0] > 0

    def _should_go_back(self) -> bool:
        # Only a new attempt can cover an item that came after the freeze and was skipped.
        if not self._open and any(item in self.items.prelabels for item in self._unfrozen):
            return True
        # Nothing has happened since the freeze, so a new attempt would be the same one.
        if self.kept.all() and self._last.trial.waiting.all() and not self._unfrozen:
            return False
        return sum(self._cost_afresh(self._promise)) + LEAST_BATCH < GOING_BACK * self._cost_going_on(self._parts)

    def _asking(self, chosen: Sequence[int] = (), drawn: Sequence[int] = ()) -> Step:
        awaited, last = [*chosen, *self.items.queued], self._last
        sample = np.array(last.items, int)[np.isfinite(last.trial.rates)]
        stage = Stage.PROVING if drawn or not awaited or np.isin(awaited, sample).any() else Stage.MENDING
        return Step(Action.ASK if drawn or chosen else Action.WAIT, stage, None, drawn, chosen)

    def _promise_of(self, accuracy: float | None) -> Promise:
        return self._promise if accuracy is None else Goal.of(accuracy, self._promise.level).promise

    def _needed(self, number: int, n_parts: int) -> float:
        """The evidence that each part of that attempt needs, so that all attempts together keep within the risk."""
        return -log(self._promise.risk * (1 - SPARE_RISK) / max(n_parts, 1)) - number * log(SPARE_RISK)

    def _prelabels(self, items: Sequence[int]) -> list[tuple[Hashable, float]]:
        return [self.items.prelabels.get(item, (None, 0.0)) for item in items]

    def _p_wrong(self, items: Sequence[int]) -> np.ndarray:
        return self._share * (1 - np.array([confidence for _, confidence in self._prelabels(items)]))

    def _groups(self, labels: Sequence[Hashable]) -> list[tuple[np.ndarray, int, int]]:
        """For each promise: the places of the `labels` that it covers, and how many labelled and skipped items."""
        if not self.is_by_class:
            return [(np.arange(len(labels)), len(self.labels), len(self._skipped))]
        places = defaultdict(list)
        for place, label in enumerate(labels):
            places[label].append(place)
        labelled, skipped = Counter(self.labels), Counter(label for label, _ in self._prelabels(self._skipped))
        return [(np.array(places[label]), labelled[label], skipped[label]) for label in sorted(places, key=str)]

    @cached_property
    def _frozen_p_wrong(self) -> np.ndarray:
        """The latest model judges the frozen labels that are still in the draw. The others keep their stored value."""
        last, p_wrong = self._last, self._last.p_wrong.copy()
        for place in np.flatnonzero(self.kept & last.trial.waiting).tolist():
            if latest := self.items.prelabels.get(last.items[place]):
                label, confidence = latest
                own = 1 - confidence if label == last.labels[place] else max(confidence, CHANGED_P_WRONG)
                p_wrong[place] = self._share * own
        return p_wrong

    @cached_property
    def _steering_verdicts(self) -> np.ndarray:
        """With aspects, the plan follows the verdicts of the one that is furthest from being proven."""
        last, faults = self._last, self.items.faults
        by_place = {place: faults[item] for place, item in enumerate(last.items) if faults.get(item)}
        allowed = self._promise.allowed(len(self.labels) + int(self.kept.sum()))
        aspects = by_aspect(self.verdicts, by_place, self._aspects)
        return min(aspects, key=lambda verdicts: last.trial.evidence(verdicts, allowed), default=self.verdicts)

    @cached_property
    def _parts(self) -> list[Part]:
        return self._parts_for(self._promise)

    def _parts_for(self, promise: Promise) -> list[Part]:
        last, groups, recalibration = self._last, self._groups(self._last.labels), self._recalibration()
        skipped = self.kept & np.isin(last.items, self._skipped)
        askable = self.kept & ~skipped & ~np.isin(last.items, list(self.items.exposed))
        return [
            Part(
                places,
                last.trial.part(places),
                self._steering_verdicts[places],
                self._frozen_p_wrong[places],
                askable[places],
                skipped[places],
                allowed=promise.allowed(n_labelled + int(self.kept[places].sum())),
                needed=self._needed(last.number, len(groups)),
                recalibration=recalibration,
            )
            for places, n_labelled, _ in groups
        ]

    def _recalibration(self, weight: float = 1.0) -> Recalibration:
        verdicts = self._steering_verdicts
        seen = np.isin(verdicts, [Verdict.RIGHT, Verdict.WRONG])
        if not self.is_under_way:  # Later answers are to picks, which are far harder than their old probability says.
            seen &= ~self._last.trial.waiting
        return Recalibration(self._frozen_p_wrong[seen], verdicts[seen] == Verdict.WRONG, weight)

    @cached_property
    def _afresh(self) -> tuple[Recalibration, np.ndarray, list[tuple[np.ndarray, int, int]]]:
        """What a new attempt would start from. The more the model has changed, the less the last one says about it."""
        changed = self._frozen_p_wrong[self.kept] >= CHANGED_P_WRONG
        recalibration = self._recalibration(0.5 ** (changed.sum() / max(len(changed), 1) / HALVING_CHANGE))
        labels = [label for label, _ in self._prelabels(self._open)]
        return recalibration, self._p_wrong(self._open), self._groups(labels)

    def _cost_afresh(self, promise: Promise, deviations: float = 0) -> tuple[float, float]:
        """Estimate the decisions of a new attempt: those that train the model first, and those that prove it."""
        recalibration, p_wrong, groups = self._afresh
        needed = self._needed(self._last.number + 1, len(groups))
        standings = [
            (places, Standing(needed, promise.allowed(n_labelled + n_skipped + len(places)) + 1 - n_skipped))
            for places, n_labelled, n_skipped in groups
        ]
        return with_training(recalibration(p_wrong, deviations), standings)

    def _cost_going_on(self, parts: list[Part], deviations: float = 0) -> float:
        return len(self._unfrozen) + sum(part.cost(deviations) for part in parts if not part.is_proven)
