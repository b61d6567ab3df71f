"""What is alike in kinds with one control, whose answers are right or wrong as a whole."""

from collections.abc import Collection, Sequence
from typing import Any, ClassVar, cast

from rsel_backend.jobs.objective import ClassObjective, Objective
from rsel_backend.kinds.claims import Claims, WholeClaims
from rsel_backend.kinds.kind import Kind, Wording
from rsel_backend.kinds.undrawn import Undrawn
from rsel_backend.labels.answer import A, Answer
from rsel_backend.studio.label_config import Control


class Whole(Undrawn):
    wording: ClassVar[Wording] = Wording()

    @property
    def _kind(self) -> Kind[Any]:
        return cast(Kind, self)

    @property
    def controls(self) -> Sequence[Control]:
        return (self._kind.control,)

    @property
    def aspects(self) -> Sequence[str]:
        return ()

    @property
    def claims(self) -> Claims:
        return WholeClaims(self._kind, self._kind.classes)

    @property
    def teaching(self) -> Objective:
        return ClassObjective()

    def unasked(self, answer: A, names: Collection[str]) -> A:
        return answer

    def unseen(self, answer: A, names: Collection[str]) -> A:
        return answer

    def faults(self, prelabel: Answer, answer: Answer) -> Collection[str]:
        return ()

    def unknown_in(self, answer: Answer) -> Collection[str]:
        return ()

    def caption(self, answer: Answer) -> str:
        return ", ".join(sorted(self._kind.classes_in(answer)))

    def columns(self, answer: Answer, *, typed: bool) -> dict[str, object]:
        return {"label": self._kind.to_text(answer)}

    def class_called(self, value: str) -> str:
        return value
