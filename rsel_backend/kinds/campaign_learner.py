"""A `Campaign` addressed by task, for kinds whose units have one class each."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from rsel_backend.core.campaign import Campaign, review, weigh_groups
from rsel_backend.core.overlay import Overlay
from rsel_backend.core.review import Review
from rsel_backend.kinds.kind import Kind, Learner, Lesson, Method, Proposal, Segment
from rsel_backend.media.units import Features
from rsel_backend.studio.form import Answer
from rsel_backend.views.subject import Studied

K = TypeVar("K", bound=Kind)


class Placed(NamedTuple):
    """Where a task is in the campaign: a row for each unit."""

    rows: range
    image: str  # that they were made from
    seconds: float


class CampaignLearner(ABC, Generic[K]):
    def __init__(self, kind: K, method: Method, earlier: Learner | None) -> None:
        self.kind: K = kind
        self._method: Method = method
        self._campaign: Campaign | None = None
        self.placed: dict[int, Placed] = {}
        self._overlay: Overlay | None = None
        self._overlaid: object = None  # what it was made from
        if isinstance(earlier, CampaignLearner) and (earlier.kind.units, earlier._method) == (kind.units, method):
            self._campaign, self.placed = earlier._campaign, earlier.placed
            self._overlay, self._overlaid = earlier._overlay, earlier._overlaid

    @abstractmethod
    def row_labels(self, answer: Answer, placed: Placed) -> dict[int, str]:
        """What a task's label teaches about its rows."""

    @abstractmethod
    def gather(self, found: Review) -> Lesson:
        """Join the rows' pre-labels into one for each task."""

    def segments(self, picks: list[tuple[int, int]]) -> list[Segment]:
        """Where to look in the tasks, given each pick's task and row."""
        return []

    @property
    def campaign(self) -> Campaign:
        assert self._campaign is not None, "follow() comes first"
        return self._campaign

    def follow(self, images: Mapping[int, str], load: Callable[[list[int]], Sequence[Features]]) -> None:
        gone = [task for task, own in self.placed.items() if images.get(task) != own.image]
        if gone or images.keys() - self.placed.keys():
            self._overlay = self._overlaid = None
        if gone:
            self.campaign.drop(self._rows(gone))
            for task in gone:
                del self.placed[task]
            # Row numbers are never used again, and each round's arrays have a place for every one.
            if len(self.campaign) > 2 * sum(len(own.rows) for own in self.placed.values()):
                self._campaign, self.placed = None, {}
        if new := sorted(images.keys() - self.placed.keys()):
            loaded = load(new)
            vectors, start = np.concatenate([each.vectors for each in loaded]), len(self._campaign or ())
            if self._campaign is None:
                self._campaign = Campaign(vectors, *self._method)
            else:
                self._campaign.add(vectors)
            for task, each in zip(new, loaded, strict=True):
                self.placed[task] = Placed(range(start, start := start + len(each.vectors)), images[task], each.seconds)

    def see(self, studied: Studied | None, contents: Mapping[int, bytes]) -> None:
        by_row = {own.rows.start: contents[task] for task, own in self.placed.items() if task in contents}
        if (overlaid := studied and (studied.key, by_row)) != self._overlaid:
            self._overlay, self._overlaid = studied.over(self.campaign, by_row) if studied else None, overlaid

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

    def weigh_groups(self, sizes: Mapping[int, int]) -> None:
        weigh_groups(self.campaign, {row: size for task, size in sizes.items() for row in self.placed[task].rows})

    def propose(self, k: int, queued: Iterable[int] = ()) -> Proposal:
        rows, tasks = (self._overlay or self.campaign).propose(k, queued=self._rows(queued)), list(self.placed)
        # Tasks are placed one after another, so their first rows rise.
        places = np.searchsorted([own.rows.start for own in self.placed.values()], rows, side="right") - 1
        picks = [(tasks[place], row) for place, row in zip(places.tolist(), rows.tolist(), strict=True)]
        return Proposal(list(dict.fromkeys(task for task, _ in picks)), self.segments(picks))

    def lesson(self) -> Lesson:
        return self.gather(self._overlay.review() if self._overlay else review(self.campaign))

    def _rows(self, tasks: Iterable[int]) -> list[int]:
        return sorted(row for task in tasks for row in self.placed[task].rows)
