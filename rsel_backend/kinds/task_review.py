"""What the dashboard may look into after a round, by task."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from rsel_backend.core.review import Review
from rsel_backend.kinds.claims import Spot


class Point(NamedTuple):
    task: int
    x: float
    y: float
    novelty: float


class Reasons(NamedTuple):
    """Why a task has its pre-label."""

    novelty: float
    representative: int | None
    overruled: bool
    nearest: list[int]  # of the tasks that people have answered or skipped


class Suspect(NamedTuple):
    task: int
    given: str  # the caption of the label that it had in this round
    likelier: str  # a claim
    score: float
    standing: str | None = None  # the claim that it speaks against, unless that is the whole label


class Member(NamedTuple):
    """Of a group."""

    task: int
    spot: Spot | None = None


class TaskReview(Protocol):
    def __len__(self) -> int: ...

    def points(self, most: int) -> list[Point]:
        """Places on a map, of all tasks or a random `most`."""

    def members(self, picks: Iterable[int]) -> dict[int, list[int]]:
        """The tasks that each pick would stand for once labelled, nearest first."""

    def reasons(self, task: int, answered: Iterable[int], n_nearest: int) -> Reasons | None: ...

    def suspects(self) -> list[Suspect]:
        """The labels that the others speak against, the most doubtful first."""

    def novel_groups(self) -> list[list[Member]]: ...


class ClassReview:
    """A `Review` addressed by task, for kinds that have one row for each."""

    def __init__(self, review: Review, rows: Mapping[int, int]) -> None:
        """`rows` holds each task's."""
        self._review, self._rows = review, rows
        self._task_of = np.zeros(len(review.prelabels.labels), np.int64)
        self._task_of[list(rows.values())] = list(rows)

    def __len__(self) -> int:
        return len(self._rows)

    def points(self, most: int) -> list[Point]:
        shown = np.sort(np.random.default_rng(0).permutation(len(self))[:most])
        rows, (x, y) = self._review.rows[shown], self._review.places()[shown].astype(float).round(3).T.tolist()
        return list(map(Point, self._tasks(rows), x, y, self._review.prelabels.novelty[rows].round(2).tolist()))

    def members(self, picks: Iterable[int]) -> dict[int, list[int]]:
        known = [task for task in picks if task in self._rows]
        found = self._review.members([self._rows[task] for task in known])
        return dict(zip(known, map(self._tasks, found), strict=True))

    def reasons(self, task: int, answered: Iterable[int], n_nearest: int) -> Reasons | None:
        result = self._review.prelabels
        if (row := self._rows.get(task)) is None or result.labels[row] is None:
            return None
        return Reasons(
            float(result.novelty[row]),
            int(self._task_of[result.representative[row]]),
            bool(result.overruled[row]),
            self._tasks(
                self._review.nearest(row, [self._rows[each] for each in answered if each in self._rows], n_nearest)
            ),
        )

    def suspects(self) -> list[Suspect]:
        return [
            Suspect(int(self._task_of[row]), self._review.prelabels.labels[row], likelier, score)
            for row, likelier, score in self._review.suspects
        ]

    def novel_groups(self) -> list[list[Member]]:
        return [list(map(Member, self._tasks(rows))) for rows in self._review.novel_groups]

    def _tasks(self, rows: np.ndarray) -> list[int]:
        return self._task_of[rows].tolist()
