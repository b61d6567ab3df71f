import numpy as np

from rsel_backend import Campaign
from rsel_backend.evaluation.simulation import OURS, PLAIN, RANDOM, Curve, CurvePoint, Replay, simulate
from rsel_backend.labels.answer import OneClass
from tests.support.data import blobs


def test_labels_to_reach_interpolates_the_mean_over_seeds():
    table = {10: (0.4, 0.6), 20: (0.6, 0.8), 40: (0.9, 0.9)}
    points = [CurvePoint(RANDOM, seed, n, both[seed], 2) for n, both in table.items() for seed in (1, 0)]
    curve = Curve.of([*points, CurvePoint(OURS, 0, 10, 1.0, 2)], RANDOM)
    assert [curve.labels_to_reach(accuracy) for accuracy in (0.1, 0.6, 0.8, 0.9, 0.95)] == [10, 15, 30, 40, None]


def test_accuracy_counts_unlabelled_rows_alone():
    features, _ = blobs(1, 200)
    noise = np.array([OneClass(str(each)) for each in np.random.default_rng(0).integers(0, 50, 200)])

    def start(rows, seed):
        return Campaign(features[rows], seed=seed)

    plan = Replay(noise, start, batch_size=75, n_rounds=2, pool_size=200)
    points = list(simulate(features, plan, seed=0))
    assert len(points) == plan.n_points
    assert {point.method for point in points} == {OURS, RANDOM, PLAIN}
    assert max(point.accuracy for point in points) < 0.2
