"""An audit, and the states that it goes through. docs/how-to/audit-prelabels.md says what each means for users.

DRAWN <> OPEN -> ACCEPTED -> WRITING <-> WRITTEN
  |        |        ^  |        |           |
  +--------+        |  v        |           |
  v                UNDONE <-----+-----------+
CANCELLED
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from pydantic import BaseModel

from rsel_backend.core.certify.agreement import Agreement
from rsel_backend.core.certify.plan import Cohort, Goal, Scope
from rsel_backend.core.certify.proof import ClassEvidence, Promise
from rsel_backend.core.certify.steps import Attempt
from rsel_backend.kinds.presenter import Wording


class State(StrEnum):
    DRAWN = "drawn"  # the backend has yet to hide all of the sample's pre-labels
    OPEN = "open"
    CANCELLED = "cancelled"  # This is final, since its pre-labels show again.
    ACCEPTED = "accepted"  # the labels are in our store alone
    WRITING = "writing"  # Label Studio may have some of them
    WRITTEN = "written"  # Label Studio is their record
    UNDONE = "undone"

    @property
    def is_blind(self) -> bool:
        """Whether the sample is queued, with its pre-labels hidden."""
        return self in (State.DRAWN, State.OPEN)

    @property
    def is_accepted(self) -> bool:
        return self in (State.ACCEPTED, State.WRITING, State.WRITTEN)


MOVES: dict[State, set[State]] = {
    # A sample can be labelled blind with no backend, where annotators are shown no predictions.
    State.DRAWN: {State.OPEN, State.CANCELLED, State.ACCEPTED},
    State.OPEN: {State.DRAWN, State.CANCELLED, State.ACCEPTED},  # a plan's sample grows
    State.CANCELLED: set(),
    State.ACCEPTED: {State.WRITING, State.UNDONE},
    State.WRITING: {State.WRITING, State.WRITTEN, State.UNDONE},
    State.WRITTEN: {State.WRITING, State.UNDONE},
    State.UNDONE: {State.ACCEPTED},
}


class Outcome(StrEnum):
    FAILED = "failed"
    CERTIFIED = "certified"  # but not accepted
    ACCEPTED = "accepted"
    UNDONE = "undone"


class Basis(BaseModel, frozen=True):
    """The settled answers that a proof rested on when it was accepted.

    Certificates get published, so people are named by their ids in Label Studio, and never by their addresses.
    """

    agreement: Agreement
    reviewers: dict[str, int] = {}  # how many tasks each one's single answer has settled
    set_aside: list[str] = []  # the people whose votes were ignored
    unsettleable: list[int] = []  # tasks


class AuditCheck(BaseModel, frozen=True):
    """One promise that was asked of an audit, and what came of it."""

    at: datetime
    promise: Promise
    outcome: Outcome
    n_certified: int
    n_wrong: int
    n_unanswered: int
    classes: list[ClassEvidence]
    basis: Basis | None = None  # It is recorded on acceptance, which earlier releases did not do.


class Sampled(NamedTuple):
    prelabel: str  # as text; in a plan's attempt it may be a person's label
    image: int  # the checksum of its address
    hidden_at: str | None = None  # since when, by Label Studio's clock, no prediction of ours shows the pre-label
    # Whether a settled answer had confirmed the label when the audit was first accepted. From then on it shows.
    vouched: bool | None = None


class FrozenPrelabels(BaseModel, frozen=True):
    """An audit's tasks, which are written once. Unless it is a plan's attempt, the most confident come first."""

    tasks: list[int]
    labels: list[str]
    confidence: list[float]
    images: list[int]  # checksums of their addresses
    cohort: Cohort = Cohort()  # what a plan's attempt is to prove
    n_unsettled: int = 0  # In a plan's attempt, the last so many labels are people's, and not pre-labels.
    starts: list[float] = []  # An extension has its `Trial.starts` here.
    slices: list[str] = []  # `Attempt` explains these two.
    risks: dict[str, float] = {}

    @classmethod
    def of(cls, attempt: Attempt, entries: Mapping[int, tuple[str, float, int]]) -> "FrozenPrelabels":
        """Store a plan's attempt, given the `entries` of its tasks."""
        labels, confidence, images = ([entries[task][at] for task in attempt.items] for at in range(3))
        starts = attempt.trial.starts.tolist() if attempt.trial.starts.any() else []
        own = {"cohort": attempt.cohort, "n_unsettled": attempt.n_unsettled, "starts": starts}
        own |= {"slices": attempt.slices, "risks": attempt.risks}
        return cls.model_validate(dict(own, tasks=attempt.items, labels=labels, confidence=confidence, images=images))

    def entries(self) -> dict[int, tuple[str, float, int]]:
        """Each task's label, confidence and image."""
        return dict(zip(self.tasks, zip(self.labels, self.confidence, self.images, strict=True), strict=True))

    def sampled(self, places: Iterable[int]) -> dict[int, Sampled]:
        return {self.tasks[place]: Sampled(self.labels[place], self.images[place]) for place in places}


class StoredPlan(NamedTuple):
    """The plan that a project has while it is being finished."""

    goal: Goal
    writes: bool  # whether the accepted labels are to be written to Label Studio


class Terms(NamedTuple):
    """What was fixed before the draw."""

    promise: Promise | None = None  # An audit that is given one stops as soon as it can.
    each_class: bool = False
    size: int = 0  # the size of the sample when it was drawn
    turn: int | None = None  # A plan's attempt has its `Attempt.number` here.
    extends: int | None = None  # the number of the audit whose test this one carries on, with more labels
    scope: Scope = Scope()  # Only a plan's attempt can have one.

    def covers(self, wording: Wording) -> str:
        """Say what the promise counts."""
        return wording.each if self.each_class else wording.f1 if self.scope.by_f1 else wording.together

    def goal(self, promise: Promise, cohort: Cohort = Goal.cohort) -> Goal:
        return Goal(promise, self.each_class, cohort, self.scope)


class WholeSet(NamedTuple):
    """What a plan's attempt proved when it was last accepted."""

    n_labels: int  # people's labels and the accepted ones together
    most_wrong: int


@dataclass(frozen=True)
class Audit:
    number: int
    state: State
    at: datetime
    round: int  # the round whose pre-labels were frozen
    n_frozen: int
    excluded: list[str]
    sample: dict[int, Sampled]  # by task, in the order that they are served
    attempts: tuple[AuditCheck, ...] = ()
    attempts_known: bool = True  # A store of format 1 kept only the attempt that was accepted.
    unused: bool = False  # it was cancelled before any answer, so nobody learnt anything from it
    terms: Terms = field(default_factory=Terms)
    whole_set: WholeSet | None = None

    @property
    def is_planned(self) -> bool:
        return self.terms.turn is not None

    @property
    def acceptance(self) -> AuditCheck | None:
        return next((each for each in self.attempts if each.outcome is Outcome.ACCEPTED), None)

    @property
    def trusts_people(self) -> bool:
        """Whether an earlier release accepted it, which took no second looks and assumed that people are right."""
        return self.acceptance is not None and self.acceptance.basis is None

    @property
    def may_have_written(self) -> bool:
        """Whether Label Studio may hold predictions or annotations from an earlier acceptance of it."""
        undone = any(each.outcome is Outcome.UNDONE for each in self.attempts)
        return self.state is not State.ACCEPTED or undone or not self.attempts_known


def last_proof(audits: list[Audit]) -> Audit | None:
    """The last attempt that has proved a whole set, and stands accepted."""
    return next((each for each in reversed(audits) if each.whole_set and each.acceptance), None)
