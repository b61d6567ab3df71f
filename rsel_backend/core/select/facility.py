"""The facility-location problems (6), (8) and (11) of Wang et al., on fixed features."""

from dataclasses import dataclass

import numpy as np

from rsel_backend.core.pool.geometry import blocks, distances, nearest, squared_norms
from rsel_backend.core.select.matching import match
from rsel_backend.core.select.swaps import Clients, swap_search

# Up to this many targets, every one is a candidate and no single swap improves the result.
SMALL_POOL = 4_000
SAMPLED_CANDIDATES = 1_500
SAMPLED_CLIENTS = 20_000
CANDIDATES_PER_CLUSTER = 12


@dataclass(frozen=True)
class Problem:
    """Choose representatives among `target`.

    With `source` alone, each source item is one more client: problem (6). With `classes` too, each class
    is a client that needs a representative of its own: problem (8), or (11) when `margin` is positive.
    `weights` and `opened` are our additions.
    """

    target: np.ndarray  # (n, d)
    source: np.ndarray | None = None  # (m, d)
    classes: np.ndarray | None = None  # (m,), numbered from 0 with no gaps
    margin: float = 0.0
    weights: np.ndarray | None = None  # (n,): scales each target's cost
    opened: np.ndarray | None = None  # (f, d): facilities that are already open, and free

    def class_costs(self, rows: np.ndarray) -> np.ndarray:
        """Return the costs of equation (7), of shape (rows, classes)."""
        if self.source is None or self.classes is None:
            return np.empty((len(rows), 0))
        order = np.argsort(self.classes, kind="stable")
        source, starts = self.source[order], np.flatnonzero(np.diff(self.classes[order], prepend=-1))
        return np.concatenate(
            [
                np.add.reduceat(distances(self.target[rows[block]], source), starts, axis=1, dtype=np.float64)
                for block in blocks(len(rows), len(source))
            ]
        )


@dataclass(frozen=True)
class Solution:
    representatives: np.ndarray  # (k,) target rows
    slots: np.ndarray  # (n, 2): each target's two nearest representatives, as positions in the above; -1 for none
    gaps: np.ndarray  # (n, 2): the distances to those
    class_costs: np.ndarray  # (classes, k)
    class_slots: np.ndarray  # (classes,): the position of each class's representative
    cost: float


def search(
    problem: Problem, k: int, rng: np.random.Generator, start: np.ndarray | None = None
) -> tuple[np.ndarray, int]:
    """Return `k` target rows and the number of swaps it took, from `start` or from random rows."""
    n_rows = len(problem.target)
    chosen = rng.choice(n_rows, k, replace=False) if start is None else start
    if n_rows <= SMALL_POOL:
        return _search_among(problem, np.arange(n_rows), rng.permutation(n_rows), chosen)
    served = np.sort(rng.choice(n_rows, min(n_rows, SAMPLED_CLIENTS), replace=False))
    sampled = rng.choice(served, SAMPLED_CANDIDATES, replace=False)
    chosen, coarse_swaps = _search_among(problem, served, sampled, chosen)
    chosen, fine_swaps = _search_among(problem, served, _central_members(problem, served, chosen), chosen)
    return chosen, coarse_swaps + fine_swaps


def evaluate(problem: Problem, representatives: np.ndarray) -> Solution:
    """Assign the clients and compute the paper's objective, which has no weights or open facilities."""
    points = problem.target[representatives]
    slots, gaps = _two_nearest(problem.target, points)
    # Among duplicates, a representative still stands for itself.
    own = np.arange(len(points))
    tied = slots[representatives, 0] != own
    slots[representatives[tied]] = np.column_stack([own[tied], slots[representatives[tied], 0]])
    cost = _clients_cost(gaps, problem.margin)
    if problem.source is not None and problem.classes is None:
        cost += _clients_cost(_two_nearest(problem.source, points)[1], problem.margin)
    class_costs = problem.class_costs(representatives).T
    class_slots, matched_cost = match(class_costs)
    if problem.classes is not None and len(points) > 1:
        second = np.partition(class_costs, 1, axis=1)[:, 1]
        cost += np.maximum(np.bincount(problem.classes) * problem.margin - second, 0).sum()  # equation (10), classes
    return Solution(representatives, slots, gaps, class_costs, class_slots, float(cost + matched_cost))


def _clients_cost(gaps: np.ndarray, margin: float) -> float:
    """Return the serving cost of equation (3) plus the target's hinge of equation (10)."""
    return float(gaps[:, 0].sum() + np.maximum(margin - gaps[:, 1], 0).sum())


def _two_nearest(clients: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the two nearest points, and measure them by differences, since dot products lose distances near zero."""
    slots, _ = nearest(clients, points, 2)
    gaps = np.full(slots.shape, np.inf)
    for block in blocks(len(clients), 16 * clients.shape[1]):
        for place in range(min(2, len(points))):
            gaps[block, place] = np.sqrt(squared_norms(clients[block] - points[slots[block, place]]))
    return slots, gaps


def _search_among(
    problem: Problem, served: np.ndarray, candidates: np.ndarray, start: np.ndarray
) -> tuple[np.ndarray, int]:
    """Swap among `candidates`, with the targets `served` standing in for all of them."""
    candidates = np.concatenate([start, candidates[~np.isin(candidates, start)]])
    points = problem.target[served]
    weights = np.ones(len(served)) if problem.weights is None else problem.weights[served].astype(np.float64)
    weights *= len(problem.target) / len(served)
    if problem.source is not None and problem.classes is None:
        points, weights = np.concatenate([points, problem.source]), np.append(weights, np.ones(len(problem.source)))
    table = distances(problem.target[candidates], points)
    opened: np.ndarray = np.full((len(points), 3), np.inf, np.float32)
    if problem.opened is not None:
        opened = nearest(points, problem.opened, 3)[1]
    class_costs, serving, hinge = problem.class_costs(candidates), weights, weights
    if problem.classes is not None:
        # A class's hinge is that of a client at its mean distance, weighing as much as its items.
        sizes = np.bincount(problem.classes)
        table = np.concatenate([table, class_costs / sizes], axis=1, dtype=np.float32)
        opened = np.concatenate([opened, np.full((len(sizes), 3), np.inf, np.float32)])
        serving, hinge = np.append(weights, np.zeros(len(sizes))), np.append(weights, sizes)
    # A facility beyond every candidate stands in for a missing one, and keeps the sums finite.
    beyond = np.float32(2 * max(float(table.max()), problem.margin) + 1e-30)
    clients = Clients(serving, hinge, float(problem.margin), np.minimum(opened, beyond))
    chosen, n_swaps = swap_search(table, clients, class_costs, np.arange(len(start)))
    return candidates[chosen], n_swaps


def _central_members(problem: Problem, served: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Return the targets nearest each cluster's mean, where its best representative most likely is."""
    points = problem.target[served]
    facilities = problem.target[chosen]
    if problem.opened is not None:
        facilities = np.concatenate([facilities, problem.opened])
    slots = nearest(points, facilities, 1)[0][:, 0]
    weights = np.ones(len(served)) if problem.weights is None else problem.weights[served] + 1e-9
    means = facilities[: len(chosen)].copy()
    for slot in np.unique(slots[slots < len(chosen)]):
        means[slot] = np.average(points[slots == slot], axis=0, weights=weights[slots == slot])
    per_cluster = max(1, min(CANDIDATES_PER_CLUSTER, SAMPLED_CANDIDATES // len(chosen)))
    return np.unique(nearest(means, problem.target, per_cluster)[0])
