"""Accept the pre-labels that an audit certifies, write them to Label Studio, and take them back."""

from typing import NamedTuple

import numpy as np

from rsel_backend.core.certify.proof import Promise, Proof, Verdict, overall_risk, prove
from rsel_backend.errors import InputError
from rsel_backend.service.actions.auditing import numbered
from rsel_backend.service.actions.evidence import Evidence, gather
from rsel_backend.service.actions.visit import Visit
from rsel_backend.service.state.audits import Attempt, Audit, Outcome, State
from rsel_backend.service.state.ledger import Accepted
from rsel_backend.service.state.prelabels import checksum
from rsel_backend.service.state.records import now
from rsel_backend.studio.accepted import AcceptedLabels, Removal
from rsel_backend.studio.form import NoLabel
from rsel_backend.studio.tasks import count_untouched


class Offer(NamedTuple):
    """What an audit certifies as things stand."""

    audit: Audit
    attempt: Attempt
    proof: Proof
    evidence: Evidence
    labels: dict[int, Accepted]
    # Frozen tasks that are left out only because someone has a draft on them, or another audit has drawn them.
    n_drafted: int
    n_spared: int


class Unwritten(NamedTuple):
    """An audit's accepted labels whose tasks have no annotation."""

    tasks: list[int]  # that can be written
    n_drafted: int
    n_unlisted: int  # in a class that the config no longer lists
    n_audited: int  # in the sample of a later audit


class Undone(NamedTuple):
    removal: Removal
    n_unwritten: int


def candidates(visit: Visit, number: int | None) -> list[Audit]:
    """The audits that `rsel accept` is about, the first to be tried first. If one is accepted, it is alone."""
    audits, project = visit.ledger.audits, visit.project.id
    if not audits:
        visit.check_known()
        raise InputError(
            f"project {project} has no audit under {visit.store.folder}: "
            f"run `rsel audit {project}`, and label its tasks"
        )
    among = audits if number is None else [numbered(audits, number)]
    if cut_short := [audit for audit in among if audit.state is State.WRITING]:
        return cut_short[-1:]
    accepted = [audit for audit in among if audit.state.is_accepted]
    later = among[among.index(accepted[-1]) + 1 :] if accepted else among
    if fresh := [audit for audit in reversed(later) if audit.state is not State.CANCELLED]:
        return sorted(fresh, key=lambda audit: audit.state.is_blind and count_untouched(visit.tasks, audit.sample) > 0)
    if accepted:
        return accepted[-1:]
    raise InputError(
        f"audit {among[-1].number} was cancelled, so it certifies nothing: its pre-labels have shown since. "
        f"Start a new one with `rsel audit {project}`."
    )


def offer(visit: Visit, audit: Audit, promise: Promise) -> Offer:
    """Every look is recorded, since each is a chance to be misled.

    Tasks that have changed, gone or been touched since they were frozen are not accepted, nor another audit's sample.
    """
    kind, frozen = visit.kind, visit.book.frozen(audit)
    evidence, answers = gather(audit, visit.tasks, kind), {text: kind.from_text(text) for text in set(frozen.labels)}

    def is_free(task: int, text: str, image: int) -> bool:
        if (found := visit.tasks.get(task)) is None or checksum(found.image) != image:
            return False
        # An annotation that outlived an undo can be taken up again.
        left_over = found.no_label is NoLabel.WITHDRAWN and visit.written_tasks[task].accepted == answers[text]
        return (found.untouched or left_over) and not kind.no_label(answers[text])

    free = np.array(list(map(is_free, frozen.tasks, frozen.labels, frozen.images)))
    verdicts = np.array([evidence.verdicts.get(task, Verdict.UNSAMPLED) for task in frozen.tasks])
    drafted = free & (verdicts == Verdict.UNSAMPLED) & np.isin(frozen.tasks, list(visit.drafted))
    spared = free & (verdicts == Verdict.UNSAMPLED) & np.isin(frozen.tasks, list(visit.ledger.audited)) & ~drafted
    free &= ~drafted & ~spared
    classes = {text: kind.classes_in(answer) for text, answer in answers.items()}
    proof = prove(verdicts, free, [classes[text] for text in frozen.labels], promise, evidence.to_answer)
    labels = {
        frozen.tasks[place]: Accepted(
            audit.number, frozen.labels[place], frozen.images[place], frozen.confidence[place]
        )
        for place in proof.positions.tolist()
    }
    attempt = Attempt(
        at=now(),
        promise=promise,
        outcome=Outcome.CERTIFIED if labels else Outcome.FAILED,
        n_certified=len(labels),
        n_wrong=proof.n_wrong,
        n_unanswered=proof.n_unanswered,
        classes=proof.classes,
    )
    visit.book.attempt(visit.ledger, audit, attempt)
    return Offer(audit, attempt, proof, evidence, labels, int(drafted.sum()), int(spared.sum()))


def accept(visit: Visit, made: Offer) -> Audit:
    """Returns the audit as it is now. Nothing is written to Label Studio yet."""
    with visit.store.locks.paused(visit.project.id):
        visit.book.accept(visit.ledger, made.audit, made.attempt, made.labels, set(made.evidence.tasks(Verdict.RIGHT)))
        visit.ledger = visit.book.ledger()
    return numbered(visit.ledger.audits, made.audit.number)


def project_risk(audits: list[Audit]) -> float:
    """At most this is the chance that any of a project's certificates is false."""
    return overall_risk([each.promise for each in audit.attempts] for audit in audits if not audit.unused)


def unwritten(visit: Visit, audit: Audit) -> Unwritten:
    tasks, kind = visit.written_tasks, visit.kind
    bare = {
        task: each
        for task, each in visit.ledger.labels_of(audit).items()
        if task in tasks and tasks[task].untouched and checksum(tasks[task].image) == each.image
    }
    drafted, audited = bare.keys() & visit.drafted, bare.keys() & visit.ledger.audited.keys() - visit.drafted
    left = [task for task in bare if task not in drafted and task not in audited]
    listed = [task for task in left if not kind.no_label(kind.from_text(bare[task].label))]
    return Unwritten(listed, len(drafted), len(left) - len(listed), len(audited))


def write(visit: Visit, audit: Audit, tasks: list[int]) -> int:
    """Returns how many annotations it made. The store is told first, so that a run cut short can be finished."""
    labels = {task: visit.kind.from_text(visit.ledger.accepted[task].label) for task in tasks}
    version = f"rsel-accepted-{audit.at:%Y%m%d-%H%M%S-%f}"
    with visit.store.locks.paused(visit.project.id):
        visit.book.begin_writing(visit.ledger, audit)
        n_written = _annotations(visit).write(labels, version, again=audit.may_have_written)
        visit.book.end_writing(audit)
    return n_written


def outdated(visit: Visit) -> list[int]:
    """The tasks that still hold an accepted annotation for an image that they no longer show."""
    return [task for task, found in visit.tasks.items() if found.no_label is NoLabel.REPLACED]


def remove(visit: Visit, tasks: list[int]) -> Removal:
    with visit.store.locks.paused(visit.project.id):
        return _annotations(visit).remove(set(tasks))


def undo(visit: Visit) -> Undone:
    """Label Studio's marks decide which annotations go, so that needs no store."""
    n_unwritten = sum(
        bool(found.accepted) and not visit.written_tasks[task].accepted for task, found in visit.tasks.items()
    )
    with visit.store.locks.paused(visit.project.id):
        visit.book.undo(visit.ledger)  # first, so that none of them counts if this is cut short
        return Undone(_annotations(visit).remove(), n_unwritten)


def _annotations(visit: Visit) -> AcceptedLabels:
    return AcceptedLabels(visit.client, visit.project.id, visit.kind)
