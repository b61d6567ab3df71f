"""What a lead may want to look into after a round: why a row has its pre-label, and what seems amiss."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rsel_backend.core.learn.model import Model
from rsel_backend.core.learn.novelty import usual_novelty
from rsel_backend.core.learn.suspects import LEAST_ODDS, slip_odds
from rsel_backend.core.pool.geometry import nearest
from rsel_backend.core.pool.layout import layout
from rsel_backend.core.pool.pool import Pool

# How far above the usual a row's novelty must be to count towards a new group. All rows' novelty falls as labels
# come, a missing class's too, so between these two it goes by the usual.
LEAST_EXCESS, MOST_EXCESS = 0.1, 0.25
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
    score: float  # the odds of a slip, as a share from 0 to 1


class Witness(NamedTuple):
    """What labels are judged by. Features that were tuned on a wrong label would bear it out, so it has others."""

    model: Model
    rows: np.ndarray
    classes: list[str]
    pool: Callable[[], Pool]


class Review:
    """A still picture of a campaign, which stays valid while the campaign moves on. Each part is made on first use."""

    def __init__(
        self,
        prelabels: Prelabels,
        spread: float,
        model: Model,
        rows: np.ndarray,
        classes: list[str],
        witness: Witness | None = None,
    ) -> None:
        """`classes` have a label."""
        self.prelabels, self._model, self.rows, self.classes = prelabels, model, rows, classes
        self.spread, self.witness = spread, witness or Witness(model, rows, classes, lambda: model.pool)

    def probabilities(self, rows: range) -> np.ndarray:
        """(rows, classes), for rows that follow one another."""
        start = np.searchsorted(self.rows, rows.start)
        return self._model.beliefs.probabilities[start : start + len(rows)]

    def places(self) -> np.ndarray:
        """(n, 2): where each of `rows` lies on a map. It stays the same from round to round."""
        return layout(self._model.pool)

    def nearest(self, row: int, among: list[int], k: int) -> np.ndarray:
        others, space = np.array([each for each in among if each != row], np.intp), self._model.space
        if not len(others):
            return others
        own, places = np.searchsorted(self.rows, [row]), np.searchsorted(self.rows, others)
        return others[nearest(space[own], space[places], min(k, len(others)))[0][0]]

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
        """The most doubtful first."""
        model, rows, classes, pool = self.witness
        odds, likelier = slip_odds(pool(), model.source, model.guesses)
        return [
            Suspect(int(rows[model.source.rows[each]]), classes[likelier[each]], float(odds[each] / (1 + odds[each])))
            for each in np.argsort(-odds, kind="stable")
            if odds[each] > LEAST_ODDS
        ]

    @cached_property
    def novel_groups(self) -> list[np.ndarray]:
        """Rows that are like each other and like no labelled class, the largest and strangest first."""
        model = self._model
        if not len(model.source.rows):
            return []
        excess = model.novelty - (usual := usual_novelty(model.novelty, model.source))
        excess[model.source.rows] = 0
        left = np.flatnonzero(excess > np.clip(1.25 * usual, LEAST_EXCESS, MOST_EXCESS))
        left, groups = left[np.argsort(-excess[left], kind="stable")], []
        for _ in range(MAX_GROUP_SEEDS):
            if not len(left):
                break
            alike = model.pool.smoothed[left] @ model.pool.smoothed[left[0]] > GROUP_COSINE
            alike[0] = True
            if alike.sum() >= LEAST_GROUP:
                groups.append(left[alike])
            left = left[~alike]
        return [self.rows[each] for each in sorted(groups, key=lambda each: -np.square(excess[each]).sum())]
