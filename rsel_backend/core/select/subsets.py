"""Choose once, with no annotator: a film's key segments, or a smaller training set."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from rsel_backend.core.checks import as_features, check_picks
from rsel_backend.core.pool.geometry import blocks, normalise
from rsel_backend.core.select.facility import Problem, search
from rsel_backend.core.select.ipm import ipm_picks

SubsetSelector = Literal["joint", "ipm"]

MARGIN = 0.5
# Rows whose cosine is above this count as one sight when a film's rows are weighted.
SAME_SIGHT = 0.6
DENSITY_SAMPLE = 5_000


def key_rows(features: np.ndarray, k: int, selector: SubsetSelector, seed: int = 0) -> np.ndarray:
    """`k` of a film's segments, in time order.

    The search would spend its picks on the long scenes, so a segment counts for less the more that are like it.
    """
    points, rng = _prepared(as_features(features), selector), np.random.default_rng(seed)
    if selector == "ipm":
        return np.sort(_choose(points, k, selector, rng))
    sample = points[rng.permutation(len(points))[:DENSITY_SAMPLE]]
    alike = [
        np.maximum(points[block] @ sample.T - SAME_SIGHT, 0).sum(axis=1) for block in blocks(len(points), len(sample))
    ]
    return np.sort(_choose(points, k, selector, rng, 1 / (np.concatenate(alike) + 1)))


def reduced_classes(
    features: np.ndarray, labels: np.ndarray, counts: dict[str, int], selector: SubsetSelector, seed: int = 0
) -> Iterator[np.ndarray]:
    """For each class in `counts`, that many of its rows, or all that it has."""
    points = _prepared(as_features(features), selector)
    for label, k in counts.items():
        rows = np.flatnonzero(labels == label)
        yield rows[_choose(points[rows], k, selector, np.random.default_rng(seed))]


def _prepared(features: np.ndarray, selector: SubsetSelector) -> np.ndarray:
    """Of unit length. IPM spends its first pick on what all rows share, and the search does better without that."""
    return normalise(features if selector == "ipm" else features - features.mean(axis=0))


def _choose(
    points: np.ndarray, k: int, selector: SubsetSelector, rng: np.random.Generator, weights: np.ndarray | None = None
) -> np.ndarray:
    if k >= len(points):
        return np.arange(len(points))
    check_picks(k)
    if selector == "ipm":
        return ipm_picks(points, k, np.empty(0, np.intp))
    return search(Problem(points, margin=MARGIN, weights=weights), k, rng)[0]
