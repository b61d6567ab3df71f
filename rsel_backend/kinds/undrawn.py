"""What is alike in kinds that draw nothing on an image."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from rsel_backend.formats.layout import Layout
from rsel_backend.jobs.embedding_job import EmbeddingJob
from rsel_backend.jobs.job import JobType
from rsel_backend.kinds.kind import Outline, Wording
from rsel_backend.labels.answer import A, Answer
from rsel_backend.studio.form import Result


class Undrawn:
    wording: ClassVar[Wording]
    layouts: ClassVar[Mapping[str, Layout]] = {}
    needs_job: ClassVar[bool] = False

    @property
    def study(self) -> JobType:
        return EmbeddingJob

    @property
    def placeholder_result(self) -> Result:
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
