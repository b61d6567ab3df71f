import numpy as np
import pytest
from scipy.stats import binomtest

from rsel_backend.core.intervals import clustered_share, share


@pytest.mark.parametrize(("n_right", "n"), [(0, 1), (2, 2), (0, 9), (7, 10), (290, 300)])
def test_one_case_an_image_gives_the_exact_interval(n_right, n):
    found = share(n_right, n)
    assert (found.low, found.high) == pytest.approx(tuple(binomtest(n_right, n).proportion_ci()))
    assert (found.n, found.n_images, found.value) == (n, n, n_right / n)


def test_no_case_gives_no_figure():
    assert (share(0, 0), clustered_share([0, 0], [0, 0])) == (None, None)


def test_many_right_boxes_in_two_images_prove_no_more_than_two_images_do():
    assert str(clustered_share([15, 0, 15], [15, 0, 15])) == "100% (16 to 100) of 30 in 2 images"
    assert str(share(2, 2)) == "100% (16 to 100) of 2"


def drawn(rng, n_images, truth, correlation):
    """Images with 1 to about 30 boxes, whose own shares lie around the truth."""
    sizes, spread = rng.geometric(1 / 8, n_images), 1 / correlation - 1
    return clustered_share(rng.binomial(sizes, rng.beta(truth * spread, (1 - truth) * spread, n_images)), sizes)


@pytest.mark.parametrize("correlation", [0.01, 0.3, 0.9])
@pytest.mark.parametrize("truth", [0.52, 0.73, 0.95])
@pytest.mark.parametrize("n_images", [2, 6, 20, 100])
def test_the_interval_holds_the_truth_95_times_in_100(n_images, truth, correlation):
    rng = np.random.default_rng(0)
    found = [drawn(rng, n_images, truth, correlation) for _ in range(400)]
    assert np.mean([each.low <= truth <= each.high for each in found]) > 0.928  # two standard errors under 95%


def test_boxes_that_err_independently_count_for_more_than_their_images():
    found, by_images = drawn(np.random.default_rng(0), 100, 0.73, 0.01), share(73, 100)
    assert found.high - found.low < (by_images.high - by_images.low) / 2
