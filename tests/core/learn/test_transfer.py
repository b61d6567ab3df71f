"""What refined transfer promises on pools that are not tidy, and its fast parts against naive ones."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.kernel_ridge import KernelRidge

from rsel_backend import Campaign
from rsel_backend.core.hyperparameters import DEFAULTS
from rsel_backend.core.learn import transfer
from rsel_backend.core.pool.graph import diffuse, neighbour_graph
from rsel_backend.core.pool.neighbours import Neighbours
from rsel_backend.core.pool.pool import Pool
from tests.support.data import blobs


def labelled(features, truth, rows):
    campaign = Campaign(features)
    campaign.label(rows, truth[rows])
    return campaign.prelabel()


def test_the_probe_is_weighted_kernel_ridge_regression():
    features, truth = blobs(3, 30, spread=1)
    pool, classes = Pool.build(features), np.unique(truth[:25], return_inverse=True)[1]
    share, sizes = pool.hyper.unsmoothed_share, np.bincount(classes)
    joined = np.hstack([np.sqrt(1 - share) * pool.smoothed, np.sqrt(share) * pool.adapted])
    naive = KernelRidge(alpha=pool.hyper.ridge, kernel="rbf", gamma=1)
    naive.fit(joined[:25], np.eye(3)[classes], (sizes.mean() / sizes[classes]) ** pool.hyper.balance)
    source = transfer.Labelled(np.arange(25), classes)
    scores = transfer._probe(pool, pool.smoothed, source, np.random.default_rng(0), None)[0]
    np.testing.assert_allclose(scores, naive.predict(joined), atol=0.01)


def test_diffusion_nears_its_fixed_point():
    points = np.random.default_rng(0).standard_normal((100, 4), np.float32)
    graph = neighbour_graph(Neighbours.of(points))
    exact = 0.6 * np.linalg.solve(np.eye(100) - 0.4 * graph.toarray(), points)
    np.testing.assert_allclose(diffuse(graph, points, 0.4), exact, atol=0.02)


def test_a_wrong_label_is_outvoted():
    features, truth = blobs(spread=0.4)
    answers = truth.copy()
    answers[0] = "class 0" if truth[0] != "class 0" else "class 1"
    assert (labelled(features, answers, np.arange(30)).labels == truth)[1:].all()


def test_a_class_with_no_label_is_novel_and_never_confident():
    features, truth = blobs(8, dimensions=64, spread=0.8)
    new = truth == "class 0"
    result = labelled(features, truth, np.flatnonzero(~new)[:40])
    assert result.novelty[new].min() > np.quantile(result.novelty[~new], 0.99)
    assert result.confidence[new].max() < 0.7 < np.median(result.confidence[~new])


def test_a_rare_class_is_found_in_the_first_rounds():
    features, truth = blobs(6, 150, dimensions=64, spread=0.5)
    kept = (truth != "class 0") | (np.cumsum(truth == "class 0") <= 6)
    features, truth = features[kept], truth[kept]
    campaign = Campaign(features)
    for _ in range(2):
        picks = campaign.propose(6)
        campaign.label(picks, truth[picks])
    assert (campaign.prelabel().labels == truth)[truth == "class 0"].all()


def with_flaws(share, shift, seed):
    features, _ = blobs(10, 100, dimensions=256, spread=1, seed=seed)
    flawed = np.random.default_rng(seed).random(len(features)) < share
    features[flawed, :2] += shift
    return features, np.where(flawed, "flawed", "sound")


@pytest.mark.parametrize("seed", range(3))
def test_classes_that_cut_across_the_neighbour_graph_are_learned(seed):
    features, truth = with_flaws(0.5, 2, seed)
    assert (labelled(features, truth, np.arange(400)).labels == truth)[400:].mean() > 0.8


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_class_that_cuts_across_the_neighbour_graph_is_found(seed):
    features, truth = with_flaws(0.08, 5, seed)
    right = (labelled(features, truth, np.arange(300)).labels == truth)[300:]
    assert min(right.mean(), right[truth[300:] == "flawed"].mean()) > 0.8


@pytest.mark.parametrize("seed", range(2))
def test_picks_that_the_graph_finds_hard_do_not_overrule_it_on_the_easy_rows(seed):
    digits, truth = load_digits(return_X_y=True)
    noise = np.random.default_rng(seed).normal(0, 2, (len(digits), 192))
    features, truth = (np.pad(digits, [(0, 0), (0, 128)]) + noise).astype(np.float32), truth.astype(str)
    plain = Campaign(features, _hyper=replace(DEFAULTS, arbiter=False))
    for _ in range(6):
        picks = plain.propose(30)
        plain.label(picks, truth[picks])
    results = labelled(features, truth, list(plain.labels)), plain.prelabel()
    with_arbiter, without = ((each.labels != truth).sum() for each in results)
    assert with_arbiter <= without + 3


def test_past_its_landmarks_the_probe_stays_near_the_exact_one_and_keeps_a_rare_class():
    features, truth = blobs(4, 150, spread=0.8)
    rows = np.append(np.flatnonzero(truth != "class 3")[:300], np.flatnonzero(truth == "class 3")[:3])
    source = transfer.Labelled(rows, np.unique(truth[rows], return_inverse=True)[1])
    exact, approximate = (
        transfer._probe(pool := Pool.build(features, hyper), pool.smoothed, source, np.random.default_rng(0), None)[0]
        for hyper in (DEFAULTS, replace(DEFAULTS, max_landmarks=100))
    )
    assert 1e-4 < np.abs(approximate - exact).mean() < 0.03
    assert (approximate.argmax(axis=1) == exact.argmax(axis=1)).mean() > 0.99
    assert (approximate[truth == "class 3"].argmax(axis=1) == 3).mean() > 0.9
