"""What a person says of an image on a sheet.

A claim is text. Its subject is the part that people read, and that a whole sheet shares. A claim about a whole image
is its own subject.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from rsel_backend.labels.answer import Answer
from rsel_backend.studio.form import Form
from rsel_backend.studio.label_config import NONE_OF_THESE

Spot = tuple[float, float, float, float]  # left, top, right and bottom, as shares of the image


class Claims(Protocol):
    def options(self, shown: str | None = None) -> Sequence[str]:
        """The subjects that can be given to an image that is shown under that one; with none, to any image."""

    def opposite(self, subject: str) -> str | None:
        """What a mark says, where a sheet asks a question of yes or no."""

    def prompt(self, subject: str) -> str:
        """What to do on its sheet. Empty for the usual."""

    def subject(self, claim: str) -> str: ...

    def spot(self, claim: str) -> Spot | None:
        """The part of the image that it is about."""

    def about(self, subject: str, shown: str | None) -> str:
        """The claim that is made by giving that subject to an image that is shown under this claim."""

    def question(self, claim: str) -> object:
        """It is the same for all the claims that answer one question."""

    def instance(self, subject: str, answer: Answer, truly: bool) -> str | None:
        """A claim with that subject that the answer bears out, or that it speaks against."""

    def holds(self, claim: str, answer: Answer) -> bool | None:
        """None if the answer does not say."""

    def settled(self, claim: str, answer: Answer | None) -> Answer | None:
        """A task's answer, once that is said of it too. None if that makes no whole answer."""


class OfWholeImage(Claims):
    def subject(self, claim: str) -> str:
        return claim

    def spot(self, claim: str) -> None:
        return None

    def about(self, subject: str, shown: str | None) -> str:
        return subject

    def instance(self, subject: str, answer: Answer, truly: bool) -> str | None:
        return subject if self.holds(subject, answer) is truly else None


@dataclass(frozen=True)
class WholeClaims(OfWholeImage):
    """Each names a class, or says that none fits. That is the whole answer."""

    form: Form
    classes: Sequence[str]

    def options(self, shown: str | None = None) -> Sequence[str]:
        # The bearer of a kind of classes is its choice for "None of these", if the config has one.
        return [*self.classes, NONE_OF_THESE] if self.form.placeholder_result else self.classes

    def opposite(self, subject: str) -> None:
        return None

    def prompt(self, subject: str) -> str:
        return ""

    def question(self, claim: str) -> None:
        return None

    def holds(self, claim: str, answer: Answer) -> bool:
        return self.form.to_text(answer) == _text(claim)

    def settled(self, claim: str, answer: Answer | None) -> Answer:
        return self.form.from_text(_text(claim))


def _text(claim: str) -> str:
    """The answer that no class fits is stored as the empty text."""
    return "" if claim == NONE_OF_THESE else claim
