"""Keep a campaign's rows in step with a project's tasks, and with the newest views of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from rsel_backend.encoders.units import Features
from rsel_backend.jobs.job import JobResult
from rsel_backend.kinds.kind import Kind, Learner, Method
from rsel_backend.kinds.suggestions import Weighed, as_they_are, usual_chance
from rsel_backend.labels.answer import Answer


class Growing(Protocol):
    def __len__(self) -> int: ...

    def add(self, features: np.ndarray) -> np.ndarray: ...

    def drop(self, rows: Iterable[int]) -> None: ...


K = TypeVar("K", bound=Kind)
C = TypeVar("C", bound=Growing)


class Placed(NamedTuple):
    """Where a task is in the campaign: a row for each unit."""

    rows: range
    image: str  # that they were made from
    seconds: float


class Follower(ABC, Generic[K, C]):
    def __init__(self, kind: K, method: Method, earlier: Learner | None) -> None:
        self.kind: K = kind
        self._method: Method = method
        self._campaign: C | None = None
        self.placed: dict[int, Placed] = {}
        self._seen: object = None  # what the views in use were made from
        self.memo: dict[str, Any] = {}  # of slow work, from one round to the next
        if isinstance(earlier, type(self)) and (earlier.kind.units, earlier._method) == (kind.units, method):
            self._campaign, self.placed, self._seen = earlier._campaign, earlier.placed, earlier._seen
            self.memo = earlier.memo

    @abstractmethod
    def begin(self, vectors: np.ndarray) -> C:
        """A campaign on these."""

    @abstractmethod
    def look_through(self, studied: JobResult | None, contents: Mapping[int, bytes]) -> None:
        """`contents` are by row."""

    @property
    def campaign(self) -> C:
        assert self._campaign is not None, "follow() comes first"
        return self._campaign

    def follow(self, images: Mapping[int, str], load: Callable[[list[int]], Sequence[Features]]) -> None:
        gone = [task for task, own in self.placed.items() if images.get(task) != own.image]
        if self._seen and (gone or images.keys() - self.placed.keys()):
            self.see(None, {})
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
                self._campaign = self.begin(vectors)
            else:
                self._campaign.add(vectors)
            for task, each in zip(new, loaded, strict=True):
                self.placed[task] = Placed(range(start, start := start + len(each.vectors)), images[task], each.seconds)

    def see(self, studied: JobResult | None, contents: Mapping[int, bytes]) -> None:
        by_row = {own.rows.start: contents[task] for task, own in self.placed.items() if task in contents}
        if (seen := studied and (studied.key, by_row)) != self._seen:
            self.look_through(studied, by_row)
            self._seen = seen

    def weigh(self, suggestions: Mapping[int, Answer], answers: Mapping[int, Answer]) -> Weighed:
        """By people's answers alone, so all are as likely."""
        verdicts = [self.kind.agrees(suggestions[task], answers[task]) for task in suggestions.keys() & answers.keys()]
        return as_they_are(suggestions, dict.fromkeys(suggestions, usual_chance(verdicts)))

    def _rows(self, tasks: Iterable[int]) -> list[int]:
        return sorted(row for task in tasks for row in self.placed[task].rows)
