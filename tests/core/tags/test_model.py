import itertools

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from rsel_backend.core.embeddings import side_by_side
from rsel_backend.core.pool.geometry import normalise
from rsel_backend.core.tags import base_models
from rsel_backend.core.tags.base_models import Source
from rsel_backend.core.tags.deciding import Rules, decide, thresholds
from rsel_backend.core.tags.model import TagInputs, log_odds
from rsel_backend.core.tags.stacking import Prior, fit_weights


def source_of(ticked, n):
    return Source(np.arange(n), ticked[:n], np.ones_like(ticked[:n]))


@pytest.mark.parametrize("seed", range(4))
def test_the_weights_are_those_that_a_general_solver_finds(seed):
    rng = np.random.default_rng(seed)
    scores, known = rng.standard_normal((2, 40, 3)), rng.random((40, 3)) < 0.8
    ticked = (rng.random((40, 3)) < expit(2 * scores[0] - 1)) & [True, True, False]
    prior = Prior(np.array([-2.0, 1, 1]), np.array([2, 0.4, 0.4]), np.array([1, 0.2, 0.2]))

    def cost(flat):
        shared, own = flat[:3], flat[3:].reshape(3, 3)
        odds = own[:, 0] + scores[0] * own[:, 1] + scores[1] * own[:, 2]
        pulls = (((shared - prior.usual) / prior.shared) ** 2).sum() + (((own - shared) / prior.own) ** 2).sum()
        return -np.log(expit(np.where(ticked, odds, -odds)))[known].sum() + pulls / 2

    wanted = minimize(cost, np.zeros(12)).x[3:].reshape(3, 3)
    np.testing.assert_allclose(fit_weights(list(scores), ticked, known, prior), wanted, atol=2e-3)


@pytest.mark.parametrize("dimensions", [5, 50])
@pytest.mark.parametrize("known_shares", [(1, 1, 1), (1, 0.9, 0.8), (1, 0.3, 1), (0.5, 0, 1)])
def test_a_rows_score_is_that_of_a_fit_on_the_others_that_know_of_the_tag(dimensions, known_shares):
    rng = np.random.default_rng(0)
    points, known = rng.standard_normal((30, dimensions)).astype(np.float32), rng.random((20, 3)) < known_shares
    ticked, scores = (rng.random((20, 3)) < 0.4) & known, np.zeros((30, 3))
    for row, tag in np.ndindex(scores.shape):
        kept = (np.arange(20) != row) & known[:, tag]
        own, wanted = points[:20][kept], ticked[kept, tag] - ticked[:, tag].sum() / max(1, known[:, tag].sum())
        matrix = own.T @ own + base_models.RIDGE * np.eye(dimensions)
        scores[row, tag] = points[row] @ np.linalg.solve(matrix, own.T @ wanted)
    wanted = (scores - scores.mean(axis=0)) / np.maximum(scores.std(axis=0), 1e-6)
    np.testing.assert_allclose(
        base_models.ridge_scores(points, Source(np.arange(20), ticked, known)), wanted, atol=1e-3
    )


def test_regions_find_a_small_thing_that_the_whole_image_drowns():
    rng = np.random.default_rng(0)
    regions, ticked = rng.standard_normal((400, 21, 48)), rng.random((400, 1)) < 0.3
    regions[ticked[:, 0], 7] += 2 * rng.standard_normal(48)
    regions = normalise(regions.reshape(-1, 48)).reshape(regions.shape)
    whole = TagInputs([side_by_side([regions.mean(axis=1)])])
    right = [
        ((log_odds(inputs, source_of(ticked, 100)) > 0) == ticked)[100:].mean()
        for inputs in (whole, whole._replace(regions=regions))
    ]
    assert right[0] + 0.1 < right[1] > 0.93


def test_names_that_mislead_fade_and_chances_are_calibrated():
    rng = np.random.default_rng(0)
    points = side_by_side([rng.standard_normal((3_000, 12))])
    ticked = rng.random((3_000, 6)) < expit(8 * points[:, :6] - 1)
    plain = TagInputs([points])
    misled = plain._replace(names=3 * rng.standard_normal((3_000, 6)).astype(np.float32))
    chances = [expit(log_odds(inputs, source_of(ticked, 300)))[300:] for inputs in (plain, misled)]
    errors = [np.abs(each - ticked[300:]).mean() for each in chances]
    assert errors[1] < errors[0] + 0.02
    for each, low in itertools.product(chances, np.arange(0, 1, 0.25)):
        within = (each >= low) & (each < low + 0.25)
        assert ticked[300:][within].mean() == pytest.approx(each[within].mean(), abs=0.06)


def test_the_threshold_is_near_the_best_for_f1():
    chances = np.random.default_rng(0).beta(0.3, 1, (5_000, 1))

    def f1(cut):
        return 2 * chances[chances > cut].sum() / ((chances > cut).sum() + chances.sum())

    assert f1(thresholds(chances)[0]) > max(map(f1, np.linspace(0, 1, 101))) - 1e-3


def test_a_set_keeps_to_the_form():
    chances = np.array([[0.2, 0.1, 0.9, 0.8, 0.7], [0.6, 0.9, 0.9, 0.1, 0.1]])
    rules = Rules([(["in", "out"], 1, 1), (["a", "b", "c"], 0, 2)], lambda given: frozenset("abc" * ("out" in given)))
    found = decide(chances, np.full(5, 0.5), ["in", "out", *"abc"], rules, never_empty=False)
    assert found.given.tolist() == [[True, False, True, True, False], [False, True, False, False, False]]
    assert found.sure == pytest.approx([9 / 13 * 0.9 * 0.8 * 0.3, 9 / 10.5], abs=1e-4)
