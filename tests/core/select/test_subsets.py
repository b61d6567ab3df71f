import numpy as np
import pytest

from rsel_backend.core.select.subsets import key_rows


@pytest.mark.parametrize("selector", ["joint", "ipm"])
@pytest.mark.parametrize("seed", range(8))
def test_no_scene_gets_two_picks_while_another_has_none(selector, seed):
    """Some scenes stand still, and others drift until their ends are unlike."""
    rng = np.random.default_rng(seed)
    lengths = rng.permutation([5, 30, *rng.integers(5, 30, 4)])
    shots = [
        rng.standard_normal(128) + np.cumsum(pace * rng.standard_normal((length, 128)), axis=0)
        for length, pace in zip(lengths, [0.01, 0.4] * 3, strict=True)
    ]
    assert np.repeat(range(6), lengths)[key_rows(np.vstack(shots), 6, selector)].tolist() == list(range(6))
