"""What the backend writes about a project. These are stored as JSON, so a new field needs a default."""

import math
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pydantic import BaseModel, Field

from rsel_backend.core.certify.plan import Goal, Scope
from rsel_backend.service.state.coverage import Coverage
from rsel_backend.service.state.drift import DriftStatus
from rsel_backend.service.state.prelabels import checksum
from rsel_backend.service.state.settled import SettledCount
from rsel_backend.text import count, percent


def now() -> datetime:
    return datetime.now(UTC)


def goal_fields(goal: Goal) -> dict[str, Any]:
    """A goal under the names that records and pages give its parts."""
    promise = {"accuracy": goal.promise.precision, "confidence": goal.promise.level}
    return promise | {"each_class": goal.each_class, "scope": goal.scope}


class Address(BaseModel):
    """Where the backend last listened."""

    url: str

    def dashboard(self, project_id: int) -> str:
        return f"{self.url}/projects/{project_id}"


class ConnectionRecord(NamedTuple):
    """The record of a project's connection, from which `rsel disconnect` restores its settings."""

    backend_url: str
    settings: dict[str, str]  # The project's sampling and model_version before we changed them.


class Added(BaseModel):
    """When a choice was added to the label config."""

    at: datetime  # When we first saw the choice.
    unasked_until: datetime | None  # Answers saved up to this time, by Label Studio's clock, were not offered it.


class Served(BaseModel):
    """The history of a project's label config, which Label Studio does not keep. Choices are listed by key."""

    kind: str
    listed: list[str] = []
    gone: list[str] = []
    added: dict[str, Added] = {}


class Requests(BaseModel):
    """The changes to a project's queue that commands have requested."""

    suggestions: dict[int, tuple[str, int]] = {}  # Each task's suggested label, and its image's checksum.
    sample: list[int] = []  # A random sample of tasks, which are labelled first.
    first: list[str] = []  # Conditions on fields. The tasks that meet them are picked before any other.
    predictions: dict[int, tuple[str, int]] = {}  # What the team's own model says, in the form of `suggestions`.


class Standing(BaseModel):
    """The standing mode: when the backend finishes the set again by itself, and whom it tells of each release."""

    accuracy: float
    confidence: float
    each_class: bool = False
    scope: Scope = Scope()
    writes: bool = True
    every: int | None = None  # A plan starts once this many tasks have arrived.
    daily: bool = False  # A plan starts if any task has arrived, and the last release is a day old.
    webhook: str | None = None
    announced: int = 0  # The webhook has been told of the releases up to this number.

    def __str__(self) -> str:
        when = [f"after every {count(self.every, 'new task')}"] if self.every else []
        when += ["each day that has new tasks"] if self.daily else []
        goal = f"The goal is {self.scope.target(self.accuracy)}.{self.scope.on_recall}"
        said = [f"The set is finished again {' and '.join(when)}. {goal}"] if when else []
        # The rest of a webhook's address is often its secret.
        said += [f"Each release is announced to {urlsplit(self.webhook).hostname}."] if self.webhook else []
        return " ".join(said)


class Example(BaseModel):
    """A settled image that annotators see beside a class."""

    task: int
    label: str
    image: int  # The checksum of its address.

    @classmethod
    def of(cls, task: int, label: str, image: str) -> "Example":
        return cls(task=task, label=label, image=checksum(image))


class SuggestionAccuracy(BaseModel):
    """How accurate the labels are that were imported as suggestions."""

    n: int
    n_checked: int  # The suggestions that people have checked.
    n_wrong: int  # The checked suggestions that were wrong.
    n_replaced: int  # The suggestions that a different accepted label has replaced.
    expected: float | None = None  # The model's estimate of the share that is right.
    proven: tuple[float, float] | None = None  # Bounds on that share, once the whole set is proven.
    confidence: float | None = None  # The confidence level of those bounds.

    def __str__(self) -> str:
        of = f"of the {count(self.n, 'suggested label')} {'was' if self.n == 1 else 'were'} right as given"
        people = f"People have checked {self.n_checked:,}, and found {self.n_wrong:,} wrong."
        if self.proven and self.confidence:
            low, high = math.floor(1000 * self.proven[0] + 1e-6) / 10, math.ceil(1000 * self.proven[1] - 1e-6) / 10
            replaced = f" The model replaced {self.n_replaced:,} more." if self.n_replaced else ""
            return f"With {percent(self.confidence)} confidence, {low:g}% to {high:g}% {of}. {people}{replaced}"
        if self.n_checked == self.n:
            return f"{1 - self.n_wrong / self.n:.1%} {of}. {people}"
        guess = f"It is not yet known how many {of}."
        if self.expected is not None:
            guess = f"The model guesses that {self.expected:.0%} {of}."
        if not self.n_checked:
            return f"{guess} {people}"
        # People check the hard ones first, so their error rate says nothing about the unchecked ones.
        low, high = 100 * (self.n_checked - self.n_wrong) // self.n, 100 - 100 * self.n_wrong // self.n
        return f"{guess} {people} So far, that proves only that {low}% to {high}% were right."


class Segment(BaseModel):
    """The part of a video that a task was picked for, in seconds."""

    task: int
    start: float
    end: float
    label: str | None = None  # The segment's most probable class.


class Round(BaseModel):
    number: int
    at: datetime = Field(default_factory=now)
    n_labels: int
    picks: list[int]
    reserve: list[int]
    n_classes: int = 0
    guesses: dict[int, str] = {}  # The picks' pre-labels, as text.
    confidence: dict[int, float] = {}  # That of each of the guesses.
    mean_confidence: float | None = None  # The mean over the unlabelled tasks.
    interval: tuple[float, float] | None = None  # A 95% interval for the accuracy of their pre-labels.
    segments: list[Segment] = []  # This is empty unless tasks were picked for parts of a video.


class Checkpoint(BaseModel):
    """The last round and its inputs: enough to resume it, and to see what has changed since."""

    round: Round
    source: dict[int, str]  # The labels that the round was fitted on, as text.
    pool: str  # A digest of the tasks' ids and images.
    options: str  # The options that affect a batch.
    budget_start: int | None  # The number of labels when the budget was set.
    classes: list[str] = []
    kind: str = "classes"
    n_accepted: int = 0
    # Tasks marked "none of these" before the last class was added. Similar tasks can be picked again.
    outdated: list[int] = []
    views: str = ""  # The key of the embeddings that the round used.
    requested: list[int] = []  # The picks that someone queued.
    deferred: list[int] = []  # Tasks that someone queued while an open sheet held them.
    from_sheets: list[int] = []  # Tasks that confirmed sheets queued. Undoing a sheet takes them off again.
    copies: list[list[int]] = []  # Groups of tasks whose images are near-copies.
    merged: bool = True  # Whether each group counted as one image.
    claims: dict[int, list[str]] = {}  # What sheets have said about tasks that have no answer.
    requests: str = ""  # The stamp of the queue requests that the round took into account.


class Failure(BaseModel):
    task: int
    image: str
    reason: str


class EffortEstimate(BaseModel):
    """How many more decisions a finished set would take. A second look counts as one."""

    accuracy: float
    decisions: int
    low: int
    high: int
    edits: int | None = None  # The boxes that will be drawn, moved, renamed or deleted in those decisions.
    minutes: int | None = None  # The time that this takes at the pace of recent labelling.
    is_limit: bool = False  # The model cannot estimate yet, so this is the count with no help from it.

    def __str__(self) -> str:
        minutes = "under a minute" if self.minutes == 0 else count(self.minutes or 0, "minute")
        pace = f", {minutes} at your pace" if self.minutes is not None else ""
        if self.edits is not None:
            pace = f", with about {count(self.edits, 'edit')} of objects{pace}"
        if self.is_limit:
            return f"up to about {count(self.decisions, 'more decision')}{pace}"
        if self.low < self.high:
            return f"{self.low:,} to {count(self.high, 'more decision')} (most likely {self.decisions:,}{pace})"
        return f"about {count(self.decisions, 'more decision')}{pace}"


class PlanStatus(BaseModel):
    accuracy: float
    confidence: float
    each_class: bool
    scope: Scope = Scope()
    stage: str
    warning: str | None = None  # Why it cannot reach its goal, or may not.


class Status(BaseModel):
    id: int
    title: str = ""
    activity: str = "starting"
    loading: bool = False  # After a restart, the counts may be old until the last round is resumed.
    error: str | None = None
    version: str | None = None
    n_tasks: int = 0
    n_embedded: int = 0
    n_labelled: int = 0
    n_prelabelled: int = 0
    n_accepted: int = 0
    audit: int | None = None  # The number of the audit that is in the queue.
    n_to_audit: int = 0
    val_and_test: SettledCount | None = None  # How far `rsel settle` is, if it was asked for.
    plan: PlanStatus | None = None
    standing: str | None = None  # The standing mode in words, with any failure of its webhook.
    proven: float | None = None  # The accuracy that a plan has proved, while the proof holds.
    n_unproven: int = 0  # Tasks with no label despite the proof, such as those added since.
    coverage: Coverage = Coverage()
    outlooks: list[EffortEstimate] = []  # The remaining effort for the plan's accuracy, and for the usual ones.
    notice: str | None = None  # What annotators must be told.
    views: list[str] = []  # The embeddings that the last round used, if it had more than the first encoder's.
    background: str | None = None  # What the background job is doing.
    warning: str | None = None  # The background job's warning.
    n_unwritten: int = 0  # Predictions that are still to be written to Label Studio.
    n_to_write: int = 0  # How many there were when the writing began.
    round: int = 0  # The last round whose batch is in the queue.
    batch: list[int] = []  # That round's picks that are still to be labelled.
    segments: list[Segment] = []  # The parts of those tasks' videos to look at.
    budget: int | None = None
    budget_spent: int = 0
    left_out: dict[str, int] = {}  # The number of annotated tasks that give no label, by reason.
    failures: list[Failure] = []
    suggestions: SuggestionAccuracy | None = None
    drift: DriftStatus = DriftStatus()
    storage: str | None = None  # Why new files in a source storage are not noticed.
