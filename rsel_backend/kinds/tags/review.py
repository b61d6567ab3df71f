"""What the dashboard may look into in a project of tags."""

from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np

from rsel_backend.core.pool.geometry import nearest
from rsel_backend.core.pool.layout import layout_of
from rsel_backend.core.tags.tagger import Guessed, novelty
from rsel_backend.kinds.tags.claims import claim_of
from rsel_backend.kinds.task_review import Point, Reasons, Suspect

# People miss a tag far more often than they make one up, so it takes more to doubt one that is ticked.
MISSING_CHANCE, EXTRA_CHANCE, LEAST_EXAMPLES = 0.8, 0.01, 10


class TagReview:
    def __init__(self, found: Guessed, space: np.ndarray, tasks: np.ndarray, captions: Mapping[int, str]) -> None:
        """`tasks` has one for each of the rows, and `captions` one for each label."""
        self._found, self._space, self._tasks, self._captions = found, space, tasks, captions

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
        slots, gaps = nearest(self._space, self._space[np.append(chosen, self._found.answered)], 1)
        slots[chosen], order = -1, np.argsort(gaps[:, 0], kind="stable")
        return {task: self._tasks[order[slots[order, 0] == slot]].tolist() for slot, task in enumerate(known)}

    def reasons(self, task: int, answered: Iterable[int], n_nearest: int) -> Reasons | None:
        if (row := self._rows.get(task)) is None:
            return None
        others = np.array([self._rows[each] for each in answered if each in self._rows and each != task], np.intp)
        order = np.argsort(-self._space[others] @ self._space[row], kind="stable")[:n_nearest]
        return Reasons(float(self._novelty[row]), None, False, self._tasks[others[order]].tolist())

    def suspects(self) -> list[Suspect]:
        """One for each task, about its most doubtful tag."""
        found = self._found
        source = found.source.part(np.isin(found.source.rows, found.answered))
        chances = found.decided.chances[source.rows]
        missing = source.known & ~source.ticked & (chances > MISSING_CHANCE)
        extra = source.ticked & (chances < EXTRA_CHANCE) & (source.ticked.sum(axis=0) >= LEAST_EXAMPLES)
        scores = missing * chances + (extra & found.decided.asked[source.rows]) * MISSING_CHANCE * (1 - chances)
        best, columns = scores.max(axis=1), scores.argmax(axis=1)
        return [
            Suspect(
                task := int(self._tasks[source.rows[each]]),
                self._captions[task],
                claim_of(found.tags[columns[each]], bool(missing[each, columns[each]])),
                float(best[each]),
            )
            for each in np.argsort(-best, kind="stable")[: np.count_nonzero(best)]
        ]

    def novel_groups(self) -> list[list[int]]:
        """An image like no other may well have known tags, or none."""
        return []

    @cached_property
    def _rows(self) -> dict[int, int]:
        return {task: row for row, task in enumerate(self._tasks.tolist())}

    @cached_property
    def _novelty(self) -> np.ndarray:
        return novelty(self._space, self._found.answered)
