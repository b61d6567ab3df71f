"""A map of the pool in two dimensions."""

from weakref import WeakKeyDictionary, finalize

import numpy as np

from rsel_backend.core.pool.geometry import nearest, normalise
from rsel_backend.core.pool.pool import Pool

# t-SNE places this many rows, and each of the others goes among its nearest of those.
N_LANDMARKS = 2_500
N_NEAREST_LANDMARKS = 5
LEAST_ROWS = 8

_layouts: WeakKeyDictionary[Pool, np.ndarray] = WeakKeyDictionary()
_by_identity: dict[int, np.ndarray] = {}


def layout(pool: Pool) -> np.ndarray:
    """Return the (n, 2) position of each row on the map."""
    if pool not in _layouts:
        # Smoothed features alone would draw each class as a thread.
        _layouts[pool] = _place(normalise(pool.smoothed + pool.adapted), np.random.default_rng(0))
    return _layouts[pool]


def layout_of(points: np.ndarray) -> np.ndarray:
    """Return the map of features that have no pool. It is cached for as long as that very array lives."""
    if id(points) not in _by_identity:
        _by_identity[id(points)] = _place(points, np.random.default_rng(0))
        finalize(points, _by_identity.pop, id(points), None)
    return _by_identity[id(points)]


def _place(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if len(points) < LEAST_ROWS or points.shape[1] < 2 or np.allclose(points, points[0]):
        return np.column_stack([points[:, 0], rng.random(len(points))])
    from sklearn.manifold import TSNE  # slow to load, and only the dashboard needs it

    landmarks = rng.permutation(len(points))[:N_LANDMARKS]
    tsne = TSNE(perplexity=min(30, len(landmarks) / 4), max_iter=500, angle=0.7, random_state=0)
    fixed = tsne.fit_transform(points[landmarks])
    near, gaps = nearest(points, points[landmarks], N_NEAREST_LANDMARKS)
    # A landmark in another cluster would pull the row into the gap between the clusters, so it gets little weight.
    apart = np.linalg.norm(fixed[near] - fixed[near[:, :1]], axis=2)
    spacing = np.median(apart[:, 1:]) + 1e-6
    weights = np.exp(-np.square(apart / (3 * spacing))) / (gaps - gaps[:, :1] + 0.05)
    places = np.einsum("ij,ijk->ik", weights / weights.sum(axis=1, keepdims=True), fixed[near])
    places += 0.3 * spacing * rng.standard_normal(places.shape)
    places[landmarks] = fixed
    return places
