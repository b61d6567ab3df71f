"""Decide the next step on the way to a proven set: train the model, freeze the labels, ask, go back or stop.

`Campaign.finish` and the service both follow this driver. It keeps no state, so each caller stores the attempt.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from math import log

import numpy as np

from rsel_backend.core.certify.effort import OpenLabels, Prospect, Recalibration, Standing, training_gain, with_training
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
# A wrong label that is mended before it trains the model removes this many errors, itself included.
HARM = 2.5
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
    """A plan at one moment, given its goal, the state of the items, and the last attempt if there was one.

    A settled label is right by definition. Any other is covered by the attempt if it was frozen as it is now, and
    otherwise counts as wrong until it is settled.
    """

    def __init__(self, goal: Goal, items: Items, last: Attempt | None = None) -> None:
        self.goal, self.items, self._last = goal, items, last or _NO_ATTEMPT
        last = self._last
        is_for_goal = (last.each_class, last.cohort) == (goal.each_class, goal.cohort)
        self.is_under_way = is_for_goal and not last.dropped and not items.has_new_class
        self.labels = [label for item, label in items.labels.items() if item in goal.cohort]
        self.unanswered, self._unsettled, self._disputed, self._given_up = (
            sorted(item for item in group if item in goal.cohort)
            for group in (items.unanswered, items.unsettled, items.disputed, items.unsettleable)
        )
        self._open = self._unskipped(self.unanswered)

        # With `each_class`, tags and boxes get a promise for each aspect, and each covers all the labels.
        # Plain classes get a promise for each class, which covers only the labels of that class.
        self._aspects = items.aspects if goal.each_class else ()
        self.is_by_class = goal.each_class and not self._aspects
        self._promise = goal.promise.sharing(len(self._aspects)) if self._aspects else goal.promise
        self._share = items.worst_share if self._aspects else 1.0

        pending = dict.fromkeys(self.unanswered, Verdict.PENDING)
        verdicts = (items.verdicts.get(item, pending.get(item, Verdict.LOST)) for item in last.items)
        self.verdicts = np.fromiter(verdicts, int)
        self._is_pending = self.verdicts == Verdict.PENDING
        self.kept = self._is_pending & np.isin(last.items, self.unanswered)
        """Whether each frozen label would be accepted: its item is still in the set, and has no answer."""
        covered = set(np.array(last.items, int)[self._is_pending].tolist())
        self._unfrozen = [item for item in self.unanswered if item not in covered]
        self._changed = [item for item in self._unsettled if item not in covered]

    @cached_property
    def proven(self) -> bool:
        is_whole = (
            self.is_under_way and not self._unfrozen and not self._unskipped([*self._disputed, *self.items.requested])
        )
        return is_whole and not self.items.is_out_of_reach and all(part.is_proven for part in self._parts)

    @property
    def most_wrong(self) -> int:
        """The bound that a proof puts on the number of labels that differ from their settled answer."""
        n_uncovered = len(self._changed) + sum(item in self.items.labels for item in self._given_up)
        return n_uncovered + sum(min(part.allowed, int(self._is_pending[part.places].sum())) for part in self._parts)

    def next_step(self, k: int, generators: Generators) -> Step:
        """Decide what to do now, asking for at most `k` items."""
        items, last = self.items, self._last
        if items.is_out_of_reach:
            return Step(Action.STOP, Stage.STUCK)
        if requested := self._unskipped(items.requested):
            return Step(Action.ASK if (free := self._free(requested)) else Action.WAIT, Stage.MENDING, chosen=free[:k])
        if last.dropped:
            return self._train_or_freeze(k)
        if self.proven:
            return Step(Action.STOP, Stage.PROVEN)
        # More is asked before the queue is empty, so that nobody waits.
        if self.is_under_way and len(items.queued) > k // 2:
            return self._asking()
        if not self.is_under_way or self._should_go_back():
            return Step(Action.GO_BACK, Stage.TEACHING, replace(last, dropped=True))
        if any(part.is_hopeless for part in self._parts):
            return Step(Action.STOP, Stage.STUCK)
        # Each of these uses up one of the allowed errors until it is settled, so it is asked for first.
        places = np.flatnonzero(self._is_pending & ~last.trial.waiting)
        left = [last.items[place] for place in places[np.argsort(last.trial.times[places], kind="stable")]]
        owed = self._unskipped([*self._disputed, *self._changed, *left, *self._unfrozen])
        if len(chosen := self._free(owed)) >= k or not set(chosen).isdisjoint(self._unfrozen):
            return self._asking(chosen[:k])
        step = self._draw(k, generators(last.number, int((~last.trial.waiting).sum())), chosen)
        can_go_on = owed or items.queued or items.exposed or items.held
        return step if step.action is Action.ASK or can_go_on else Step(Action.STOP, Stage.STUCK)

    def most_decisions(self, accuracy: float | None = None) -> int:
        """Count the looks that would settle enough for the promise to need no sample, if no two of them differed."""
        n_spared = self._n_spared(self._promise_of(accuracy))
        looks = [*self._open, *self._unskipped([*self._unsettled, *self._disputed])]
        return int(np.sort(self._open_labels(looks).n_looks)[: max(len(looks) - n_spared, 0)].sum())

    def forecast(self, accuracy: float | None = None) -> Forecast:
        """Estimate the decisions that remain, for the goal or for another `accuracy`."""
        promise, most = self._promise_of(accuracy), self.most_decisions(accuracy) / (1 - self.items.p_slip) ** 2
        parts = self._parts_for(promise) if self.is_under_way else []
        if parts and not self._unfrozen and all(part.is_proven for part in parts):
            return Forecast(*[len(self._unskipped(self._disputed))] * 3)

        def cost(deviations: float) -> float:
            afresh = sum(self._cost_afresh(promise, deviations))
            going_on = self._cost_going_on(parts, deviations) if self.is_under_way else np.inf
            return afresh if afresh < GOING_BACK * going_on else going_on

        low, middle, high = sorted(min(cost(each), most) for each in (-DEVIATIONS, 0, DEVIATIONS))
        return Forecast(round(middle), round(low / LUCK), round(min(high * LUCK, most)))

    def _draw(self, k: int, rng: np.random.Generator, owed: list[int]) -> Step:
        """Ask for the `owed` items, and fill the batch: at random, or by choice where labels are likely to be wrong."""
        last, trial = self._last, self._last.trial
        drawn: list[int] = []
        chosen: list[int] = []
        for part in self._parts:
            own, more_drawn, more_chosen = part.ask(k - len(owed) - len(drawn) - len(chosen), rng)
            trial, drawn, chosen = trial.merged(part.places, own), drawn + more_drawn, chosen + more_chosen
        if not drawn and not chosen:
            return self._asking(owed)
        is_asked = ~trial.waiting
        is_asked[chosen] = True
        attempt = replace(last, trial=trial, p_wrong=np.where(is_asked, self._frozen_p_wrong, last.p_wrong))
        step = self._asking(owed + [last.items[place] for place in chosen], [last.items[place] for place in drawn])
        return step._replace(attempt=attempt)

    def _train_or_freeze(self, k: int) -> Step:
        items, goal = self.items, self.goal
        if not self.labels and not self.unanswered and not self._disputed:
            return Step(Action.STOP, Stage.STUCK)
        frozen = [item for item in self.unanswered if item in items.prelabels]
        should_pick = bool(self._open) and (len(frozen) < len(self.unanswered) or self._should_train())
        disputed = self._unskipped(self._disputed)
        # An item that gets its label after the freeze must be settled, which is dearer than one look before it.
        if should_pick or len(disputed) > k:
            chosen = self._free([*disputed, *self._doubtful()])[:k]
            n_useful = max(len(self._open) - self._n_spared(self._promise), 0) or k
            return Step(
                Action.TRAIN, Stage.TEACHING, chosen=chosen, n_picks=should_pick * min(k - len(chosen), n_useful)
            )
        labels = [items.prelabels[item][0] for item in frozen] + [items.labels[item] for item in self._unsettled]
        frozen += self._unsettled
        number, trial, p_wrong = self._last.number + 1, Trial.of(len(frozen)), self._open_labels(frozen).p_wrong
        attempt = Attempt(number, goal.each_class, goal.cohort, frozen, labels, trial, p_wrong, len(self._unsettled))
        return Step(Action.FREEZE, Stage.TEACHING, attempt)

    def _doubtful(self) -> list[int]:
        """The labels for which a second look is expected to remove more errors than a new image would."""
        recalibration, p_wrong = self._afresh
        if len(self.items.labels) < LEAST_LABELS or not len(p_wrong):
            return []
        labels = self._open_labels(self._unsettled)
        gains = HARM * labels.p_wrong / (1 + labels.p_wrong) - training_gain(recalibration(p_wrong))
        return [self._unsettled[at] for at in np.argsort(-gains, kind="stable") if gains[at] > 0]

    def _should_train(self) -> bool:
        if not self.items.can_pick or len(self._open) <= self._n_spared(self._promise):
            return False
        return len(self.items.labels) < LEAST_LABELS or self._cost_afresh(self._promise)[0] > 0

    def _should_go_back(self) -> bool:
        # Only a new attempt can cover an item that came after the freeze and was skipped.
        if not self._open and any(item in self.items.prelabels for item in self._unfrozen):
            return True
        # Nothing has happened since the freeze, so a new attempt would be the same one.
        if self._is_pending.all() and self._last.trial.waiting.all() and not self._unfrozen and not self._changed:
            return False
        return sum(self._cost_afresh(self._promise)) + LEAST_BATCH < GOING_BACK * self._cost_going_on(self._parts)

    def _asking(self, chosen: Sequence[int] = (), drawn: Sequence[int] = ()) -> Step:
        awaited, last = [*chosen, *self.items.queued], self._last
        sample = np.array(last.items, int)[np.isfinite(last.trial.rates)]
        stage = Stage.PROVING if drawn or not awaited or np.isin(awaited, sample).any() else Stage.MENDING
        return Step(Action.ASK if drawn or chosen else Action.WAIT, stage, None, drawn, chosen)

    def _unskipped(self, items: Iterable[int]) -> list[int]:
        return [item for item in items if item not in self.items.skipped]

    def _free(self, items: Iterable[int]) -> list[int]:
        """The items that can be asked for now."""
        passed = {*self.items.skipped, *self.items.held, *self.items.queued}
        return [item for item in dict.fromkeys(items) if item not in passed]

    def _promise_of(self, accuracy: float | None) -> Promise:
        return self._promise if accuracy is None else Goal.of(accuracy, self._promise.level).promise

    def _needed(self, number: int, n_parts: int) -> float:
        """The evidence that each part of that attempt needs, so that all attempts together keep within the risk."""
        return -log(self._promise.risk * (1 - SPARE_RISK) / max(n_parts, 1)) - number * log(SPARE_RISK)

    def _allowed(self, promise: Promise, n_labels: int) -> int:
        """The errors that so many labels may have, less their share of the settled answers that may be slips."""
        share = n_labels / max(len(self.labels) + len(self.unanswered), 1)
        return max(promise.allowed(n_labels) - round(share * self.items.n_settled_wrongly), 0)

    def _n_spared(self, promise: Promise) -> int:
        """How many labels could be left unchecked, even if all of them were wrong."""
        n_lost = len(self._given_up) + sum(item in self.items.skipped for item in [*self.unanswered, *self._unsettled])
        return (
            0 if self.is_by_class else max(self._allowed(promise, len(self.labels) + len(self.unanswered)) - n_lost, 0)
        )

    def _open_labels(self, items: Sequence[int]) -> OpenLabels:
        """By the votes where an item has a label, and otherwise by the model's confidence."""
        prelabels, unsettled = self.items.prelabels, self.items.unsettled
        found = [unsettled.get(item) or (1 - prelabels.get(item, (None, 0.0))[1], 2) for item in items]
        p_wrong, n_looks = np.array(found, float).reshape(-1, 2).T
        return OpenLabels.of(self._share * p_wrong, n_looks)

    def _key(self, label: Hashable) -> Hashable:
        """Labels with the same key are covered by one promise."""
        return label if self.is_by_class else ""

    def _tally(self, items: Iterable[int]) -> Counter:
        """Count the items by the key of their label, or of their pre-label."""
        labels, prelabels = self.items.labels, self.items.prelabels
        return Counter(self._key(labels.get(item) or prelabels.get(item, (None,))[0]) for item in items)

    def _places(self, labels: Iterable[Hashable]) -> defaultdict[Hashable, list[int]]:
        places = defaultdict(list)
        for place, label in enumerate(labels):
            places[self._key(label)].append(place)
        return places

    @cached_property
    def _frozen_p_wrong(self) -> np.ndarray:
        """The latest model judges the pre-labels that are still in the draw. The others keep their stored value."""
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
        allowed = self._allowed(self._promise, len(self.labels) + int(self.kept.sum()))
        allowed -= len(self._changed) + len(self._given_up)
        aspects = by_aspect(self.verdicts, by_place, self._aspects)
        return min(aspects, key=lambda verdicts: last.trial.evidence(verdicts, allowed), default=self.verdicts)

    @cached_property
    def _parts(self) -> list[Part]:
        return self._parts_for(self._promise)

    def _parts_for(self, promise: Promise) -> list[Part]:
        last, items, groups = self._last, self.items, self._places(self._last.labels)
        needed, recalibration = self._needed(last.number, len(groups)), self._recalibration()
        labels = self._open_labels(last.items)
        labels = labels._replace(p_wrong=np.where(self.kept, self._frozen_p_wrong, labels.p_wrong))
        skipped = self._is_pending & np.isin(last.items, list(items.skipped))
        askable = self._is_pending & ~skipped & ~np.isin(last.items, list(items.exposed))
        held = np.isin(last.items, [*items.held, *items.queued])
        n_labelled, n_owed = Counter(map(self._key, self.labels)), self._tally(self._unskipped(self._changed))
        n_uncovered = self._tally([*self._changed, *(item for item in self._given_up if item in items.labels)])
        parts = []
        for key in sorted({*groups, *n_uncovered}, key=str):
            places = np.array(groups[key], np.intp)
            allowed = self._allowed(promise, n_labelled[key] + int(self.kept[places].sum())) - n_uncovered[key]
            part = Part(
                places,
                last.trial.part(places),
                self._steering_verdicts[places],
                labels.part(places),
                is_prelabel=self.kept[places],
                askable=askable[places],
                held=held[places],
                skipped=skipped[places],
                allowed=allowed,
                n_owed=n_owed[key],
                needed=needed,
                recalibration=recalibration,
                p_slip=items.p_slip,
            )
            parts.append(part)
        return parts

    def _recalibration(self, weight: float = 1.0) -> Recalibration:
        """It learns from the frozen pre-labels. One that a look has agreed with counts as right."""
        last, verdicts = self._last, self._steering_verdicts
        seen = (verdicts != Verdict.LOST) & ~self.kept & (np.arange(len(verdicts)) < len(verdicts) - last.n_unsettled)
        if not self.is_under_way:  # Later answers are to picks, which are far harder than their old probability says.
            seen &= ~last.trial.waiting
        is_differing = np.isin(last.items[: len(verdicts) - last.n_unsettled], self._changed)
        seen[np.flatnonzero(is_differing)] = self.is_under_way
        return Recalibration(self._frozen_p_wrong[seen], np.isin(verdicts[seen], [Verdict.WRONG, Verdict.LOST]), weight)

    @cached_property
    def _afresh(self) -> tuple[Recalibration, np.ndarray]:
        """What a new attempt would start from. The more the model has changed, the less the last one says about it."""
        changed = self._frozen_p_wrong[self.kept] >= CHANGED_P_WRONG
        recalibration = self._recalibration(0.5 ** (changed.sum() / max(len(changed), 1) / HALVING_CHANGE))
        return recalibration, self._open_labels(self._open).p_wrong

    def _cost_afresh(self, promise: Promise, deviations: float = 0) -> tuple[float, float]:
        """Estimate the decisions of a new attempt: those that train the model first, and those that prove it."""
        (recalibration, p_wrong), items, unsettled = self._afresh, self.items, self._unskipped(self._unsettled)
        prelabelled = self._places(items.prelabels.get(item, (None,))[0] for item in self._open)
        labelled, labels = self._places(items.labels[item] for item in unsettled), self._open_labels(unsettled)
        keys = {*prelabelled, *labelled}
        sizes = Counter(map(self._key, self.labels)) + self._tally(self.unanswered)
        skipped = (item for item in [*self.unanswered, *self._unsettled] if item in items.skipped)
        n_lost = self._tally([*skipped, *(item for item in self._given_up if item in items.labels)])
        needed = self._needed(self._last.number + 1, len(keys))
        parts = [
            Prospect(
                np.array(prelabelled[key], np.intp),
                labels.part(np.array(labelled[key], np.intp)),
                Standing(needed, self._allowed(promise, sizes[key]) + 1 - n_lost[key]),
            )
            for key in sorted(keys, key=str)
        ]
        return with_training(recalibration(p_wrong, deviations), parts, items.p_slip)

    def _cost_going_on(self, parts: list[Part], deviations: float = 0) -> float:
        owed = self._open_labels([*self._unfrozen, *self._unskipped([*self._changed, *self._disputed])])
        return owed.n_looks.sum() + sum(part.cost(deviations) for part in parts if not part.is_proven)
