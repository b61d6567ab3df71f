"""The map and the neighbours of a project's images, for kinds whose pre-labels come from elsewhere."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from rsel_backend.core.pool.geometry import nearest
from rsel_backend.core.pool.layout import layout_of
from rsel_backend.kinds.tags.estimator import novelty
from rsel_backend.kinds.task_review import Point, Reasons


class PlainReview:
    def __init__(self, space: np.ndarray, tasks: np.ndarray, answered: np.ndarray) -> None:
        """`tasks` has one for each row of `space`, and `answered` are rows."""
        self._space, self._tasks, self._answered = space, tasks, answered

    def __len__(self) -> int:
        return len(self._tasks)

    def points(self, most: int) -> list[Point]:
        shown = np.sort(np.random.default_rng(0).permutation(len(self))[:most])
        x, y = layout_of(self._space)[shown].astype(float).round(3).T.tolist()
        return list(map(Point, self._tasks[shown].tolist(), x, y, self._novelty[shown].astype(float).round(2).tolist()))

    def members(self, picks: Iterable[int]) -> dict[int, list[int]]:
        if not (known := [task for task in picks if task in self._rows]):
            return {}
        chosen = [self._rows[task] for task in known]
        slots, gaps = nearest(self._space, self._space[np.append(chosen, self._answered)], 1)
        slots[chosen], order = -1, np.argsort(gaps[:, 0], kind="stable")
        return {task: self._tasks[order[slots[order, 0] == slot]].tolist() for slot, task in enumerate(known)}

    def reasons(self, task: int, answered: Iterable[int], n_nearest: int) -> Reasons | None:
        if (row := self._rows.get(task)) is None:
            return None
        others = np.array([self._rows[each] for each in answered if each in self._rows and each != task], np.intp)
        order = np.argsort(-self._space[others] @ self._space[row], kind="stable")[:n_nearest]
        return Reasons(float(self._novelty[row]), None, False, self._tasks[others[order]].tolist())

    @cached_property
    def _rows(self) -> dict[int, int]:
        return {task: row for row, task in enumerate(self._tasks.tolist())}

    @cached_property
    def _novelty(self) -> np.ndarray:
        return novelty(self._space, self._answered)
