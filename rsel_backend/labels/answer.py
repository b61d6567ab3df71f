"""The base of every type of answer. It is the first part of a kind, and knows nothing of Label Studio."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass
from math import log
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from rsel_backend.core.checks import as_label

Standard = Mapping[str, float]
"""The settings that decide whether two answers agree, such as the IoU that two boxes must reach."""


class Tally(NamedTuple):
    """The counts behind one class's precision and recall in one image."""

    n_right: int
    n_given: int
    n_true: int


class Answer(ABC):
    """What a person or a model says of one image. A subclass is a frozen dataclass.

    Only `text` and `from_text` are required. The defaults suit an answer that is one of a few classes.
    """

    __slots__ = ()

    per_class: ClassVar[bool] = False
    """Whether an answer can hold several classes, and so be right about one and wrong about another."""

    is_drawn: ClassVar[bool] = False
    """Whether each of its parts takes an edit, so that giving it from a blank form costs more than one decision."""

    unknown: frozenset[str] = frozenset()
    """The classes that the answer says nothing about, because its author was not asked or the votes were tied."""

    @property
    @abstractmethod
    def text(self) -> str:
        """The form in which the answer is stored and exported. For one class, an empty text means "none of these"."""

    @classmethod
    @abstractmethod
    def from_text(cls, text: str) -> Self:
        """The inverse of `text`. It never raises: any other text gives an answer with no class that a form lists."""

    @classmethod
    def from_classes(cls, names: Sequence[str]) -> Self:
        """The answer that a class folder, or a classifier's output, stands for."""
        return cls.from_text(names[0])

    @classmethod
    def from_python(cls, value: Any, name: str, image_size: Callable[[], tuple[int, int]]) -> Self:
        """Check what a caller gave to `Campaign.label`. An `InputError` calls the value `name`."""
        return cls.from_text(as_label(value, name))

    def as_vote(self) -> Self:
        """The answer without what only a model's has, such as scores."""
        return self

    def to_python(self) -> Any:
        """The form in which `Campaign` returns the answer."""
        return self.text

    @property
    def classes(self) -> Set[str]:
        """The classes that it names, whether or not the label config still lists them."""
        return {self.text} if self.text else set()

    @property
    def counts(self) -> Mapping[str, int]:
        """How many tags or objects it holds of each class."""
        return dict.fromkeys(self.classes, 1)

    @property
    def caption(self) -> str:
        """The answer as people read it on a page."""
        return ", ".join(sorted(self.classes))

    def renamed(self, names: Mapping[str, str]) -> Self:
        """The answer with each class that is a key of `names` replaced by its value."""
        return self.from_text(names[self.text]) if self.text in names else self

    @classmethod
    def merge(cls, answers: Sequence[Self]) -> Self | None:
        """What several annotators say together: by default the majority, or None for a tie."""
        (first, most), *others = Counter(answers).most_common(2)
        return None if others and others[0][1] == most else first

    def agrees(self, truth: Self) -> bool:
        """Whether an audit counts this pre-label as right, given a person's answer."""
        return not self.faults(truth) if self.per_class else self == truth

    def faults(self, truth: Self) -> Collection[str]:
        """The classes that this pre-label is wrong about. It is empty unless answers are `per_class`."""
        return self.classes ^ truth.classes if self.per_class else ()

    def tallies(self, truth: Self) -> dict[str, Tally]:
        """The counts for each class that either answer names, and that `truth` knows about."""
        given, true = self.classes, truth.classes
        return {
            name: Tally(int(name in given & true), int(name in given), int(name in true))
            for name in (given | true) - truth.unknown
        }

    def error(self, truth: Self) -> float:
        """One minus this pre-label's F1, given a person's answer. It is 0 if both are empty."""
        n_right, n_all = (0, 0) if self.agrees(truth) else f1_counts(self, truth)
        return 1 - 2 * n_right / n_all if n_all else 0.0

    @property
    def n_parts(self) -> int:
        """How many tags or objects it holds."""
        return len(self.classes)

    def expected_error(self, confidence: float) -> float:
        """Guess the `error` from the probability that all is right, as if mistakes came one by one at a steady rate."""
        n_mistakes = -log(max(confidence, 1e-6))
        return min(1 - confidence, n_mistakes / (2 * self.n_parts + n_mistakes / 2)) if n_mistakes else 0.0

    def expected_edits(self, confidence: float) -> float:
        """Guess how many objects a person would draw, move, rename or delete to correct it. A tick is no edit."""
        return 0.0

    @property
    def standard(self) -> Standard:
        """The standard that `judged_by` has fixed, if any."""
        return {}

    def judged_by(self, standard: Standard) -> Self:
        """Fix the standard that `agrees` applies. The first one stays, so that no later option changes an audit."""
        return self


A = TypeVar("A", bound=Answer)


@dataclass(frozen=True, slots=True)
class OneClass(Answer):
    """One class for a whole image or clip. A taxonomy's class is named by its path, as in `animal > cat`."""

    name: str

    @property
    def text(self) -> str:
        return self.name

    @classmethod
    def from_text(cls, text: str) -> Self:
        return cls(text)


NONE_FITS = OneClass("")
"""The answer "None of these"."""


class Prelabel(NamedTuple):
    answer: Answer
    confidence: float  # the probability that it is right


def f1_counts(prelabel: Answer | None, truth: Answer) -> tuple[int, int]:
    """Count the things that the two share, and all their things together. F1 is twice the first over the second."""
    if prelabel is None:
        return 0, sum(each.n_true for each in truth.tallies(truth).values())
    tallies = prelabel.tallies(truth).values()
    return sum(each.n_right for each in tallies), sum(each.n_given + each.n_true for each in tallies)


def renamed_unknown(unknown: frozenset[str], names: Mapping[str, str]) -> frozenset[str]:
    """A class is unknown under its new name exactly where it was unknown under its old one."""
    return frozenset(names.get(name, name) for name in unknown.difference(names.values()))
