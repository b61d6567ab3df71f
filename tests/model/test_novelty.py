"""Which new images an exported model calls novel."""

import numpy as np
import pytest

from rsel_backend.encoders.tuned_graph import FROZEN, TUNED
from rsel_backend.model.classifier import NOVEL_SHARE, _fit_novelty


@pytest.mark.parametrize("n_validated", [10, 25, 300])
def test_as_few_usual_images_are_novel_however_few_were_validated(n_validated):
    usual, strange = [], []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        centres = 2 * rng.standard_normal((4, 32))
        points = (centres[np.append(np.arange(900) % 3, [3] * 50)] + rng.standard_normal((950, 32))).astype("f4")
        seen = dict.fromkeys((FROZEN, TUNED), points[: 60 + n_validated])
        means = dict.fromkeys(seen, points[:60].mean(axis=0))
        similarity, least, _ = _fit_novelty(seen, means, np.arange(60 + n_validated) < 60, seed)
        is_novel = similarity(dict.fromkeys(seen, points)).max(axis=1) < least
        usual.append(is_novel[400:900].mean())
        strange.append(is_novel[900:].mean())
    assert np.mean(usual) < 2.5 * NOVEL_SHARE and np.mean(strange) > 0.99


def test_rounding_does_not_make_an_image_novel_where_all_are_alike():
    rng = np.random.default_rng(0)
    points = (np.eye(32)[np.arange(300) % 3] + rng.normal(0, 1e-3, (300, 32))).astype("f4")
    seen, means = (dict.fromkeys((FROZEN, TUNED), each) for each in (points, points.mean(axis=0)))
    similarity, least, _ = _fit_novelty(seen, means, np.arange(300) < 150, 0)
    rounded = points + rng.normal(0, 0.01, points.shape)
    assert similarity(dict.fromkeys(seen, rounded)).max(axis=1).min() > least
