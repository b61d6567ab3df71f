"""The document that goes with an export: what is promised of its labels, and every audit behind that."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, PlainSerializer

from rsel_backend.core.certify.agreement import Agreement
from rsel_backend.core.certify.plan import Cohort, Scope
from rsel_backend.core.certify.proof import ClassEvidence, Verdict
from rsel_backend.core.intervals import Share, share
from rsel_backend.service.actions.acceptance import project_risk
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.actions.coverage import coverage_of
from rsel_backend.service.actions.data_set import DataSet
from rsel_backend.service.actions.evidence import gather
from rsel_backend.service.actions.honeypots import SheetQuality, sheet_quality
from rsel_backend.service.actions.suggestions import suggestion_accuracy
from rsel_backend.service.state.audits import Audit, Basis, Outcome, State
from rsel_backend.service.state.coverage import RIGHT_MEANS, Coverage
from rsel_backend.service.state.records import SuggestionAccuracy, now
from rsel_backend.service.state.settled import SettledCount
from rsel_backend.service.state.snapshot import label_counts
from rsel_backend.text import count

PROMISE = (
    "For each certificate: with probability at least `confidence`, at least `precision` of its `n_accepted` labels "
    "were right when they were accepted. With a `whole_set`, at least its `accuracy` of all `n_labels` were right, "
    "whether they came from the model, a person, a sheet or an import. Each certificate's `assumes` says what right "
    "means. It covers all classes together, unless `each_class` is true, and all slices together, unless its `scope` "
    "has a `field`. Of the images of each `critical` class, at least `recall` were labelled with it. "
    "If the `scope` is `by_f1`, then `precision` and `accuracy` bound the mean of those labels' F1 instead. "
    "Pre-labels are not covered. Each audit, and "
    "each promise tried on one, was another chance to be misled: `audits` lists them all, and the chance that any "
    "certificate is false is at most `overall_risk`."
)
SETTLED = (
    f"{RIGHT_MEANS} The proof cannot see a mistake that the whole team shares: if everybody takes one class for "
    "another, their settled answers do too. `agreement.settled_differ` estimates how often a task would get another "
    "answer if it were settled afresh."
)
TRUSTED = (
    "An earlier release accepted this certificate. It took no second looks, and assumed that people's labels, sheet "
    "verdicts and labels imported as trusted are right. Any mistakes in those come on top of what it allows."
)


def assumptions(basis: Basis | None) -> str:
    """Say in plain words what a proof takes to be right, and so what it cannot see."""
    if basis is None:
        return TRUSTED
    parts = [SETTLED]
    if n := basis.agreement.n_by_reviewer:
        parts.append(f"For {count(n, 'task')}, it rests on the one answer of a reviewer, which nobody else checked.")
    if n := basis.agreement.n_by_one_person:
        parts.append(f"For {count(n, 'task')}, it rests on one person who was asked again, and could repeat a mistake.")
    if n := basis.agreement.n_by_check:
        missed = f"{basis.agreement.n_planted_missed:,} of {count(basis.agreement.n_planted, 'planted error')}"
        parts.append(f"For {count(n, 'task')}, it rests on one drawing and a check of it. Checks missed {missed}.")
    return " ".join(parts)


class WholeSetSection(BaseModel):
    accuracy: float
    each_class: bool
    scope: Scope
    n_labels: int
    most_wrong: int


def right_by_class(classes: Iterable[ClassEvidence], audit: Audit) -> dict[str, Share]:
    """The share of each class's audited pre-labels that was right. A plan's sample is not uniform, so it gives none."""
    found = ((each.label, share(each.n_audited - each.n_wrong, each.n_audited)) for each in classes)
    return {} if audit.is_planned else {label: right for label, right in found if right}


class Acceptance(BaseModel):
    at: datetime
    precision: float
    confidence: float
    n_accepted: int
    n_audited: int
    n_wrong: int
    n_unanswered: int
    classes: list[Annotated[ClassEvidence, PlainSerializer(ClassEvidence._asdict)]]
    right_by_class: dict[str, Share]
    written: Literal["no", "partly", "yes"]  # to Label Studio
    each_class: bool
    whole_set: WholeSetSection | None
    assumes: str
    # These are the fields of `Basis`.
    agreement: Agreement
    reviewers: dict[str, int]
    set_aside: list[str]
    unsettleable: list[int]

    @classmethod
    def of(cls, audit: Audit) -> "Acceptance | None":
        if (attempt := audit.acceptance) is None:
            return None
        precision, whole = attempt.promise.precision, audit.whole_set
        return cls(
            **dict(attempt.basis or Basis(agreement=Agreement(trusts_people=True))),
            assumes=assumptions(attempt.basis),
            at=attempt.at,
            # A plan's accuracy counts people's labels too, so the accepted ones alone are promised less.
            precision=max(1 - whole.most_wrong / max(attempt.n_certified, 1), 0) if whole else precision,
            each_class=audit.terms.each_class and not whole,
            whole_set=whole
            and WholeSetSection(
                accuracy=precision, each_class=audit.terms.each_class, scope=audit.terms.scope, **whole._asdict()
            ),
            confidence=attempt.promise.level,
            n_accepted=attempt.n_certified,
            n_audited=len(audit.sample),
            n_wrong=attempt.n_wrong,
            n_unanswered=attempt.n_unanswered,
            classes=attempt.classes,
            right_by_class=right_by_class(attempt.classes, audit),
            written="yes" if audit.state is State.WRITTEN else "partly" if audit.state is State.WRITING else "no",
        )


class CertificateDocument(Acceptance):
    audit: int
    frozen_at: str
    cohort: Cohort | None  # the tasks that `whole_set` is about
    excluded_classes: list[str]
    n_overturned: int  # wrong pre-labels that corrected answers have shown since, beyond those that were counted
    n_exported: int
    n_superseded: int  # accepted labels that a person's answer has since taken the place of
    covers: str
    standard: dict[str, float]  # the settings that said what is right, such as the IoU of boxes
    tasks: list[int]


class AuditEntry(BaseModel):
    audit: int
    frozen_at: str
    n_frozen: int
    n_audited: int
    by_plan: bool
    outcome: str  # cancelled, not tried, or the best of its attempts
    attempts: list[dict[str, Any]]
    attempts_known: bool  # false for one from a store of format 1, which holds only the accepted attempt

    @classmethod
    def of(cls, audit: Audit) -> "AuditEntry":
        best = max((each.outcome for each in audit.attempts), key=_BEST.index, default="not tried")
        return cls(
            audit=audit.number,
            frozen_at=audit.at.isoformat(),
            n_frozen=audit.n_frozen,
            by_plan=audit.is_planned,
            n_audited=len(audit.sample),
            outcome=audit.state if audit.state in (State.CANCELLED, State.UNDONE) else best,
            attempts=[
                {"at": each.at, "precision": each.promise.precision, "confidence": each.promise.level}
                | each.model_dump(exclude={"promise", "classes", "basis"})
                for each in audit.attempts
            ],
            attempts_known=audit.attempts_known,
        )


_BEST = (Outcome.FAILED, Outcome.CERTIFIED, Outcome.UNDONE, Outcome.ACCEPTED)


class Document(BaseModel):
    project: dict[str, int | str]
    exported_at: str
    origins: dict[str, int]
    n_settled: int  # exported labels that are settled answers
    splits: dict[str, SettledCount]  # empty unless the export is split
    promise: str = PROMISE
    overall_risk: float
    n_accepted_without_certificate: int
    n_accepted_dropped: int  # accepted labels whose task has been given another image
    n_incomplete: int  # labels that say nothing of some class. No promise covers what they leave unknown.
    renamed_classes: dict[str, str]
    unlisted_classes: dict[str, int]  # exported, though the config no longer lists them
    coverage: Coverage  # This describes the project now, whereas a certificate describes the day of its acceptance.
    certificates: list[CertificateDocument]
    audits: list[AuditEntry]
    sheets: SheetQuality
    suggestions: SuggestionAccuracy | None


def document(context: ProjectContext, exported: DataSet) -> Document:
    ledger, certificates = context.ledger, []
    accepted = {
        entry.task: context.tasks[entry.task].accepted for entry in exported.entries if entry.origin == "accepted"
    }
    for audit in ledger.audits:
        # A proof that has been extended has handed its labels on, and its release holds its certificate.
        is_superseded = audit.whole_set is not None and audit is not ledger.proof and not ledger.labels_of(audit)
        if (acceptance := Acceptance.of(audit)) and not is_superseded:
            labels = ledger.labels_of(audit)
            own = [
                task
                for task in sorted(labels)
                if accepted.get(task) == context.kind.form.answer.from_text(labels[task].label)
            ]
            wrong = gather(audit, context.tasks, context.kind).tasks(Verdict.WRONG)
            wording = context.kind.wording(standard := context.standard(audit))
            certificates.append(
                CertificateDocument(
                    **dict(acceptance),
                    audit=audit.number,
                    frozen_at=audit.at.isoformat(),
                    cohort=context.book.frozen(audit).cohort if audit.whole_set else None,
                    excluded_classes=audit.excluded,
                    n_overturned=max(0, len(wrong) - acceptance.n_wrong - acceptance.n_unanswered),
                    n_exported=len(own),
                    n_superseded=sum(bool(context.tasks[task].votes) for task in labels if task in context.tasks),
                    covers=audit.terms.covers(wording),
                    standard=dict(standard),
                    tasks=own,
                )
            )
    return Document(
        project={"id": context.project.id, "title": context.project.title},
        exported_at=now().isoformat(),
        **label_counts(exported.entries, context.kind),
        overall_risk=project_risk(ledger.audits),
        n_accepted_without_certificate=len(accepted) - sum(each.n_exported for each in certificates),
        n_accepted_dropped=len(ledger.replaced(context.tasks)),
        renamed_classes=dict(exported.renamed),
        unlisted_classes=exported.unlisted_entries,
        coverage=coverage_of(context),
        certificates=certificates,
        audits=list(map(AuditEntry.of, ledger.audits)),
        sheets=sheet_quality(
            context.store.sheet_book(context.project).counts(), context.tasks, ledger.plan, ledger.audits
        ),
        suggestions=suggestion_accuracy(context.suggestions, context.tasks, ledger, context.kind),
    )
