"""Start and cancel a project's audits."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from rsel_backend.core.certify.proof import Promise, draw
from rsel_backend.core.checks import known_classes
from rsel_backend.errors import InputError
from rsel_backend.hints import worded
from rsel_backend.kinds.kind import Kind, Use
from rsel_backend.labels.answer import Prelabel
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.state.audit_book import AuditBook
from rsel_backend.service.state.audits import Audit, FrozenPrelabels, State, Terms
from rsel_backend.service.state.ledger import Ledger
from rsel_backend.service.state.prelabels import checksum
from rsel_backend.service.state.records import now
from rsel_backend.studio.tasks import Task, count_untouched

# The backend is given up on once it has hidden no task for this long. A large pool's round can take minutes.
STALL_SECONDS = 600


def start_audit(
    context: ProjectContext, size: int, exclude: Iterable[str], promise: Promise | None = None, each_class: bool = False
) -> Audit:
    """Freeze the pre-labels and draw the sample. The backend queues it, and with a `promise` stops it early."""
    project, kind = context.project, context.kind
    context.check_known()
    context.check_use(Use.AUDIT)
    _check_no_plan(context)
    excluded = known_classes(exclude, kind.classes)
    if (queued := context.ledger.queued(context.tasks)) and (n_left := context.ledger.n_awaited(queued, context.tasks)):
        raise InputError(
            f"audit {queued.number} still has {n_left:,} of {len(queued.sample):,} tasks to settle. "
            + worded(f"Finish it, or drop it with `rsel audit {project.id} --cancel`.", "Finish it, or cancel it.")
        )
    if not (prelabels := context.saved.prelabels):
        raise InputError(
            f"project {project.id} has no pre-labels to audit{worded(f' under {context.store.folder}')}. Either no "
            f"task is left, or the backend has yet to learn enough for any{worded(': `rsel status` shows which')}."
        )
    # A draft holds what its author was shown, so its task could be neither audited blind nor accepted.
    on_sheets = context.store.sheet_book(project).held()
    kept = [
        task
        for task, each in prelabels.items()
        if task not in context.drafted and task not in on_sheets and not each.answer.classes & excluded
    ]
    # With no seed, nobody can know the sample before the pre-labels are frozen.
    order, sample = draw(np.array([prelabels[task].confidence for task in kept]), size, np.random.default_rng())
    frozen = freeze([kept[position] for position in order.tolist()], prelabels, context.tasks, kind)
    sampled, number = frozen.sampled(sample.tolist()), len(context.ledger.audits) + 1
    terms = Terms(promise, each_class, len(sampled))
    audit = Audit(number, State.DRAWN, now(), context.saved.round, len(kept), sorted(excluded), sampled, terms=terms)
    context.book.draw(context.ledger, audit, frozen, on_sheets)
    return audit


def freeze(
    order: Sequence[int], prelabels: Mapping[int, Prelabel], tasks: Mapping[int, Task], kind: Kind
) -> FrozenPrelabels:
    return FrozenPrelabels(
        tasks=list(order),
        labels=[prelabels[task].answer.judged_by(kind.standard).text for task in order],
        confidence=[round(prelabels[task].confidence, 4) for task in order],
        images=[checksum(tasks[task].image) for task in order],
    )


def wait_until_hidden(context: ProjectContext, audit: Audit, progress: Callable[[int, int], None]) -> bool:
    """Wait until annotators no longer see the sample's pre-labels. Return False if no backend is hiding them."""
    n_hidden, moved_at = 0, time.monotonic()
    while (found := numbered(context.book.audits(), audit.number)).state is State.DRAWN:
        status = context.store.status(context.project.id) if context.store.connection(context.project) else None
        if not context.store.locks.is_claimed() or status is None or status.error:
            return False
        if (n_now := sum(each.hidden_at is not None for each in found.sample.values())) > n_hidden:
            n_hidden, moved_at = n_now, time.monotonic()
        elif time.monotonic() - moved_at > STALL_SECONDS:
            return False
        progress(n_hidden, len(found.sample))
        time.sleep(0.3)
    return found.state is State.OPEN


def cancel_audit(context: ProjectContext, number: int | None = None) -> Audit | None:
    """Cancel an audit, by default the one in the queue. It can then never be accepted, and its labels stay."""
    audit = context.ledger.queued(context.tasks) if number is None else numbered(context.ledger.audits, number)
    if audit is None or audit.state is State.CANCELLED:
        return None
    if audit.is_planned:
        _check_no_plan(context)
    cancel(context.book, context.ledger, audit, context.tasks)
    return audit


def cancel(book: AuditBook, ledger: Ledger, audit: Audit, tasks: Mapping[int, Task]) -> None:
    """If none of its sample has been answered, nothing was learnt from it, so it adds no risk."""
    is_unanswered = not audit.attempts and count_untouched(tasks, audit.sample) == len(audit.sample)
    book.cancel(ledger, audit, unused=is_unanswered and audit.terms.extends is None)


def _check_no_plan(context: ProjectContext) -> None:
    if context.ledger.plan:
        raise InputError(
            "the project is being finished, and its plan audits for itself. "
            + worded(f"Stop that first, with `rsel finish {context.project.id} --stop`.", "Press Stop the plan first.")
        )


def numbered(audits: list[Audit], number: int) -> Audit:
    if not 1 <= number <= len(audits):
        raise InputError(f"there is no audit {number}: the project has had {len(audits)}")
    return audits[number - 1]
