import numpy as np
import pytest

from rsel_backend.core.learn import triplets
from rsel_backend.core.learn.head import Head, Triplets, triplet_losses
from rsel_backend.core.pool.geometry import normalise


def test_the_loss_is_equation_12():
    space = np.array([[0, 0], [3, 4], [0, 5.2], [9, 9]], np.float32)
    losses = triplet_losses(space, Triplets(np.array([0, 0]), np.array([1, 1]), np.array([2, 3])), 0.5)
    np.testing.assert_allclose(losses, [0.5 + 5 - 5.2, 0], atol=1e-5)


@pytest.mark.parametrize("kind", ["linear", "two-layer"])
def test_training_finds_the_direction_that_tells_classes_apart(kind):
    rng = np.random.default_rng(0)
    classes = np.arange(200) % 2
    points = rng.standard_normal((200, 6), np.float32)
    points[:, 0] = classes - 0.5
    head = Head(6, kind, rng)
    np.testing.assert_allclose(head(points), normalise(points), atol=1e-5)
    anchors = np.arange(200)
    batch = Triplets(anchors, (anchors + 2) % 200, (anchors + 1) % 200)
    before = triplet_losses(head(points), batch, 0.5).mean()

    head.train(points, batch, 0.5, 1_200)

    assert triplet_losses(head(points), batch, 0.5).mean() < 0.1 * before
    assert np.linalg.norm(np.subtract(*head(np.array([[1, 1, 0, 0, 0, 0], [1, -1, 0, 0, 0, 0]], np.float32)))) < 1


def test_source_triplets_take_the_semi_hard_negative():
    space = np.array([[0], [2], [1], [3], [9]], np.float32)
    batch = triplets.source_triplets(space, np.arange(5), np.array([0, 0, 1, 2, 3]), np.random.default_rng(0))
    assert np.transpose(batch).tolist() == [[0, 1, 3], [1, 0, 4]]


def test_matched_triplets_never_use_the_match_as_the_negative():
    costs, slots = np.array([[1.0, 5, 9], [2, 3, 9]]), np.array([0, 1])
    batch = triplets.matched_triplets(
        np.array([7, 8]), np.array([0, 1]), np.array([10, 11, 12]), costs, slots, np.random.default_rng(0)
    )
    assert sorted(np.transpose(batch).tolist()) == [[7, 10, 11], [8, 11, 10]]


def test_target_triplets_keep_the_near_half_of_each_cluster():
    members = Triplets(np.arange(8), np.array([0] * 5 + [5] * 3), np.array([5] * 5 + [0] * 3))
    batch = triplets.target_triplets(members, np.array([0, 4, 1, 3, 2, 0, 9, 8]), np.random.default_rng(0))
    assert sorted(np.transpose(batch).tolist()) == [[2, 0, 5], [4, 0, 5], [7, 5, 0]]
