"""Replace the pre-label of each task that is owed a look by a blank form or a draft, and put it first in the stream."""

from collections.abc import Callable, Iterator

from rsel_backend.service.loop.publisher import Publisher
from rsel_backend.service.loop.sync import SyncedProject
from rsel_backend.service.state.audit_book import AuditBook
from rsel_backend.service.state.audits import State
from rsel_backend.studio.queue import PICK_SCORE, blinded

SLICE_SECONDS = 2
# A task that has no prediction of ours has never shown one, so it counts as hidden since this time.
ALWAYS = "1970-01-01T00:00:00Z"


def hide_prelabels(book: AuditBook, synced: SyncedProject, publisher: Publisher, clock: Callable[[], float]) -> bool:
    """Work for a few seconds, and return whether more must be done before anything else.

    This needs no round, so a sample is hidden even while the images are being embedded.
    """
    ledger, deadline = synced.ledger, clock() + SLICE_SECONDS
    if to_show := ledger.hidden_at.keys() - synced.blank.keys():
        book.show(to_show)
        return True
    drawn = [audit for audit in ledger.audits if audit.state is State.DRAWN]
    if drawn and any(clock() > deadline for _ in _clear_front(synced, publisher)):
        return True
    hidden_at = {}
    try:
        for task, at, wrote in _hide(synced, publisher):
            hidden_at[task] = at
            if wrote and clock() > deadline:
                return True
    finally:
        is_news = bool(drawn or hidden_at.keys() - ledger.hidden_at.keys())
        if is_news:
            book.hide(hidden_at)
    return is_news


def _clear_front(synced: SyncedProject, publisher: Publisher) -> Iterator[int]:
    """Move a cancelled audit's tasks from the front of the queue, and yield each once it is moved."""
    predictions, tasks = publisher.predictions(synced), synced.tasks
    for task, shown in list(predictions.current.items()):
        if shown.score < PICK_SCORE and task not in synced.blank and task in tasks and tasks[task].untouched:
            predictions.write(task, shown._replace(score=1.0))
            yield task


def _hide(synced: SyncedProject, publisher: Publisher) -> Iterator[tuple[int, str, bool]]:
    """Yield each task once it is hidden, with the time since when it is, and whether that took a write."""
    for task in synced.owed | synced.ledger.audited:
        predictions = publisher.predictions(synced)
        before = predictions.changed_at.get(task)
        if task in synced.tasks:
            # Older versions go first, so that the task is wholly blind by the time that the stream serves it.
            predictions.blank_older(task)
            shown = predictions.current.get(task)
            if (wanted := blinded(synced.owed.get(task), shown)) and wanted != shown:
                predictions.write(task, wanted)
        yield task, predictions.changed_at.get(task, ALWAYS), predictions.changed_at.get(task) != before
