"""The backend's part in an audit: hide its sample's pre-labels, and end it as soon as its outcome is settled."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress

from rsel_backend.core.certify.proof import Verdict
from rsel_backend.core.certify.terms import settled_outcome
from rsel_backend.service.actions.evidence import gather, sample_of
from rsel_backend.service.loop.publisher import Publisher
from rsel_backend.service.loop.sync import SyncedProject
from rsel_backend.service.state.audit_book import AuditBook, Overtaken
from rsel_backend.service.state.audits import Audit, AuditCheck, Outcome, State
from rsel_backend.service.state.records import now
from rsel_backend.studio.queue import PICK_SCORE, blinded

logger = logging.getLogger(__name__)

SLICE_SECONDS = 2
# A task that has no prediction of ours has never shown one, so it counts as hidden since this time.
ALWAYS = "1970-01-01T00:00:00Z"


def hide_sample_prelabels(
    book: AuditBook, synced: SyncedProject, publisher: Publisher, clock: Callable[[], float]
) -> bool:
    """Work for a few seconds, and return whether more must be done before anything else.

    This needs no round, so a sample is hidden even while the images are being embedded.
    """
    deadline = clock() + SLICE_SECONDS
    for audit in (each for each in reversed(synced.ledger.audits) if each.state.is_blind):
        is_new, hidden_at = audit.state is State.DRAWN, {}
        if is_new and any(clock() > deadline for _ in _clear_front(synced, publisher)):
            return True
        try:
            for task, at, wrote in _hide(synced, publisher, audit):
                hidden_at[task] = at
                if wrote and clock() > deadline:
                    return True
        finally:
            if is_new:
                book.hide(audit, hidden_at)
        if is_new:
            return True
    return False


def _clear_front(synced: SyncedProject, publisher: Publisher) -> Iterator[int]:
    """Move a cancelled audit's tasks from the front of the queue, and yield each once it is moved."""
    predictions, tasks = publisher.predictions(synced), synced.tasks
    for task, shown in list(predictions.current.items()):
        if shown.score < PICK_SCORE and task not in synced.ledger.audited and task in tasks and tasks[task].untouched:
            predictions.write(task, shown._replace(score=1.0))
            yield task


def _hide(synced: SyncedProject, publisher: Publisher, audit: Audit) -> Iterator[tuple[int, str, bool]]:
    """Yield each sampled task once it is hidden, with the time since when it is, and whether that took a write."""
    predictions = publisher.predictions(synced)
    for rank, task in enumerate(audit.sample, 1):
        before = predictions.changed_at.get(task)
        if task in synced.tasks:
            # Older versions go first, so that the task is wholly blind by the time that the stream serves it.
            predictions.blank_older(task)
            shown = predictions.current.get(task)
            if (wanted := blinded(synced.tasks[task], rank, shown)) and wanted != shown:
                predictions.write(task, wanted)
        yield task, predictions.changed_at.get(task, ALWAYS), predictions.changed_at.get(task) != before


def stop_early(book: AuditBook, synced: SyncedProject) -> None:
    """End an audit that was given its precision, once it has proved that or can no longer prove anything."""
    project, ledger, tasks = synced.project.id, synced.ledger, synced.tasks
    audit = ledger.queued(tasks)
    if audit is None or audit.is_planned or audit.state is not State.OPEN or (promise := audit.terms.promise) is None:
        return
    if len(audit.sample) < audit.terms.size or not ledger.n_awaited(audit, tasks):
        return
    evidence = gather(audit, tasks, synced.kind)
    answered = [rank for rank, task in enumerate(audit.sample, 1) if task in tasks and tasks[task].annotated]
    if not answered:
        return
    sample = sample_of(audit, book.frozen(audit), evidence, tasks, synced.kind, tasks)
    with suppress(Overtaken):
        if proven := settled_outcome(sample, promise, each_class=audit.terms.each_class):
            if answered[-1] < len(audit.sample):
                book.stop_at(ledger, audit, answered[-1])
                logger.info("Project %d: audit %d has proved its point, and stops", project, audit.number)
        elif proven is not None:
            n_right, n_wrong = (len(evidence.tasks(each)) for each in (Verdict.RIGHT, Verdict.WRONG))
            failed = AuditCheck(
                at=now(),
                promise=promise,
                outcome=Outcome.FAILED,
                n_certified=0,
                n_wrong=n_wrong,
                n_unanswered=len(audit.sample) - n_right - n_wrong,
                classes=[],
            )
            book.attempt(ledger, audit, failed)
            book.cancel(ledger, audit, unused=False)
            logger.info("Project %d: audit %d can no longer prove anything, and stops", project, audit.number)
