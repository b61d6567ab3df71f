"""Arrivals after a release are compared with it, and the user is told of any change."""

import io
import json

import pytest
from PIL import Image

from rsel_backend.service.loop import drift_watcher
from rsel_backend.service.loop.sync import Wake
from tests.support.arrivals import LATER, YELLOW, arrive, finished
from tests.support.data import COLOURS, encoded
from tests.support.films import film, scenes
from tests.support.real_studio import config
from tests.support.rig import AS_REVIEWER
from tests.support.tagged import TagRig, striped


@pytest.fixture
def released(rig):
    return finished(rig)


def record(rig):
    return rig.store.drift(rig.project())


def test_a_new_class_is_reported_everywhere_and_queued_first(started, caplog):
    (rig := started).set_options(batch_size=10)
    rig.run("finish", 1, "--accuracy", 0.9, *AS_REVIEWER)
    assert rig.work(size=10).n_accepted > 100
    usual, novel = arrive(rig, 40, YELLOW * 15)
    status = rig.settle(Wake.CHANGES)
    assert set(usual) <= rig.studio.prelabels().keys() and not status.drift.alerts
    assert "55 tasks came after release 1. They have not been tested" in rig.run("status").stdout

    (alert,) = rig.settle(after=LATER).drift.alerts
    # Two swatches can be near-duplicates, and then one stands for both.
    assert alert.cause == "new class" and set(alert.tasks) <= set(novel) and len(alert.tasks) >= 13
    assert len(alert.representatives) == 5
    assert rig.studio.stream()[:5] == alert.representatives and set(alert.representatives) < set(novel)
    assert alert.summary in rig.run("status").stdout and caplog.text.count(alert.summary) == 1
    (listed,) = json.loads(rig.run("status", "--json").stdout)["projects"][0]["drift"]["alerts"]
    (shown,) = rig.get("drift")["alerts"]
    assert listed["tasks"] == alert.tasks and {each["task"] for each in shown["cards"]} == set(alert.tasks)

    rig.restart()
    assert rig.settle(after=LATER).drift.alerts == [alert] and rig.studio.stream()[:5] == alert.representatives
    assert record(rig).n_checks == 1

    rig.post(f"drift/{alert.number}/dismiss")
    arrive(rig, 40)
    rig.restart()
    rig.settle()
    assert rig.settle(after=LATER).drift.alerts == [] and record(rig).n_checks == 2


def test_representatives_are_queued_after_a_crash_that_follows_the_check(released, monkeypatch):
    arrive(rig := released, 40, YELLOW * 15)
    with monkeypatch.context() as patch:
        patch.setattr(drift_watcher.DriftWatcher, "_queue", lambda *_: False)
        rig.settle(Wake.CHANGES)
        (alert,) = rig.settle(after=LATER).drift.alerts
    assert rig.studio.stream()[:5] != alert.representatives
    rig.restart()
    rig.settle()
    assert rig.studio.stream()[:5] == alert.representatives


@pytest.mark.slow
def test_an_import_is_checked_whole_and_a_steady_stream_in_the_end(released):
    rig = released
    for colour in ((220, 30, 30), (30, 200, 30), (30, 30, 220), (128, 128, 128)):
        arrive(rig, 0, [colour] * 20)
        rig.settle(Wake.CHANGES, after=drift_watcher.QUIET_SECONDS / 3)
    status = rig.settle(after=LATER)
    assert (status.drift.n_checked, status.drift.alerts, record(rig).n_checks) == (80, [], 1)
    for _ in range(2):
        arrive(rig, 12)
        rig.settle(Wake.CHANGES, after=drift_watcher.MOST_WAIT_SECONDS)
    assert record(rig).n_checks == 2


def test_a_darker_camera_is_named_and_the_alert_outlasts_the_next_release(rig, monkeypatch):
    """The set is finished again before the arrivals have been quiet for long enough, as an automatic plan can be."""
    encode = rig.encoder.encode
    rig.encoder.encode = lambda pixels: encode(
        [each / each.mean() for each in pixels]
    )  # as blind to light as the real one
    finished(rig)
    monkeypatch.setattr(drift_watcher, "QUIET_SECONDS", 1e9)
    monkeypatch.setattr(drift_watcher, "MOST_WAIT_SECONDS", 1e9)
    tasks, _ = arrive(rig, 40)
    for task in tasks[:20]:
        path = rig.studio.tasks[task]["data"]["photo"]
        rig.studio.files[path] = encoded(Image.open(io.BytesIO(rig.studio.files[path])).point(lambda level: level // 2))
    rig.agree(tasks)
    rig.run("accept", 1, "--undo", "--yes")
    rig.run("finish", 1, "--accuracy", 0.9)
    drift = rig.work().drift
    (alert,) = drift.alerts
    assert (alert.cause, alert.release, drift.release, drift.n_arrivals) == ("camera", 1, 2, 0)
    assert set(alert.tasks) <= set(tasks[:20]) and len(alert.tasks) >= 17 and "darker" in alert.summary
    assert "finished again since, in release 2" in rig.run("status").stdout


def test_frames_of_one_video_are_said_to_be_too_few(released):
    _, frames = arrive(rig := released, 0, YELLOW * 20)
    for task in frames:
        data, path = rig.studio.tasks[task]["data"], f"/data/upload/1/walk_frame{task}.png"
        rig.studio.files[path], data["photo"] = rig.studio.files[data["photo"]], path
    rig.settle(Wake.CHANGES)
    drift = rig.settle(after=LATER).drift
    assert not drift.alerts and "Too few are independent" in str(drift)


def test_older_tasks_that_fit_no_class_are_not_arrivals(rig):
    rig.studio.set_classes([*COLOURS, "None of these"])
    _, odd = arrive(rig, 0, YELLOW * 15)
    finished(rig, lambda task: rig.studio.annotate(task, "None of these" if task in odd else None))
    assert not set(odd) & rig.store.releases(rig.project()).last().labels.keys()
    drift = rig.settle(after=LATER).drift
    assert (drift.n_arrivals, drift.alerts) == (0, [])


def test_a_damaged_release_does_not_stop_the_loop(released, caplog):
    (released.store.releases(released.project()).last().folder / "snapshot.jsonl.gz").write_bytes(b"lost")
    tasks, _ = arrive(released, 20)
    released.restart()
    assert released.settle(after=LATER).error is None and set(tasks) <= released.studio.prelabels().keys()
    assert "cannot be tested for drift" in caplog.text


@pytest.mark.slow
def test_tags_that_have_become_common_are_named(rig):
    finished(rig, TagRig(rig, 200).answer, 0)
    for task in arrive(rig, 60)[0]:
        rig.studio.files[rig.studio.tasks[task]["data"]["photo"]] = striped(task | 1)
    rig.settle(Wake.CHANGES)
    (alert,) = rig.settle(after=LATER).drift.alerts
    assert alert.cause == "shares" and "The shares of the tags have shifted: red from about" in alert.summary


@pytest.mark.slow
def test_clips_of_a_new_class_are_reported(rig):
    def show(task, colour):
        rig.studio.files[rig.studio.tasks[task]["data"]["photo"]] = film(scenes((colour, 0.2), seed=task))

    rig.studio.project["label_config"] = config(["red", "green"]).replace("<Image", "<Video")
    rig.studio.add_tasks(40)
    rig.studio.truth = lambda task: ["red", "green"][rig.studio.original(task) % 2]
    for task in rig.studio.tasks:
        show(task, rig.studio.truth(task))
    finished(rig, n_more=0)
    for task in (tasks := arrive(rig, 16)[0]):
        show(task, "blue")
    rig.settle(Wake.CHANGES)
    alert = rig.settle(after=LATER).drift.alerts[0]
    assert alert.cause == "new class" and set(alert.tasks) <= set(tasks)
