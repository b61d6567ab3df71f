"""The worker when things go wrong around it, or go on for long."""

import threading
import time

import httpx
import pytest

from rsel_backend.errors import InputError
from rsel_backend.service.actions.checkup import _check_cache
from rsel_backend.service.loop import planner, publisher, worker
from rsel_backend.service.loop.sync import Wake
from tests.support.fake_studio import FakeStudio


@pytest.mark.parametrize("failing", ["prelabels", "checkpoint"])
def test_a_round_whose_saving_fails_once_is_not_lost(started, monkeypatch, failing):
    def fail(*_):
        raise OSError(28, "No space left on device")

    rig = started
    with monkeypatch.context() as patched:
        patched.setattr(planner if failing == "prelabels" else rig.store, f"save_{failing}", fail)
        assert rig.label(rig.settle().batch).error == "No space left on device"
    status = rig.settle(after=6)
    assert (status.round, status.error, status.batch) == (3, None, rig.studio.batch())
    assert [(made.number, made.n_labels) for made in rig.store.rounds(rig.project())] == [(1, 0), (2, 4), (3, 8)]
    assert "of round 3" in rig.run("audit", 1).stdout


def test_a_restart_shows_the_same_prelabels_whatever_order_the_pool_came_in(rig):
    rig.studio.misleading = set(range(0, 200, 3))
    late = {task: rig.studio.tasks.pop(task) for task in range(1, 21)}
    rig.label(rig.settle().batch)
    rig.studio.tasks |= late
    for _ in range(3):
        before = rig.label(rig.settle(Wake.EVERYTHING).batch)
    exported, shown = rig.export("--prelabels"), rig.studio.prelabels()
    assert any(label != rig.studio.truth(task) for task, label in shown.items())

    rig.restart()

    assert (rig.settle(), rig.export("--prelabels"), rig.studio.prelabels()) == (before, exported, shown)


def test_wrong_prelabels_are_counted_and_corrected_by_labels(rig):
    rig.studio.add_tasks(160)
    rig.studio.misleading = {task for task in rig.studio.tasks if task % 4 == 0}  # what looks red is green
    rig.studio.annotate(4, "red")
    rig.label([1, 2, 3])
    assert sum(label != rig.studio.truth(task) for task, label in rig.studio.prelabels().items()) == 49
    sample = rig.audit(60)
    rig.agree(sample)
    n_wrong = len(rig.studio.misleading & set(sample))
    assert rig.get("summary")["audits"][0]["checked"]["value"] == (60 - n_wrong) / 60
    assert sum(label != rig.studio.truth(task) for task, label in rig.studio.prelabels().items()) < 10


@pytest.mark.parametrize("restarted", [False, True])
def test_a_new_database_is_named_and_its_project_meets_nothing_of_the_old(started, restarted):
    rig = started
    rig.agree(rig.audit(80))
    rig.run("accept", 1, "--yes", "--no-write")
    rig.settle()
    rig.studio = FakeStudio()
    backends, rig.studio.backends = rig.studio.backends, []
    if restarted:
        rig.restart()

    assert "database was lost or replaced" in rig.settle(after=11).error
    for command in ("audit", "accept"):
        with pytest.raises(InputError, match="is not the one that was connected"):
            rig.run(command, 1)
    assert {method for method, _ in rig.studio.requests} == {"GET"}

    rig.studio.backends = backends
    status = rig.settle(Wake.CHANGES, after=2)
    assert (status.round, status.n_tasks, status.n_accepted, status.error, len(rig.store.statuses())) == (
        1,
        40,
        0,
        None,
        1,
    )
    rig.label(status.batch)
    assert (rig.accepted(), rig.certificate["audits"]) == ({}, [])
    assert "Audit 1: froze 36" in rig.run("audit", 1, "--size", 5).stdout


def test_a_project_that_is_stuck_in_a_step_does_not_hold_up_another(rig, monkeypatch):
    monkeypatch.setattr(worker, "TURN_SECONDS", 0.05)
    stuck, other, released = rig.studio, FakeStudio(project_id=2), threading.Event()

    def both(request):
        if "/projects/1/" in request.url.path or request.url.params.get("project") == "1":
            if request.url.path == "/api/tasks/":
                released.wait(120)
                raise httpx.ReadTimeout("timed out")
            return stuck(request)
        return other(request)

    rig.studio = both
    rig.worker.setup(2, None)
    deadline = time.monotonic() + 120
    while len(other.batch()) < 4 and time.monotonic() < deadline:
        rig.worker.turn()
        time.sleep(0.01)
    assert (len(other.batch()), 1 in rig.worker.running_over()) == (4, True)
    released.set()
    while rig.worker.running_over():
        time.sleep(0.01)


def test_a_long_batch_is_queued_in_slices_and_reported_only_once_it_is_whole(rig, monkeypatch):
    monkeypatch.setattr(publisher, "FRONT_SECONDS", 0)
    monkeypatch.setattr(worker, "TURN_SECONDS", 600)
    seen = []
    while rig.worker.turn():
        seen.append((len(rig.studio.batch()), rig.store.statuses()[0].round))
    assert list(dict.fromkeys(seen))[:4] == [(0, 0), (1, 0), (2, 0), (3, 0)]
    assert (len(rig.studio.batch()), rig.store.statuses()[0].round) == (4, 1)


def test_memory_follows_the_live_tasks_and_the_cache_can_be_pruned(rig):
    rig.label(rig.settle().batch)
    for _ in range(12):
        for task in [task for task, data in rig.studio.tasks.items() if not data["annotations"]][:10]:
            rig.studio.delete_task(task)
        rig.studio.add_tasks(10)
        rig.settle(Wake.EVERYTHING)
        campaign = rig.worker.loop(1)._planner._learner.campaign
        assert (len(campaign.rows.features), campaign.rows.n_ever <= 80) == (40, True)
    assert "for 160 embedded files" in _check_cache(rig.settings)

    assert "Nothing was changed" in rig.run("prune", answer="n\n").stdout
    assert "Dropped the features of 120 files, and kept 40" in rig.run("prune", "--yes").stdout

    rig.restart()
    assert (rig.settle().n_embedded, rig.encoder.n_encoded) == (40, 160)
