from itertools import product

import numpy as np
import pytest

from rsel_backend.core.learn import timeline


@pytest.mark.parametrize("seed", range(10))
def test_the_path_is_the_cheapest_of_all(seed):
    probabilities = np.random.default_rng(seed).dirichlet([0.3] * 3, 7)

    def cost(path):
        chosen = np.maximum(probabilities[np.arange(7), path], timeline.LEAST_PROBABILITY)
        return -np.log(chosen).sum() + timeline.SWITCH_COST * np.count_nonzero(np.diff(path))

    assert cost(timeline.smooth(probabilities)) == pytest.approx(
        min(cost(list(path)) for path in product(range(3), repeat=7))
    )


def test_a_flicker_goes_and_a_change_stays():
    classes = timeline.smooth(np.eye(2)[[0, 0, 0, 1, 0, 0, 1, 1, 1]])
    assert timeline.runs(classes) == [(0, 6), (6, 9)]
