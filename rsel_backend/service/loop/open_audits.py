"""End an audit as soon as its outcome is settled."""

import logging
from contextlib import suppress

from rsel_backend.core.certify.proof import Verdict
from rsel_backend.core.certify.terms import decided_outcome
from rsel_backend.service.actions.evidence import gather, sample_of
from rsel_backend.service.loop.sync import SyncedProject
from rsel_backend.service.state.audit_book import AuditBook, Overtaken
from rsel_backend.service.state.audits import AuditCheck, Outcome, State
from rsel_backend.service.state.records import now

logger = logging.getLogger(__name__)


def stop_early(book: AuditBook, synced: SyncedProject) -> None:
    """End an audit that was given its precision, once it has proved that or can no longer prove anything."""
    project, ledger, tasks = synced.project.id, synced.ledger, synced.tasks
    audit = ledger.queued(tasks)
    if audit is None or audit.is_planned or audit.state is not State.OPEN or (promise := audit.terms.promise) is None:
        return
    if len(audit.sample) < audit.terms.size or not ledger.n_awaited(audit, tasks):
        return
    evidence = gather(audit, tasks, synced.kind)
    # One person may be far ahead of the second looks, so the sample ends with its last settled task.
    settled = [rank for rank, task in enumerate(audit.sample, 1) if task in tasks and tasks[task].consensus.is_settled]
    if not settled:
        return
    sample = sample_of(audit, book.frozen(audit), evidence, tasks, synced.kind, tasks)
    with suppress(Overtaken):
        if proven := decided_outcome(sample, promise, each_class=audit.terms.each_class):
            if settled[-1] < len(audit.sample):
                book.stop_at(ledger, audit, settled[-1])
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
