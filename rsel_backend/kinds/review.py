"""What the dashboard may look into after a round: a `Fit`, addressed by task."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rsel_backend.core.estimator import Fit, Spot
from rsel_backend.core.pool.geometry import nearest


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


class SuspectTask(NamedTuple):
    task: int
    given: str  # the caption of the label that it had in this round
    likelier: str  # the claim that the model would make in its place
    score: float
    standing: str | None = None  # the claim that is in question, unless that is the whole label


class Member(NamedTuple):
    """An image in a group, or a part of one."""

    task: int
    spot: Spot | None = None


class TaskReview:
    def __init__(self, fit: Fit, tasks: np.ndarray) -> None:
        """`tasks` has one for each of the fit's live rows."""
        # These are computed now, so that the dashboard's threads never run the estimator.
        self._fit, self._tasks, self._space, self._prelabels = fit, tasks, fit.space, fit.prelabels

    def __len__(self) -> int:
        return len(self._tasks)

    def points(self, most: int) -> list[Point]:
        """The places on a map of all the tasks, or of a random `most`."""
        shown = np.sort(np.random.default_rng(0).permutation(len(self))[:most])
        x, y = self._fit.layout()[shown].astype(float).round(3).T.tolist()
        novelty = self._prelabels.novelty[self._fit.data.rows[shown]].round(2)
        return list(map(Point, self._tasks[shown].tolist(), x, y, novelty.tolist()))

    def members(self, picks: Iterable[int]) -> dict[int, list[int]]:
        """The tasks that each pick would stand for once it is labelled, nearest first."""
        if not (known := [task for task in picks if task in self._positions]):
            return {}
        chosen, data = [self._positions[task] for task in known], self._fit.data
        slots, gaps = nearest(self._space, self._space[np.append(chosen, data.positions(sorted(data.labels)))], 1)
        slots[chosen], order = -1, np.argsort(gaps[:, 0], kind="stable")
        return {task: self._tasks[order[slots[order, 0] == slot]].tolist() for slot, task in enumerate(known)}

    def reasons(self, task: int, answered: Iterable[int], n_nearest: int) -> Reasons | None:
        """It is None for a task that the round did not pre-label."""
        position, result = self._positions.get(task), self._prelabels
        if position is None or result.labels[row := self._fit.data.rows[position]] is None:
            return None
        others = np.array([self._positions[each] for each in answered if each in self._positions and each != task], int)
        if len(others):
            others = others[nearest(self._space[[position]], self._space[others], min(n_nearest, len(others)))[0][0]]
        representative = self._task(result.representative[row]) if self._fit.has_representatives else None
        return Reasons(
            float(result.novelty[row]), representative, bool(result.overruled[row]), self._tasks[others].tolist()
        )

    def suspects(self) -> list[SuspectTask]:
        """The labels that the others speak against, the most doubtful first."""
        labels = self._fit.data.labels
        return [SuspectTask(self._task(each.row), labels[each.row].caption, *each[1:]) for each in self._fit.suspects]

    def novel_groups(self) -> list[list[Member]]:
        return [[Member(self._task(row), spot) for row, spot in group] for group in self._fit.novel_groups]

    def _task(self, row: int) -> int:
        return int(self._tasks[self._fit.data.positions(row)])

    @cached_property
    def _positions(self) -> dict[int, int]:
        return {task: position for position, task in enumerate(self._tasks.tolist())}
