"""What the dashboard's routes return. A label is given as text."""

from typing import Literal

from pydantic import BaseModel, Field

from rsel_backend.core.estimator import Spot
from rsel_backend.core.intervals import Share
from rsel_backend.service.actions.certificate import Acceptance
from rsel_backend.service.actions.glances import Glances
from rsel_backend.service.loop.planner import MOST_REQUESTED
from rsel_backend.service.state.audits import State
from rsel_backend.service.state.records import Failure, Outlook, PlanStatus

Origin = Literal["none", "pre-label", "accepted", "person", "audit"]
Drawn = tuple[int, float, float, float, float]  # a class, as its place among them or -1, and a spot


class ProjectLine(BaseModel):
    id: int
    title: str
    n_tasks: int
    n_labelled: int


class Advice(BaseModel):
    headline: str
    reason: str
    note: str = ""
    button: Literal["", "plan", "stop", "accept", "export"] = ""  # the one to press next
    can_finish: bool = False  # a plan can start, and would be of use


class CoverageSummary(BaseModel):
    """A project's `Coverage`, as the page shows it."""

    proof: str
    promised: float | None
    is_whole: bool
    shortfalls: list[str]
    n_deleted: int
    n_replaced: int


class Progress(BaseModel):
    done: int
    total: int


class Counts(BaseModel):
    labelled: int
    accepted: int
    prelabelled: int


class ClassCounts(Counts):
    label: str


class Aspect(BaseModel):
    """How one class of a kind with aspects is doing."""

    label: str
    precision: Share | None
    recall: Share | None
    threshold: float | None
    n_picks: int  # that had it, or were pre-labelled with it
    n_right: int  # of those, both
    on_picks: Share | None
    n_unknown: int  # of people's labels
    advice: str


class Checked(BaseModel):
    """The share of some pre-labels that people's answers bear out, with its exact 95% interval."""

    n: int
    share: float
    low: float
    high: float


class RoundLine(BaseModel):
    number: int
    n_labels: int
    expected: float | None
    interval: tuple[float, float] | None
    picks: Checked | None


class AuditLine(BaseModel):
    number: int
    state: State
    round: int
    size: int
    checked: Checked | None
    by_plan: bool
    excluded: list[str]
    acceptance: Acceptance | None


class Glimpse(BaseModel):
    """All that is known while a project is being loaded."""

    id: int
    title: str
    studio: str
    round: int
    loading: bool = False
    activity: str
    error: str | None
    progress: Progress | None
    n_tasks: int
    totals: Counts


class Summary(Glimpse):
    answers: int  # changes with any of people's answers
    unreviewed: bool = Field(serialization_alias="timelines")  # there is no map, and no lists of images
    views: list[str]
    background: str | None
    classes: list[ClassCounts]
    aspects: list[Aspect]
    wording: dict[str, str]
    foldered: bool  # it can be exported to class folders
    layouts: dict[str, str]  # the other forms that it can be exported in, each with its title
    searchable: bool
    trainable: bool
    suggestions: str  # how right they are, if there are any
    n_classless: int
    left_out: dict[str, int]
    n_failures: int
    failures: list[Failure]
    model_error: float
    rounds: list[RoundLine]
    audits: list[AuditLine]
    overall_risk: float
    advice: Advice
    standing: CoverageSummary
    detector: str  # what it is doing, if anything
    budget_spent: bool
    plan: PlanStatus | None
    outlooks: list[Outlook]
    auditable: bool
    n_ties: int
    sheets: Glances


class PoolMap(BaseModel):
    """Columns. A label is its place in `classes`, or -1, and an origin is its place in `Origin`."""

    n_all: int = 0
    tasks: list[int] = []
    x: list[float] = []
    y: list[float] = []
    classes: list[str] = []
    labels: list[int] = []
    origins: list[int] = []
    confidence: list[float] = []
    novelty: list[float] = []


class Card(BaseModel):
    """How an image is shown."""

    task: int
    label: str | None
    origin: Origin
    state: str | None = None  # what people did with it, if they gave no label
    at: float | None = None  # the second of a video to show
    spot: Spot | None = None  # the part of an image to show
    drawn: list[Drawn] = []


class Found(BaseModel):
    cards: list[Card]
    n_searched: int


class Request(BaseModel):
    tasks: list[int] = Field(max_length=MOST_REQUESTED)


class Dismissal(BaseModel):
    label: str  # as it was shown


class Queued(BaseModel):
    n_queued: int


class Pick(BaseModel):
    """A whole task with those that it stands for, or the `start` of a segment."""

    pick: Card
    size: int | None = None
    members: list[Card] | None = None
    start: float | None = None


class Group(BaseModel):
    size: int
    cards: list[Card]
    marked: bool = False  # by people, as fitting no class
    split: bool = False  # people have given its images different answers


class SuspectCard(Card):
    likelier: str
    standing: str | None = Field(None, exclude=True)  # as in `Suspect`
    score: float


class Findings(BaseModel):
    novel: list[Group] = []
    suspects: list[SuspectCard] = []
    duplicates: list[Group] = []
    n_duplicates: int = 0
    n_suspects: int = 0
    merged: bool = True  # whether each group of copies counts as one image
    shared: bool = True  # and then, whether its images share a label


class Explanation(Card):
    path: str
    failure: str | None = None
    original: Card | None = None  # that it is a copy of
    prelabel: str | None = None
    confidence: float | None = None
    novelty: float | None = None
    representative: Card | None = None
    overruled: bool | None = None
    nearest: list[Card] | None = None
