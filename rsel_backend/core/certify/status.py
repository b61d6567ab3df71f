"""What a plan's last attempt proves of the set as it is now. See docs/method.md."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from math import log

import numpy as np

from rsel_backend.core.certify.effort import OpenLabels, Recalibration
from rsel_backend.core.certify.part import LEAST_BATCH, Part
from rsel_backend.core.certify.plan import Cohort, Goal
from rsel_backend.core.certify.proof import Promise, Verdict, by_aspect
from rsel_backend.core.certify.steps import Attempt, Items
from rsel_backend.core.certify.trial import Trial

# Each attempt leaves this share of the remaining risk to later attempts.
SPARE_RISK = 0.15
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
        self.labels = [label for item, label in items.labels.items() if item in goal.cohort]
        self.unanswered, self.unsettled, self.disputed, self.given_up = (
            sorted(item for item in group if item in goal.cohort)
            for group in (items.unanswered, items.unsettled, items.disputed, items.unsettleable)
        )
        self.to_label = self.unskipped(self.unanswered)

        # With `each_class`, tags and boxes get a promise for each aspect, and each covers all the labels.
        # Plain classes get a promise for each class, which covers only the labels of that class.
        self._aspects = items.aspects if goal.each_class else ()
        self.is_by_class = goal.each_class and not self._aspects
        self.promise = goal.promise.sharing(len(self._aspects)) if self._aspects else goal.promise
        self._share = items.worst_share if self._aspects else 1.0

        # An attempt cannot serve a cohort that leaves out some of its labels.
        is_within = last.cohort == goal.cohort or all(
            item in goal.cohort for item in last.items if item in items.labels or item in items.prelabels
        )
        is_for_goal = last.each_class == goal.each_class and is_within
        self.is_under_way = is_for_goal and not last.dropped and not items.has_new_class
        frozen = set(last.items) if self.is_under_way else set()
        self.new_unanswered, self.new_unsettled = (
            [item for item in group if item not in frozen] for group in (self.unanswered, self.unsettled)
        )
        """The items that a freeze would add to the attempt under way, or all that a new attempt would have."""

        pending = dict.fromkeys(self.unanswered, Verdict.PENDING)
        verdicts = (items.verdicts.get(item, pending.get(item, Verdict.LOST)) for item in last.items)
        self.verdicts = np.fromiter(verdicts, int)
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
        return n_uncovered + sum(min(part.allowed, int(self.is_pending[part.places].sum())) for part in self.parts)

    @cached_property
    def parts(self) -> list[Part]:
        return self.parts_for(self.promise)

    def parts_for(self, promise: Promise) -> list[Part]:
        last, items, groups = self.last, self.items, self.places(self.last.labels)
        needed, recalibration = self.needed(last.number, len(groups)), self.recalibration()
        labels = self.open_labels(last.items)
        labels = labels._replace(p_wrong=np.where(self.kept, self.frozen_p_wrong, labels.p_wrong))
        skipped = self.is_pending & np.isin(last.items, list(items.skipped))
        askable = self.is_pending & ~skipped & ~np.isin(last.items, list(items.exposed))
        held = np.isin(last.items, [*items.held, *items.queued])
        n_labelled, n_owed = Counter(map(self.key, self.labels)), self.tally(self.unskipped(self.changed))
        n_uncovered = self.tally([*self.changed, *(item for item in self.given_up if item in items.labels)])
        parts = []
        for key in sorted({*groups, *n_uncovered}, key=str):
            places = np.array(groups[key], np.intp)
            allowed = self.allowed(promise, n_labelled[key] + int(self.kept[places].sum())) - n_uncovered[key]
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
        trial = Trial.of(len(labels))
        for places in map(np.array, self.places(last.labels).values()):
            trial = trial.merged(places, last.trial.part(places).restarted() if new else last.trial.part(places))
        # People's labels stay behind the pre-labels.
        is_unsettled = np.repeat(
            [False, True, False, True],
            [len(last.items) - last.n_unsettled, last.n_unsettled, len(prelabelled), len(self.new_unsettled)],
        )
        order = np.argsort(is_unsettled, kind="stable")
        return Attempt(
            last.number,
            goal.each_class,
            goal.cohort,
            np.array([*last.items, *new], int)[order].tolist(),
            [labels[place] for place in order.tolist()],
            trial.part(order),
            p_wrong[order],
            int(is_unsettled.sum()),
        )

    def unskipped(self, items: Iterable[int]) -> list[int]:
        return [item for item in items if item not in self.items.skipped]

    def needed(self, number: int, n_parts: int) -> float:
        """The evidence that each part of that attempt needs, so that all attempts together keep within the risk."""
        return -log(self.promise.risk * (1 - SPARE_RISK) / max(n_parts, 1)) - number * log(SPARE_RISK)

    def allowed(self, promise: Promise, n_labels: int) -> int:
        """The errors that so many labels may have, less their share of the settled answers that may be slips."""
        share = n_labels / max(len(self.labels) + len(self.unanswered), 1)
        return max(promise.allowed(n_labels) - round(share * self.items.n_settled_wrongly), 0)

    def n_spared(self, promise: Promise) -> int:
        """How many labels could be left unchecked, even if all of them were wrong."""
        n_lost = len(self.given_up) + sum(item in self.items.skipped for item in [*self.unanswered, *self.unsettled])
        return (
            0 if self.is_by_class else max(self.allowed(promise, len(self.labels) + len(self.unanswered)) - n_lost, 0)
        )

    def open_labels(self, items: Sequence[int]) -> OpenLabels:
        """By the votes where an item has a label, and otherwise by the model's confidence."""
        prelabels, unsettled = self.items.prelabels, self.items.unsettled
        found = [unsettled.get(item) or (1 - prelabels.get(item, (None, 0.0))[1], 2) for item in items]
        p_wrong, n_looks = np.array(found, float).reshape(-1, 2).T
        return OpenLabels.of(self._share * p_wrong, n_looks)

    def key(self, label: Hashable) -> Hashable:
        """Labels with the same key are covered by one promise."""
        return label if self.is_by_class else ""

    def tally(self, items: Iterable[int]) -> Counter:
        """Count the items by the key of their label, or of their pre-label."""
        labels, prelabels = self.items.labels, self.items.prelabels
        return Counter(self.key(labels.get(item) or prelabels.get(item, (None,))[0]) for item in items)

    def places(self, labels: Iterable[Hashable]) -> defaultdict[Hashable, list[int]]:
        places = defaultdict(list)
        for place, label in enumerate(labels):
            places[self.key(label)].append(place)
        return places

    def recalibration(self, weight: float = 1.0) -> Recalibration:
        """It learns from the frozen pre-labels. One that a look has agreed with counts as right."""
        last, verdicts = self.last, self._steering_verdicts
        # A first look that differs makes the label lost until it is settled, and it usually does prove wrong.
        is_wrong = (verdicts == Verdict.WRONG) | np.isin(last.items, self.changed)
        seen = is_wrong | ((verdicts != Verdict.LOST) & ~self.kept)
        seen[len(seen) - last.n_unsettled :] = False
        if not self.is_under_way:  # Later answers are to picks, which are far harder than their old probability says.
            seen &= ~last.trial.waiting
        labelled = len(self.labels) / max(len(self.labels) + len(self.unanswered), 1)
        return Recalibration(self.frozen_p_wrong[seen], is_wrong[seen], weight, self.items.p_settled_wrongly, labelled)

    @cached_property
    def frozen_p_wrong(self) -> np.ndarray:
        """The latest model judges the pre-labels that are still in the draw. The others keep their stored value."""
        last, p_wrong = self.last, self.last.p_wrong.copy()
        for place in np.flatnonzero(self.kept & last.trial.waiting).tolist():
            if latest := self.items.prelabels.get(last.items[place]):
                label, confidence = latest
                own = 1 - confidence if label == last.labels[place] else max(confidence, CHANGED_P_WRONG)
                p_wrong[place] = self._share * own
        return p_wrong

    @cached_property
    def _steering_verdicts(self) -> np.ndarray:
        """With aspects, the plan follows the verdicts of the one that is furthest from being proven."""
        last, faults = self.last, self.items.faults
        by_place = {place: faults[item] for place, item in enumerate(last.items) if faults.get(item)}
        allowed = self.allowed(self.promise, len(self.labels) + int(self.kept.sum()))
        allowed -= len(self.changed) + len(self.given_up)
        aspects = by_aspect(self.verdicts, by_place, self._aspects)
        return min(aspects, key=lambda verdicts: last.trial.evidence(verdicts, allowed), default=self.verdicts)
