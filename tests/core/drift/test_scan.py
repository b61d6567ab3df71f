from itertools import combinations

import numpy as np
import pytest
from scipy.stats import fisher_exact

from rsel_backend.core.drift import sampling
from rsel_backend.core.drift.changes import FALSE_ALARM_RATE
from rsel_backend.core.drift.sampling import comparable_rows, distinct_rows
from rsel_backend.core.drift.scan import log_tails, scan
from rsel_backend.core.drift.windows import windows
from rsel_backend.core.pool.geometry import normalise
from tests.support.data import blobs


@pytest.mark.parametrize("size", [1, 12, 70])
def test_the_tails_are_those_of_fishers_exact_test(size):
    is_new, counts = np.arange(80) < 20, np.arange(max(0, size - 60), min(size, 20) + 1)
    expected = [fisher_exact([[n, size - n], [20 - n, 60 - size + n]], "greater").pvalue for n in counts]
    assert np.exp(log_tails(counts, size, is_new)) == pytest.approx(expected)


def test_a_tail_too_small_for_a_float_is_still_ordered():
    assert -np.inf < log_tails(np.array(1000), 1000, is_new := np.arange(4000) < 1000) < log_tails(999, 1000, is_new)


def test_a_scan_keeps_its_level_over_every_choice_of_arrivals():
    rankings = np.array([np.random.default_rng(seed).permutation(13)[:9] for seed in range(3)])
    chosen = [np.isin(np.arange(13), each) for each in combinations(range(13), 5)]
    p_values = np.exp([scan(rankings, is_new).log_p for is_new in chosen])
    for level in (0.05, 0.2, 0.5):
        assert 0 < np.mean(p_values <= level) <= level


def test_a_scan_returns_the_set_that_holds_the_arrivals():
    is_new = np.isin(np.arange(100), range(40, 54))
    found = scan(np.array([np.arange(27), np.arange(40, 67)]), is_new)
    assert (found.ranking, found.rows.tolist()) == (1, list(range(40, 54)))


def test_a_group_counts_once_and_favours_neither_side():
    is_new, related = np.arange(8) >= 4, [[0, 4], [4, 5, 6], [1], []]
    samples = [comparable_rows(is_new, related, np.random.default_rng(seed)) for seed in range(400)]
    assert all(len(rows) == 5 and {1, 2, 3, 7} < set(rows) for rows in samples)
    assert np.bincount(np.concatenate(samples))[[0, 4, 5, 6]] == pytest.approx([100] * 4, abs=30)


def test_a_large_set_is_sampled_on_each_side():
    is_new = np.arange(100_000) >= 95_000
    rows = comparable_rows(is_new, [], np.random.default_rng(0))
    assert np.bincount(is_new[rows]).tolist() == [sampling.MOST_PROVEN, sampling.MOST_ARRIVALS]
    assert np.median(rows[~is_new[rows]]) == pytest.approx(47_500, rel=0.1)


def test_near_duplicates_count_once_and_a_tight_class_does_not():
    features, rng = blobs(dimensions=64, spread=0.1)[0], np.random.default_rng(0)
    points = normalise(np.concatenate([features, features[:1] + 0.001 * rng.random((30, 64), np.float32)]))
    kept = distinct_rows(points, rng)
    assert set(range(1, 200)) < set(kept) and len(kept) == 200


def test_windows_hold_whole_batches_and_all_checks_share_one_rate():
    assert [length for length, _ in windows([200], 0)] == [200]
    assert [length for length, _ in windows([5000, 150, 40, 30], 3)] == [30, 220, 5220]
    spent = sum(risk for n_checks in range(300) for _, risk in windows([30] * (n_checks + 1), n_checks))
    assert 0.99 * FALSE_ALARM_RATE < spent < FALSE_ALARM_RATE
