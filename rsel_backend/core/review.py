"""What a lead may want to look into after a round: why a row has its pre-label, and what seems amiss."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rsel_backend.core.learn.model import Model
from rsel_backend.core.learn.novelty import usual_novelty
from rsel_backend.core.learn.suspects import held_out_probabilities
from rsel_backend.core.pool.copies import copies
from rsel_backend.core.pool.geometry import nearest
from rsel_backend.core.pool.layout import layout
from rsel_backend.core.pool.pool import Pool

# How far above the usual a row's novelty must be to count towards a new group.
NOVEL_EXCESS = 0.25
GROUP_COSINE, LEAST_GROUP, MAX_GROUP_SEEDS = 0.5, 4, 30


@dataclass(frozen=True)
class Prelabels:
    """One entry for each row. A row with no pre-label has None, confidence 0 and novelty 1, and stands for itself."""

    labels: np.ndarray  # a labelled row keeps its own
    confidence: np.ndarray  # the chance that the label is right
    novelty: np.ndarray  # from 0 to 1; higher is less like any known class
    representative: np.ndarray  # the row that stands for this one
    overruled: np.ndarray  # whether the label differs from the representative's


class Suspect(NamedTuple):
    row: int
    likelier: str  # the class that the other labels give it
    score: float  # that class's probability less the given one's; above 0, the label is in doubt


class Review:
    """A still picture of a campaign, which stays valid while the campaign moves on. Each part is made on first use."""

    def __init__(
        self,
        prelabels: Prelabels,
        spread: float,
        model: Model,
        rows: np.ndarray,
        classes: list[str],
        plain: Pool | None = None,
    ) -> None:
        """`classes` have a label. `plain` is the pool as the first encoder sees it, if the model's is not that."""
        self.prelabels, self._model, self.rows, self.classes = prelabels, model, rows, classes
        self.spread, self._plain = spread, plain or model.pool

    def probabilities(self, rows: range) -> np.ndarray:
        """(rows, classes), for rows that follow one another."""
        start = np.searchsorted(self.rows, rows.start)
        return self._model.beliefs.probabilities[start : start + len(rows)]

    def places(self) -> np.ndarray:
        """(n, 2): where each of `rows` lies on a map. It stays the same from round to round."""
        return layout(self._model.pool)

    def nearest_labelled(self, row: int, k: int) -> np.ndarray:
        position, space = np.searchsorted(self.rows, row), self._model.space
        others = self._model.source.rows[self._model.source.rows != position]
        return (
            self.rows[others[nearest(space[[position]], space[others], min(k, len(others)))[0][0]]]
            if len(others)
            else others
        )

    def members(self, picks: list[int]) -> list[np.ndarray]:
        """The rows that each pick would stand for once labelled, nearest first."""
        if not picks:
            return []
        chosen, space = np.searchsorted(self.rows, picks), self._model.space
        slots, gaps = nearest(space, space[np.append(chosen, self._model.source.rows)], 1)
        slots[chosen], order = -1, np.argsort(gaps[:, 0], kind="stable")
        return [self.rows[order[slots[order, 0] == slot]] for slot in range(len(picks))]

    @cached_property
    def suspects(self) -> list[Suspect]:
        """Every label that the others can speak to, the most doubtful first."""
        model, (rows, classes) = self._model, self._model.source
        if model.source.n_classes < 2:
            return []
        # Features that were tuned on a wrong label would bear it out.
        table = held_out_probabilities(
            self._plain if len(model.trained) else model.pool, model.source, np.random.default_rng(0)
        )
        given = table[np.arange(len(rows)), classes].copy()
        table[np.arange(len(rows)), classes] = -1
        scores = table.max(axis=1) - given
        return [
            Suspect(int(self.rows[rows[each]]), self.classes[table[each].argmax()], float(scores[each]))
            for each in np.argsort(-scores, kind="stable")
            if np.isfinite(scores[each])
        ]

    @cached_property
    def novel_groups(self) -> list[np.ndarray]:
        """Rows that are like each other and like no labelled class, the strangest first."""
        model = self._model
        if not len(model.source.rows):
            return []
        excess = model.novelty - usual_novelty(model.novelty, model.source)
        excess[model.source.rows] = 0
        left = np.flatnonzero(excess > NOVEL_EXCESS)
        left, groups = left[np.argsort(-excess[left], kind="stable")], []
        for _ in range(MAX_GROUP_SEEDS):
            if not len(left):
                break
            alike = model.pool.smoothed[left] @ model.pool.smoothed[left[0]] > GROUP_COSINE
            alike[0] = True
            if alike.sum() >= LEAST_GROUP:
                groups.append(self.rows[left[alike]])
            left = left[~alike]
        return groups

    @cached_property
    def duplicates(self) -> list[np.ndarray]:
        """Groups of rows that are all but the same, largest first."""
        return [self.rows[group] for group in copies(self._plain)]
