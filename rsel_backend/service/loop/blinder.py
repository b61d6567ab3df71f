"""Hide the pre-labels of an audit's tasks in every version of ours, and record since when each is hidden."""

from collections.abc import Iterator

from rsel_backend.service.loop.publisher import Publisher
from rsel_backend.service.loop.resources import Resources
from rsel_backend.service.loop.sync import Reading
from rsel_backend.service.state.audits import Audit, State
from rsel_backend.studio.queue import PICK_SCORE, blinded

SLICE_SECONDS = 2
# For a task that has no prediction of ours, and so never showed one.
ALWAYS = "1970-01-01T00:00:00Z"


class Blinder:
    """It needs no round, so an audit is hidden even while the pool is being embedded."""

    def __init__(self, resources: Resources, publisher: Publisher) -> None:
        self._store, self._clock, self._publisher = resources.store, resources.clock, publisher

    def hide_some(self, reading: Reading) -> bool:
        """Returns whether there is more to do before anything else."""
        deadline = self._clock() + SLICE_SECONDS
        for audit in (each for each in reversed(reading.ledger.audits) if each.state.is_blind):
            if audit.state is State.DRAWN and self._clear_front(reading, deadline):
                return True
            hidden_at = {}
            try:
                for task, at, wrote in self._hide(reading, audit):
                    hidden_at[task] = at
                    if wrote and self._clock() > deadline:
                        return True
            finally:
                if audit.state is State.DRAWN:
                    self._store.audit_book(reading.project).hide(audit, hidden_at)
            if audit.state is State.DRAWN:
                return True
        return False

    def _clear_front(self, reading: Reading, deadline: float) -> bool:
        """Move a cancelled audit's tasks out of the new one's way. Returns whether any may be left."""
        predictions, audited = self._publisher.predictions(reading), reading.ledger.audited
        for task, now in list(predictions.current.items()):
            if (
                now.score < PICK_SCORE
                and task not in audited
                and task in reading.tasks
                and reading.tasks[task].untouched
            ):
                predictions.write(task, now._replace(score=1.0))
                if self._clock() > deadline:
                    return True
        return False

    def _hide(self, reading: Reading, audit: Audit) -> Iterator[tuple[int, str, bool]]:
        """Yields each task once it is hidden, since when, and whether that took a write."""
        predictions = self._publisher.predictions(reading)
        for rank, task in enumerate(audit.sample, 1):
            before = predictions.changed_at.get(task)
            if task in reading.tasks:
                # The older ones go first, so that the task is wholly blind by the time that the stream serves it.
                predictions.blank_older(task)
                now = predictions.current.get(task)
                if (wanted := blinded(reading.tasks[task], rank, now)) and wanted != now:
                    predictions.write(task, wanted)
            yield task, predictions.changed_at.get(task, ALWAYS), predictions.changed_at.get(task) != before
