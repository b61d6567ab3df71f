from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog
from scipy.spatial.distance import cdist

from benchmarks.papers.baselines.best_swap import best_swap_search
from benchmarks.papers.baselines.dictionary import llr_sds, local_weights, smrs
from benchmarks.papers.baselines.ds3 import Ds3Solver, ds3
from benchmarks.papers.baselines.kdpp import KDpp
from benchmarks.papers.baselines.medoids import ds3a, k_medoids
from benchmarks.papers.baselines.row_sparse import solve_row_sparse
from rsel_backend.core.select.facility import Problem, evaluate
from tests.support.data import blobs

SELECTORS = {
    "k-medoids": k_medoids,
    "DS3A": lambda features, k, rng: ds3a(features, k, features[:5], rng),
    "kDPP": lambda features, k, rng: KDpp(features).sample(k, rng),
    "SMRS": lambda features, k, _: smrs(features, k, spacing=0.5),
    "LLR-SDS": lambda features, k, _: llr_sds(features, k, spacing=0.5),
    "DS3": lambda features, k, _: ds3(features, k),
}
LINE = np.array([[0], [1], [2], [10], [11], [12]], np.float32)


@pytest.mark.parametrize("k", [1, 7, 24])
@pytest.mark.parametrize("name", SELECTORS)
def test_picks_are_distinct_and_repeatable(name, k):
    features, _ = blobs(4, 6)
    picks, again = (SELECTORS[name](features, k, np.random.default_rng(0)).tolist() for _ in range(2))
    assert picks == again
    assert len(picks) == len(set(picks) & set(range(24))) == k


@pytest.mark.parametrize("name", SELECTORS)
def test_each_tight_cluster_gets_a_pick(name):
    features, labels = blobs(4, 15, spread=0.02)
    assert len(set(labels[SELECTORS[name](features, 4, np.random.default_rng(0))])) == 4


@pytest.mark.parametrize("name", ["k-medoids", "DS3"])
def test_the_middles_of_two_groups_are_picked(name):
    assert sorted(SELECTORS[name](LINE, 2, np.random.default_rng(0))) == [1, 4]


def test_ds3a_moves_a_pick_towards_the_source():
    assert sorted(ds3a(LINE, 2, np.full((3, 1), 13, np.float32), np.random.default_rng(0))) == [1, 5]


@pytest.mark.parametrize("seed", range(8))
def test_no_swap_improves_the_best_swap_search(seed):
    rng = np.random.default_rng(seed)
    target, source = rng.standard_normal((2, 15, 2), np.float32)
    problem, k = Problem(target, source, np.arange(15) % 2, margin=seed % 3), 2 + seed % 4

    chosen, n_swaps = best_swap_search(problem, k, rng)

    swapped = [np.append(np.delete(chosen, slot), row) for slot in range(k) for row in set(range(15)) - set(chosen)]
    assert min(evaluate(problem, other).cost for other in swapped) >= evaluate(problem, chosen).cost * (1 - 1e-4)
    assert n_swaps > 0


@pytest.mark.parametrize("bandwidth", [None, 0.7])
def test_kdpp_draws_sets_in_proportion_to_their_determinants(bandwidth):
    rng = np.random.default_rng(0)
    features = rng.standard_normal((5, 4), np.float32)
    table = cdist(features, features)
    kernel = features @ features.T if bandwidth is None else np.exp(-0.5 * (table / bandwidth / np.median(table)) ** 2)
    sets = list(combinations(range(5), 3))
    determinants = np.array([np.linalg.det(kernel[np.ix_(rows, rows)]) for rows in sets])

    process = KDpp(features, bandwidth)
    counts = Counter(tuple(sorted(process.sample(3, rng))) for _ in range(2_000))

    assert [counts[rows] / 2_000 for rows in sets] == pytest.approx(determinants / determinants.sum(), abs=0.03)


@pytest.mark.parametrize("affine", [False, True])
def test_the_row_sparse_solution_meets_the_optimality_conditions(affine):
    features = np.random.default_rng(0).standard_normal((30, 5))
    gram, penalty = features @ features.T, 12.0

    solution = solve_row_sparse(gram, gram, penalty, affine=affine, tolerance=1e-9)

    lengths = np.linalg.norm(solution, axis=1)
    used, gradient = lengths > 0, gram @ solution - gram
    balance = gradient[used] + penalty * solution[used] / lengths[used, None]
    multipliers = balance.mean(axis=0) if affine else 0
    assert 0 < used.sum() < 30
    assert np.abs(balance - multipliers).max() < 1e-4
    assert np.linalg.norm(gradient - multipliers, axis=1)[~used].max() <= penalty
    assert not affine or solution.sum(axis=0) == pytest.approx(1, abs=1e-6)


def test_smrs_picks_the_vertices_of_the_convex_hull():
    vertices = np.array([[0, 0], [4, 0], [1, 3]])
    inside = np.random.default_rng(0).dirichlet([2, 2, 2], 40) @ vertices
    assert sorted(smrs(np.vstack([vertices, inside], dtype=np.float32), 3, alpha=20)) == [0, 1, 2]


def test_local_weights_rebuild_a_point_between_its_neighbours():
    weights = local_weights(np.array([[0], [1], [4], [20]], np.float32), 2)
    assert weights[:, 1] == pytest.approx([0.75, 0, 0.25, 0], abs=1e-3)


def test_locality_keeps_an_outlier_out_of_llr_sds():
    features, _ = blobs(3, 15, spread=0.1)
    features = np.vstack([features, 2.5 * np.random.default_rng(1).standard_normal(16)], dtype=np.float32)
    assert 45 in llr_sds(features, 8, alpha=10, locality=0)
    assert 45 not in llr_sds(features, 8, alpha=10, locality=1)


@pytest.mark.parametrize("penalty", [0.2, 1.0, 20.0])
def test_ds3_reaches_the_optimum_of_its_linear_program(penalty):
    n = 12
    table = np.random.default_rng(0).random((n, n), np.float32)
    # The variables are Z by rows, and then each row's largest entry.
    below = sparse.hstack([sparse.eye(n * n), -sparse.kron(sparse.eye(n), np.ones((n, 1)))])
    sums = np.hstack([np.tile(np.eye(n), n), np.zeros((n, n))])
    optimum = linprog(np.append(table, np.full(n, penalty)), below, np.zeros(n * n), sums, np.ones(n)).fun

    shares = Ds3Solver(table, 0.1).solve(penalty, 5_000, 1e-5)

    assert shares.min() >= 0
    assert shares.sum(axis=0) == pytest.approx(1, abs=1e-4)
    assert (shares * table).sum() + penalty * shares.max(axis=1).sum() == pytest.approx(optimum, rel=1e-3)
