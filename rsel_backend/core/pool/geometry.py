"""Distances and nearest rows, in blocks of bounded size."""

from collections.abc import Iterator

import numpy as np
from numba import njit

BLOCK_CELLS = 1 << 22


def blocks(n_rows: int, n_columns: int) -> Iterator[slice]:
    """Return slices of the rows, each small enough for a temporary array with `n_columns` columns."""
    step = max(64, BLOCK_CELLS // max(n_columns, 1))
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def squared_norms(points: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", points, points)


def normalise(points: np.ndarray) -> np.ndarray:
    """Scale rows to unit length. Zero rows stay zero."""
    norms = np.sqrt(squared_norms(points))
    return points / np.where(norms > 0, norms, 1)[:, None]


def distances(queries: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the Euclidean distances, of shape (queries, points)."""
    table = queries @ points.T
    _products_to_distances(table, squared_norms(queries), squared_norms(points))
    return table


def nearest(queries: np.ndarray, points: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and distances of each query's `k` nearest points, nearest first, both of shape (queries, k).

    Ties go to the lower index. With fewer than `k` points, the rest is -1 at an infinite distance.
    """
    indices = np.full((len(queries), k), -1, np.int32)
    squared = np.full((len(queries), k), np.inf, np.float32)
    norms = squared_norms(points)
    for block in blocks(len(queries), len(points)):
        _keep_smallest(queries[block] @ points.T, norms, indices[block], squared[block])
    squared += squared_norms(queries)[:, None]
    return indices, np.sqrt(np.maximum(squared, 0))


@njit(cache=True, nogil=True, fastmath=True)
def _products_to_distances(table: np.ndarray, row_norms: np.ndarray, column_norms: np.ndarray) -> None:
    for i in range(table.shape[0]):
        for j in range(table.shape[1]):
            squared = row_norms[i] + column_norms[j] - table[i, j] - table[i, j]
            table[i, j] = np.sqrt(max(squared, np.float32(0)))


@njit(cache=True, nogil=True)
def _keep_smallest(products: np.ndarray, norms: np.ndarray, indices: np.ndarray, squared: np.ndarray) -> None:
    last = indices.shape[1] - 1
    for i in range(products.shape[0]):
        worst = squared[i, last]
        for j in range(products.shape[1]):
            value = norms[j] - products[i, j] - products[i, j]
            if value < worst:
                place = last
                while place > 0 and squared[i, place - 1] > value:
                    squared[i, place], indices[i, place] = squared[i, place - 1], indices[i, place - 1]
                    place -= 1
                squared[i, place], indices[i, place] = value, j
                worst = squared[i, last]
