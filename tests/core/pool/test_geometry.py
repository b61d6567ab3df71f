import numpy as np
import pytest
from scipy.spatial.distance import cdist

from rsel_backend.core.pool import geometry


@pytest.mark.parametrize("seed", range(5))
def test_blocks_give_what_the_whole_table_gives(seed, monkeypatch):
    monkeypatch.setattr(geometry, "BLOCK_CELLS", 100)
    rng = np.random.default_rng(seed)
    queries, points = rng.standard_normal((150, 7), np.float32), rng.standard_normal((40, 7), np.float32)
    table = cdist(queries, points)

    indices, gaps = geometry.nearest(queries, points, 4)

    assert (indices == table.argsort(axis=1)[:, :4]).all()
    np.testing.assert_allclose(gaps, np.sort(table, axis=1)[:, :4], atol=1e-4)
    np.testing.assert_allclose(geometry.distances(queries, points), table, atol=1e-4)


def test_missing_neighbours_are_infinitely_far():
    indices, gaps = geometry.nearest(np.zeros((1, 2), np.float32), np.array([[3, 4]], np.float32), 2)
    assert (indices.tolist(), gaps.tolist()) == ([[0, -1]], [[5, np.inf]])
