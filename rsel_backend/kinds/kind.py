"""All that differs between kinds of task. The rest of the product sees only tasks, answers and confidences."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import ClassVar, NamedTuple, Protocol

from rsel_backend.core.campaign import Selector, Transfer
from rsel_backend.core.intervals import ClassScore
from rsel_backend.encoders.units import Features, Units
from rsel_backend.formats.layout import Layout
from rsel_backend.jobs.job import JobResult, JobType
from rsel_backend.jobs.objective import Objective
from rsel_backend.kinds.claims import Claims, Spot
from rsel_backend.kinds.suggestions import Weighed
from rsel_backend.kinds.task_review import TaskReview
from rsel_backend.labels.answer import A, Answer, Prelabel
from rsel_backend.studio.form import Form, NoLabel
from rsel_backend.studio.label_config import Markup


class Use(Enum):
    """What not every kind can be used for."""

    AUDIT = auto()
    CLASS_FOLDERS = auto()
    MODEL = auto()  # making one, and importing labels
    REVIEW = auto()  # the dashboard's map and lists of images
    SEARCH = auto()  # by a text
    SHARING = auto()  # of a label among near-copies


OF_IMAGES = "models and imports are for projects of images, and this is one of videos"


class Method(NamedTuple):
    """The options that a learner is built on."""

    selector: Selector = "joint"
    transfer: Transfer = "refined"
    seed: int = 0


class Segment(NamedTuple):
    """The stretch of a task that it was picked for, in seconds."""

    task: int
    start: float
    end: float
    label: str | None  # its likeliest class


class Proposal(NamedTuple):
    tasks: list[int]  # best first
    segments: list[Segment]  # none where tasks are picked whole


class Wording(NamedTuple):
    """What users are told of a kind, where "class" and "right" would mislead."""

    noun: str = "class"
    plural: str = "classes"
    right: str = ""  # what makes a label right, in a sentence
    together: str = "That is for all classes together, not for each."
    each: str = "That is for each class."
    in_each: str = "in each class"
    # Of a control that is not required.
    empty: str = (
        "pressing the key of the class that is already chosen clears it, and Submit then saves an empty answer. "
        'Add required="true" to the <Choices> tag.'
    )
    blank: str = NoLabel.EMPTY.value
    unstudied: str = "Better views were not made"
    skills: str = ""  # where the figures for each aspect come from
    # Empty for a kind that has no such groups.
    novel: str = "Groups far from every label. One may be a class that is missing, or a known one in a new guise."


class Outline(NamedTuple):
    """What is drawn on a thumbnail."""

    label: str
    spot: Spot


class Estimate(NamedTuple):
    """What a learner has made of its answers. It stays valid while the learner moves on."""

    prelabels: Mapping[int, Prelabel]  # empty until there are labels or names
    n_classes: int  # that have a label
    review: TaskReview | None  # None for a kind that refuses Use.REVIEW
    spread: float | None = None  # how far the log odds of the confidence may be off, if that is known
    # The rest is for kinds with aspects.
    skills: Mapping[str, ClassScore] = {}
    doubts: Mapping[str, list[tuple[int, float]]] | None = None  # by claim, the tasks that it is least sure of
    worst_share: float = 1.0  # of the wrong pre-labels, those that the worst aspect is wrong in
    suggested: Mapping[int, float] = {}  # by task, the chance that its suggestion is right


class Learner(Protocol):
    def follow(self, images: Mapping[int, str], load: Callable[[list[int]], Sequence[Features]]) -> None:
        """Make these tasks the pool. `load` gives the features of those that are new, or show a new image."""

    def see(self, studied: JobResult | None, contents: Mapping[int, bytes]) -> None:
        """Use these views from now on, for the tasks whose content they have. It comes after `follow`."""

    def weigh(self, suggestions: Mapping[int, Answer], answers: Mapping[int, Answer]) -> Weighed:
        """It comes before `teach`, since it may use what the learner has been taught for its own ends."""

    def teach(self, answers: Mapping[int, Answer], barred: Iterable[int], n_rounds: int) -> None:
        """Replace all earlier answers. Neither those tasks nor the `barred` ones are proposed."""

    def hear(self, claims: Mapping[int, Sequence[str]]) -> None:
        """Verdicts on tasks that have no answer, oldest first. It comes after `teach`, which forgets them."""

    def weigh_groups(self, sizes: Mapping[int, int]) -> None:
        """These tasks each stand for that many images, with their copies. It comes after `follow`."""

    def propose(self, k: int, queued: Iterable[int] = ()) -> Proposal:
        """The tasks that hold the `k` units most worth labelling, given that those `queued` are about to be."""

    def estimate(self) -> Estimate: ...


class Kind(Form[A], Protocol[A]):
    """A value, made from a control. Two are equal if they read and write alike."""

    name: ClassVar[str]  # in the store
    control_tags: ClassVar[tuple[str, ...]]  # the controls that it serves
    wording: ClassVar[Wording]
    units: ClassVar[Units]  # what is shown, and what is embedded
    refusals: ClassVar[Mapping[Use, str]]  # each with its reason
    layouts: ClassVar[Mapping[str, Layout]]  # that it can be exported in, beside tables
    needs_job: ClassVar[bool]  # it has no pre-labels without one

    @classmethod
    def serving(cls, markup: Markup) -> "Kind[A]":
        """Raises an `InputError` that reads on from the control's description."""

    @property
    def aspects(self) -> Sequence[str]:
        """The classes, if an answer can be right about one and wrong about another. Else none."""

    @property
    def claims(self) -> Claims: ...

    @property
    def study(self) -> JobType:
        """The slow work on its pixels."""

    @property
    def teaching(self) -> Objective: ...

    @property
    def classes(self) -> Sequence[str]:
        """The names of those that the config lists, in its order."""

    @property
    def words(self) -> Mapping[str, str | None] | None:
        """What to ask an image-text model about each class. None for a kind that takes no views but the first."""

    def renamed(self, answer: A, names: Mapping[str, str]) -> A:
        """With each class that is a key of `names` replaced by its value, which the config lists."""

    def agrees(self, prelabel: A, answer: A) -> bool:
        """What an audit counts as right."""

    def faults(self, prelabel: A, answer: A) -> Collection[str]:
        """The aspects in which they do not agree."""

    def unknown_in(self, answer: A) -> Collection[str]:
        """The listed classes that it says nothing about."""

    def caption(self, answer: A) -> str:
        """For people to read."""

    def columns(self, answer: A, *, typed: bool) -> dict[str, object]:
        """In an export: `label`, and any others. They are all text, unless it is `typed`."""

    def outlines(self, answer: A) -> Sequence[Outline]: ...

    def pledged(self, answer: A) -> A:
        """As an audit freezes it: `agrees` then holds it to today's standard, whatever the options become."""

    def standard(self, pledged: A | None = None) -> Mapping[str, float]:
        """The settings that say what is right: today's, or those of a frozen answer."""

    def worded(self, pledged: A | None = None) -> Wording:
        """`wording`, with that standard filled in."""

    def class_called(self, value: str) -> str:
        """The class that a choice of `control` stands for."""

    def learner(self, method: Method, earlier: Learner | None = None) -> Learner:
        """It takes over the pool of the `earlier` one, if that has the same units and method."""


def unknown_once_renamed(unknown: frozenset[str], names: Mapping[str, str]) -> frozenset[str]:
    """A class is unknown under its new name just where it was under its old one."""
    return frozenset(names.get(name, name) for name in unknown.difference(names.values()))
