from itertools import islice

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from benchmarks.papers.baselines.features import cross_entropy_features, triplet_features
from rsel_backend import select_joint
from tests.support.data import blobs


@pytest.mark.parametrize("head", ["linear", "two-layer"])
@pytest.mark.parametrize("train", [cross_entropy_features, triplet_features])
def test_training_on_the_source_uncovers_the_targets_classes(train, head):
    rng = np.random.default_rng(0)
    classes = rng.integers(0, 3, 400)
    points = np.hstack([0.5 * (np.eye(3)[classes] - 1 / 3), rng.standard_normal((400, 2))])
    points = (points @ np.linalg.qr(rng.standard_normal((100, 5)))[0].T).astype(np.float32)

    def agreement(space):
        """The share of the targets' 30 nearest targets that have their class."""
        return (classes[cdist(space[:200], space[:200]).argsort(axis=1)[:, :30]] == classes[:200, None]).mean()

    space = next(islice(train(points, np.arange(200, 400), classes[200:], rng, head=head), 9, None))

    assert agreement(points) < 0.7 < 0.9 < agreement(space)
    assert np.linalg.norm(space, axis=1) == pytest.approx(1, abs=1e-5)


def test_triplet_features_are_those_of_two_stage_training():
    points, labels = blobs(spread=1.5)
    points -= points.mean(axis=0)
    classes = np.unique(labels[80:], return_inverse=True)[1]

    epochs = triplet_features(points, np.arange(80, 200), classes, np.random.default_rng(0))

    expected = select_joint(points[:80], 5, points[80:], labels[80:], training="two-stage", max_epochs=2).features
    assert np.abs(next(epochs) - expected).max() > 1e-3 > np.abs(next(epochs) - expected).max()
