"""What a person says of an image on a sheet. A claim is text that they can read."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from rsel_backend.studio.form import Answer, Form


class Claims(Protocol):
    def options(self, shown: str | None = None) -> Sequence[str]:
        """What can be said of an image that is shown under that claim; with none, of any image."""

    def opposite(self, claim: str) -> str | None:
        """Where a sheet asks a question of yes or no."""

    def holds(self, claim: str, answer: Answer) -> bool | None:
        """None if the answer does not say."""

    def settled(self, claim: str, answer: Answer | None) -> Answer | None:
        """A task's answer, once that is said of it too. None if that makes no whole answer."""


class WholeClaims(NamedTuple):
    """Each names a class, which is the whole answer."""

    form: Form
    classes: Sequence[str]

    def options(self, shown: str | None = None) -> Sequence[str]:
        return self.classes

    def opposite(self, claim: str) -> None:
        return None

    def holds(self, claim: str, answer: Answer) -> bool:
        return self.form.to_text(answer) == claim

    def settled(self, claim: str, answer: Answer | None) -> Answer:
        return self.form.from_text(claim)
