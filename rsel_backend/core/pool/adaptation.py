"""Adapt pretrained features to one pool, with no labels.

Neighbours mostly share a class, so what differs between them is mostly noise, such as pose or stroke width.
We keep the directions that vary much across the pool and little between neighbours, as in locality preserving
projections (He and Niyogi, 2003). Neighbours found in that space are better, so it is done again.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh
from sklearn.utils.extmath import randomized_svd

from rsel_backend.core.pool.geometry import blocks, normalise
from rsel_backend.core.pool.graph import neighbour_graph
from rsel_backend.core.pool.neighbours import Neighbours

SAMPLE_SIZE = 6_000
INPUT_DIMENSIONS = 768
OUTPUT_DIMENSIONS = 160
SHRINKAGE = 0.2


@dataclass(frozen=True)
class Adaptation:
    centre: np.ndarray  # (d,)
    projection: np.ndarray  # (d, adapted dimensions)

    @classmethod
    def fit(cls, sample: np.ndarray, n_passes: int) -> "Adaptation":
        centre = sample.mean(axis=0, dtype=np.float64).astype(np.float32)
        points = normalise(sample - centre)
        if points.shape[1] > INPUT_DIMENSIONS:
            basis = randomized_svd(points, min(INPUT_DIMENSIONS, len(points)), n_iter=2, random_state=0)[2].T
        else:
            basis = np.eye(points.shape[1], dtype=np.float32)
        points = points @ basis
        total = (points.T @ points).astype(np.float64) / len(points)
        if not total.any() or not n_passes:
            return cls(centre, basis)
        # The first neighbours come from half-whitened features, so that no one direction decides them.
        variances, axes = np.linalg.eigh(total)
        projection = axes * (np.maximum(variances, 0) + 0.1 * variances.mean()) ** -0.25
        for _ in range(n_passes):
            graph = neighbour_graph(Neighbours.of(normalise(points @ projection.astype(np.float32))))
            local = total - points.T @ (graph @ points) / len(points)
            projection = _steady_directions(total, (local + local.T) / 2, len(points))
        return cls(centre, (basis @ projection).astype(np.float32))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Map (n, d) features to adapted ones of unit length."""
        adapted = np.empty((len(features), self.projection.shape[1]), np.float32)
        for block in blocks(*features.shape):
            adapted[block] = normalise(normalise(features[block] - self.centre) @ self.projection)
        return adapted


def _steady_directions(total: np.ndarray, local: np.ndarray, n_rows: int) -> np.ndarray:
    """Return the directions with the highest ratio of `total` scatter to `local` scatter."""
    size = len(total)
    # With few rows for each dimension, some directions look steady by chance.
    shrinkage = SHRINKAGE + (size / n_rows) ** 2
    local = local + (shrinkage * np.trace(local) + 1e-4 * np.trace(total)) / size * np.eye(size)
    ratios, directions = eigh(total, local, subset_by_index=(max(0, size - OUTPUT_DIMENSIONS), size - 1))
    # Damp the strongest a little: they tell the large classes apart, and would drown the small.
    return directions * np.maximum(ratios, 1e-2) ** -0.1
