from itertools import permutations

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from rsel_backend import select_joint
from rsel_backend.core.select import facility
from tests.support.data import blobs


def objective(target, chosen, source=None, labels=None, margin=0.0, problem=11):
    """Problems (6), (8) and (11) by brute force."""

    def hinge(table, margins):
        return np.maximum(margins - np.sort(table, axis=1)[:, 1], 0).sum() if problem == 11 and len(chosen) > 1 else 0

    table = cdist(target, target[chosen])
    cost = table.min(axis=1).sum() + hinge(table, margin)
    if source is None:
        return cost
    table = cdist(source, target[chosen])
    if problem == 6:
        return cost + table.min(axis=1).sum()
    names, sizes = np.unique(labels, return_counts=True)
    groups = np.array([table[labels == name].sum(axis=0) for name in names])
    matchings = permutations(range(len(chosen)), len(names))
    return cost + min(groups[range(len(names)), slots].sum() for slots in matchings) + hinge(groups, sizes * margin)


def single_swaps(chosen, n_rows):
    for slot in range(len(chosen)):
        for row in set(range(n_rows)) - set(chosen):
            yield [*chosen[:slot], row, *chosen[slot + 1 :]]


@pytest.mark.parametrize("seed", range(60))
def test_cost_is_the_objective_and_no_swap_lowers_it(seed):
    rng = np.random.default_rng(seed)
    k, problem, margin = rng.integers(1, 6), (6, 8, 11, 11)[seed % 4], rng.choice([0, 0.5, 2, 5])
    target = rng.standard_normal((rng.integers(6, 22), rng.integers(1, 5)))
    source = labels = None
    if seed % 5:
        # Classes drawn from one spot compete for the same representative.
        source = rng.choice([0.2, 1]) * rng.standard_normal((rng.integers(1, 15), target.shape[1]))
        labels = rng.integers(0, k, len(source)).astype(str)

    selection = select_joint(target, k, source, labels, margin, learn=False, seed=seed, problem=problem)

    chosen = selection.representatives.tolist()
    assert len(set(chosen)) == k
    assert selection.cost == pytest.approx(objective(target, chosen, source, labels, margin, problem), rel=1e-4)
    best = min(objective(target, other, source, labels, margin, problem) for other in single_swaps(chosen, len(target)))
    assert best >= selection.cost * (1 - 1e-4)
    assert (selection.assignment == np.array(chosen)[cdist(target, target[chosen]).argmin(axis=1)]).all()


@pytest.mark.parametrize("seed", range(15))
def test_no_swap_gains_with_weights_and_open_facilities(seed):
    rng = np.random.default_rng(seed)
    target, opened = rng.standard_normal((25, 3), np.float32), rng.standard_normal((seed % 5, 3), np.float32)
    weights = rng.random(25)

    def cost(chosen):
        table = np.sort(cdist(target, np.concatenate([target[chosen], opened])), axis=1)
        return weights @ (table[:, 0] + np.maximum(1.5 - table[:, 1], 0))

    chosen = facility.search(facility.Problem(target, margin=1.5, weights=weights, opened=opened), 3, rng)[0].tolist()
    assert min(map(cost, single_swaps(chosen, 25))) >= cost(chosen) * (1 - 1e-4)


def test_sampling_a_large_pool_costs_little(monkeypatch):
    features, _ = blobs(12, 125, spread=0.6)
    exact = select_joint(features, 12, margin=0, learn=False).cost
    monkeypatch.setattr(facility, "SMALL_POOL", 500)
    monkeypatch.setattr(facility, "SAMPLED_CANDIDATES", 200)
    monkeypatch.setattr(facility, "SAMPLED_CLIENTS", 1_000)
    assert select_joint(features, 12, margin=0, learn=False).cost < 1.02 * exact


@pytest.mark.parametrize(
    "options", [{"learn": False}, {}, {"head": "two-layer"}, {"training": "two-stage"}, {"problem": 6}, {"problem": 8}]
)
def test_known_classes_are_matched_and_novel_ones_found(options):
    features, labels = blobs()
    known = np.flatnonzero(labels[:60] < "class 3")
    target, truth = features[60:], labels[60:]

    selection = select_joint(target, 5, features[known], labels[known], **options)

    assert (truth[selection.assignment] == truth).all()
    assert selection.labels == [label if label < "class 3" else None for label in truth[selection.representatives]]


def test_learning_separates_classes_that_noise_hides():
    rng = np.random.default_rng(0)
    classes = rng.integers(0, 3, 600)
    features = np.hstack(
        [0.5 * np.eye(3)[classes], 0.05 * rng.standard_normal((600, 3)), rng.standard_normal((600, 2))]
    )
    features = features @ np.linalg.qr(rng.standard_normal((8, 200)).T)[0].T

    def accuracy(learn):
        selection = select_joint(features[:300], 3, features[300:], classes[300:], learn=learn)
        return (classes[selection.assignment] == classes[:300]).mean()

    assert accuracy(False) < 0.7 < 0.9 < accuracy(True)


@pytest.mark.parametrize("learn", [False, True])
@pytest.mark.parametrize("target", [np.zeros((9, 3)), np.vstack([np.ones((8, 3)), np.zeros(3)]), np.eye(4)])
def test_duplicates_and_small_pools(target, learn):
    selection = select_joint(target, 6, learn=learn)
    assert len(set(selection.representatives)) == min(6, len(target))
    assert (selection.assignment[selection.representatives] == selection.representatives).all()
    assert np.isfinite(selection.cost)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": [[0, 1], [np.nan, 1]]}, "target row 1 holds NaN"),
        ({"target": [1, 2, 3]}, r"shape \(n, d\)"),
        ({"target": np.zeros((2, 9_000))}, "limit is 8,192"),
        ({"k": 0}, "k must be a whole number of at least 1"),
        ({"margin": -1}, "margin"),
        ({"source": np.eye(3)}, "give both"),
        ({"source": np.eye(2), "source_labels": "ab"}, "2 dimensions where 3"),
        ({"source": np.eye(3), "source_labels": ["a", "b", "c"]}, "each of the 3 source classes"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        select_joint(**{"target": np.eye(3), "k": 2} | options)
