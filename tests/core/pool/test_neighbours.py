"""The large-pool paths, made to run on small pools and held to the exact search."""

import numpy as np
import pytest

from rsel_backend import Campaign
from rsel_backend.core import checks
from rsel_backend.core.pool import neighbours, pool, threads
from rsel_backend.core.pool.adaptation import Adaptation
from rsel_backend.core.pool.geometry import nearest, normalise
from rsel_backend.core.pool.graph import diffuse, neighbour_graph
from rsel_backend.core.pool.neighbours import Neighbours
from tests.support.data import blobs

POINTS = normalise(blobs(10, 200, dimensions=32, spread=0.7)[0])


def test_the_index_finds_nearly_every_neighbour_and_the_same_each_time():
    exact, exact_gaps = nearest(POINTS, POINTS, 11)
    found, gaps = neighbours.approximate_nearest(POINTS, POINTS, 11)
    assert (found[:, :, None] == exact[:, None]).any(axis=1).mean() > 0.98
    np.testing.assert_allclose(gaps[found == exact], exact_gaps[found == exact], atol=2e-3)
    np.testing.assert_array_equal(neighbours.approximate_nearest(POINTS, POINTS, 11)[0], found)


@pytest.mark.parametrize("points", [np.zeros((300, 8)), np.eye(8)[np.arange(300) % 2]])
@pytest.mark.parametrize("n_queries", [1, 300])
def test_the_index_on_copies_and_zero_rows(points, n_queries):
    points = points.astype(np.float32)
    found, gaps = neighbours.approximate_nearest(points[:n_queries], points, 11)
    assert found.shape == (n_queries, 11)
    assert ((found >= 0) & (found < 300) & np.isfinite(gaps)).all()


def test_the_search_for_gpus_agrees_on_the_cpu(monkeypatch):
    monkeypatch.setattr(neighbours, "DEVICE_CELLS", 100_000)
    found, exact = neighbours.nearest_on_device(POINTS[:120], POINTS, 5, "cpu"), nearest(POINTS[:120], POINTS, 5)
    np.testing.assert_array_equal(found[0], exact[0])
    np.testing.assert_allclose(found[1], exact[1], atol=2e-3)


def test_after_rows_go_the_neighbours_are_exact_and_new_rows_get_theirs():
    kept = np.flatnonzero(np.arange(1_900) % 7)
    before = Neighbours.of(POINTS[:1_900])
    np.testing.assert_array_equal(before.updated(POINTS[kept], kept).rows, Neighbours.of(POINTS[kept]).rows)
    grown = np.vstack([POINTS[kept], POINTS[1_900:]])
    np.testing.assert_array_equal(before.updated(grown, kept).rows[-100:], Neighbours.of(grown).rows[-100:])


def test_threads_change_no_result(monkeypatch):
    graph = neighbour_graph(Neighbours.of(POINTS))
    alone = diffuse(graph, POINTS, 0.8)
    monkeypatch.setattr(threads, "LEAST_WORK", 1)
    monkeypatch.setattr(threads, "N_CORES", 3)
    np.testing.assert_array_equal(diffuse(graph, POINTS, 0.8), alone)


def test_a_few_new_rows_join_a_large_pool_without_a_rebuild(monkeypatch, tmp_path):
    monkeypatch.setattr(pool, "SAMPLE_SIZE", 300)
    features, truth = blobs(10, 60, dimensions=32)
    old = truth != "class 9"
    np.save(tmp_path / "features.npy", features[old])
    campaign = Campaign(np.load(tmp_path / "features.npy", mmap_mode="r"))
    campaign.label(range(60), truth[old][:60])
    campaign.prelabel()
    monkeypatch.delattr(Adaptation, "fit")

    added = campaign.add(features[~old])
    campaign.drop([3, 100])
    picks = campaign.propose(2)

    assert set(picks) & set(added)
    campaign.save(tmp_path / "saved")
    np.testing.assert_array_equal(
        Campaign.load(tmp_path / "saved").prelabel().confidence, campaign.prelabel().confidence
    )


def test_limits_are_named(monkeypatch):
    for limit, value in (("MAX_ROWS", 12), ("MAX_PICKS", 4), ("MAX_CELLS", 25)):
        monkeypatch.setattr(checks, limit, value)
    campaign = Campaign(np.eye(10))
    for call, message in (
        (lambda: campaign.add(np.eye(10)[:3]), "13 rows and the limit is 12"),
        (lambda: campaign.propose(5), "the limit is 4"),
        (lambda: campaign.label([0, 1, 2], ["a", "b", "c"]), "their product is 25"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    assert (len(campaign), campaign.labels) == (10, {})
