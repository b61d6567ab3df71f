"""Dissimilarity-based sparse subset selection (Elhamifar, Sapiro and Sastry, TPAMI 2016).

    minimise  sum(D * Z) + lambda * (the sum of the largest entries of Z's rows)

where D holds the distances and each column of Z is a probability vector. This is the paper's p = infinity,
the one that tends to give assignments of 0 or 1.
"""

import numpy as np
from numba import njit

from rsel_backend.core.pool.geometry import distances

MAX_SOLVES = 6


def ds3(features: np.ndarray, k: int, *, rho: float = 0.05, max_steps: int = 300) -> np.ndarray:
    """Search for the lambda that opens `k` representatives, and return the `k` rows that serve the most.

    `rho` is ADMM's penalty, for distances scaled to at most 1, and `max_steps` bounds each solve.
    """
    table = distances(features, features)
    table /= max(table.max(), 1e-30)
    solver = Ds3Solver(table, rho)
    penalty, low, high = _first_guess(table, k), 0.0, np.inf
    for _ in range(MAX_SOLVES):
        shares = solver.solve(penalty, max_steps)
        n_open = shares.max(axis=1).sum()
        if abs(n_open - k) < 0.5:
            break
        low, high = (penalty, high) if n_open > k else (low, penalty)
        penalty = np.sqrt(low * high) if low > 0 and high < np.inf else penalty * (1.5 if n_open > k else 1 / 1.5)
    return np.argsort(-shares.sum(axis=1), kind="stable")[:k]


class Ds3Solver:
    """ADMM on a float32 table of (candidates, clients). Each solve starts where the last one ended."""

    def __init__(self, table: np.ndarray, rho: float) -> None:
        self._costs, self._rho = np.ascontiguousarray(table.T / np.float32(rho)), rho
        self._shares = np.full(table.shape, 1 / len(table), np.float32)
        self._dual = np.zeros(table.shape, np.float32)
        self._row_levels, self._column_levels = np.zeros(table.shape[0]), np.zeros(table.shape[1])

    def solve(self, penalty: float, max_steps: int, tolerance: float = 1e-3) -> np.ndarray:
        """Return Z."""
        for _ in range(max_steps):
            # The proximal step of a row's largest entry cuts the row's top off.
            sparse = self._shares - self._dual
            _update_levels(np.abs(sparse), penalty / self._rho, self._row_levels)
            caps = np.maximum(self._row_levels, 0).astype(np.float32)[:, None]
            np.clip(sparse, -caps, caps, out=sparse)
            columns = np.subtract((sparse + self._dual).T, self._costs, order="C")
            _update_levels(columns, 1.0, self._column_levels)
            columns -= self._column_levels.astype(np.float32)[:, None]
            previous, self._shares = self._shares, np.maximum(columns.T, 0, order="C")
            sparse -= self._shares
            self._dual += sparse
            if np.abs(sparse).max() < tolerance and np.abs(self._shares - previous).max() < tolerance:
                break
        return self._shares


def _first_guess(table: np.ndarray, k: int) -> float:
    """Lambda is the price of a representative: about what a greedy search gains from one more after `k`."""
    served = table[table.sum(axis=1).argmin()]
    for _ in range(k):
        gains = np.maximum(served - table, 0).sum(axis=1)
        served = np.minimum(served, table[gains.argmax()])
    return max(float(gains.max()), 1e-3)


@njit(cache=True, fastmath=True)
def _update_levels(rows: np.ndarray, total: float, levels: np.ndarray) -> None:
    """For each row, find the level above which its entries sum to `total`, by Newton steps from the last level."""
    for i in range(len(rows)):
        level, last_count = np.float32(levels[i]), -1
        for _ in range(50):
            count, excess = 0, np.float32(0)
            for j in range(rows.shape[1]):
                count += rows[i, j] > level
                excess += max(rows[i, j] - level, np.float32(0))
            if count == last_count:
                break
            level = np.float32(level + (excess - total) / count if count else rows[i].max() - total)
            last_count = count
        levels[i] = level
