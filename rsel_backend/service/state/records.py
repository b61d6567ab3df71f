"""What the backend writes about a project. These are stored as JSON, so a new field needs a default."""

import math
from datetime import UTC, datetime
from typing import NamedTuple

from pydantic import BaseModel, Field

from rsel_backend.service.state.coverage import Coverage
from rsel_backend.text import count, percent


def now() -> datetime:
    return datetime.now(UTC)


class Address(BaseModel):
    """Where the backend last listened."""

    url: str

    def dashboard(self, project_id: int) -> str:
        return f"{self.url}/projects/{project_id}"


class Wiring(NamedTuple):
    """What `rsel disconnect` must undo."""

    backend_url: str
    settings: dict[str, str]  # sampling and model_version, as the project's owner had them


class Added(BaseModel):
    """When a choice came into the config."""

    at: datetime  # that we first saw it
    unasked_until: datetime | None  # by Label Studio's clock: answers that were saved up to then say nothing of it


class Served(BaseModel):
    """How a project has been served. Label Studio keeps no history of its config. Choices are known by their keys."""

    kind: str
    listed: list[str] = []
    gone: list[str] = []
    added: dict[str, Added] = {}


class Requests(BaseModel):
    """What commands have asked of a project's queue."""

    suggestions: dict[int, tuple[str, int]] = {}  # by task, each as text, with the checksum of its image
    sample: list[int] = []  # random tasks, to be labelled first


class Appraisal(BaseModel):
    """How right a project's suggestions are."""

    n: int
    n_checked: int  # by people
    n_wrong: int  # of those
    n_replaced: int  # by an accepted label that differs
    expected: float | None = None  # the share that is right, by the model
    proven: tuple[float, float] | None = None  # between what it lies, once the whole set is
    confidence: float | None = None  # in that

    def __str__(self) -> str:
        of = f"of the {count(self.n, 'suggested label')} {'was' if self.n == 1 else 'were'} right as given"
        people = f"People have checked {self.n_checked:,}, and found {self.n_wrong:,} wrong."
        if self.proven and self.confidence:
            low, high = math.floor(1000 * self.proven[0] + 1e-6) / 10, math.ceil(1000 * self.proven[1] - 1e-6) / 10
            replaced = f" The model replaced {self.n_replaced:,} more." * bool(self.n_replaced)
            return f"With {percent(self.confidence)} confidence, {low:g}% to {high:g}% {of}. {people}{replaced}"
        if self.n_checked == self.n:
            return f"{1 - self.n_wrong / self.n:.1%} {of}. {people}"
        guess = (
            f"The model guesses that {self.expected:.0%} {of}."
            if self.expected is not None
            else f"It is not yet known how many {of}."
        )
        if not self.n_checked:
            return f"{guess} {people}"
        # People check the hard ones first, so their share bounds nothing beyond themselves.
        low, high = 100 * (self.n_checked - self.n_wrong) // self.n, 100 - 100 * self.n_wrong // self.n
        return f"{guess} {people} So far, that proves only that {low}% to {high}% were right."


class Segment(BaseModel):
    """The stretch of a task that it was picked for, in seconds."""

    task: int
    start: float
    end: float
    label: str | None = None  # its likeliest class


class Round(BaseModel):
    number: int
    at: datetime = Field(default_factory=now)
    n_labels: int
    picks: list[int]
    reserve: list[int]
    n_classes: int = 0
    guesses: dict[int, str] = {}  # the picks' pre-labels, as text
    mean_confidence: float | None = None  # over the unlabelled tasks
    interval: tuple[float, float] | None = None  # for the share of those that is right, at 95%
    segments: list[Segment] = []  # for which the picks were chosen, unless they were chosen whole


class Checkpoint(BaseModel):
    """The last round and what it was made from: enough to resume it, and to see what has changed since."""

    round: Round
    source: dict[int, str]  # labels by task, as text
    pool: str  # a digest of the tasks' ids and images
    options: str  # those that shape a batch
    budget_start: int | None  # how many labels there were when the budget was set
    classes: list[str] = []
    kind: str = "classes"
    n_accepted: int = 0
    # Tasks marked "none of these" before the last class was added. Their like is picked again.
    outdated: list[int] = []
    views: str = ""  # their key
    requested: list[int] = []  # the picks that someone queued
    deferred: list[int] = []  # tasks that someone queued, and that an open sheet held
    from_sheets: list[int] = []  # tasks that confirmed sheets had queued. An undo takes them off again.
    copies: list[list[int]] = []  # groups of tasks
    merged: bool = True  # whether each counted as one
    claims: dict[int, list[str]] = {}  # from sheets, about tasks with no answer
    requests: str = ""  # the stamp of those that it heeded


class Failure(BaseModel):
    task: int
    image: str
    reason: str


class Outlook(BaseModel):
    """How many more decisions a finished set would take."""

    accuracy: float
    decisions: int
    low: int
    high: int
    minutes: int | None = None  # at the pace of the last labels
    is_limit: bool = False  # the model can tell nothing yet, so this is what it would take with no help

    def __str__(self) -> str:
        minutes = "under a minute" if self.minutes == 0 else count(self.minutes or 0, "minute")
        pace = f", {minutes} at your pace" * (self.minutes is not None)
        if self.is_limit:
            return f"at most {count(self.decisions, 'more decision')}{pace}"
        span = f" ({self.low:,} to {self.high:,})" * (self.low < self.high)
        return f"about {count(self.decisions, 'more decision')}{span}{pace}"


class PlanStatus(BaseModel):
    accuracy: float
    confidence: float
    each_class: bool
    stage: str


class Status(BaseModel):
    id: int
    title: str = ""
    activity: str = "starting"
    loading: bool = False  # after a restart, until the last round is back. The counts may be those from before.
    error: str | None = None
    version: str | None = None
    n_tasks: int = 0
    n_embedded: int = 0
    n_labelled: int = 0
    n_prelabelled: int = 0
    n_accepted: int = 0
    audit: int | None = None  # the one that is in the queue
    n_to_audit: int = 0
    plan: PlanStatus | None = None
    proven: float | None = None  # the accuracy that a plan has proved of the labels, while that holds
    n_unproven: int = 0  # tasks that have no label in spite of that, such as those added since
    coverage: Coverage = Coverage()
    outlooks: list[Outlook] = []  # for the plan's accuracy, and the usual ones
    notice: str | None = None  # what annotators must be told
    views: list[str] = []  # that the last round used, unless the first encoder was the only one
    background: str | None = None  # the work on better ones
    warning: str | None = None  # about that work
    n_unwritten: int = 0  # predictions that are still to be written to Label Studio
    n_to_write: int = 0  # how many there were to begin with
    round: int = 0  # the last whose batch is in the queue
    batch: list[int] = []  # its picks that are still to be labelled
    segments: list[Segment] = []  # where to look in those
    budget: int | None = None
    budget_spent: int = 0
    left_out: dict[str, int] = {}  # annotated tasks that give no label, by reason
    failures: list[Failure] = []
    suggestions: Appraisal | None = None
