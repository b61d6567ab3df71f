"""Algorithm 1 of Wang et al. as printed, kept to compare with the faster search in `core.swaps`."""

import numpy as np

from rsel_backend.core.pool.geometry import distances
from rsel_backend.core.select.facility import Problem
from rsel_backend.core.select.matching import match


def best_swap_search(problem: Problem, k: int, rng: np.random.Generator) -> tuple[np.ndarray, int]:
    """Solve problem (8) or (11) for a `k` of at least 2. Return the target rows and the number of swaps.

    Each representative in turn gives way to the candidate that lowers the cost most.
    """
    n_rows = len(problem.target)
    table = distances(problem.target, problem.target)
    class_costs = problem.class_costs(np.arange(n_rows))
    sizes = np.zeros(0) if problem.classes is None else np.bincount(problem.classes)
    chosen = rng.choice(n_rows, k, replace=False)
    n_swaps = slot = unchanged = 0
    while unchanged < k:
        others = np.delete(chosen, slot)
        costs = np.minimum(table, table[others].min(axis=0)).sum(axis=1, dtype=np.float64)
        costs += _hinges(table, others, np.full(n_rows, problem.margin))
        costs += _hinges(class_costs, others, sizes * problem.margin)
        costs += [match(class_costs[np.append(others, row)].T)[1] for row in range(n_rows)]
        costs[others] = np.inf
        best = costs.argmin()
        if costs[best] < costs[chosen[slot]] * (1 - 1e-9):
            chosen[slot], n_swaps, unchanged = best, n_swaps + 1, 0
        slot, unchanged = (slot + 1) % k, unchanged + 1
    return chosen, n_swaps


def _hinges(table: np.ndarray, others: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """Equation (10) for each candidate that could join `others`, from a table of (candidates, clients)."""
    ranked = np.sort(np.vstack([table[others], np.full(table.shape[1], np.inf)]), axis=0)
    close = ranked[0] < margins  # no other client can have two representatives within its margin
    second = np.clip(table[:, close], ranked[0, close], ranked[1, close])
    return np.maximum(margins[close] - second, 0).sum(axis=1)
