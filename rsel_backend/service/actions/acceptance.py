"""Accept the pre-labels that an audit certifies, write them to Label Studio, and take them back."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from rsel_backend.core.certify.proof import Promise, Proof, Sample, Verdict, overall_risk
from rsel_backend.core.certify.terms import prove_on_terms
from rsel_backend.errors import InputError
from rsel_backend.hints import worded
from rsel_backend.service.actions.auditing import numbered
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.actions.evidence import Evidence, cases_of, gather, sample_of
from rsel_backend.service.actions.plan_inputs import PlanInputs
from rsel_backend.service.actions.reviewers import basis_of
from rsel_backend.service.state.audits import Audit, AuditCheck, Outcome, State, WholeSet
from rsel_backend.service.state.coverage import RIGHT_MEANS
from rsel_backend.service.state.ledger import Accepted
from rsel_backend.service.state.records import now
from rsel_backend.studio.form import NoLabel
from rsel_backend.studio.marked import MarkedLabels, Removal
from rsel_backend.text import percent


class Offer(NamedTuple):
    """What an audit certifies as things stand."""

    audit: Audit
    attempt: AuditCheck  # the record of this look at the audit
    proof: Proof
    evidence: Evidence
    labels: dict[int, Accepted]
    # Frozen tasks that are left out only because someone has a draft on them, or another audit has drawn them.
    n_drafted: int
    n_spared: int
    whole_set: WholeSet | None = None  # what a plan's attempt proves

    def promised(self, context: ProjectContext) -> str:
        wording = context.kind.wording(context.standard(self.audit))
        promise, scope = self.attempt.promise, self.audit.terms.scope
        of = f"all {self.whole_set.n_labels:,} labels" if self.whole_set else f"these {len(self.labels):,} pre-labels"
        return (
            f"With {percent(promise.level)} confidence, {scope.claim(promise.precision, of)}.{scope.on_recall} "
            f"{self.audit.terms.covers(wording)} {RIGHT_MEANS}"
        )


class Unwritten(NamedTuple):
    """An audit's accepted labels whose tasks have no annotation."""

    tasks: list[int]  # that can be written
    n_drafted: int
    n_unlisted: int  # in a class that the config no longer lists
    n_audited: int  # in the sample of a later audit


class Undone(NamedTuple):
    removal: Removal
    n_unwritten: int


def candidates(context: ProjectContext, number: int | None) -> list[Audit]:
    """List the audits that `rsel accept` should try, in order. An accepted audit is always listed alone."""
    audits, project = context.ledger.audits, context.project.id
    if context.ledger.plan:
        raise InputError(
            f"project {project} is being finished, and its labels are accepted as soon as they are proven."
            + worded(f" `rsel status` says how far that is, and `rsel finish {project} --stop` stops it.")
        )
    if not audits:
        context.check_known()
        raise InputError(
            f"project {project} has no audit"
            + worded(f" under {context.store.folder}: run `rsel audit {project}`", ": press Start an audit")
            + ", and label its tasks"
        )
    among = audits if number is None else [numbered(audits, number)]
    if cut_short := [audit for audit in among if audit.state is State.WRITING]:
        return cut_short[-1:]
    accepted = [audit for audit in among if audit.state.is_accepted]
    later = among[among.index(accepted[-1]) + 1 :] if accepted else among
    if fresh := [audit for audit in reversed(later) if audit.state is not State.CANCELLED]:
        return sorted(fresh, key=lambda audit: context.ledger.n_awaited(audit, context.tasks) > 0)
    if accepted:
        return accepted[-1:]
    raise InputError(
        f"audit {among[-1].number} was cancelled, so it certifies nothing: its pre-labels have shown since. "
        f"Start a new one{worded(f' with `rsel audit {project}`')}."
    )


def offer(context: ProjectContext, audit: Audit, promise: Promise) -> Offer:
    """Work out what the audit certifies, and record the look, since each one adds to the risk of a false certificate.

    A task is left out if it has changed, gone or been answered since it was frozen, or is in another audit's sample.
    """
    frozen, skipped = context.book.frozen(audit), context.ledger.skipped(context.tasks)
    evidence = gather(audit, context.tasks, context.kind, skipped)
    sample, whole_set = sample_of(audit, frozen, evidence, context.tasks, context.kind, context.written_tasks), None
    drafted = sample.free & np.isin(frozen.tasks, list(context.drafted))
    others = [each.sample for each in context.ledger.audits if each.number != audit.number and each.state.is_blind]
    spared = sample.free & np.isin(frozen.tasks, list(chain(*others))) & ~drafted & (not audit.is_planned)
    if audit.is_planned:
        proof, whole_set = _prove_whole(context, audit, promise, sample)
    else:
        proof = prove_audit(audit, sample._replace(free=sample.free & ~drafted & ~spared), promise, evidence.to_answer)
        drafted, spared = (each & (sample.verdicts == Verdict.UNSAMPLED) for each in (drafted, spared))
    labels = {
        frozen.tasks[at]: Accepted(audit.number, frozen.labels[at], frozen.images[at], frozen.confidence[at])
        for at in proof.positions.tolist()
    }
    attempt = AuditCheck(
        at=now(),
        promise=promise,
        outcome=Outcome.CERTIFIED if labels else Outcome.FAILED,
        n_certified=len(labels),
        n_wrong=proof.n_wrong,
        n_unanswered=proof.n_unanswered,
        classes=proof.classes,
    )
    if not audit.is_planned:  # A plan's proof holds however often it is judged.
        context.book.attempt(context.ledger, audit, attempt)
    return Offer(audit, attempt, proof, evidence, labels, int(drafted.sum()), int(spared.sum()), whole_set)


def prove_audit(audit: Audit, sample: Sample, promise: Promise, to_answer: str) -> Proof:
    """Judge an audit that is not a plan's attempt, on the terms that were fixed before its draw."""
    stops, stopped = audit.terms.promise is not None, len(audit.sample) < audit.terms.size
    return prove_on_terms(sample, promise, to_answer, each_class=audit.terms.each_class, stops=stops, stopped=stopped)


def best_offer(context: ProjectContext, audits: list[Audit], promise: Promise) -> tuple[Offer, list[Audit]]:
    """Return the first offer that certifies anything, or else the very first, and the other audits that were tried."""
    offers = []
    for audit in audits:
        offers.append(offer(context, audit, promise))
        if offers[-1].labels:
            break
    best = offers[-1] if offers[-1].labels else offers[0]
    return best, [each.audit for each in offers if each is not best]


def _prove_whole(
    context: ProjectContext, audit: Audit, promise: Promise, sample: Sample
) -> tuple[Proof, WholeSet | None]:
    driver = PlanInputs.of(context).judge(audit, promise)
    # This proof does not cover labels that another audit has accepted, so with those the cohort would not be whole.
    own = context.ledger.proven_tasks(context.tasks) if audit.terms.extends and audit.state.is_blind else ()
    is_mixed = any(
        each.accepted for task, each in context.tasks.items() if task in driver.goal.cohort and task not in own
    )
    proven = driver.proven and not is_mixed
    remedy = worded(f"Run `rsel finish {context.project.id}`.", "Press Finish the set.")
    advice = "" if proven else f"The plan's sample does not prove that of today's set. {remedy}"
    sampled = sample.verdicts != Verdict.UNSAMPLED
    sample = sample._replace(verdicts=np.where(sampled, driver.verdicts, Verdict.UNSAMPLED))
    proof = sample.proof(driver.kept & proven, sampled, advice)
    return proof, WholeSet(len(driver.labelled) + len(proof.positions), driver.most_wrong) if proven else None


def usual_promise(audit: Audit) -> Promise:
    """The promise to try when the user gives none."""
    last = audit.attempts[-1].promise if audit.is_planned and audit.attempts else None
    return last or audit.terms.promise or Promise(0.95, 0.95)


def page_promise(audit: Audit) -> Promise:
    """The Accept button asks for no figure, so labels that were taken back return with the promise that they had."""
    undone = (each.promise for each in reversed(audit.attempts) if each.outcome is Outcome.UNDONE)
    return next(undone, None) or usual_promise(audit)


def accept(context: ProjectContext, made: Offer, *, to_write: bool = False) -> Audit:
    """Store the offer's labels and return the audit. `to_write` only records that Label Studio is to get them."""
    vouched, audit = set(made.evidence.tasks(Verdict.RIGHT)), made.audit
    # Such a proof rests on how large each error is, or which class it is about. A label that proved wrong never shows.
    if audit.is_planned and (context.kind.aspects or audit.terms.scope.critical):
        vouched.update(made.evidence.tasks(Verdict.WRONG))
    covered = context.book.frozen(audit).cohort if audit.is_planned else audit.sample
    cases = {task: case for task, case in cases_of(context.tasks, None).items() if task in covered}
    check = made.attempt.model_copy(update={"basis": basis_of(context, cases)})
    with context.store.locks.paused(context.project.id):
        context.book.accept(context.ledger, audit, check, made.labels, vouched, made.whole_set, to_write)
        context.ledger = context.book.ledger()
    return numbered(context.ledger.audits, audit.number)


def project_risk(audits: list[Audit]) -> float:
    """Bound the probability that any of a project's certificates is false."""
    tried: list[list[Promise]] = []
    shared: list[Promise] = []  # a plan's attempts and their extensions have one risk between them
    for audit in (each for each in audits if not each.unused):
        promises = [*filter(None, [audit.terms.promise]), *(each.promise for each in audit.attempts)]
        if not audit.is_planned:
            tried.append(promises)
            continue
        if audit.terms.turn == 0 and audit.terms.extends is None:
            tried.append(shared := [])
        shared[:] = [max(shared + promises, key=lambda promise: promise.risk)]
    return overall_risk(tried)


def unwritten(context: ProjectContext, audit: Audit) -> Unwritten:
    bare = context.ledger.bare(audit, context.written_tasks)
    drafted, audited = bare.keys() & context.drafted, bare.keys() & context.ledger.audited.keys() - context.drafted
    listed = [
        task for task in context.ledger.writable(audit, context.written_tasks, context.kind) if task not in drafted
    ]
    return Unwritten(listed, len(drafted), len(bare) - len(drafted) - len(audited) - len(listed), len(audited))


def write(context: ProjectContext, audit: Audit, tasks: list[int] | None = None) -> int:
    """Write these tasks' accepted labels, or all that can be written, and return the number of annotations made.

    The store is told first, so that a run that is cut short can be finished.
    """
    tasks = unwritten(context, audit).tasks if tasks is None else tasks
    labels = {task: context.kind.form.answer.from_text(context.ledger.accepted[task].label) for task in tasks}
    version = f"rsel-accepted-{audit.at:%Y%m%d-%H%M%S-%f}"
    with context.store.locks.paused(context.project.id):
        context.book.begin_writing(context.ledger, audit)
        n_written = _annotations(context).write(labels, version, again=audit.may_have_written)
        context.book.end_writing(audit)
    return n_written


def deleted(context: ProjectContext) -> list[tuple[Audit, list[int]]]:
    """List each written audit with those of its tasks whose annotation is gone and can be written again."""
    written = (each for each in context.ledger.audits if each.state is State.WRITTEN)
    return [(audit, tasks) for audit in written if (tasks := unwritten(context, audit).tasks)]


def outdated(context: ProjectContext) -> list[int]:
    """The tasks that still hold an accepted annotation for an image that they no longer show."""
    return [task for task, found in context.tasks.items() if found.no_label is NoLabel.REPLACED]


def remove(context: ProjectContext, tasks: list[int]) -> Removal:
    with context.store.locks.paused(context.project.id):
        return _annotations(context).remove(set(tasks))


def withdraw(context: ProjectContext, tasks: list[int]) -> Removal:
    """Take back some accepted labels, so that people can label those tasks."""
    context.book.withdraw(context.ledger, tasks)
    return remove(context, tasks)


def count_accepted(context: ProjectContext) -> int:
    """Count the accepted labels, including those that were taken back but are still in Label Studio."""
    return sum(bool(each.accepted or context.written_tasks[task].accepted) for task, each in context.tasks.items())


def undo(context: ProjectContext) -> Undone:
    """Take back all accepted labels. Their annotations are found by our marks, so it works with a lost store too."""
    n_unwritten = sum(
        bool(found.accepted) and not context.written_tasks[task].accepted for task, found in context.tasks.items()
    )
    with context.store.locks.paused(context.project.id):
        context.book.undo(context.ledger)  # first, so that none of them counts if this is cut short
        return Undone(_annotations(context).remove(), n_unwritten)


def _annotations(context: ProjectContext) -> MarkedLabels:
    return MarkedLabels(context.client, context.project.id, context.kind.form)
