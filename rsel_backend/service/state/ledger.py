"""A project's audits, accepted labels, team and requests for looks at one moment, and what they mean for its tasks."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from rsel_backend.kinds.kind import Kind
from rsel_backend.labels.rulings import Ruling
from rsel_backend.labels.votes import EQUALS, Team, Vote
from rsel_backend.service.state.audits import Audit, State, StoredPlan, last_proof
from rsel_backend.service.state.prelabels import checksum
from rsel_backend.service.state.settled import SettledCount
from rsel_backend.studio.form import NoLabel
from rsel_backend.studio.tasks import Task

# Requests are served after the samples. The queue has room for 20,000 ranks before the picks, so theirs wrap round.
FIRST_REQUEST_RANK, N_REQUEST_RANKS = 5_000, 14_000


class Accepted(NamedTuple):
    audit: int
    label: str  # as text
    image: int  # the checksum of its address
    confidence: float
    withdrawn: bool = False  # The row stays, to show that an annotation which outlives the undo has no certificate.


class LookRequest(NamedTuple):
    """A request for one more look at a task."""

    image: int  # the checksum of its address
    after: int  # A look meets the request if the id of its annotation is higher than this.
    number: int = 0  # It rises with each request that is stored.

    @classmethod
    def at(cls, task: Task) -> "LookRequest":
        return cls(checksum(task.image), max((vote.annotation for vote in task.consensus.looks), default=0))


Derived = dict[int, tuple[Task, tuple[Team, str | None, Ruling | None, bool], Task]]
"""By task: what Label Studio had, what the store said, and what followed. It saves deriving that at every poll."""


@dataclass(frozen=True)
class Ledger:
    revision: int
    audits: list[Audit]  # oldest first
    accepted: Mapping[int, Accepted]  # by task
    plan: StoredPlan | None = None
    team: Team = EQUALS  # It names people by their ids in Label Studio, as text.
    requests: Mapping[int, LookRequest] = field(default_factory=dict)  # by task, oldest first, met or not
    hidden_at: Mapping[int, str] = field(default_factory=dict)
    """By task, since when no prediction of ours has shown a pre-label, on Label Studio's clock."""
    skipped_by_all: frozenset[int] = frozenset()  # See `skipped`.
    rulings: Mapping[int, Ruling] = field(default_factory=dict)  # by task, from the last round
    test_tasks: Mapping[int, int] = field(default_factory=dict)
    """The tasks of val and test that are asked about until they are settled, each with the checksum of its address."""

    @cached_property
    def audited(self) -> dict[int, int]:
        """The tasks whose pre-labels must not show, each with its rank in its sample."""
        blind = (audit for audit in self.audits if audit.state.is_blind)
        return {task: rank for audit in blind for rank, task in enumerate(audit.sample, 1)}

    def settles_by_f1(self, task: int) -> bool:
        """Whether the task's votes are settled for a promise about F1. An audit counts whole labels."""
        return self._is_by_f1 and task not in self._in_audits

    @cached_property
    def _is_by_f1(self) -> bool:
        """That is so of the plan, or else of the last one."""
        scopes = [audit.terms.scope for audit in self.audits if audit.is_planned and audit.state is not State.CANCELLED]
        return self.plan.goal.scope.by_f1 if self.plan else bool(scopes) and scopes[-1].by_f1

    @cached_property
    def _in_audits(self) -> set[int]:
        audits = (audit for audit in self.audits if not audit.is_planned and audit.state is not State.CANCELLED)
        return {task for audit in audits for task in audit.sample}

    def awaited(self, tasks: Mapping[int, Task]) -> list[int]:
        """The tasks whose next look is still to come, in the order that they are served."""
        return [task for task in self.owed(tasks) if task not in self.skipped_by_all]

    def n_awaited(self, audit: Audit, tasks: Mapping[int, Task]) -> int:
        """Count the tasks of an open audit's sample that are still to get a look."""
        sample = audit.sample.items() if audit.state.is_blind else ()
        served = ((task, each) for task, each in sample if task in tasks and task not in self.skipped_by_all)
        return sum(_can_use_look(tasks[task], each.image) for task, each in served)

    def skipped(self, tasks: Mapping[int, Task]) -> set[int]:
        """The tasks that are owed a look, but that everybody who could give it has skipped."""
        return set(self.skipped_by_all.intersection(self.owed(tasks))) if self.skipped_by_all else set()

    def owed(self, tasks: Mapping[int, Task]) -> list[int]:
        """The tasks that need a look, unless none could help them.

        They are the `test_tasks`, those of open samples, those of requests that no look has met, and those whose votes
        are all set aside, or are checks of a drawing that is gone.
        """
        blind = (audit for audit in reversed(self.audits) if audit.state.is_blind)
        sampled = [(task, each.image) for audit in blind for task, each in audit.sample.items()]
        requested = [
            (task, each.image)
            for task, each in self.requests.items()
            if task in tasks and not any(vote.annotation > each.after for vote in tasks[task].consensus.looks)
        ]
        # These need no stored request. They come and go with the team, and include what a person answers later.
        unlabelled = [
            (task, checksum(found.image)) for task, found in tasks.items() if found.no_label is NoLabel.SET_ASIDE
        ]
        wanted = [*self.test_tasks.items(), *sampled, *requested, *unlabelled]
        owed = (task for task, image in wanted if task in tasks and _can_use_look(tasks[task], image))
        return list(dict.fromkeys(owed))

    def ranked(self, tasks: Mapping[int, Task]) -> dict[int, int]:
        """The tasks that are `owed` a look, each with its rank in the stream, which stays as others come and go."""
        # These share the samples' ranks. Behind them they could wait for ever, since a plan keeps drawing.
        first = {task: 1 + place % (FIRST_REQUEST_RANK - 1) for place, task in enumerate(self.test_tasks)}

        def rank(task: int) -> int:
            if task in self.audited:
                return self.audited[task]
            if task in first:
                return first[task]
            request = self.requests.get(task)
            return FIRST_REQUEST_RANK + (request.number % N_REQUEST_RANKS if request else N_REQUEST_RANKS)

        return {task: rank(task) for task in self.owed(tasks)}

    def test_progress(self, tasks: Mapping[int, Task]) -> SettledCount | None:
        """How many of the `test_tasks` are settled, without those that are gone or show another image."""
        own = (
            task for task, image in self.test_tasks.items() if task in tasks and checksum(tasks[task].image) == image
        )
        return SettledCount.of([tasks[task].consensus for task in own]) if self.test_tasks else None

    @property
    def last_attempt(self) -> Audit | None:
        """The latest attempt that anything was learnt from, unless no plan can carry it on or must share its risk.

        That is so once its acceptance has been undone, or if it took people's labels on trust.
        """
        last = next((each for each in reversed(self.audits) if each.is_planned and not each.unused), None)
        return last if last and (not last.attempts or (last.state.is_accepted and not last.trusts_people)) else None

    @property
    def proof(self) -> Audit | None:
        return last_proof(self.audits)

    def proven_tasks(self, tasks: Mapping[int, Task]) -> set[int]:
        """The tasks that still have the label which the `proof` accepted."""
        own = self.labels_of(proof) if (proof := self.proof) else {}
        return {task for task in own if task in tasks and tasks[task].accepted}

    def queued(self, tasks: Mapping[int, Task]) -> Audit | None:
        """The audit that annotators are working on. It is the last, or an earlier one with tasks to settle."""
        blind = (audit for audit in reversed(self.audits) if audit.state.is_blind)
        return next((each for each in blind if each is self.audits[-1] or self.n_awaited(each, tasks)), None)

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

    def applied(self, written: Mapping[int, Task], kind: Kind, derived: Derived | None = None) -> dict[int, Task]:
        """Label Studio's tasks as the store judges them: with the team's consensus, and the accepted labels that hold.

        An accepted annotation that the store has no record of stands, since the store may have been lost.
        """
        tasks, derived = dict(written), {} if derived is None else derived
        for task, found in written.items():
            if found.votes:
                by_f1 = kind.form.answer.is_drawn and self.settles_by_f1(task)
                known, terms = derived.get(task), (self.team, self.hidden_at.get(task), self.rulings.get(task), by_f1)
                if known is None or known[0] is not found or known[1] != terms:
                    # A full read makes every task anew, and comparing one is much quicker than deriving it.
                    judged = known[2] if known and known[:2] == (found, terms) else _judged(found, kind, *terms)
                    known = derived[task] = found, terms, judged
                tasks[task] = known[2]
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


def _judged(task: Task, kind: Kind, team: Team, hidden_at: str | None, ruling: Ruling | None, by_f1: bool) -> Task:
    def may_have_seen(vote: Vote) -> bool:
        """Label Studio forgets that a pre-label was shown if the person clears the form, so the time counts too."""
        if vote.saw_prelabel or not vote.had_prediction:
            return False
        return hidden_at is None or datetime.fromisoformat(vote.at) < datetime.fromisoformat(hidden_at)

    votes = tuple(replace(vote, saw_prelabel=True) if may_have_seen(vote) else vote for vote in task.votes)
    is_same = team == EQUALS and votes == task.votes and not by_f1
    judged = task if is_same else task.with_votes(votes, kind.form, team, by_f1=by_f1)
    return judged.with_ruling(ruling, kind.form)


def _can_use_look(task: Task, image: int) -> bool:
    if task.consensus.is_settled or task.consensus.is_unsettleable or task.accepted:
        return False
    return task.no_label is not NoLabel.OVERWRITTEN and checksum(task.image) == image
