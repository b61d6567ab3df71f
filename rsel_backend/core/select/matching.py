"""The one-to-one matching of source classes to representatives in problems (8) and (11)."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment


class MatchingBound(NamedTuple):
    """A dual solution of the matching, which bounds what a swap can save without matching again.

    Replacing the representative in `slot` by a candidate changes the matching's cost by at least
    `loss[slot]` less the most that any class would save by moving to the candidate. A class pays
    `pays[class]` now, except that the class `holder[slot]` would have to pay `fallback[slot]`.
    """

    pays: np.ndarray  # (classes,)
    loss: np.ndarray  # (slots,)
    holder: np.ndarray  # (slots,), -1 where no class is matched
    fallback: np.ndarray  # (slots,)


def match(costs: np.ndarray) -> tuple[np.ndarray, float]:
    """Solve a (classes, slots) table by the Hungarian method: each class's slot, and the total cost."""
    classes, slots = linear_sum_assignment(costs)
    return slots, float(costs[classes, slots].sum())


def matching_bound(costs: np.ndarray, slots: np.ndarray) -> MatchingBound:
    """Return the bound for the best matching `slots` of a (classes, slots) table."""
    n_classes, n_slots = costs.shape
    classes = np.arange(n_classes)
    prices = np.zeros(n_slots)
    # Raise the slots' prices until no class would prefer another's slot. This is Bellman-Ford on the residual graph.
    for _ in range(n_classes):
        raised = ((costs[classes, slots] + prices[slots])[:, None] - costs).max(axis=0, initial=0)
        if (raised <= prices + 1e-12).all():
            break
        prices = np.maximum(prices, raised)
    offers = costs + prices
    pays = offers.min(axis=1)
    offers[classes, slots] = np.inf
    holder, fallback, loss = np.full(n_slots, -1), np.zeros(n_slots), prices.copy()
    holder[slots] = classes
    fallback[slots] = offers.min(axis=1) if n_slots > 1 else pays
    loss[slots] += fallback[slots] - pays
    return MatchingBound(pays, loss, holder, fallback)
