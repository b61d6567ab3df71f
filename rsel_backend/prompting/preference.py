"""Which of the model's three answers to a click a project wants: a part, an object or a group of them.

A linear ranker estimates each answer's IoU. It is fitted by ridge regression, whose prior is the model's own estimate.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

# The weights of the model's expected IoU, its stability, the distance from the usual area, and each answer's place.
PRIOR = (1.0, 0.0, 0.0, 0.0, 0.0, 0.0)
PRIOR_STRENGTH = 0.3
LEAST_SPREAD = 0.5  # of a class's log areas, since a few objects can be alike by chance
_STABILITY_OFFSET = 1.0  # in logits, as in SAM's own stability score


class Candidates(NamedTuple):
    """What the ranker knows of the answers to one click. Each array has a value for each answer."""

    expected_ious: np.ndarray
    stabilities: np.ndarray  # how little the mask changes with its threshold
    areas: np.ndarray  # as fractions of the image

    @classmethod
    def of(cls, logits: np.ndarray, expected_ious: np.ndarray) -> Self:
        offsets = _STABILITY_OFFSET, 0, -_STABILITY_OFFSET
        least, area, most = (np.count_nonzero(logits > each, axis=(1, 2)) for each in offsets)
        return cls(expected_ious, least / np.maximum(most, 1), area / logits[0].size)


class Trial(NamedTuple):
    """A simulated click on a labelled object."""

    label: str
    candidates: Candidates
    ious: np.ndarray  # of each answer with the object


class UsualArea(NamedTuple):
    label: str
    mean: float  # of the logarithms of its objects' areas
    spread: float


class Preference(NamedTuple):
    """With nothing learnt, it takes the answer of which the model expects most."""

    weights: tuple[float, ...] = PRIOR
    usual: tuple[UsualArea, ...] = ()

    @classmethod
    def fit(cls, trials: Sequence[Trial], areas: Sequence[tuple[str, float]]) -> Self:
        """`areas` has the class and area of every labelled object, whether or not it was clicked."""
        if not trials:
            return cls()
        logs = defaultdict(list)
        for label, area in areas:
            logs[label].append(np.log(area))
        usual = (UsualArea(name, float(np.mean(each)), _spread(each)) for name, each in sorted(logs.items()))
        unfitted = cls(PRIOR, tuple(usual))
        features = np.array([unfitted._features(each.candidates, each.label) for each in trials])
        misses = np.array([each.ious for each in trials]) - features @ PRIOR
        # Only the differences among the answers to one click decide which is taken.
        features = (features - features.mean(axis=1, keepdims=True)).reshape(-1, len(PRIOR))
        change = np.linalg.solve(
            features.T @ features + PRIOR_STRENGTH * np.eye(len(PRIOR)), features.T @ misses.ravel()
        )
        return unfitted._replace(weights=tuple((PRIOR + change).tolist()))

    def choose(self, candidates: Candidates, label: str) -> int:
        """Return the place of the best answer. An empty one is taken only if all are."""
        return int(np.where(candidates.areas > 0, self._features(candidates, label) @ self.weights, -np.inf).argmax())

    def _features(self, candidates: Candidates, label: str) -> np.ndarray:
        strangeness = np.zeros(len(candidates.areas))
        if usual := next((each for each in self.usual if each.label == label), None):
            deviations = (np.log(np.maximum(candidates.areas, 1e-6)) - usual.mean) / usual.spread
            strangeness = 1 - np.exp(-(deviations**2) / 4)
        return np.column_stack([candidates.expected_ious, candidates.stabilities, strangeness, np.eye(3)])


def _spread(logs: Sequence[float]) -> float:
    """The standard deviation, as if there were two more objects that lay 1 from the mean."""
    return max(float(np.sqrt((len(logs) * np.var(logs) + 2) / (len(logs) + 1))), LEAST_SPREAD)
