"""What a plan's last attempt proves of the set as it is now. See docs/method.md."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from math import log
from typing import Any

import numpy as np

from rsel_backend.core.certify.effort import OpenLabels, Pick, Recalibration
from rsel_backend.core.certify.part import LEAST_BATCH, Part
from rsel_backend.core.certify.plan import Cohort, Goal
from rsel_backend.core.certify.proof import Faults, Promise, Verdict, by_aspect
from rsel_backend.core.certify.steps import Attempt, Items
from rsel_backend.core.certify.trial import Trial

# Each attempt leaves this share of the remaining risk to later attempts.
SPARE_RISK = 0.15
# The first slices of an attempt share this much of its risk. Each later lot gets the second share of what is left.
FIRST_SLICES_RISK, LATER_SLICES_RISK = 0.8, 0.1
# A class's share of the labels counts as this many errors towards estimating the share of errors that miss it.
PRIOR_ERRORS = 5
# Until errors have been found that add up to about 1, one that is counted by F1 is taken to have this size.
USUAL_ERROR_SIZE = 0.3
# A frozen label that the model no longer predicts is taken to be wrong with at least this probability.
CHANGED_P_WRONG = 0.5

_NO_ATTEMPT = Attempt(-1, False, Cohort(), [], [], Trial.of(0), np.empty(0), dropped=True)


class PlanStatus:
    """A plan at one moment, given its goal, the state of the items, and the last attempt if there was one.

    A settled label is right by definition. Any other is covered by the attempt if it was frozen as it is now, and
    otherwise counts as wrong until it is settled.
    """

    def __init__(self, goal: Goal, items: Items, last: Attempt | None = None) -> None:
        self.goal, self.items, self.last = goal, items, last or _NO_ATTEMPT
        last = self.last
        self.labelled = [item for item in items.labels if item in goal.cohort]
        self.unanswered, self.unsettled, self.disputed, self.given_up = (
            sorted(item for item in group if item in goal.cohort)
            for group in (items.unanswered, items.unsettled, items.disputed, items.unsettleable)
        )
        self.to_label = self.unskipped(self.unanswered)

        # With `each_class`, tags and boxes get a promise for each aspect, and each covers all the labels.
        # Plain classes get a promise for each class, which covers only the labels of that class.
        self._aspects = items.aspects if goal.each_class else ()
        self.is_by_class = goal.each_class and not self._aspects
        self.has_parts = self.is_by_class or goal.scope.has_parts
        self.promise = goal.promise.sharing(len(self._aspects)) if self._aspects else goal.promise
        self._share = items.worst_share if self._aspects else 1.0

        # An attempt cannot serve a cohort that leaves out some of its labels.
        is_within = last.cohort == goal.cohort or all(
            item in goal.cohort for item in last.items if item in items.labels or item in items.prelabels
        )
        is_for_goal = (last.each_class, last.scope) == (goal.each_class, goal.scope) and is_within
        self.is_under_way = is_for_goal and not last.dropped and not items.has_new_class
        frozen = set(last.items) if self.is_under_way else set()
        self.new_unanswered, self.new_unsettled = (
            [item for item in group if item not in frozen] for group in (self.unanswered, self.unsettled)
        )
        """The items that a freeze would add to the attempt under way, or all that a new attempt would have."""

        pending = dict.fromkeys(self.unanswered, Verdict.PENDING)
        verdicts = (items.verdicts.get(item, pending.get(item, Verdict.LOST)) for item in last.items)
        self.verdicts = np.fromiter(verdicts, int)
        self.moved: list[int] = []
        """The items whose frozen label is in another slice now, and so is covered by neither."""
        if is_for_goal and goal.scope.field:
            has_moved = np.array(self.keys(last.items), object) != np.array(last.slices, object)
            has_moved &= self.verdicts == Verdict.PENDING
            self.verdicts[has_moved], self.moved = Verdict.LOST, np.array(last.items, int)[has_moved].tolist()
        self.is_pending = self.verdicts == Verdict.PENDING
        self.kept = self.is_pending & np.isin(last.items, self.unanswered)
        """Whether each frozen label would be accepted: its item is still in the set, and has no answer."""
        covered = set(np.array(last.items, int)[self.is_pending].tolist())
        self.unfrozen = [item for item in self.unanswered if item not in covered]
        self.changed = [item for item in self.unsettled if item not in covered]

    @cached_property
    def proven(self) -> bool:
        is_whole = (
            self.is_under_way and not self.unfrozen and not self.unskipped([*self.disputed, *self.items.requested])
        )
        return is_whole and not self.items.is_out_of_reach and all(part.is_proven for part in self.parts)

    @cached_property
    def needs_extension(self) -> bool:
        """Whether the attempt must take in the new items before it goes on. A few are simply settled."""
        items, last = self.items, self.last
        new = [item for item in self.new_unanswered if item in items.prelabels or item not in items.skipped]
        is_outgrown = len(new) + len(self.new_unsettled) > LEAST_BATCH or any(item in items.skipped for item in new)
        return self.is_under_way and (is_outgrown or items.is_closed or last.cohort != self.goal.cohort)

    @property
    def most_wrong(self) -> int:
        """The bound that a proof puts on the number of labels that differ from their settled answer."""
        n_uncovered = len(self.changed) + sum(item in self.items.labels for item in self.given_up)
        parts = (part for part in self.parts if not part.is_critical)
        return n_uncovered + sum(min(part.allowed, int(self.is_pending[part.places].sum())) for part in parts)

    @cached_property
    def parts(self) -> list[Part]:
        return self.parts_for(self.promise)

    def parts_for(self, promise: Promise) -> list[Part]:
        last, items, groups = self.last, self.items, self.frozen_places(self.last)
        labels, recalibration = self.open_labels(last.items), self.recalibration()
        labels = labels._replace(p_wrong=np.where(self.kept, self.frozen_p_wrong, labels.p_wrong))
        skipped = self.is_pending & np.isin(last.items, list(items.skipped))
        askable = self.is_pending & ~skipped & ~np.isin(last.items, list(items.exposed))
        held = np.isin(last.items, [*items.held, *items.queued])
        n_labelled, n_owed = self.tally(self.labelled), self.tally(self.unskipped(self.changed))
        n_uncovered = self.tally([*self.changed, *(item for item in self.given_up if item in items.labels)])
        n_given = {name: self.tally(self.with_class(name, self.labelled)) for name in self.goal.scope.critical}
        p_counts = {name: self.p_about_class(name, last.labels) for name in n_given}
        verdicts = {name: by_aspect(self.verdicts, self._faults, [name])[0] for name in n_given}
        parts = []
        for key in sorted({*groups, *n_uncovered}, key=str):
            places = np.array(groups[key], np.intp)
            allowed = self.allowed(promise, n_labelled[key] + int(self.kept[places].sum())) - n_uncovered[key]
            part = Part(
                key,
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
                needed=self.needed(last.number, last.risks.get(str(key), 1 / max(len(groups), 1))),
                recalibration=recalibration,
                p_slip=items.p_slip,
                p_counts=np.ones(len(places)),
                errors=self._errors[places] if self.goal.scope.by_f1 else None,
                error_size=self.error_size,
            )
            for name in self.goal.scope.critical:
                n_kept = sum(name in last.labels[place].classes for place in places[part.is_prelabel].tolist())
                allowed = self.allowed_about_class(n_given[name][key] + n_kept) - n_uncovered[key]
                parts.append(part.about_class(verdicts[name][places], allowed, p_counts[name][places]))
            parts.append(part)
        return parts

    def frozen(self) -> Attempt:
        """Freeze the new items' labels: into the attempt that is under way, or else as the next attempt.

        An extension goes on with the same test, and so spends none of the risk.
        """
        goal, items = self.goal, self.items
        last = self.last if self.is_under_way else replace(_NO_ATTEMPT, number=self.last.number + 1)
        prelabelled = [item for item in self.new_unanswered if item in items.prelabels]
        new = [*prelabelled, *self.new_unsettled]
        labels = [*last.labels, *(items.prelabels[item][0] for item in prelabelled)]
        labels += [items.labels[item] for item in self.new_unsettled]
        p_wrong = np.append(self.frozen_p_wrong if self.is_under_way else [], self.open_labels(new).p_wrong)
        trial, growing = Trial.of(len(labels)), set(self.keys(new))
        # A restart forgets the highest evidence so far, so a part that gets no label keeps its clock.
        for key, own in self.frozen_places(last).items():
            part = last.trial.part(places := np.array(own))
            trial = trial.merged(places, part.restarted() if key in growing else part)
        # People's labels stay behind the pre-labels.
        is_unsettled = np.repeat(
            [False, True, False, True],
            [len(last.items) - last.n_unsettled, last.n_unsettled, len(prelabelled), len(self.new_unsettled)],
        )
        order = np.argsort(is_unsettled, kind="stable")
        slices = [*last.slices, *map(str, self.keys(new))] if goal.scope.field else []
        return Attempt(
            last.number,
            goal.each_class,
            goal.cohort,
            np.array([*last.items, *new], int)[order].tolist(),
            [labels[place] for place in order.tolist()],
            trial.part(order),
            p_wrong[order],
            int(is_unsettled.sum()),
            scope=goal.scope,
            slices=[slices[place] for place in order.tolist()] if slices else [],
            risks=shared_risk(last.risks, slices),
        )

    def unskipped(self, items: Iterable[int]) -> list[int]:
        return [item for item in items if item not in self.items.skipped]

    def needed(self, number: int, share: float) -> float:
        """The evidence that labels with that `share` of an attempt's risk need, so that all attempts keep within it."""
        risk = self.promise.risk * (1 - SPARE_RISK) * share / (1 + len(self.goal.scope.critical))
        return -log(risk) - number * log(SPARE_RISK)

    def allowed(self, promise: Promise, n_labels: int) -> int:
        """The errors that so many labels may have, less their share of the settled answers that may be slips."""
        return max(promise.allowed(n_labels) - self._n_settled_wrongly(n_labels), 0)

    def allowed_about_class(self, n_given: int) -> int:
        """The errors about a critical class that keep its recall, if so many labels have it. At worst all miss it."""
        recall = self.goal.scope.recall
        n_missed = min(int(round(n_given * (1 - recall) / recall, 9)), n_given)
        return max(n_missed - self._n_settled_wrongly(n_given), 0)

    def _n_settled_wrongly(self, n_labels: int) -> int:
        return round(n_labels / max(self.n_labels, 1) * self.items.n_settled_wrongly)

    def p_about_class(self, name: str, labels: Iterable[Any]) -> np.ndarray:
        """For each label, the probability that it is wrong about that class if it is wrong at all."""
        usual = len(self.with_class(name, [*self.labelled, *self.unanswered])) / max(self.n_labels, 1)
        missed = [name in own for place, own in self._faults.items() if name not in self.last.labels[place].classes]
        p_missed = (sum(missed) + PRIOR_ERRORS * usual) / (len(missed) + PRIOR_ERRORS)
        return np.array([1 if label and name in label.classes else p_missed for label in labels], float)

    @property
    def n_labels(self) -> int:
        return len(self.labelled) + len(self.unanswered)

    def n_spared(self, promise: Promise) -> int:
        """How many labels could be left unchecked, even if all of them were wrong."""
        n_lost = len(self.given_up) + sum(item in self.items.skipped for item in [*self.unanswered, *self.unsettled])
        return 0 if self.has_parts else max(self.allowed(promise, self.n_labels) - n_lost, 0)

    def open_labels(self, items: Sequence[int]) -> OpenLabels:
        """By the votes where an item has a label, and otherwise by the model's confidence."""
        prelabels, unsettled = self.items.prelabels, self.items.unsettled
        found = [unsettled.get(item) or (1 - prelabels.get(item, (None, 0.0))[1], 2) for item in items]
        p_wrong, n_looks = np.array(found, float).reshape(-1, 2).T
        if self.goal.scope.by_f1:
            pairs = zip(self.labels_of(items), p_wrong.tolist(), strict=True)
            p_wrong = np.array([label.expected_error(1 - own) if label else own for label, own in pairs])
        if (drawing := self.items.drawing) is None:
            return OpenLabels.of(self._share * p_wrong, n_looks)
        sizes = np.array([label.n_parts if label else drawing.n_objects for label in self.labels_of(items)], float)
        # A drawing that is itself under test is never a draft.
        is_tested = (n_looks == 1) & ~np.isin(items, self.changed if self.is_under_way else [])
        edits = np.where(is_tested, sizes, drawing.edits_to_settle(sizes, n_looks))
        return OpenLabels.of(self._share * p_wrong, n_looks, edits)

    @cached_property
    def pick(self) -> Pick:
        """What a training label takes. One that started from its pre-label is no look, so it takes two to settle."""
        if (drawing := self.items.drawing) is None:
            return Pick()
        prelabels = [self.items.prelabels[item] for item in self.to_label if item in self.items.prelabels]
        n_earlier = len(self.items.labels) if self.goal.scope.by_f1 else None
        if not (drawing.sees_prelabels and prelabels):
            return Pick(drawing.n_objects, 1, drawing.n_objects, n_earlier)
        edits = float(np.mean([label.expected_edits(confidence) for label, confidence in prelabels]))
        return Pick(edits, 2, float(self.open_labels(self.to_label).edits.mean()), n_earlier)

    def labels_of(self, items: Iterable[int]) -> list[Any]:
        """Each item's label, or else its latest pre-label, or else None."""
        labels, prelabels = self.items.labels, self.items.prelabels
        return [labels.get(item) or prelabels.get(item, (None,))[0] for item in items]

    def with_class(self, name: str, items: Sequence[int]) -> list[int]:
        pairs = zip(items, self.labels_of(items), strict=True)
        return [item for item, label in pairs if label and name in label.classes]

    def keys(self, items: Iterable[int]) -> list[Hashable]:
        """Items with the same key are covered by one promise: those of a class, those of a slice, or all of them."""
        return self.labels_of(items) if self.is_by_class else [self.items.slices.get(item, "") for item in items]

    def tally(self, items: Iterable[int]) -> Counter:
        return Counter(self.keys(items))

    def frozen_places(self, attempt: Attempt) -> defaultdict[Hashable, list[int]]:
        return places_by_key(attempt.labels if self.is_by_class else attempt.slices or [""] * len(attempt.items))

    def recalibration(self, weight: float = 1.0) -> Recalibration:
        """It learns from the frozen pre-labels. One that a look has agreed with counts as right."""
        last, verdicts = self.last, self._steering_verdicts
        # A first look that differs makes the label lost until it is settled, and it usually does prove wrong.
        is_wrong = (verdicts == Verdict.WRONG) | np.isin(last.items, self.changed)
        seen = is_wrong | ((verdicts != Verdict.LOST) & ~self.kept)
        seen[len(seen) - last.n_unsettled :] = False
        if not self.is_under_way:  # Later answers are to picks, which are far harder than their old probability says.
            seen &= ~last.trial.waiting
        # Small errors vary less than whole ones, so each says more about their mean.
        size, errors = self.error_size, (is_wrong * self._errors if self.goal.scope.by_f1 else is_wrong)[seen]
        return Recalibration(self.frozen_p_wrong[seen], errors, weight / size, size * self.items.p_settled_wrongly)

    @cached_property
    def error_size(self) -> float:
        if not self.goal.scope.by_f1:
            return 1.0
        found = self._errors[self.verdicts == Verdict.WRONG]
        return float((found @ found + USUAL_ERROR_SIZE) / (found.sum() + 1))

    @cached_property
    def _errors(self) -> np.ndarray:
        return np.array([self.items.errors.get(item, 1.0) for item in self.last.items])

    @cached_property
    def frozen_p_wrong(self) -> np.ndarray:
        """The latest model judges the pre-labels that are still in the draw. The others keep their stored value."""
        last, p_wrong, confirmed = self.last, self.last.p_wrong.copy(), []
        for place in np.flatnonzero(self.kept & last.trial.waiting).tolist():
            if not (latest := self.items.prelabels.get(last.items[place])):
                continue
            label, confidence = latest
            agrees, by_f1 = label == last.labels[place], self.goal.scope.by_f1
            if agrees and by_f1:
                p_wrong[place] = label.expected_error(confidence)
            elif agrees:
                p_wrong[place] = self._share * (1 - confidence)
                confirmed.append(place)
            elif not by_f1:  # Boxes move a little with each model, which says nothing.
                p_wrong[place] = self._share * max(confidence, CHANGED_P_WRONG)
        # A newer model ranks the labels that it agrees with, but is no reason to expect more errors among them. Its
        # confidence swings with each retraining, and the draws so far were judged by the earlier one.
        if (expected := p_wrong[confirmed].sum()) > (earlier := last.p_wrong[confirmed].sum()):
            p_wrong[confirmed] *= earlier / expected
        return p_wrong

    @cached_property
    def _faults(self) -> Faults:
        """The classes that the frozen labels are known to be wrong about, by place."""
        faults = self.items.faults
        return {place: faults[item] for place, item in enumerate(self.last.items) if faults.get(item)}

    @cached_property
    def _steering_verdicts(self) -> np.ndarray:
        """With aspects, the plan follows the verdicts of the one that is furthest from being proven."""
        allowed = self.allowed(self.promise, len(self.labelled) + int(self.kept.sum()))
        allowed -= len(self.changed) + len(self.given_up)
        aspects = by_aspect(self.verdicts, self._faults, self._aspects)
        return min(aspects, key=lambda verdicts: self.last.trial.evidence(verdicts, allowed), default=self.verdicts)


def places_by_key(keys: Iterable[Hashable]) -> defaultdict[Hashable, list[int]]:
    places = defaultdict(list)
    for place, key in enumerate(keys):
        places[key].append(place)
    return places


def shared_risk(earlier: Mapping[str, float], slices: Iterable[str]) -> dict[str, float]:
    """Give each new slice a share of an attempt's risk. Some is always left, so later slices can join the same test."""
    new = sorted(set(slices).difference(earlier))
    share = LATER_SLICES_RISK * (1 - sum(earlier.values())) if earlier else FIRST_SLICES_RISK
    return {**earlier, **{name: share / len(new) for name in new}}
