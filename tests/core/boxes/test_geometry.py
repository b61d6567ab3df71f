from itertools import permutations

import numpy as np
import pytest

from rsel_backend.core.boxes.geometry import best_pairs, greedy_matches, ious, non_max_suppression
from rsel_backend.core.boxes.regions import pooled, salient


def rects(rng, n, side=12):
    corners = rng.integers(0, side - 4, (n, 2))
    return np.hstack([corners, corners + rng.integers(1, 5, (n, 2))])


def cells(rect):
    return {(x, y) for x in range(rect[0], rect[2]) for y in range(rect[1], rect[3])}


@pytest.mark.parametrize("seed", range(30))
def test_against_naive_versions(seed):
    rng = np.random.default_rng(seed)
    first, second, scores = rects(rng, 4, 7), rects(rng, 5, 7), rng.random(4)
    table = ious(first, second)
    assert np.allclose(table, [[len(cells(a) & cells(b)) / len(cells(a) | cells(b)) for b in second] for a in first])
    assert len(best_pairs(table, 0.25)[0]) == max(
        (table[range(4), each] >= 0.25).sum() for each in permutations(range(5), 4)
    )
    taken, kept = {}, []
    for row in np.argsort(-scores):
        free = [column for column in range(5) if column not in taken.values() and table[row, column] >= 0.25]
        taken[row] = max(free, key=table[row].__getitem__, default=-1)
        kept += [row] * all(ious(first, first)[row, other] <= 0.3 for other in kept)
    assert greedy_matches(table, scores, 0.25).tolist() == [taken[row] for row in range(4)]
    assert non_max_suppression(first, scores, 0.3).tolist() == kept


def test_a_region_is_the_mean_of_its_patches():
    rng = np.random.default_rng(0)
    short, own = rng.random((12, 16, 3)), rects(rng, 20)
    wanted = [short[top:bottom, left:right].mean(axis=(0, 1)) for left, top, right, bottom in own]
    assert np.allclose(pooled(short, own / (16, 12, 16, 12)), wanted)
    assert np.allclose(pooled(short, np.array([[0.999, 0.999, 1, 1]])), short[-1, -1])


def test_what_stands_out_comes_first():
    short = np.random.default_rng(0).normal(0, 0.05, (16, 20, 8)).astype(np.float32)
    short[4:8, 10:15] += 1
    found, strengths = salient(short)
    assert np.allclose(found[0], (0.5, 0.25, 0.75, 0.5)) and strengths[0] > 0.7
    assert not len(salient(np.ones((16, 16, 8), np.float32))[0])
