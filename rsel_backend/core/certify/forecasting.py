"""Estimate what each way of going on would cost a plan. These estimates only steer it, and no promise rests on them."""

from functools import cached_property

import numpy as np

from rsel_backend.core.certify.effort import (
    Effort,
    OpenLabels,
    Prospect,
    Recalibration,
    Standing,
    total_effort,
    training_gain,
    with_training,
)
from rsel_backend.core.certify.part import Part
from rsel_backend.core.certify.plan import Forecast, Goal
from rsel_backend.core.certify.proof import Promise
from rsel_backend.core.certify.status import CHANGED_P_WRONG, FIRST_SLICES_RISK, PlanStatus, places_by_key
from rsel_backend.core.certify.trial import least_to_break

# An attempt is dropped if a new one is expected to cost less than this share of going on.
GOING_BACK = 0.75
# An attempt's answers count half as much towards judging a new model once this share of its labels has changed.
HALVING_CHANGE = 0.04
# A wrong label that is mended before it trains the model removes this many errors, itself included.
HARM = 2.5
# A model is far from a promise if it makes this many times the errors that are allowed.
FAR_OFF = 2.0
# A forecast's interval spans this many standard deviations of the recalibration, and this factor for luck.
DEVIATIONS, LUCK = 1.0, 1.5


class Costs:
    def __init__(self, status: PlanStatus) -> None:
        self._status = status

    def most_decisions(self, accuracy: float | None = None) -> int:
        """Count the looks that would settle enough for the promise to need no sample, if no two of them differed."""
        status = self._status
        n_spared = status.n_spared(self._promise_of(accuracy))
        looks = [*status.to_label, *status.unskipped([*status.unsettled, *status.disputed])]
        return int(np.sort(status.open_labels(looks).n_looks)[: max(len(looks) - n_spared, 0)].sum())

    def forecast(self, accuracy: float | None = None) -> Forecast:
        """Estimate the decisions that remain, for the goal or for another `accuracy`."""
        status = self._status
        promise, most = self._promise_of(accuracy), self.most_decisions(accuracy) / (1 - status.items.p_slip) ** 2
        parts = status.parts_for(promise) if status.is_under_way else []
        if parts and not status.unfrozen and all(part.is_proven for part in parts):
            disputed = status.unskipped(status.disputed)
            return self._with_edits(Forecast(*[len(disputed)] * 3), status.open_labels(disputed).edits.sum())

        def effort(deviations: float) -> Effort:
            afresh = sum(self.cost_afresh(promise, deviations), Effort())
            if status.needs_extension:
                going_on = sum(self.cost_extended(promise, deviations), Effort())
            else:
                going_on = self.cost_going_on(parts, deviations) if status.is_under_way else Effort(np.inf)
            found = afresh if afresh.cost < GOING_BACK * going_on.cost else going_on
            return found if found.decisions <= most else Effort(most, found.edits * most / found.decisions)

        low, middle, high = sorted(map(effort, (-DEVIATIONS, 0, DEVIATIONS)), key=lambda each: each.decisions)
        counts = middle.decisions, low.decisions / LUCK, min(high.decisions * LUCK, most)
        return self._with_edits(Forecast(*map(round, counts)), middle.edits)

    def _with_edits(self, forecast: Forecast, edits: float) -> Forecast:
        return forecast.with_edits(round(edits) if self._status.items.drawing else None)

    def doubtful(self) -> list[int]:
        """The labels for which a second look is expected to remove more errors than a new image would."""
        status = self._status
        if not len(p_wrong := self._afresh().p_wrong):
            return []
        labels = status.open_labels(status.new_unsettled)
        n_picks = np.array([Effort(1, each).cost for each in labels.edits]) / Effort(1, status.pick.edits).cost
        gains = HARM * labels.p_wrong / (1 + labels.p_wrong) - n_picks * training_gain(p_wrong)
        return [status.new_unsettled[at] for at in np.argsort(-gains, kind="stable") if gains[at] > 0]

    @property
    def is_far_off(self) -> bool:
        """Whether the pre-labels are expected to have far more errors than the promise allows."""
        p_wrong = self._afresh().p_wrong
        return bool(len(p_wrong) and p_wrong.mean() > FAR_OFF * (1 - self._status.promise.precision))

    def cost_afresh(self, promise: Promise, deviations: float = 0) -> tuple[Effort, Effort]:
        """Estimate the effort of a new attempt: that which trains the model first, and that which proves it."""
        status = self._status
        items, unsettled = status.items, status.unskipped(status.unsettled)
        prelabelled, labelled = (places_by_key(status.keys(each)) for each in (status.to_label, unsettled))
        keys, members = sorted({*prelabelled, *labelled}, key=str), [*status.labelled, *status.unanswered]
        skipped = (item for item in [*status.unanswered, *status.unsettled] if item in items.skipped)
        n_lost = status.tally([*skipped, *(item for item in status.given_up if item in items.labels)])
        share = (FIRST_SLICES_RISK if status.goal.scope.field else 1) / max(len(keys), 1)
        needed, labels, parts = status.needed(status.last.number + 1, share), status.open_labels(unsettled), []
        for name in (None, *status.goal.scope.critical):
            sizes = status.tally(members if name is None else status.with_class(name, members))
            new_counts, old_counts = (
                np.ones(len(each)) if name is None else status.p_about_class(name, status.labels_of(each))
                for each in (status.to_label, unsettled)
            )
            for key in keys:
                new, old = np.array(prelabelled[key], np.intp), np.array(labelled[key], np.intp)
                allowed = (
                    status.allowed(promise, sizes[key]) if name is None else status.allowed_about_class(sizes[key])
                )
                by_f1 = status.goal.scope.by_f1 and name is None
                n_errors = least_to_break(allowed, by_f1=by_f1) - n_lost[key]
                standing = Standing(needed, n_errors, error_size=status.error_size if by_f1 else 1.0)
                parts.append(Prospect(key, new, new_counts[new], labels.part(old).scaled(old_counts[old]), standing))
        return with_training(self._afresh(deviations), parts, items.p_slip, status.pick)

    def cost_extended(self, promise: Promise, deviations: float = 0) -> tuple[Effort, Effort]:
        """Estimate the effort that trains the model on the new items, and that which then proves the whole set."""
        after = self._extended
        is_new = np.isin(after.last.items, self._status.unskipped(self._status.new_unanswered))
        numbers, p_wrong = np.cumsum(is_new) - 1, after.recalibration()(after.frozen_p_wrong[is_new], deviations)
        parts = [
            part.prospect(is_new[part.places], numbers[part.places][is_new[part.places]], deviations)
            for part in after.parts_for(promise)
        ]
        prelabels = after.open_labels(np.array(after.last.items, int)[is_new].tolist())._replace(p_wrong=p_wrong)
        training, proving = with_training(prelabels, parts, after.items.p_slip, after.pick)
        return training, proving + Costs(after).cost_going_on([])

    def cost_going_on(self, parts: list[Part], deviations: float = 0) -> Effort:
        status = self._status
        owed = status.open_labels([*status.unfrozen, *status.unskipped([*status.changed, *status.disputed])])
        return Effort(owed.n_looks.sum(), owed.edits.sum()) + total_effort(
            (part.key, part.effort(deviations)) for part in parts if not part.is_proven
        )

    def _promise_of(self, accuracy: float | None) -> Promise:
        status = self._status
        return status.promise if accuracy is None else Goal.of(accuracy, status.promise.level).promise

    @cached_property
    def _extended(self) -> PlanStatus:
        status = self._status
        return PlanStatus(status.goal, status.items, status.frozen())

    def _afresh(self, deviations: float = 0) -> OpenLabels:
        """The pre-labels that a new attempt would freeze."""
        recalibration, prelabels = self._uncorrected
        return prelabels._replace(p_wrong=recalibration(prelabels.p_wrong, deviations))

    @cached_property
    def _uncorrected(self) -> tuple[Recalibration, OpenLabels]:
        """What a new attempt would start from. The more the model has changed, the less the last one says about it."""
        status = self._status
        changed = status.frozen_p_wrong[status.kept] >= CHANGED_P_WRONG
        recalibration = status.recalibration(0.5 ** (changed.sum() / max(len(changed), 1) / HALVING_CHANGE))
        return recalibration, status.open_labels(status.to_label)
