import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from rsel_backend.core.pool.geometry import normalise
from rsel_backend.encoders.checkpoints.siglip_config import N_REGIONS
from rsel_backend.encoders.graphs.graph_check import session_for
from rsel_backend.encoders.graphs.onnx_graph import graph_input
from rsel_backend.kinds.tags import regions as reading
from rsel_backend.kinds.tags.region_classifier import RegionClassifier


@pytest.mark.parametrize("n_named", [0, 1])
def test_it_learns_tags_that_are_in_one_region_and_its_graph_agrees(n_named, monkeypatch):
    """The first tag has no example, so only its name can find it. Some labels leave the last one unknown."""
    rng = np.random.default_rng(n_named)
    things, truth = np.eye(3, 24, dtype=np.float32), rng.random((300, 3)) < 0.3
    truth[:200, 0] = False
    regions = rng.standard_normal((300, 1 + N_REGIONS, 24), np.float32)
    regions[:, 1:4] += 15 * truth[:, :, None] * things
    regions = normalise(regions.reshape(-1, 24)).reshape(regions.shape)
    monkeypatch.setattr(reading, "_regions", lambda *_: regions)
    reader = reading.RegionReader(["first"][:n_named], 20 * things[:n_named], *reading._whitening.__wrapped__(0, 0, 0))
    _, logits, reduced = reading._read_some(reader, None, None, None)
    wanted = truth[:200].astype(np.float32)
    wanted[::2, 2] = -1

    classifier = RegionClassifier.fit(np.eye(n_named, 3, dtype=np.float32), logits[:200], reduced[:200], wanted)
    odds, truth = classifier(logits, reduced)[200:], truth[200:]
    assert ((odds > 0) == truth)[:, 1:].mean() > 0.95
    assert np.allclose(expit(odds).mean(axis=0)[1:], truth.mean(axis=0)[1:], atol=0.06)
    assert (roc_auc_score(truth[:, 0], odds[:, 0]) > 0.95) == bool(n_named)

    found = session_for(classifier.in_graph(reader, graph_input("regions")[0]))(regions[200:])
    np.testing.assert_allclose(found, odds, atol=0.01)
