"""Find each row's nearest rows: exactly where that is affordable, and otherwise with an HNSW index."""

from typing import NamedTuple

import numpy as np
from usearch.index import Index

from rsel_backend.core.pool.geometry import blocks, nearest, squared_norms
from rsel_backend.device import device, or_cpu
from rsel_backend.progress import tracked

N_NEIGHBOURS = 10
# An exact search for this many rows costs about as much as building the index, whatever the pool's size.
EXACT_QUERIES = 30_000
CONNECTIVITY, BUILD_BREADTH, SEARCH_BREADTH = 16, 64, 48
# The index holds rounded vectors, so more are fetched than are needed, and ranked by their true distance.
N_CANDIDATES = 16
# A smaller search is over before a GPU has started.
LEAST_DEVICE_PAIRS = 20_000**2
# A GPU's exact search is far quicker, but it too grows with the square of the pool.
EXACT_DEVICE_QUERIES = 500_000
DEVICE_CELLS = 1 << 27
LEAST_ROWS_FOR_PROGRESS = 200_000


class Neighbours(NamedTuple):
    """Arrays of shape (n, k + 1), nearest first. A row is usually its own first neighbour."""

    rows: np.ndarray
    gaps: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray) -> "Neighbours":
        # In a tiny pool, ten neighbours would reach across classes.
        k = min(N_NEIGHBOURS, max(1, len(points) // 8), len(points) - 1)
        return cls(*_search(points, points, k + 1))

    def updated(self, points: np.ndarray, kept: np.ndarray) -> "Neighbours":
        """Return the neighbours of `points`, which are the old rows `kept` followed by new rows.

        Only new rows, and those that lost a neighbour, are searched for. The graph joins both ways, so that links
        old rows to new ones too.
        """
        moved_to = np.full(len(self.rows), -1, np.int32)
        moved_to[kept] = np.arange(len(kept))
        room = ((0, len(points) - len(kept)), (0, 0))
        rows, gaps = np.pad(moved_to[self.rows[kept]], room, constant_values=-1), np.pad(self.gaps[kept], room)
        stale = np.flatnonzero((rows < 0).any(axis=1))
        rows[stale], gaps[stale] = _search(points[stale], points, rows.shape[1])
        return Neighbours(rows, gaps)


def _search(queries: np.ndarray, points: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    def on_cpu() -> tuple[np.ndarray, np.ndarray]:
        return (nearest if len(queries) <= EXACT_QUERIES else approximate_nearest)(queries, points, k)

    if len(queries) * len(points) <= LEAST_DEVICE_PAIRS or len(queries) > EXACT_DEVICE_QUERIES:
        return on_cpu()
    return or_cpu(lambda: on_cpu() if device() == "cpu" else nearest_on_device(queries, points, k, device()))


def nearest_on_device(queries: np.ndarray, points: np.ndarray, k: int, where: str) -> tuple[np.ndarray, np.ndarray]:
    """Do what `nearest` does, on one of torch's devices."""
    import torch

    rows, squared = np.empty((len(queries), k), np.int32), np.empty((len(queries), k), np.float32)
    held, step = torch.from_numpy(points).to(where), max(1, DEVICE_CELLS // len(points))
    norms = held.square().sum(dim=1)
    for start in range(0, len(queries), step):
        block = slice(start, start + step)
        found = torch.addmm(norms, torch.from_numpy(queries[block]).to(where), held.T, alpha=-2).topk(k, largest=False)
        squared[block], rows[block] = found.values.cpu().numpy(), found.indices.cpu().numpy()
    return rows, np.sqrt(np.maximum(squared + squared_norms(queries)[:, None], 0))


def approximate_nearest(queries: np.ndarray, points: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Approximate `nearest` with an HNSW index. The points must have unit length."""
    index = Index(
        ndim=points.shape[1],
        metric="cos",
        dtype="i8",
        connectivity=CONNECTIVITY,
        expansion_add=BUILD_BREADTH,
        expansion_search=SEARCH_BREADTH,
    )
    # On one thread the index comes out the same each time. Pools often come sorted by class, which would skew it.
    order = np.random.default_rng(0).permutation(len(points))
    shown = len(points) >= LEAST_ROWS_FOR_PROGRESS
    for block in tracked("Indexing the pool", blocks(*points.shape), shown=shown):
        index.add(order[block], _rounded(points[order[block]]), threads=1)
    rows, gaps = np.empty((len(queries), k), np.int32), np.empty((len(queries), k), np.float32)
    for block in tracked("Finding neighbours", blocks(len(queries), N_CANDIDATES * points.shape[1]), shown=shown):
        matches = index.search(_rounded(queries[block]), N_CANDIDATES)
        found, counts = np.atleast_2d(matches.keys), np.atleast_1d(getattr(matches, "counts", len(matches)))
        present = np.arange(found.shape[1]) < counts[:, None]
        found = np.where(present, found, 0).astype(np.int32)
        offsets = (points[found] - queries[block, None]).reshape(-1, points.shape[1])
        table = np.where(present, np.sqrt(squared_norms(offsets)).reshape(found.shape), 2)
        best = np.argsort(table, axis=1, kind="stable")[:, :k]
        rows[block], gaps[block] = np.take_along_axis(found, best, 1), np.take_along_axis(table, best, 1)
    return rows, gaps


def _rounded(points: np.ndarray) -> np.ndarray:
    """Quantise to eight bits. The cosine ignores length, so each row can use the whole range."""
    return np.rint(points * (127 / np.maximum(np.abs(points).max(axis=1, keepdims=True), 1e-12))).astype(np.int8)
