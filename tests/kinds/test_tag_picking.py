import numpy as np
import pytest

from rsel_backend.core.embeddings import side_by_side
from rsel_backend.core.pool.geometry import normalise
from rsel_backend.core.select.selectors import Selector
from rsel_backend.core.tags.base_models import Source
from rsel_backend.kinds.tags import picking
from rsel_backend.kinds.tags.picking import TaggedRows, pick_rows

N_ROWS, N_LABELLED = 120, 20


def scenes(things):
    """Each image has four regions of the same backgrounds, but `things` gives some a region that is like no other."""
    rng, kinds = np.random.default_rng(0), np.tile(np.arange(4), (N_ROWS, 1))
    kinds[list(things), 0] = list(things.values())
    points = np.eye(16)[kinds.ravel()] + 0.01 * rng.standard_normal((kinds.size, 16))
    regions = normalise(points).astype(np.float16).reshape(N_ROWS, 4, 16)
    space = side_by_side([rng.standard_normal((N_ROWS, 8), np.float32)])
    return TaggedRows(space, regions, np.full((N_ROWS, 1), 0.1), np.array([False]), np.ones(N_ROWS))


def labelled(n_ticked):
    return Source(np.arange(N_LABELLED), np.arange(N_LABELLED)[:, None] < n_ticked, np.ones((N_LABELLED, 1), bool))


def picks(rows, source, k, queued=(), selector="joint"):
    queued = np.array(queued, np.intp)
    targets = np.setdiff1d(np.arange(N_LABELLED, N_ROWS), queued)
    return pick_rows(rows, source, targets, queued, k, np.random.default_rng(0), Selector(selector)).tolist()


@pytest.mark.parametrize("selector", ["joint", "ipm"])
def test_each_thing_that_no_label_or_queued_image_shows_is_picked_once(selector):
    things = {row: 4 + place // 3 for place, row in enumerate([0, 30, 31, *range(40, 52)])}
    found = picks(scenes(things), labelled(10), 3, [40], selector)
    assert sorted(things.get(row, 0) for row in found) == [6, 7, 8]


def test_the_uncertain_of_two_new_things_comes_first_and_only_the_weightiest_rows_are_searched(monkeypatch):
    monkeypatch.setattr(picking, "LEAST_CANDIDATES", 10)
    rows = scenes({50: 4, 60: 5, 70: 6})
    rows.chances[[50, 60, 70], 0] = 0.2, 0.5, 0.09
    found = picks(rows, labelled(10), 3)
    assert found[:2] == [60, 50] and 70 not in found


@pytest.mark.parametrize(("n_ticked", "first"), [(3, 50), (10, 60)])
def test_images_like_those_with_a_rare_tag_come_first_until_it_is_common(n_ticked, first):
    rows = scenes({50: 4, 60: 5})
    rows.space[[0, 1, 2, 50]], rows.space[60], rows.chances[60] = rows.space[0], -rows.space[0], 0.11
    assert picks(rows, labelled(n_ticked), 1) == [first]


@pytest.mark.parametrize(("n_ticked", "is_named", "is_sought"), [(0, True, True), (1, True, False), (1, False, True)])
def test_a_tag_is_sought_until_it_has_two_examples_or_one_and_a_name(n_ticked, is_named, is_sought):
    rows = scenes({40 + thing: thing for thing in range(4, 10)})._replace(named=np.array([is_named]))
    rows.chances[99] = 0.95
    assert (99 in picks(rows, labelled(n_ticked), 4)) == is_sought


@pytest.mark.parametrize("k", [1, N_ROWS - N_LABELLED])
def test_identical_images_with_no_model_still_fill_a_batch(k):
    rows = scenes({})._replace(regions=np.full((N_ROWS, 4, 4), 0.5, np.float16), chances=None)
    found = picks(rows, labelled(0).part(np.arange(0)), k)
    assert len(set(found)) == k and min(found) >= N_LABELLED
