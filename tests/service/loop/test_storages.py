"""New files in a source storage become tasks and get pre-labels, with nobody pressing Sync."""

import pytest

from rsel_backend.service.loop.sync import Wake
from tests.support.data import swatch
from tests.support.processes import wait_for


def put(rig, *numbers):
    rig.studio.bucket |= {f"/data/line/{number}.png": swatch("red", 1_000 + number) for number in numbers}


def from_bucket(rig):
    return [task for task, found in rig.studio.tasks.items() if found["data"]["photo"] in rig.studio.bucket]


def wait(rig, minutes=6):
    """Let the time pass, and any sync end. Returns the status once its tasks have been read."""
    rig.settle(Wake.CHANGES, after=60 * minutes)
    wait_for(lambda: not rig.worker.loop(1).storages.busy, pause=0.01)
    return rig.settle(Wake.CHANGES)


@pytest.fixture
def storage(rig):
    rig.label(rig.settle().batch)
    put(rig, 1, 2)
    return rig.studio.add_storage()


def test_a_storage_is_synced_only_once_somebody_has_synced_it(rig, storage):
    assert wait(rig).n_tasks == 40
    rig.studio.sync_storage(storage)
    put(rig, 3)
    assert wait(rig, 1).n_tasks == 42
    assert wait(rig).n_tasks == 43
    assert [rig.studio.prelabels()[task] for task in from_bucket(rig)] == ["red"] * 3
    rig.set_options(sync_minutes=0)
    put(rig, 4)
    assert wait(rig).n_tasks == 43


def test_deleted_tasks_are_not_brought_back(rig, storage):
    rig.studio.sync_storage(storage)
    rig.studio.delete_task(from_bucket(rig)[0])
    put(rig, 3)
    assert wait(rig).n_tasks == 41
    assert "a sync would bring back 1 deleted task" in rig.run("status").stdout
    del rig.studio.bucket["/data/line/1.png"]
    rig.studio.sync_storage(storage)
    put(rig, 4)
    assert ((status := wait(rig)).n_tasks, status.storage) == (43, None)


def test_a_failed_sync_is_reported_and_tried_again(rig, storage):
    rig.studio.sync_storage(storage)
    wait(rig)
    storage.update(status="failed", last_sync_count=None, meta={})
    put(rig, 3)
    assert "the last sync of Line 1 failed" in (status := wait(rig)).storage and status.n_tasks == 43
    assert wait(rig).storage is None
