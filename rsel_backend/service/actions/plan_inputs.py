"""Turn a project's tasks and its stored attempt into the inputs of the plan's driver."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from rsel_backend.core.certify.agreement import Agreement
from rsel_backend.core.certify.driver import PlanDriver
from rsel_backend.core.certify.plan import Goal
from rsel_backend.core.certify.proof import Promise, Verdict
from rsel_backend.core.certify.steps import Attempt, Items
from rsel_backend.core.certify.trial import Trial
from rsel_backend.kinds.kind import Kind
from rsel_backend.labels.answer import Answer
from rsel_backend.labels.checks import Draft
from rsel_backend.labels.plan_items import offered_drafts, plan_items
from rsel_backend.labels.reliability import Reliability
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.actions.evidence import cases_of
from rsel_backend.service.actions.fields import slices_of
from rsel_backend.service.state.audit_book import AuditBook
from rsel_backend.service.state.audits import Audit, State
from rsel_backend.service.state.ledger import Ledger
from rsel_backend.service.state.prelabels import checksum
from rsel_backend.studio.tasks import Task


@dataclass(frozen=True)
class PlanInputs:
    book: AuditBook
    kind: Kind
    tasks: Mapping[int, Task]
    left_out: Collection[int]  # tasks that get no pre-label accepted, such as unreadable ones and those with a draft
    skipped: Collection[int] = ()  # tasks that need a look, which nobody will give
    has_proof: bool = False  # whether an accepted attempt stands, so that an extension of it outlasts a stop

    @classmethod
    def of(cls, context: ProjectContext) -> "PlanInputs":
        status = context.store.status(context.project.id)
        left_out = context.drafted | context.outside | {each.task for each in (status.failures if status else ())}
        return cls.under(context.ledger, context.book, context.kind, context.tasks, left_out)

    @classmethod
    def under(
        cls, ledger: Ledger, book: AuditBook, kind: Kind, tasks: Mapping[int, Task], left_out: Collection[int]
    ) -> "PlanInputs":
        """Every accepted label counts as a pre-label again, since a plan either goes on testing it or takes it back."""
        accepted = {task for task, each in tasks.items() if each.accepted}
        skipped, has_proof = ledger.skipped(tasks), ledger.proof is not None
        return cls(book, kind, unaccepted(tasks, accepted), set(left_out) - accepted, skipped, has_proof)

    def items(self, goal: Goal, audit: Audit | None, reliability: Reliability | None = None) -> tuple[Items, Agreement]:
        """What the votes say, given the plan's last attempt. The caller adds what the model and the queue say."""
        kind, cases = self.kind, cases_of(self.tasks, audit)
        unanswered = {task for task, each in self.tasks.items() if each.untouched and task not in self.left_out}
        standing = self._standing(audit) if audit else {}
        items, agreement = plan_items(
            goal,
            cases,
            unanswered,
            standing.items(),
            lambda answer: not kind.form.no_label(answer),
            len(kind.classes),
            self.skipped,
            reliability,
        )
        lost = {task for task in self.book.frozen(audit).tasks if task not in standing} if audit else set()
        # Once an attempt has been accepted its labels show, so later answers can only speak against them.
        late = {task for task, each in audit.sample.items() if each.vouched is False} if audit else set()
        lost |= {task for task in late if items.verdicts.get(task) is Verdict.RIGHT}
        # A late answer may lean towards the label, so it cannot say how small an error is.
        lost |= {task for task in late if goal.scope.by_f1 and items.verdicts.get(task) is Verdict.WRONG}
        verdicts = {**items.verdicts, **dict.fromkeys(lost, Verdict.LOST)}
        faults = {task: own for task, own in items.faults.items() if task not in late}
        slices = slices_of(self.tasks, goal.scope.field)
        return items._replace(verdicts=verdicts, faults=faults, aspects=kind.aspects, slices=slices), agreement

    def judge(self, audit: Audit, promise: Promise) -> PlanDriver:
        """The driver that says what a plan's attempt proves today. That needs no model."""
        goal = audit.terms.goal(promise, self.book.frozen(audit).cohort)
        items = self.items(goal, audit)[0]
        if not audit.state.is_blind:  # Its plan has ended, so a task whose votes are tied is just not in the set.
            items = items._replace(disputed=(), requested=(), is_out_of_reach=False)
        return self.driver(goal, items, audit)

    def driver(self, goal: Goal, items: Items, audit: Audit | None) -> PlanDriver:
        share = items.worst_share if goal.each_class else 1
        items = items._replace(is_closed=audit is not None and not audit.state.is_blind)
        return PlanDriver(goal, items, self._attempt(audit, share) if audit else None)

    def _standing(self, audit: Audit) -> dict[int, Answer]:
        """The frozen labels that an answer can still confirm, or that can still be accepted."""
        frozen, form = self.book.frozen(audit), self.kind.form
        parsed, n_prelabels = cache(form.answer.from_text), len(frozen.tasks) - frozen.n_unsettled
        return {
            task: parsed(text)
            for place, (task, text, image) in enumerate(zip(frozen.tasks, frozen.labels, frozen.images, strict=True))
            if (found := self.tasks.get(task)) and checksum(found.image) == image and not form.no_label(parsed(text))
            # Only pre-labels are accepted. A person's label that has been deleted must not come back as one.
            if place < n_prelabels or found.votes
        }

    def _attempt(self, audit: Audit, share: float) -> Attempt:
        frozen, draws, number = self.book.frozen(audit), self.book.draws(audit), audit.terms.turn
        labels = list(map(cache(self.kind.form.answer.from_text), frozen.labels))
        trial, p_wrong = Trial.of(len(frozen.tasks)), share * (1 - np.array(frozen.confidence))
        if audit.terms.scope.by_f1:
            p_wrong = np.array(
                [label.expected_error(own) for label, own in zip(labels, frozen.confidence, strict=True)]
            )
        trial.starts[: len(frozen.starts)] = frozen.starts
        for place, task in enumerate(frozen.tasks):
            if task in draws:
                trial.times[place], trial.rates[place], p_wrong[place] = draws[task]
        each_class, is_kept = audit.terms.each_class, self.has_proof and audit.terms.extends is not None
        dropped = audit.state is State.CANCELLED and not is_kept
        assert number is not None
        attempt = Attempt(
            number, each_class, frozen.cohort, frozen.tasks, labels, trial, p_wrong, frozen.n_unsettled, dropped
        )
        return replace(attempt, scope=audit.terms.scope, slices=frozen.slices, risks=frozen.risks)


def drafts_owed(ledger: Ledger, book: AuditBook, kind: Kind, tasks: Mapping[int, Task]) -> dict[int, Draft]:
    """The draft of each task whose next look is a check. Only a plan asks for checks, and never of the test split."""
    if ledger.plan is None or not kind.form.answer.is_drawn:
        return {}
    # A form cannot show an object whose class is no longer listed.
    owed = [
        task
        for task in ledger.owed(tasks)
        if task not in ledger.test_tasks and (draft := tasks[task].consensus.draft)
        if draft.answer.classes <= kind.form.listed.keys()
    ]
    frozen = book.frozen(audit).entries() if owed and (audit := ledger.last_attempt) else {}
    tested = {task: kind.form.answer.from_text(frozen[task][0]) for task in owed if task in frozen}
    return offered_drafts(ledger.plan.goal, cases_of(tasks, None), owed, tested)


def unaccepted(tasks: Mapping[int, Task], accepted: Collection[int]) -> dict[int, Task]:
    """The tasks as they would be if those accepted labels were taken back."""
    return {
        task: Task(each.image, finished=False, fields=each.fields) if task in accepted else each
        for task, each in tasks.items()
    }
