"""What is alike in kinds that draw nothing on an image."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from rsel_backend.kinds.kind import Outline, Wording
from rsel_backend.kinds.layout import Layout
from rsel_backend.studio.form import A, Answer, Result
from rsel_backend.views.study import Study
from rsel_backend.views.subject import Studies


class Undrawn:
    wording: ClassVar[Wording]
    layouts: ClassVar[Mapping[str, Layout]] = {}
    needs_study: ClassVar[bool] = False

    @property
    def study(self) -> Studies:
        return Study

    @property
    def bearer(self) -> Result:
        return []

    def outlines(self, answer: Answer) -> Sequence[Outline]:
        return ()

    def pledged(self, answer: A) -> A:
        return answer

    def standard(self, pledged: Answer | None = None) -> Mapping[str, float]:
        return {}

    def worded(self, pledged: Answer | None = None) -> Wording:
        return self.wording

    def suggested(self, result: object) -> None:
        return None
