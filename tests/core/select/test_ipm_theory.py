"""The lemmas and propositions of the IPM supplement (Zaeemzadeh et al.), on random matrices."""

import numpy as np
import pytest

from rsel_backend import select_ipm
from rsel_backend.core.pool.geometry import normalise

each_seed = pytest.mark.parametrize("seed", range(20))


def random_rows(seed):
    """From nearly rank one to a flat spectrum, with rows of unequal length."""
    rng = np.random.default_rng(seed)
    n_rows, dimensions = rng.integers(30, 120), rng.choice([8, 20, 80])
    scales = np.arange(1.0, dimensions + 1) ** -rng.uniform(0, 2)
    rows = rng.standard_normal((n_rows, dimensions)) * scales * rng.uniform(0.5, 2, (n_rows, 1))
    return rows.astype(np.float32).astype(np.float64)


def leading(rows):
    _, values, vectors = np.linalg.svd(rows, full_matrices=False)
    return values[0], vectors[0]


def sensitivities(eigenvalues):
    """Lemma 2's coefficient s_i, for each eigenvector."""
    gaps = eigenvalues[:, None] - eigenvalues
    np.fill_diagonal(gaps, np.inf)
    return np.sqrt((gaps**-2).sum(axis=1))


@each_seed
def test_lemma_1_the_pick_among_unit_rows_has_a_large_product_with_the_leading_vector(seed):
    rows = normalise(random_rows(seed))
    value, vector = leading(rows)
    assert abs(rows[select_ipm(rows, 1)[0]] @ vector) >= value / np.sqrt(len(rows))


@each_seed
def test_proposition_1_every_pick_correlates_by_at_least_the_rank_oneness(seed):
    residual = random_rows(seed)
    for pick in select_ipm(residual, 6):
        value, vector = leading(residual)
        direction = residual[pick] / np.linalg.norm(residual[pick])
        assert abs(direction @ vector) >= value / np.linalg.norm(residual)
        residual = residual - np.outer(residual @ direction, direction)


def test_the_rank_oneness_bound_is_tight():
    rows = np.array([[0.8, 0.6], [0.8, -0.6]])
    value, vector = leading(rows)
    assert abs(rows[select_ipm(rows, 1)[0]] @ vector) == pytest.approx(value / np.linalg.norm(rows))


@each_seed
def test_lemma_2_a_small_change_moves_an_eigenvector_by_at_most_its_sensitivity(seed):
    rows = random_rows(seed)[:, :8]
    gram = rows.T @ rows
    values, vectors = np.linalg.eigh(gram)
    change = np.random.default_rng(seed).standard_normal(gram.shape)
    change = 1e-5 * np.diff(values).min() * (change + change.T)

    moved = np.linalg.eigh(gram + change)[1]

    shifts = np.linalg.norm(moved * np.sign((moved * vectors).sum(axis=0)) - vectors, axis=0)
    assert (shifts <= sensitivities(values) * np.linalg.norm(change)).all()


@each_seed
def test_proposition_2_with_shrinking_gaps_the_first_eigenvector_is_the_least_sensitive(seed):
    rng = np.random.default_rng(seed)
    gaps = np.sort(rng.uniform(0.01, 1, rng.integers(3, 30)))
    assert sensitivities(np.cumsum(np.append(1, gaps))[::-1]).argmin() == 0


def test_proposition_2_fails_without_shrinking_gaps():
    assert sensitivities(np.array([10, 9.9, 5, 1])).argmin() != 0
