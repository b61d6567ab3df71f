"""A kind of task, such as classes or boxes, is made of five parts. Each has defaults, and can be understood alone.

| Part | Knows |
|---|---|
| `Answer` | What can be said of an image, when two answers agree, and how votes merge |
| `Form` | Which controls of Label Studio it serves, and how an answer is written there |
| `Learner` | Which estimator gives the pre-labels, and which job works on the pixels |
| `Files` | How answers are read from files and written to them |
| `Presenter` | How answers are shown: on a thumbnail, on a sheet and in messages |

The rest of the product sees only tasks, answers and confidences.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any, ClassVar, Generic, Self

from rsel_backend.jobs.prompts import words_for
from rsel_backend.kinds.claims import Claims
from rsel_backend.kinds.class_learner import ClassLearner
from rsel_backend.kinds.files import Files
from rsel_backend.kinds.learner import Learner, Method
from rsel_backend.kinds.presenter import Presenter, Wording
from rsel_backend.labels.answer import A, Standard
from rsel_backend.studio.form import SEPARATOR, Form


class Use(Enum):
    """A feature that some kinds do not support. See `Kind.refusals`."""

    AUDIT = auto()
    CLASS_FOLDERS = auto()
    MODEL = auto()  # training a model, importing labels, and the commands that work on a folder
    REVIEW = auto()  # the dashboard's map and lists of images
    SEARCH = auto()  # by a text


OF_IMAGES = "models and imports are for projects of images, and this is one of videos"


@dataclass(frozen=True)
class Kind(Generic[A]):
    """A subclass names the parts. An instance is that kind as one label config serves it."""

    name: ClassVar[str]
    """What `--kind` and the store call it."""
    form_type: ClassVar[type[Form]]
    learner_type: ClassVar[type[Learner]] = ClassLearner
    files: ClassVar[Files] = Files()
    presenter: ClassVar[Presenter] = Presenter()
    refusals: ClassVar[Mapping[Use, str]] = {}
    """What it cannot be used for, each with the reason that users see."""
    default_standard: ClassVar[Standard] = {}
    """The settings that decide whether two answers agree, with their defaults."""

    form: Form[A]
    standard: Standard = field(default_factory=dict, hash=False)

    @classmethod
    def of(cls, form: Form[A], settings: Mapping[str, Any] = {}) -> Self:
        return cls(form, cls.standard_in(settings))

    @classmethod
    def standard_in(cls, settings: Mapping[str, Any]) -> Standard:
        return {name: settings.get(name) or default for name, default in cls.default_standard.items()}

    @classmethod
    def least_classes(cls) -> int:
        """How many classes a project needs."""
        return 1 if cls.form_type.answer.per_class else 2

    @cached_property
    def classes(self) -> Sequence[str]:
        """The names of the classes that the config lists, in its order."""
        return list(self.form.listed)

    @property
    def aspects(self) -> Sequence[str]:
        """The classes, if an answer can be right about one and wrong about another. Otherwise it is empty."""
        return self.classes if self.form.answer.per_class else ()

    @property
    def claims(self) -> Claims:
        return self.presenter.claims(self.form)

    @cached_property
    def words(self) -> Mapping[str, str | None]:
        """What to ask an image-text model about each class, or None where its name says nothing."""
        return {
            name: words_for(SEPARATOR.join(control.readings[stored]), control.offered[stored].hint)
            for name, (control, stored) in self.form.listed.items()
        }

    def wording(self, standard: Standard | None = None) -> Wording:
        """The presenter's sentences, filled in with the project's standard, or with one that an audit stored."""
        return Wording._make(each.format_map(standard or self.standard) for each in self.presenter.wording)

    def agrees(self, prelabel: A, answer: A) -> bool:
        return prelabel.judged_by(self.standard).agrees(answer)

    def faults(self, prelabel: A, answer: A) -> Collection[str]:
        return prelabel.judged_by(self.standard).faults(answer)

    def learner(self, method: Method, earlier: Learner | None = None) -> Learner:
        return self.learner_type(self.form, self.standard, method, earlier)
