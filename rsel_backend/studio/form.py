"""What this package needs to know of a kind of task: how its answers look in Label Studio."""

from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import Any, Protocol

from rsel_backend.labels.answer import A
from rsel_backend.studio.label_config import Control

Result = list[dict[str, Any]]


class NoLabel(StrEnum):
    """Why an annotated task is not in the source. Each reads on from "3 tasks"."""

    SKIPPED = "skipped"
    EMPTY = "submitted without exactly one class"
    TIED = "with annotators evenly split"
    UNLISTED = "labelled with a class that the config does not list"
    COPIED = "annotated from predictions in bulk, not by a person"
    NONE_FITS = "marked as none of the classes"
    ACCEPTED = "accepted under a certificate"
    REPLACED = "whose accepted label was dropped, since the image was replaced"
    OVERWRITTEN = "whose file now holds another image"
    WITHDRAWN = "whose accepted label was taken back, but is still in Label Studio"


class Form(Protocol[A]):
    @property
    def control(self) -> Control:
        """The one that new classes are added to."""

    @property
    def controls(self) -> Sequence[Control]:
        """All that it serves. They are about one image."""

    def read(self, result: object) -> A | None:
        """The answer in a result, whether or not the config still lists its classes. It never raises."""

    def suggested(self, result: object) -> A | None:
        """The answer in another model's prediction, if the kind makes use of those."""

    def write(self, answer: A) -> Result:
        """With no class that the config lists it is empty, which shows a blank form."""

    @property
    def placeholder_result(self) -> Result:
        """What carries a mark of ours, where a label's result is empty."""

    def merge(self, answers: Sequence[A]) -> A | None:
        """What one or more annotators say together, or None for a tie."""

    def unasked(self, answer: A, names: Collection[str]) -> A:
        """As it reads if these classes were not on the form when it was given."""

    def unseen(self, answer: A, names: Collection[str]) -> A:
        """The same, where the form began from a pre-label that could already have these classes."""

    def classes_in(self, answer: A) -> set[str]:
        """Whether or not the config still lists them."""

    def no_label(self, answer: A) -> NoLabel | None:
        """NONE_FITS or UNLISTED, for an answer that is no label."""

    def to_text(self, answer: A) -> str:
        """Its form in the store, in exports and in the mark of an accepted label."""

    def from_text(self, text: str) -> A:
        """The inverse of `to_text`. Text that another kind wrote gives an answer with no listed class."""
