import numpy as np
import pytest

from rsel_backend.core.drift.changes import N_REPRESENTATIVES, Cause, find_changes

N_PROVEN, N_ARRIVALS, N_CLASSES = 300, 100, 4
IS_NEW = np.arange(N_PROVEN + N_ARRIVALS) >= N_PROVEN
CHANGED = np.arange(N_PROVEN + N_ARRIVALS - 30, N_PROVEN + N_ARRIVALS)


class World:
    """Each class has its own features and its own usual brightness."""

    def __init__(self, seed=0, changed_class=None, spread=0.5):
        self.rng = rng = np.random.default_rng(seed)
        self.codes = rng.integers(N_CLASSES, size=len(IS_NEW))
        if changed_class is not None:
            self.codes[N_PROVEN + 40 if changed_class < N_CLASSES else CHANGED[0] :] = changed_class
        noise = spread * rng.standard_normal((len(IS_NEW), 16))
        self.features = (rng.standard_normal((N_CLASSES + 1, 16))[self.codes] + noise).astype(np.float32)
        self.measures = 0.1 * rng.standard_normal((len(IS_NEW), 2)) - 0.1 * self.codes[:, None]
        self.classes = np.where(IS_NEW[:, None], np.nan, self.codes[:, None] == np.arange(N_CLASSES))

    def changes(self, risk=0.01):
        return find_changes(self.features, IS_NEW, self.classes, self.measures, risk, self.rng)


def test_a_new_class_is_found_with_its_representatives():
    (found,) = World(changed_class=N_CLASSES).changes()
    # An ordinary arrival that happens to rank next cannot be told from the group, so a few may follow it.
    assert found.cause == Cause.NEW_CLASS and set(found.rows[:30]) == set(CHANGED) and len(found.rows) <= 33
    assert len(set(found.representatives) & set(CHANGED)) == N_REPRESENTATIVES


def test_a_camera_is_told_by_its_measure():
    world = World()
    world.measures[CHANGED, 1] -= 0.6
    world.measures[::7] = np.nan
    (found,) = world.changes()
    assert (found.cause, found.measure) == (Cause.CAMERA, (1, False))
    assert np.isin(found.rows, CHANGED).mean() > 0.9 and len(found.rows) >= 20


def test_a_new_class_with_a_colour_of_its_own_is_no_camera():
    world = World(changed_class=N_CLASSES)
    world.measures[CHANGED, 0] += 5
    assert [each.cause for each in world.changes()] == [Cause.NEW_CLASS]


def test_more_of_a_dark_class_is_a_shift_in_shares_and_no_camera():
    world = World(changed_class=3)
    (found,) = world.changes()
    assert found.cause == Cause.SHARES and set(world.codes[found.rows]) == {3}
    assert found.shares[3] == pytest.approx((0.25, 0.7), abs=0.08)


def test_without_labels_the_same_shift_has_no_clear_cause():
    world = World(changed_class=3)
    world.classes[:] = np.nan
    assert [each.cause for each in world.changes()] == [Cause.UNCLEAR]


def test_a_tag_that_has_become_common_is_a_shift_in_shares():
    world = World(changed_class=3)
    world.classes[~IS_NEW, 0] = 1
    (found,) = world.changes()
    assert found.cause == Cause.SHARES and next(iter(found.shares)) == 3 and 0 not in found.shares


def test_two_changes_in_one_arrival_are_both_found():
    world = World(changed_class=N_CLASSES)
    world.measures[N_PROVEN : N_PROVEN + 25, 0] += 0.8
    assert {each.cause for each in world.changes()} == {Cause.NEW_CLASS, Cause.CAMERA}


def test_false_alarms_keep_to_the_rate_with_overlapping_classes_and_wrong_labels():
    """A high rate shows a fault in fewer runs. The measures tie, as the colours of grey images do."""
    alarms = []
    for seed in range(60):
        world = World(seed, spread=1.5)
        world.measures[:, 1] = 0
        world.classes[:100] = np.eye(N_CLASSES)[0]
        alarms.append(bool(world.changes(risk=0.2)))
    assert np.mean(alarms) <= 0.2


def test_a_burst_of_one_image_is_no_new_class():
    world = World()
    world.features[CHANGED] = 3 + 0.01 * world.rng.standard_normal((len(CHANGED), 16))
    assert world.changes() == []


@pytest.mark.parametrize("n_arrivals", [0, 1, 6, 13, 19, 20])
@pytest.mark.parametrize("scale", [0, 1])
def test_tiny_and_constant_inputs_raise_no_alarm(n_arrivals, scale):
    rng = np.random.default_rng(0)
    features, is_new = scale * rng.random((20, 50), np.float32), np.arange(20) < n_arrivals
    assert find_changes(features, is_new, np.ones((20, 1)), np.zeros((20, 1)), 0.01, rng) == []
