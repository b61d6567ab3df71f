"""How a kind's answers look in Label Studio. It is the part of a kind that this package needs."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, Self

from rsel_backend.errors import InputError
from rsel_backend.labels.answer import A
from rsel_backend.studio.label_config import Choice, Control, Markup

Result = list[dict[str, Any]]
SEPARATOR = " > "  # between the steps of a class's path in a taxonomy


class NoLabel(StrEnum):
    """Why an annotated task is not in the source. Each reads on from "3 tasks"."""

    SKIPPED = "skipped"
    EMPTY = "submitted without exactly one class"
    TIED = "with annotators evenly split"
    SET_ASIDE = "answered only by people who are set aside"
    UNLISTED = "labelled with a class that the config does not list"
    COPIED = "annotated from predictions in bulk, not by a person"
    NONE_FITS = "marked as none of the classes"
    ACCEPTED = "accepted under a certificate"
    REPLACED = "whose accepted label was dropped, since the image was replaced"
    OVERWRITTEN = "whose file now holds another image"
    WITHDRAWN = "whose accepted label was taken back, but is still in Label Studio"


class Listed(NamedTuple):
    """Where the label config lists a class."""

    control: Control
    stored: tuple[str, ...]  # its path, as Label Studio stores it


@dataclass(frozen=True)
class Form(ABC, Generic[A]):
    """The controls of one label config, about one image. Two forms are equal if they read and write alike.

    A subclass gives `answer`, `control_tags`, `read` and `write`. The defaults suit one control that lists its classes.
    """

    answer: ClassVar[Any]
    """The subclass of `Answer` that it reads."""
    control_tags: ClassVar[tuple[str, ...]]
    """The tags of a label config that it can serve."""

    controls: tuple[Control, ...]
    prompt_tools: tuple[str, ...] = field(default=(), kw_only=True)
    """The names of the smart tools whose clicks and boxes ask for a mask."""

    @classmethod
    def serving(cls, markup: Markup) -> Self:
        """Make the form for a control, or raise an `InputError` whose text continues the control's description."""
        return cls((checked_names(markup.read()),))

    @classmethod
    def listing(cls, classes: Sequence[str]) -> Self:
        """Make a form for these classes, where there is no Label Studio. It may refuse them with an `InputError`."""
        choices = tuple(Choice((name,), False, name) for name in classes)
        most = None if cls.answer.per_class else 1
        return cls((Control("label", cls.control_tags[0].lower(), "image", "image", choices, most=most),))

    @classmethod
    def new_config(cls, classes: list[str]) -> str:
        """The label config of a project that `rsel up` makes."""
        raise InputError(f"there is no ready label config with <{cls.control_tags[0]}>: write one, and connect it")

    @classmethod
    def new_config_with(cls, tool: str, classes: list[str]) -> str:
        """The same as `new_config`, where the user has chosen among several tools."""
        raise InputError("--tool says how masks are drawn: give --kind masks too")

    @abstractmethod
    def read(self, result: object) -> A | None:
        """The answer in an annotation's result, which may be any JSON. It never raises, and keeps unlisted classes."""

    @abstractmethod
    def write(self, answer: A) -> Result:
        """The result that shows the answer. It is empty, which shows a blank form, if no class of it is listed."""

    @property
    def control(self) -> Control:
        """The control that new classes are added to."""
        return self.controls[0]

    @cached_property
    def listed(self) -> Mapping[str, Listed]:
        """The config's classes by name, in its order. With several controls, each name starts with its control's."""
        return {
            self.class_called(SEPARATOR.join(stored), control): Listed(control, stored)
            for control in self.controls
            for stored, choice in control.offered.items()
            if not choice.means_none
        }

    def class_called(self, value: str, control: Control | None = None) -> str:
        """The name of the class that a choice stands for. The choice is one of `control`, or else of the main one."""
        return value

    def no_label(self, answer: A) -> NoLabel | None:
        """Why an answer cannot be a label, if it cannot: NONE_FITS or UNLISTED."""
        if not answer.classes:
            return None if answer.per_class else NoLabel.NONE_FITS
        return NoLabel.UNLISTED if self.listed.keys().isdisjoint(answer.classes) else None

    def unknown_in(self, answer: A) -> Collection[str]:
        """The listed classes that the answer says nothing about."""
        return {name for name in answer.unknown if name in self.listed}

    def merge(self, answers: Sequence[A]) -> A | None:
        """What one or more annotators say together, or None for a tie."""
        return answers[0] if len(answers) == 1 else answers[0].merge(answers)

    def suggested(self, result: object) -> A | None:
        """The answer in another model's prediction, if the kind makes use of those."""
        return None

    @property
    def placeholder_result(self) -> Result:
        """An empty verdict or imported label has no result to hold our metadata, so we write this one."""
        return []

    def unasked(self, answer: A, names: Collection[str]) -> A:
        """The answer as it reads if these classes were not on the form when it was given."""
        return answer

    def unseen(self, answer: A, names: Collection[str]) -> A:
        """The same as `unasked`, where the form began from a pre-label that could already have these classes."""
        return answer


def checked_names(control: Control) -> Control:
    """Refuse a control in which two classes would have one name."""
    names = Counter(SEPARATOR.join(stored) for stored, choice in control.offered.items() if not choice.means_none)
    for name, n_paths in names.items():
        if n_paths > 1:
            raise InputError(f"has {n_paths} classes that would be exported as {name!r}: give one an alias")
    return control
