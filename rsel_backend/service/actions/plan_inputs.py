"""Turn a project's tasks and its stored attempt into the inputs of the plan's driver."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from rsel_backend.core.certify.driver import PlanDriver
from rsel_backend.core.certify.plan import Goal
from rsel_backend.core.certify.proof import Promise, Verdict
from rsel_backend.core.certify.steps import Attempt, Items
from rsel_backend.core.certify.trial import Trial
from rsel_backend.kinds.kind import Kind
from rsel_backend.service.actions.evidence import gather
from rsel_backend.service.state.audit_book import AuditBook
from rsel_backend.service.state.audits import Audit, State
from rsel_backend.service.state.prelabels import checksum
from rsel_backend.studio.tasks import Task


@dataclass(frozen=True)
class PlanInputs:
    book: AuditBook
    kind: Kind
    tasks: Mapping[int, Task]
    left_out: Collection[int]  # tasks that get no label from the plan, such as unreadable ones and those with a draft

    def items(self) -> Items:
        """What the tasks alone say. The caller adds what the model and the queue say."""
        labels = {task: each.label for task, each in self.tasks.items() if each.label}
        unanswered = {task for task, each in self.tasks.items() if each.untouched and task not in self.left_out}
        return Items(labels, unanswered, aspects=self.kind.aspects)

    def judge(self, audit: Audit, promise: Promise) -> PlanDriver:
        """The driver that says what a plan's attempt proves today. That needs no model."""
        goal = Goal(promise, audit.terms.each_class, self.book.frozen(audit).cohort)
        return self.driver(goal, self.items(), audit)

    def driver(self, goal: Goal, items: Items, audit: Audit | None) -> PlanDriver:
        """`audit` is the plan's last attempt, if it has made one."""
        if audit is None:
            return PlanDriver(goal, items)
        attempt, kind = self._attempt(audit, items.worst_share if goal.each_class else 1), self.kind
        frozen, (blind, _, faults) = self.book.frozen(audit), gather(audit, self.tasks, kind)
        verdicts, answers = {}, {text: kind.form.answer.from_text(text) for text in set(frozen.labels)}
        for task, text, image in zip(frozen.tasks, frozen.labels, frozen.images, strict=True):
            found, prelabel = self.tasks.get(task), answers[text]
            if found is None or checksum(found.image) != image or kind.form.no_label(prelabel):
                verdicts[task] = Verdict.LOST
            elif task in items.unanswered:
                continue
            elif task in blind:  # A drawn task counts only by an answer that was given with no pre-label in view.
                verdicts[task] = Verdict.LOST if blind[task] is Verdict.PENDING else blind[task]
            elif found.answer is not None:
                verdicts[task] = Verdict.RIGHT if kind.agrees(prelabel, found.answer) else Verdict.WRONG
                faults[task] = kind.faults(prelabel, found.answer)
        return PlanDriver(goal, items._replace(verdicts=verdicts, faults=faults), attempt)

    def _attempt(self, audit: Audit, share: float) -> Attempt:
        frozen, draws, number = self.book.frozen(audit), self.book.draws(audit), audit.terms.turn
        trial, p_wrong = Trial.of(len(frozen.tasks)), share * (1 - np.array(frozen.confidence))
        for place, task in enumerate(frozen.tasks):
            if task in draws:
                trial.times[place], trial.rates[place], p_wrong[place] = draws[task]
        answers = {text: self.kind.form.answer.from_text(text) for text in set(frozen.labels)}
        labels, dropped = [answers[text] for text in frozen.labels], audit.state is State.CANCELLED
        assert number is not None
        return Attempt(number, audit.terms.each_class, frozen.cohort, frozen.tasks, labels, trial, p_wrong, 0, dropped)


def reopened(tasks: Mapping[int, Task], accepted: Collection[int]) -> dict[int, Task]:
    """The tasks as they would be if those accepted labels were taken back."""
    return {task: Task(each.image, finished=False) if task in accepted else each for task, each in tasks.items()}
