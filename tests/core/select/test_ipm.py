import numpy as np
import pytest

from rsel_backend import select_ipm
from rsel_backend.core.select import ipm
from tests.support.data import blobs


def textbook(features, k, selected=()):
    residual, picks = features.astype(np.float32).astype(np.float64), list(selected)
    for step in range(len(picks) + k):
        if step >= len(picks):
            leading = np.linalg.svd(residual, full_matrices=False)[2][0]
            cosines = np.abs(residual @ leading) / np.maximum(np.linalg.norm(residual, axis=1), 1e-30)
            cosines[picks] = -1
            picks.append(int(cosines.argmax()))
        direction = residual[picks[step]] / np.linalg.norm(residual[picks[step]])
        residual -= np.outer(residual @ direction, direction)
    return picks[len(selected) :]


@pytest.mark.parametrize("exact_cells", [ipm.EXACT_CELLS, 0])
@pytest.mark.parametrize("seed", range(12))
def test_picks_are_those_of_the_svd_loop(seed, exact_cells, monkeypatch):
    monkeypatch.setattr(ipm, "EXACT_CELLS", exact_cells)
    rng = np.random.default_rng(seed)
    dimensions = (20, 90)[seed % 2]
    features = rng.standard_normal((150, dimensions)) * rng.random(dimensions) * rng.random((150, 1)) + 0.1
    selected = rng.choice(150, seed % 4, replace=False).tolist()
    assert select_ipm(features, 12, selected).tolist() == textbook(features, 12, selected)


@pytest.mark.parametrize("first", [3, 8, 11])
def test_picking_in_two_goes_is_like_one(first):
    features = np.random.default_rng(0).standard_normal((60, 8))
    picks = select_ipm(features, first + 1)
    rest = select_ipm(features, 4, picks)
    assert not set(rest) & set(picks)
    if first < 7:
        assert [*picks, *rest] == select_ipm(features, first + 5).tolist()


def test_it_restarts_once_the_picks_span_the_rows():
    features, labels = blobs(4, 50, dimensions=4, spread=0.05)
    picks = select_ipm(features, 12)
    rest = np.delete(np.arange(200), picks[:4])
    assert picks[4:7].tolist() == rest[textbook(features[rest], 3)].tolist()
    assert len(set(labels[picks[8:]])) >= 3


def test_zero_rows_and_copies_come_last():
    features = np.array([[0, 0], [1, 0], [1, 0], [1, 0], [0, 2], [1, 1], [1, 3]])
    picks = select_ipm(features, 99).tolist()
    assert sorted(picks) == list(range(7))
    assert {tuple(row) for row in features[picks[:4]]} == {(1, 0), (0, 2), (1, 1), (1, 3)}
    assert select_ipm(np.zeros((3, 100)), 2).tolist() == [0, 1]


def test_a_selected_row_outside_the_pool_is_named():
    with pytest.raises(ValueError, match="selected holds 3"):
        select_ipm(np.eye(3), 1, [3])
