"""The neighbour graph, and spreading values over it."""

import numpy as np
from numba import njit
from scipy import sparse

from rsel_backend.core.pool.neighbours import Neighbours
from rsel_backend.core.pool.threads import in_parts

SHARPNESS = 3
N_STEPS = 10


def neighbour_graph(neighbours: Neighbours) -> sparse.csr_array:
    """Return the symmetric, degree-normalised (n, n) adjacency matrix, with Gaussian weights."""
    rows, gaps = neighbours
    weights = np.exp(-SHARPNESS * gaps**2 / np.maximum(gaps[:, -1:] ** 2, 1e-6))
    weights[rows == np.arange(len(rows))[:, None]] = 0
    starts = np.arange(0, rows.size + 1, rows.shape[1], np.int32)
    graph = sparse.csr_array((weights.ravel(), rows.ravel(), starts), shape=(len(rows), len(rows)))
    graph = graph + graph.T
    scale = sparse.diags_array(1 / np.sqrt(np.maximum(graph.sum(axis=1), 1e-12)))
    return (scale @ graph @ scale).tocsr().astype(np.float32)


def diffuse(graph: sparse.csr_array, values: np.ndarray, reach: float) -> np.ndarray:
    """Iterate `F <- reach * A F + (1 - reach) * values`, until further steps would add little."""
    values = spread = np.ascontiguousarray(values, np.float32)
    buffers = np.empty_like(values), np.empty_like(values)
    for step in range(N_STEPS):
        if reach**step < 0.03:
            break
        arrays = graph.indptr, graph.indices, graph.data, values, spread, buffers[step % 2]
        in_parts(_step, len(values), graph.nnz * values.shape[1], np.float32(reach), *arrays)
        spread = buffers[step % 2]
    return spread


@njit(cache=True, nogil=True, fastmath=True)
def _step(
    start: int,
    stop: int,
    reach: np.float32,
    starts: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
) -> None:
    for row in range(start, stop):
        total, own = after[row], values[row]
        for i in range(len(total)):
            total[i] = (np.float32(1) - reach) * own[i]
        for edge in range(starts[row], starts[row + 1]):
            weight, other = reach * weights[edge], before[columns[edge]]
            for i in range(len(total)):
                total[i] += weight * other[i]
