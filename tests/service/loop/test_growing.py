"""A finished set that gains tasks is finished again by carrying its proof on, when asked or by the standing mode."""

import json
import random
from datetime import timedelta

import httpx
import pytest

from rsel_backend.errors import InputError
from rsel_backend.service.actions import acceptance
from rsel_backend.service.loop import standing
from rsel_backend.service.loop.sync import Wake
from tests.support.rig import AS_REVIEWER


def finish(rig, *arguments):
    said = rig.run("finish", 1, "--accuracy", 0.9, *arguments).stdout
    return said, work(rig)


def work(rig, **options):
    """Return the tasks that were answered, each of which had no annotation of ours in view."""
    answered = []

    def answer(task):
        answered.append(task)
        assert all("rsel-accepted" not in json.dumps(each) for each in rig.studio.tasks[task]["annotations"])
        rig.studio.submit(task)

    rig.work(answer=answer, size=10, **options)
    return answered


def grow(rig, n):
    rig.studio.add_tasks(n)
    return rig.settle(Wake.CHANGES)


def releases(rig):
    return rig.store.releases(rig.project()).all()


@pytest.fixture
def finished(started):
    started.set_options(batch_size=10)
    finish(started, *AS_REVIEWER)
    return started


def test_new_tasks_are_proven_without_taking_back_the_old_labels(finished):
    rig, before = finished, finished.accepted()
    grow(rig, 60)
    said, answered = finish(rig)
    assert "takes back" not in said and len(answered) < 40
    assert rig.accepted().items() >= {task: label for task, label in before.items() if task not in answered}.items()
    (certificate,) = rig.certificate["certificates"]
    assert (certificate["whole_set"]["n_labels"], rig.certificate["overall_risk"]) == (260, pytest.approx(0.05))
    assert [(each.record.n_labels, each.record.accuracy) for each in releases(rig)] == [(200, 0.9), (260, 0.9)]


@pytest.mark.slow
def test_a_stream_that_is_faster_than_the_team_cannot_put_off_a_release(finished):
    def answer(task):
        rig.studio.submit(task)
        rig.studio.add_tasks(2)
        assert len(rig.studio.tasks) < 700

    rig = finished
    grow(rig, 40)
    rig.run("finish", 1, "--accuracy", 0.9)
    status = rig.work(answer=answer, size=10)
    assert status.coverage.proof.holds and status.coverage.needs_plan
    assert 240 < releases(rig)[1].record.n_labels < len(rig.studio.tasks)


@pytest.mark.slow
def test_a_higher_accuracy_asks_blind_about_accepted_labels_and_outlasts_a_stop(finished):
    rig, before = finished, finished.accepted()
    rig.run("finish", 1, "--accuracy", 0.93)
    answered = work(rig, until=lambda status: status.n_accepted < len(before) - 5)
    rig.run("finish", 1, "--stop")
    rig.restart()
    rig.run("finish", 1, "--accuracy", 0.93)
    answered += work(rig)
    assert len(before.keys() & answered) > 5 and len(rig.export()) == 200
    assert ([each.terms.extends for each in rig.audits()], rig.settle().proven) == ([None, 1, 2], 0.93)


@pytest.mark.slow
def test_a_new_class_takes_the_accepted_labels_back_and_leaves_the_release(finished):
    rig, first = finished, releases(finished)[0].labels
    rig.studio.set_classes([*sorted({label.text for label in first.values()}), "pink"])
    grow(rig, 20)
    said, _ = finish(rig)
    assert "takes back" in said and [each.state for each in rig.audits()] == ["undone", "written"]
    assert [len(each.labels) for each in releases(rig)] == [200, 220] and releases(rig)[0].labels == first


@pytest.mark.slow
def test_a_withdrawal_that_is_cut_short_is_finished(finished, monkeypatch):
    def fail(*_):
        raise OSError("the disk is full")

    finished.run("finish", 1, "--accuracy", 0.93)
    with monkeypatch.context() as patch:
        patch.setattr(acceptance, "remove", fail)
        finished.settle()
    finished.restart()
    assert work(finished) and finished.settle().proven == 0.93


@pytest.mark.slow
def test_the_standing_mode_releases_what_had_arrived_and_announces_it_until_it_is_heard(finished, monkeypatch):
    rig, heard, statuses = finished, [], iter([500, 200, 200])

    def post(url, json, **_):
        heard.append((url, json["release"]["number"], json["release"]["n_labels"]))
        return httpx.Response(next(statuses))

    monkeypatch.setattr(standing.httpx, "post", post)
    with pytest.raises(InputError, match="must look like"):
        rig.run("finish", 1, "--webhook", "hooks.test/secret")
    said, _ = finish(rig, "--every", 30, "--webhook", url := "http://hooks.test/secret")
    assert "no plan starts now" in said and "secret" not in said
    assert (grow(rig, 29).plan, bool(grow(rig, 1).plan)) == (None, True)
    grow(rig, 10)
    work(rig)
    assert (heard, "status 500" in rig.settle().standing) == ([(url, 2, 230)], True)
    assert (rig.settle(after=61).standing.endswith("hooks.test."), len(heard)) == (True, 2)

    rig.run("finish", 1, "--accuracy", 0.9, "--every", 0, "--daily")
    rig.run("finish", 1, "--stop")
    assert rig.settle().standing is None


@pytest.mark.slow
def test_the_daily_mode_waits_for_a_day_and_for_a_new_task(finished, monkeypatch):
    rig, tomorrow = finished, standing.now() + timedelta(hours=25)
    finish(rig, "--daily")
    with monkeypatch.context() as patch:
        patch.setattr(standing, "now", lambda: tomorrow)
        assert rig.settle(Wake.CHANGES).plan is None
    assert grow(rig, 3).plan is None
    monkeypatch.setattr(standing, "now", lambda: tomorrow)
    rig.settle(Wake.CHANGES)
    work(rig)
    assert [each.record.n_labels for each in releases(rig)] == [200, 203]


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 4))])
def test_any_order_of_events_ends_in_a_whole_set_under_one_risk(finished, seed):
    rig, rng = finished, random.Random(seed)
    events = [
        lambda: rig.studio.add_tasks(rng.choice([2, 30])),
        lambda: rig.studio.delete_task(rng.choice(list(rig.studio.tasks))),
        lambda: rig.run("finish", 1, "--accuracy", 0.9),
        lambda: rig.run("finish", 1, "--stop"),
        lambda: [rig.studio.submit(task) for task in rig.studio.stream()[:5]],
        rig.restart,
    ]
    for _ in range(14):
        rng.choice(events)()
        rig.settle(Wake.EVERYTHING)
    finish(rig)
    rig.settle(Wake.CHANGES, after=61)  # A temporary copy that nobody needed stays for a minute.
    assert {task: line["label"] for task, line in rig.export().items()} == {
        task: rig.studio.truth(task) for task in rig.studio.tasks
    }
    assert (rig.settle().coverage.is_whole, rig.certificate["overall_risk"]) == (True, pytest.approx(0.05))
    assert releases(rig)[-1].labels.keys() == rig.studio.tasks.keys()
