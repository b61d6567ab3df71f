"""A project's audits and accepted labels at one moment, and what they mean for its tasks."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from rsel_backend.kinds.kind import Kind
from rsel_backend.service.state.audits import Audit, State, StoredPlan
from rsel_backend.service.state.prelabels import checksum
from rsel_backend.studio.form import NoLabel
from rsel_backend.studio.tasks import Task, count_untouched


class Accepted(NamedTuple):
    audit: int
    label: str  # as text
    image: int  # the checksum of its address
    confidence: float
    withdrawn: bool = False  # The row stays, to show that an annotation which outlives the undo has no certificate.


@dataclass(frozen=True)
class Ledger:
    revision: int
    audits: list[Audit]  # oldest first
    accepted: Mapping[int, Accepted]  # by task
    plan: StoredPlan | None = None

    @cached_property
    def audited(self) -> dict[int, int]:
        """The tasks whose pre-labels must not show, each with its rank in its sample."""
        blind = (audit for audit in self.audits if audit.state.is_blind)
        return {task: rank for audit in blind for rank, task in enumerate(audit.sample, 1)}

    @property
    def last_attempt(self) -> Audit | None:
        """The plan's latest attempt that anything was learnt from, unless it has been accepted."""
        last = next((each for each in reversed(self.audits) if each.is_planned and not each.unused), None)
        return last if last and not last.attempts else None

    def queued(self, tasks: Mapping[int, Task]) -> Audit | None:
        """The audit that annotators are working on. It is the last, or an earlier one with tasks to label again."""
        blind = (audit for audit in reversed(self.audits) if audit.state.is_blind)
        return next((each for each in blind if each is self.audits[-1] or count_untouched(tasks, each.sample)), None)

    def labels_of(self, audit: Audit) -> dict[int, Accepted]:
        return {task: each for task, each in self.accepted.items() if each.audit == audit.number and not each.withdrawn}

    def bare(self, audit: Audit, written: Mapping[int, Task]) -> dict[int, Accepted]:
        """The audit's labels whose tasks still show their image, and have no annotation."""
        return {
            task: each
            for task, each in self.labels_of(audit).items()
            if task in written and written[task].untouched and checksum(written[task].image) == each.image
        }

    def writable(self, audit: Audit, written: Mapping[int, Task], kind: Kind) -> list[int]:
        """The tasks with a `bare` label that no later audit has drawn, and whose class is still listed."""
        bare = self.bare(audit, written).items()
        return [
            task
            for task, each in bare
            if task not in self.audited and not kind.form.no_label(kind.form.answer.from_text(each.label))
        ]

    def replaced(self, tasks: Mapping[int, Task]) -> list[int]:
        """The tasks that show another image than their label was accepted for, and that no person has answered."""
        return [
            task
            for task, each in self.accepted.items()
            if not each.withdrawn
            and task in tasks
            and not tasks[task].votes
            and checksum(tasks[task].image) != each.image
        ]

    def applied(self, written: Mapping[int, Task], kind: Kind) -> dict[int, Task]:
        """Label Studio's tasks, with the accepted labels that it lacks, and without those that no longer hold.

        An accepted annotation that the store has no record of stands, since the store may have been lost.
        """
        tasks = dict(written)
        unwritten = {audit.number for audit in self.audits if audit.state in (State.ACCEPTED, State.WRITING)}
        for task, each in self.accepted.items():
            if (now := tasks.get(task)) is None:
                continue
            if each.withdrawn or checksum(now.image) != each.image:
                if now.accepted:
                    reason = NoLabel.WITHDRAWN if each.withdrawn else NoLabel.REPLACED
                    tasks[task] = now._replace(no_label=reason, accepted=None)
            elif each.audit in unwritten and not (now.annotated or now.finished):
                label = kind.form.answer.from_text(each.label)
                tasks[task] = now._replace(no_label=NoLabel.ACCEPTED, accepted=label, outside=False)
        return tasks
