"""Decide the next step on the way to a proven set: train the model, freeze labels, ask, go back or stop.

`Campaign.finish` and the service both follow this driver. It keeps no state, so each caller stores the attempt.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from rsel_backend.core.certify.forecasting import GOING_BACK, Costs
from rsel_backend.core.certify.part import LEAST_BATCH, Part
from rsel_backend.core.certify.plan import Forecast, Stage
from rsel_backend.core.certify.status import PlanStatus
from rsel_backend.core.certify.steps import Action, Step

# With fewer labels, the model may be confident only because it has met few of the classes.
LEAST_LABELS = 40
# If the model is still far from the promise after this many labels, people may be unable to draw alike.
LABELS_TO_LEARN = 100
# Arrivals may hold a class that the model has not met, so this share of them is labelled before the rest are frozen.
LEAST_SHARE_OF_NEW = 0.05

Generators = Callable[[int, int], np.random.Generator]
"""Gives the generator for a draw, from the attempt's number and the count of labels that have left its draw."""


def seeded(seed: int) -> Generators:
    return lambda number, n_left: np.random.default_rng([seed, 3, number, n_left])


def unseeded(number: int, n_left: int) -> np.random.Generator:
    """With no seed, nobody can know a sample before it is drawn."""
    return np.random.default_rng()


class PlanDriver(PlanStatus):
    """A plan at one moment, with what to do about it."""

    def forecast(self, accuracy: float | None = None) -> Forecast:
        """Estimate the decisions that remain, for the goal or for another `accuracy`."""
        return self._costs.forecast(accuracy)

    def most_decisions(self, accuracy: float | None = None) -> int:
        return self._costs.most_decisions(accuracy)

    def next_step(self, k: int, generators: Generators) -> Step:
        """Decide what to do now, asking for at most `k` items."""
        items, last = self.items, self.last
        if items.is_out_of_reach:
            return Step(Action.STOP, Stage.STUCK)
        if requested := self.unskipped(items.requested):
            return Step(Action.ASK if (free := self._free(requested)) else Action.WAIT, Stage.MENDING, chosen=free[:k])
        if last.dropped:
            return self._train_or_freeze(k)
        if self.needs_extension and (items.is_closed or last.cohort != self.goal.cohort or not self.proven):
            return self._train_or_freeze(k)
        if self.proven:
            return Step(Action.STOP, Stage.PROVEN)
        # More is asked before the queue is empty, so that nobody waits.
        if self.is_under_way and len(items.queued) > k // 2:
            return self._asking()
        if not self.is_under_way or self._should_go_back():
            return self._going_back()
        return self.ask(k, generators(last.number, int((~last.trial.waiting).sum())))

    def ask(self, k: int, rng: np.random.Generator) -> Step:
        """Go on with the attempt: first settle what it is waiting for, and then draw or choose more labels."""
        items, last = self.items, self.last
        if self.proven or any(part.is_hopeless for part in self.parts):
            return Step(Action.STOP, Stage.PROVEN if self.proven else Stage.STUCK)
        # Each of these uses up one of the allowed errors until it is settled, so it is asked for first.
        unproven = np.concatenate([np.empty(0, np.intp), *(part.places for part in self.parts if not part.is_proven)])
        places = np.intersect1d(np.flatnonzero(self.is_pending & ~last.trial.waiting), unproven)
        left = [last.items[place] for place in places[np.argsort(last.trial.times[places], kind="stable")]]
        owed = self.unskipped([*self.disputed, *self.changed, *left, *self.unfrozen])
        if len(chosen := self._free(owed)) >= k or not set(chosen).isdisjoint(self.unfrozen):
            return self._asking(chosen[:k])
        step = self._draw(k, rng, chosen)
        can_go_on = owed or items.queued or items.exposed or items.held
        return step if step.action is Action.ASK or can_go_on else Step(Action.STOP, Stage.STUCK)

    def _draw(self, k: int, rng: np.random.Generator, owed: list[int]) -> Step:
        """Ask for the `owed` items, and fill the batch: at random, or by choice where labels are likely to be wrong."""
        last, trial = self.last, self.last.trial
        drawn: list[int] = []
        chosen: list[int] = []
        # Parts with the same labels share one draw. A critical class leads it, since that usually needs the most.
        leading: dict[Hashable, Part] = {}
        for part in (part for part in self.parts if not (part.is_critical and part.is_proven)):
            leading.setdefault(part.key, part)
        for part in leading.values():
            n_free = k - len(owed) - len(drawn) - len(chosen)
            own, more_drawn, more_chosen = part.ask(n_free, rng, may_wait=not self.items.is_outpaced)
            trial, drawn, chosen = trial.merged(part.places, own), drawn + more_drawn, chosen + more_chosen
        if not drawn and not chosen:
            return self._asking(owed)
        is_asked = ~trial.waiting
        is_asked[chosen] = True
        attempt = replace(last, trial=trial, p_wrong=np.where(is_asked, self.frozen_p_wrong, last.p_wrong))
        step = self._asking(owed + [last.items[place] for place in chosen], [last.items[place] for place in drawn])
        return step._replace(attempt=attempt)

    def _train_or_freeze(self, k: int) -> Step:
        items = self.items
        if not self.labelled and not self.unanswered and not self.disputed:
            return Step(Action.STOP, Stage.STUCK)
        n_picks, disputed = self._n_picks(k), self.unskipped(self.disputed)
        # An item that gets its label after the freeze must be settled, which is dearer than one look before it.
        if n_picks or len(disputed) > k:
            doubtful = self._costs.doubtful() if len(items.labels) >= LEAST_LABELS else []
            is_stalled = items.to_compare and len(items.labels) >= LABELS_TO_LEARN and self._costs.is_far_off
            chosen = self._free([*disputed, *(items.to_compare if is_stalled else ()), *doubtful])[:k]
            return Step(Action.TRAIN, Stage.TEACHING, chosen=chosen, n_picks=min(k - len(chosen), n_picks))
        attempt = self.frozen()
        if not self.is_under_way:
            return Step(Action.FREEZE, Stage.TEACHING, attempt)
        # The risk was divided among the classes that the attempt had, so none is left for another.
        if self.is_by_class and len(set(attempt.labels)) > max(len(set(self.last.labels)), 1):
            return self._going_back()
        return Step(Action.EXTEND, Stage.TEACHING, attempt)

    def _n_picks(self, k: int) -> int:
        """How many of the new items should be labelled now, to train the model before the others are frozen."""
        items, to_label = self.items, self.unskipped(self.new_unanswered)
        n_useful = len(to_label) - (0 if self.is_under_way else self.n_spared(self.promise))
        if to_label and any(item not in items.prelabels for item in self.new_unanswered):
            return max(n_useful, 0) or k
        if not items.can_pick or n_useful <= 0:
            return 0
        if not self.is_under_way:
            is_short = len(items.labels) < LEAST_LABELS or self._costs.cost_afresh(self.promise)[0].decisions > 0
            return n_useful if is_short else 0
        n_lacking = min(LEAST_SHARE_OF_NEW * len(to_label), LEAST_LABELS) - self._n_new_labels
        n_wanted = round(max(n_lacking, self._costs.cost_extended(self.promise)[0].decisions))
        return min(max(n_wanted, LEAST_BATCH), n_useful) if n_wanted else 0

    @property
    def _n_new_labels(self) -> int:
        """Count the labels of items that came after the freeze, which are higher in number than any that was frozen."""
        newest = max(self.last.items, default=-1)
        return sum(item > newest for item in self.items.labels)

    def _going_back(self) -> Step:
        return Step(Action.GO_BACK, Stage.TEACHING, replace(self.last, dropped=True))

    def _should_go_back(self) -> bool:
        # Only a new attempt can cover a skipped item whose frozen label has been lost.
        if not self.to_label and any(item in self.items.prelabels for item in self.unfrozen):
            return True
        # Nothing has happened since the freeze, so a new attempt would be the same one.
        if self.is_pending.all() and self.last.trial.waiting.all() and not self.unfrozen and not self.changed:
            return False
        training, proving = self._costs.cost_afresh(self.promise)
        return (training + proving).cost + LEAST_BATCH < GOING_BACK * self._costs.cost_going_on(self.parts).cost

    def _asking(self, chosen: Sequence[int] = (), drawn: Sequence[int] = ()) -> Step:
        awaited, last = [*chosen, *self.items.queued], self.last
        sample = np.array(last.items, int)[np.isfinite(last.trial.rates)]
        stage = Stage.PROVING if drawn or not awaited or np.isin(awaited, sample).any() else Stage.MENDING
        return Step(Action.ASK if drawn or chosen else Action.WAIT, stage, None, drawn, chosen)

    def _free(self, items: Iterable[int]) -> list[int]:
        """The items that can be asked for now."""
        passed = {*self.items.skipped, *self.items.held, *self.items.queued}
        return [item for item in dict.fromkeys(items) if item not in passed]

    @cached_property
    def _costs(self) -> Costs:
        return Costs(self)
