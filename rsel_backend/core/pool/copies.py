"""Rows that are all but the same."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from rsel_backend.core.pool.geometry import blocks
from rsel_backend.core.pool.pool import Pool

# The cosine of two copies' centred features. Resizing and saving again leave it above this.
COPY_COSINE = 0.93


def copies(pool: Pool) -> list[np.ndarray]:
    """Groups of rows, largest first."""
    first, place = np.nonzero(pool.neighbours.gaps < 0.7)
    second = pool.neighbours.rows[first, place]
    alike = first != second
    for block in blocks(len(first), pool.features.shape[1]):
        left, right = pool.pretrained(first[block]), pool.pretrained(second[block])
        alike[block] &= np.square(left - right).sum(axis=1) < 2 - 2 * COPY_COSINE
    return sorted(_connected(first[alike], second[alike], len(pool.features)), key=len, reverse=True)


def _connected(first: np.ndarray, second: np.ndarray, n_rows: int) -> list[np.ndarray]:
    """The groups of two or more rows that the pairs join."""
    links = sparse.csr_array((np.ones(len(first), bool), (first, second)), shape=(n_rows, n_rows))
    parts = connected_components(links, directed=False)[1]
    grouped = np.flatnonzero(np.bincount(parts)[parts] > 1)
    grouped = grouped[np.argsort(parts[grouped], kind="stable")]
    return np.split(grouped, np.flatnonzero(np.diff(parts[grouped])) + 1) if len(grouped) else []
