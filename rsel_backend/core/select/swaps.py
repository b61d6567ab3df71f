"""Algorithm 1 of Wang et al.: local search by swapping a representative for a candidate.

The paper tries every candidate for one representative at a time. We try every representative for one
candidate at a time and take the first swap that gains, as FasterPAM does. Both stop only where no single
swap lowers the cost. Each client remembers its three nearest facilities, one more than FasterPAM because
of the hinge on the second, so one pass over the clients prices a candidate against all K removals.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from rsel_backend.core.select.matching import MatchingBound, match, matching_bound


class Clients(NamedTuple):
    """Client i costs `serving[i] * nearest + hinge[i] * max(0, margin - second nearest)`."""

    serving: np.ndarray  # (clients,)
    hinge: np.ndarray  # (clients,)
    margin: float
    opened: np.ndarray  # (clients, 3): distances to the nearest facilities that are always open; finite


class _Ranking(NamedTuple):
    gaps: np.ndarray  # (clients, 3): distances to the three nearest facilities
    slots: np.ndarray  # (clients, 3): which those are; K stands for one that is always open
    reach: np.ndarray  # (clients,): a candidate at least this far away changes nothing for the client
    removal: np.ndarray  # (K + 1,): the cost of closing each slot and opening nothing


def swap_search(
    table: np.ndarray, clients: Clients, class_costs: np.ndarray, start: np.ndarray
) -> tuple[np.ndarray, int]:
    """Return the chosen candidates and the number of swaps made.

    `table` holds the (candidates, clients) distances, `class_costs` the (candidates, classes) costs of
    equation (7), and `start` the K candidates to begin with.
    """
    chosen = start.astype(np.int64)
    taken = np.zeros(len(table), np.bool_)
    taken[chosen] = True
    n_clients = table.shape[1]
    ranking = _Ranking(
        np.empty((n_clients, 3), np.float32),
        np.empty((n_clients, 3), np.int32),
        np.empty(n_clients, np.float32),
        np.empty(len(chosen) + 1),
    )
    # Gains below this are rounding noise, and chasing them could cycle.
    tolerance = 1e-9 * _rank(table, clients, chosen, -1, ranking) + 1e-30
    matched_cost, bound = _match(class_costs, chosen)
    serving_change, least_change = np.empty(len(chosen) + 1), np.empty(len(chosen))
    n_swaps, position, stop = 0, 0, len(table)
    while True:
        position = _next_promising(
            table, clients, class_costs, ranking, bound, taken, position, stop, tolerance, serving_change, least_change
        )
        if position == stop:
            return chosen, n_swaps
        candidate, best_slot, best_change = position % len(table), -1, -tolerance
        for slot in np.argsort(least_change, kind="stable"):
            if least_change[slot] >= best_change:
                break
            trial = chosen.copy()
            trial[slot] = candidate
            change = serving_change[slot] + match(class_costs[trial].T)[1] - matched_cost
            if change < best_change:
                best_slot, best_change = int(slot), change
        if best_slot >= 0:
            taken[chosen[best_slot]], taken[candidate] = False, True
            chosen[best_slot] = candidate
            _rank(table, clients, chosen, best_slot, ranking)
            matched_cost, bound = _match(class_costs, chosen)
            n_swaps, stop = n_swaps + 1, position + len(table)
        position += 1


def _match(class_costs: np.ndarray, chosen: np.ndarray) -> tuple[float, MatchingBound]:
    costs = class_costs[chosen].T
    slots, cost = match(costs)
    return cost, matching_bound(costs, slots)


@njit(cache=True, nogil=True, inline="always")
def _cost(serving: float, hinge: float, margin: float, first: float, second: float, other: float) -> float:
    """Return one client's cost in problem (11), given its two nearest facilities and one more."""
    return serving * min(first, other) + hinge * max(0.0, margin - min(second, max(first, other)))


@njit(cache=True, nogil=True, inline="always")
def _insert(gaps: np.ndarray, slots: np.ndarray, client: int, gap: float, slot: int) -> None:
    if gap < gaps[client, 2]:
        place = 2
        while place > 0 and gaps[client, place - 1] > gap:
            gaps[client, place], slots[client, place] = gaps[client, place - 1], slots[client, place - 1]
            place -= 1
        gaps[client, place], slots[client, place] = gap, slot


@njit(cache=True, nogil=True)
def _rank(table: np.ndarray, clients: Clients, chosen: np.ndarray, changed: int, ranking: _Ranking) -> float:
    """Bring the ranking up to date after a swap in the slot `changed` (-1: all), and return the clients' cost."""
    serving, hinge, margin, opened = clients
    gaps, slots, reach, removal = ranking
    removal[:] = 0
    total = 0.0
    for i in range(table.shape[1]):
        if changed < 0 or slots[i, 0] == changed or slots[i, 1] == changed or slots[i, 2] == changed:
            for place in range(3):
                gaps[i, place], slots[i, place] = opened[i, place], len(chosen)
            for slot in range(len(chosen)):
                _insert(gaps, slots, i, table[chosen[slot], i], slot)
        else:
            _insert(gaps, slots, i, table[chosen[changed], i], changed)
        a, b, c = gaps[i, 0], gaps[i, 1], gaps[i, 2]
        now = _cost(serving[i], hinge[i], margin, a, b, c)
        removal[slots[i, 0]] += _cost(serving[i], hinge[i], margin, b, c, c) - now
        removal[slots[i, 1]] += _cost(serving[i], hinge[i], margin, a, c, c) - now
        reach[i] = b if b >= margin else c
        total += now
    return total


@njit(cache=True, nogil=True)
def _next_promising(
    table: np.ndarray,
    clients: Clients,
    class_costs: np.ndarray,
    ranking: _Ranking,
    bound: MatchingBound,
    taken: np.ndarray,
    start: int,
    stop: int,
    tolerance: float,
    serving_change: np.ndarray,
    least_change: np.ndarray,
) -> int:
    """Scan the candidates cyclically for the first that may lower the cost, and return its position, or `stop`.

    For each slot that it could take, `serving_change` is left holding the exact change in the clients'
    cost, and `least_change` a lower bound on the whole change, matching included.
    """
    serving, hinge, margin, _ = clients
    gaps, slots, reach, removal = ranking
    for position in range(start, stop):
        candidate = position % len(table)
        if taken[candidate]:
            continue
        row = table[candidate]
        serving_change[:] = removal
        shared = 0.0
        for i in range(len(row)):
            gap = row[i]
            if gap < reach[i]:
                a, b, c, s, h = gaps[i, 0], gaps[i, 1], gaps[i, 2], serving[i], hinge[i]
                added = _cost(s, h, margin, a, b, gap) - _cost(s, h, margin, a, b, c)
                shared += added
                serving_change[slots[i, 0]] += _cost(s, h, margin, b, c, gap) - _cost(s, h, margin, b, c, c) - added
                serving_change[slots[i, 1]] += _cost(s, h, margin, a, c, gap) - _cost(s, h, margin, a, c, c) - added
        saving = 0.0
        for group in range(class_costs.shape[1]):
            saving = max(saving, bound.pays[group] - class_costs[candidate, group])
        promising = False
        for slot in range(len(least_change)):
            serving_change[slot] += shared
            holder = bound.holder[slot]
            most = saving if holder < 0 else max(saving, bound.fallback[slot] - class_costs[candidate, holder])
            least_change[slot] = serving_change[slot] + bound.loss[slot] - most
            promising |= least_change[slot] < -tolerance
        if promising:
            return position
    return stop
