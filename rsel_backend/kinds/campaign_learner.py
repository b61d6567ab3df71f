"""A `Campaign` addressed by task, for kinds whose units have one class each."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from rsel_backend.core.campaign import Campaign, review, weigh_groups
from rsel_backend.core.overlay import Overlay
from rsel_backend.core.review import Review
from rsel_backend.jobs.job import EmbeddingResult, JobResult
from rsel_backend.kinds.follower import Follower, K, Placed
from rsel_backend.kinds.kind import Estimate, Learner, Method, Proposal, Segment
from rsel_backend.labels.answer import Answer


class CampaignLearner(Follower[K, Campaign], ABC):
    def __init__(self, kind: K, method: Method, earlier: Learner | None) -> None:
        super().__init__(kind, method, earlier)
        self._overlay: Overlay | None = None
        if isinstance(earlier, CampaignLearner) and earlier.placed is self.placed:
            self._overlay = earlier._overlay

    @abstractmethod
    def row_labels(self, answer: Answer, placed: Placed) -> dict[int, str]:
        """What a task's label teaches about its rows."""

    @abstractmethod
    def gather(self, found: Review) -> Estimate:
        """Join the rows' pre-labels into one for each task."""

    def segments(self, picks: list[tuple[int, int]]) -> list[Segment]:
        """Where to look in the tasks, given each pick's task and row."""
        return []

    def begin(self, vectors: np.ndarray) -> Campaign:
        return Campaign(vectors, *self._method)

    def look_through(self, studied: JobResult | None, contents: Mapping[int, bytes]) -> None:
        self._overlay = studied.over(self.campaign, contents) if isinstance(studied, EmbeddingResult) else None

    def teach(self, answers: Mapping[int, Answer], barred: Iterable[int], n_rounds: int) -> None:
        classless = {task for task, answer in answers.items() if self.kind.no_label(answer)}
        labels: dict[int, str] = {}
        for task in answers.keys() - classless:
            labels |= self.row_labels(answers[task], self.placed[task])
        self.campaign.unlabel(self._rows(self.placed))
        self.campaign.label(labels.keys(), labels.values())
        self.campaign.label_none(self._rows(classless))
        self.campaign.skip(self._rows({*answers, *barred}))
        self.campaign.n_rounds = n_rounds

    def hear(self, claims: Mapping[int, Sequence[str]]) -> None:
        """Each of its claims is a whole answer, and so none comes this way."""

    def weigh_groups(self, sizes: Mapping[int, int]) -> None:
        weigh_groups(self.campaign, {row: size for task, size in sizes.items() for row in self.placed[task].rows})

    def propose(self, k: int, queued: Iterable[int] = ()) -> Proposal:
        rows, tasks = (self._overlay or self.campaign).propose(k, queued=self._rows(queued)), list(self.placed)
        # Tasks are placed one after another, so their first rows rise.
        places = np.searchsorted([own.rows.start for own in self.placed.values()], rows, side="right") - 1
        picks = [(tasks[place], row) for place, row in zip(places.tolist(), rows.tolist(), strict=True)]
        return Proposal(list(dict.fromkeys(task for task, _ in picks)), self.segments(picks))

    def estimate(self) -> Estimate:
        return self.gather(self._overlay.review() if self._overlay else review(self.campaign))
