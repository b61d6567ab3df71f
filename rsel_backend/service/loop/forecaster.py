"""Forecast what a finished set would still cost, in decisions, edits and minutes."""

from collections.abc import Callable, Mapping
from datetime import datetime

import numpy as np

from rsel_backend.core.certify.driver import PlanDriver
from rsel_backend.core.certify.plan import Goal
from rsel_backend.kinds.kind import Kind
from rsel_backend.service.actions.finishing import usual_goal
from rsel_backend.service.loop.planner import Planned
from rsel_backend.service.loop.sync import SyncedProject
from rsel_backend.service.state.ledger import Ledger
from rsel_backend.service.state.records import EffortEstimate
from rsel_backend.studio.tasks import Task

ACCURACIES = (0.9, 0.95, 0.98)
RECENT_LABELS, LEAST_LABELS = 200, 10
BREAK_SECONDS = 60


class Forecaster:
    """Makes a forecast after each round and each step of a proof. Between those, each answer takes one decision off."""

    def __init__(self) -> None:
        self._forecast: list[EffortEstimate] = []
        self._goal: Goal | None = None
        self._made_after: object = None  # the round and the revision of the audits that the forecast was made from
        self._n_open = 0  # how many tasks no person had answered then, less the second looks that had been taken
        self._shown: tuple[SyncedProject | None, list[EffortEstimate]] = None, []

    def outlooks(
        self, synced: SyncedProject, planned: Planned, driver_for: Callable[[Goal], PlanDriver], *, is_idle: bool
    ) -> list[EffortEstimate]:
        """A forecast is slow to make. Unless the loop `is_idle`, the last one serves for as long as it is of use."""
        after = planned.checkpoint, synced.ledger.revision
        if synced is self._shown[0] and after == self._made_after and self._shown[1]:
            return self._shown[1]
        n_open = sum(each.untouched or bool(each.accepted) for each in synced.tasks.values())
        n_open -= sum(max(len(each.votes) - 1, 0) for each in synced.tasks.values())
        goal, n_made = _goal_of(synced.ledger, synced.kind), self._n_open - n_open
        own = (each for each in self._forecast if each.accuracy == goal.promise.precision)
        # Near the end each answer matters more, so a forecast is renewed once a third of it has been used.
        is_used_up = n_made >= synced.options.batch_size or any(0 < each.decisions <= 3 * n_made for each in own)
        if goal != self._goal or is_used_up or (is_idle and (after != self._made_after or n_made < 0)):
            driver = driver_for(goal)
            is_trained = bool(
                planned.checkpoint.round.n_labels and (planned.estimate.prelabels or not driver.unanswered)
            )
            self._forecast = _forecast(driver, is_trained=is_trained)
            self._made_after, self._goal, self._n_open, n_made = after, goal, n_open, 0
        seconds = pace(synced.tasks)
        # A forecast that was made for fewer tasks than there are now is wrong, so it is not shown.
        self._shown = synced, [_counted_down(each, n_made, seconds) for each in self._forecast if n_made >= 0]
        return self._shown[1]


def _goal_of(ledger: Ledger, kind: Kind) -> Goal:
    """The plan's goal, or else the last one that was proven, which is where Finish the set again starts."""
    if ledger.plan:
        return ledger.plan.goal
    proof = ledger.proof
    return proof.terms.goal(proof.acceptance.promise) if proof and proof.acceptance else usual_goal(kind)


def _forecast(driver: PlanDriver, *, is_trained: bool) -> list[EffortEstimate]:
    """Until the model has been trained, nothing has checked its confidence, so only an upper limit can be given."""

    def outlook(accuracy: float) -> EffortEstimate:
        if is_trained:
            forecast = driver.forecast(accuracy)
            return EffortEstimate(accuracy=accuracy, edits=forecast.edits, **forecast._asdict())
        most = driver.most_decisions(accuracy)
        return EffortEstimate(accuracy=accuracy, decisions=most, low=0, high=most, is_limit=True)

    # A forecast for each class or slice is slow where there are many, so it is made for the goal alone.
    accuracies = {driver.goal.promise.precision, *(() if driver.has_parts else ACCURACIES)}
    return list(map(outlook, sorted(accuracies))) if driver.unanswered or driver.items.unsettled else []


def _counted_down(outlook: EffortEstimate, n_made: int, seconds: float | None) -> EffortEstimate:
    """Take off the decisions that were made since. Only a new forecast can say that none is left."""
    least = min(outlook.decisions, 1)
    left = {name: max(getattr(outlook, name) - n_made, least) for name in ("decisions", "low", "high")}
    minutes = None if seconds is None else round(left["decisions"] * seconds / 60)
    edits = outlook.edits and round(outlook.edits * left["decisions"] / max(outlook.decisions, 1))
    return outlook.model_copy(update=left | {"minutes": minutes, "edits": edits})


def pace(tasks: Mapping[int, Task]) -> float | None:
    """Seconds from one label to the next, over all annotators together. Breaks, sheets and imports do not count."""
    stamps = sorted(
        vote.at for task in tasks.values() for vote in task.votes if vote.at and not (vote.sheet or vote.imported)
    )
    gaps = np.diff([datetime.fromisoformat(each).timestamp() for each in stamps[-RECENT_LABELS:]])
    gaps = np.abs(gaps[gaps < BREAK_SECONDS])
    return float(gaps.mean()) if len(gaps) >= LEAST_LABELS else None
