"""Choose the rows to compare: few enough to be quick, and independent of each other.

Ten shots of one thing would pass for a group of ten new things, so a group of related rows counts once. A random
member stands for it, whether that is an arrival or not. Preferring either side would make the sides differ.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from rsel_backend.core.learn.duplicates import NEAR
from rsel_backend.core.pool.neighbours import Neighbours

MOST_PROVEN, MOST_ARRIVALS = 3_000, 1_000
# Near-duplicates must also be this much nearer than rows usually are to their tenth neighbour. Otherwise a tight class
# would count as one image.
NEAR_SHARE = 0.5


def comparable_rows(is_new: np.ndarray, related: Iterable[Sequence[int]], rng: np.random.Generator) -> np.ndarray:
    """Return a random sample of each side, in rising order. The groups of `related` rows may overlap."""
    links = np.array([(group[0], row) for group in related for row in group[1:]], np.intp).reshape(-1, 2)
    rows = rng.permutation(_one_of_each(len(is_new), links[:, 0], links[:, 1], rng))
    return np.sort(np.append(rows[~is_new[rows]][:MOST_PROVEN], rows[is_new[rows]][:MOST_ARRIVALS]))


def distinct_rows(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return one row of each chain of near-duplicates. The `points` are centred, and have unit length."""
    neighbours, gaps = Neighbours.of(points)
    rows, places = np.nonzero(gaps <= min(np.sqrt(2 - 2 * NEAR), NEAR_SHARE * np.median(gaps[:, -1])))
    return _one_of_each(len(points), rows, neighbours[rows, places], rng)


def _one_of_each(n_rows: int, first: np.ndarray, second: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Link each row of `first` to that of `second`, and return a random row of each connected component."""
    graph = coo_array((np.ones(len(first)), (first, second)), (n_rows, n_rows))
    components, order = connected_components(graph, directed=False)[1], rng.permutation(n_rows)
    return np.sort(order[np.unique(components[order], return_index=True)[1]])
