import numpy as np
import pytest

from rsel_backend.core.select.matching import match, matching_bound


@pytest.mark.parametrize("seed", range(30))
def test_the_bound_never_exceeds_a_swaps_true_change(seed):
    rng = np.random.default_rng(seed)
    n_classes = rng.integers(1, 8)
    costs = rng.random((n_classes, n_classes + rng.integers(0, 3))) + rng.random() * rng.random((n_classes, 1))
    slots, before = match(costs)
    bound = matching_bound(costs, slots)
    for slot in range(costs.shape[1]):
        candidate, swapped = rng.random(n_classes), costs.copy()
        swapped[:, slot] = candidate
        pays = bound.pays.copy()
        if bound.holder[slot] >= 0:
            pays[bound.holder[slot]] = bound.fallback[slot]
        assert bound.loss[slot] - max(0, (pays - candidate).max()) <= match(swapped)[1] - before + 1e-9
