"""End an audit that was given its precision, as soon as it has proved that or plainly cannot."""

import logging
from contextlib import suppress

from rsel_backend.core.certify.proof import Verdict
from rsel_backend.core.certify.terms import outlook
from rsel_backend.service.actions.evidence import gather, sample_of
from rsel_backend.service.loop.sync import Reading
from rsel_backend.service.state.audit_book import AuditBook, Overtaken
from rsel_backend.service.state.audits import AuditCheck, Outcome, State
from rsel_backend.service.state.records import now
from rsel_backend.studio.tasks import count_untouched

logger = logging.getLogger(__name__)


def stop_early(book: AuditBook, reading: Reading) -> None:
    ledger, tasks = reading.ledger, reading.tasks
    audit = ledger.queued(tasks)
    if audit is None or audit.is_planned or audit.state is not State.OPEN or (promise := audit.terms.promise) is None:
        return
    if len(audit.sample) < audit.terms.size or not count_untouched(tasks, audit.sample):
        return
    evidence = gather(audit, tasks, reading.kind)
    answered = [rank for rank, task in enumerate(audit.sample, 1) if task in tasks and tasks[task].annotated]
    if not answered:
        return
    sample = sample_of(audit, book.frozen(audit), evidence, tasks, reading.kind, tasks)
    with suppress(Overtaken):
        if proven := outlook(sample, promise, each_class=audit.terms.each_class):
            if answered[-1] < len(audit.sample):
                book.stop_at(ledger, audit, answered[-1])
                logger.info("Project %d: audit %d has proved its point, and stops", reading.project.id, audit.number)
        elif proven is not None:
            counts = {"n_wrong": len(evidence.tasks(Verdict.WRONG)), "n_unanswered": len(audit.sample) - len(answered)}
            failed = AuditCheck(at=now(), promise=promise, outcome=Outcome.FAILED, n_certified=0, classes=[], **counts)
            book.attempt(ledger, audit, failed)
            book.cancel(ledger, audit, unused=False)
            logger.info(
                "Project %d: audit %d can no longer prove anything, and stops", reading.project.id, audit.number
            )
