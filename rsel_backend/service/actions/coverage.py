"""Work out which tasks have no label, and judge a finished plan's proof again on today's labels."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from datetime import datetime

from rsel_backend.core.certify.proof import Promise
from rsel_backend.kinds.kind import Kind
from rsel_backend.service.actions.acceptance import page_promise, prove_audit
from rsel_backend.service.actions.class_estimates import class_estimates
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.actions.evidence import gather, sample_of
from rsel_backend.service.actions.plan_inputs import PlanInputs, unaccepted
from rsel_backend.service.actions.serving import added_at, added_since
from rsel_backend.service.state.audit_book import AuditBook
from rsel_backend.service.state.audits import Audit, State
from rsel_backend.service.state.coverage import Coverage, SetProof, Shortfall
from rsel_backend.service.state.ledger import Ledger
from rsel_backend.studio.form import NoLabel
from rsel_backend.studio.tasks import Task

WAITING, OUTSIDE, UNREADABLE = "waiting in the queue", "outside the tab", "whose image cannot be read"
_CLOSED = "that Label Studio counts as finished, with no annotation"
_REMEDIES: dict[str, str] = {
    OUTSIDE: "The queue serves only the project's tab. To include more, widen that tab's filter in Label Studio.",
    UNREADABLE: "Restore the image, or delete the task.",
    NoLabel.TIED: "Press Settle disputes on the dashboard, or add a deciding annotation.",
    NoLabel.SET_ASIDE: "Have somebody else press Label All Tasks, or restore those votes on the team page.",
    NoLabel.NONE_FITS: "Give a class on a sheet, or delete the task.",
    NoLabel.UNLISTED: "Put the class back in the label config, or change the label.",
    NoLabel.WITHDRAWN: "Submit the draft that holds it there, or delete the annotation.",
    NoLabel.REPLACED: "",
    WAITING: "",
}
MOST_TO_SETTLE = 200
_BY_HAND = "Open the task from Label Studio's table, and submit a label."


def coverage(
    tasks: Mapping[int, Task],
    kind: Kind,
    ledger: Ledger,
    book: AuditBook,
    unreadable: Collection[int],
    added: Mapping[str, datetime],
) -> Coverage:
    """Account for every task of the project. `added` says when each class came into the config."""
    bare = {
        task: _reason(each, task in unreadable) for task, each in tasks.items() if not (each.label or each.accepted)
    }
    reasons, later = Counter(bare.values()), {each.number: added_since(added, each.at) for each in ledger.audits}
    accepted = {task: known.audit for task, known in ledger.accepted.items() if task in tasks and tasks[task].accepted}
    n_unasked = sum(bool(later[number]) for number in accepted.values()) if kind.aspects else 0
    n_unknown = sum(bool(kind.form.unknown_in(each.label)) for each in tasks.values() if each.label)
    unsaid = f"label says nothing of some {kind.presenter.wording.noun}"
    incomplete = [
        Shortfall(n_tasks=n_unknown, reason=f"whose {unsaid}", remedy="Complete such labels on a sheet."),
        Shortfall(n_tasks=n_unasked, reason=f"whose accepted {unsaid}"),
    ]
    proof, last = None, ledger.audits[-1] if ledger.audits else None
    if audit := ledger.proof:
        own = ledger.proven_tasks(tasks)
        proof = _set_proof(
            PlanInputs(book, kind, unaccepted(tasks, own), tasks.keys() - own), audit, later[audit.number]
        )
    n_unsettled = sum(each.label is not None and not each.consensus.is_settled for each in tasks.values())
    return Coverage(
        missing=[
            Shortfall(
                n_tasks=n_tasks,
                reason=kind.presenter.wording.blank if reason == NoLabel.EMPTY else reason,
                remedy=_REMEDIES.get(reason, _BY_HAND),
            )
            for reason, n_tasks in reasons.most_common()
        ],
        incomplete=[each for each in incomplete if each.n_tasks],
        proof=proof,
        unsettleable=[task for task, each in tasks.items() if each.consensus.is_unsettleable],
        n_unsettled=n_unsettled,
        n_waiting=reasons[WAITING],
        n_deleted=sum(len(ledger.writable(each, tasks, kind)) for each in ledger.audits if each.state is State.WRITTEN),
        n_replaced=reasons[NoLabel.REPLACED],
        needs_plan=bool(reasons[WAITING] or n_unasked or (not proof.holds or proof.n_later if proof else n_unsettled)),
        can_accept_again=bool(
            last
            and last.state is State.UNDONE
            and not later[last.number]
            and _proves_any(PlanInputs(book, kind, tasks, unreadable), last)
        ),
    )


def coverage_of(context: ProjectContext) -> Coverage:
    outside = {task for task in context.outside if not context.tasks[task].annotated}
    tasks = {task: each._replace(outside=task in outside) for task, each in context.tasks.items()}
    status, added = context.store.status(context.project.id), added_at(context.store, context.project, context.kind)
    unreadable = {each.task for each in status.failures} if status else set()
    return coverage(tasks, context.kind, context.ledger, context.book, unreadable, added)


def _reason(task: Task, is_unreadable: bool) -> str:
    if task.no_label:
        return task.no_label.value
    return OUTSIDE if task.outside else UNREADABLE if is_unreadable else _CLOSED if task.finished else WAITING


def _set_proof(inputs: PlanInputs, audit: Audit, later: list[str]) -> SetProof:
    """In `inputs`, only the audit's own accepted labels are unanswered. Judging a plan's proof again adds no risk."""
    assert audit.acceptance and audit.whole_set
    promise, basis = audit.acceptance.promise, audit.acceptance.basis
    driver = inputs.judge(audit, promise)
    items, n_labels = driver.items, driver.n_labels
    # A lower accuracy may still be proven if the set has shrunk, or has labels that count as wrong until settled.
    changed = driver.changed
    n_given_up = sum(task in items.labels for task in items.unsettleable)
    most_wrong = audit.whole_set.most_wrong + len(changed) + n_given_up + items.n_settled_wrongly
    lower = math.floor(1000 * (1 - most_wrong / max(n_labels, 1))) / 1000
    # An answer in the sample is unsettled again if someone has changed their vote, or has been set aside.
    reopened_sample = [task for task, each in audit.sample.items() if each.vouched and task in items.unsettled]
    if later:
        accuracy = None
    elif driver.proven:
        accuracy = promise.precision
    else:
        is_lower_proven = 0 < lower < promise.precision and inputs.judge(audit, Promise(lower, promise.level)).proven
        accuracy = lower if is_lower_proven else None
    return SetProof(
        audit=audit.number,
        promised=promise.precision,
        accuracy=accuracy,
        confidence=promise.level,
        each_class=audit.terms.each_class,
        scope=audit.terms.scope,
        in_each=inputs.kind.presenter.wording.in_each,
        n_tasks=len(inputs.tasks),
        n_labels=n_labels,
        n_accepted=len(driver.unanswered),
        n_later=len(items.labels) - len(driver.labelled),
        later_classes=later,
        trusts_people=basis is None,
        n_by_reviewer=basis.agreement.n_by_reviewer if basis else 0,
        moved=driver.moved[:MOST_TO_SETTLE],
        to_settle=[] if later or driver.proven else list(dict.fromkeys(reopened_sample + changed))[:MOST_TO_SETTLE],
        class_estimates=class_estimates(driver) if items.aspects and basis and accuracy is not None else [],
    )


def _proves_any(inputs: PlanInputs, audit: Audit) -> bool:
    """Whether an audit that was undone still proves some labels, for the promise that it was accepted with."""
    promise, tasks, kind = page_promise(audit), inputs.tasks, inputs.kind
    if audit.is_planned:
        driver = inputs.judge(audit, promise)
        return bool(driver.unanswered) and driver.proven
    sample = sample_of(audit, inputs.book.frozen(audit), gather(audit, tasks, kind), tasks, kind, tasks)
    return len(prove_audit(audit, sample, promise, "").positions) > 0
