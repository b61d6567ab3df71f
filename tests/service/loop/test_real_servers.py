"""Slow, busy and guarded servers, and projects that are not as we would have made them."""

import itertools
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import httpx
import pytest

from rsel_backend.kinds.registry import read_kind
from rsel_backend.service.loop import publisher
from rsel_backend.service.loop.sync import Wake
from rsel_backend.studio import bulk, predictions
from rsel_backend.studio.client import StudioClient
from rsel_backend.studio.tabs import BATCH_TAB
from rsel_backend.studio.tasks import TaskMirror
from tests.support.fake_studio import URL


@pytest.mark.parametrize("in_full", [True, False])
def test_a_label_on_a_page_that_a_long_read_has_passed_is_not_missed(rig, in_full):
    studio, minutes = rig.studio, itertools.count(1)

    def change(task):
        studio.annotate(task)
        later = datetime.now(UTC) + timedelta(minutes=next(minutes))
        studio.tasks[task]["updated_at"] = later.strftime("%Y-%m-%dT%H:%M:%S.%fZ")

    def meanwhile(request):
        if request.url.params.get("page") == "2" and waiting:
            list(map(change, waiting.pop()))
        return studio(request)

    client, waiting = StudioClient(URL, "t", httpx.MockTransport(meanwhile)), []
    mirror = TaskMirror(client, 1, read_kind(studio.project["label_config"]).form, set())
    mirror.read_all()
    waiting.append([3, 39, 14, 2])
    mirror.read_all() if in_full else mirror.read_changes()
    mirror.read_changes()
    assert [task for task, found in mirror.tasks.items() if found.label] == [2, 3, 14, 39]


def test_an_import_is_not_read_at_every_poll_and_a_late_commit_is_still_found(rig, monkeypatch):
    studio, now, sizes = rig.studio, [0.0], []
    monkeypatch.setattr(time, "monotonic", lambda: now[0])

    def counted(request):
        sizes.append(len((response := studio(request)).json().get("tasks", ())))
        return response

    def n_read_after(seconds):
        now[0] += seconds
        sizes.clear()
        mirror.read_changes()
        return sum(sizes)

    client = StudioClient(URL, "t", httpx.MockTransport(counted))
    (mirror := TaskMirror(client, 1, read_kind(studio.project["label_config"]).form, set())).read_all()
    assert n_read_after(30) == len(studio.tasks)
    stamp = studio.tasks[3]["updated_at"]
    studio.annotate(3)
    studio.tasks[3]["updated_at"] = stamp
    assert [n_read_after(40), n_read_after(10)] == [len(studio.tasks), 0]
    studio.annotate(5)
    assert [n_read_after(40) for _ in range(4)] == [1, 1, 1, 0]
    assert [task for task, found in mirror.tasks.items() if found.label] == [3, 5]


def test_calls_shrink_to_suit_a_slow_server_and_grow_on_a_quick_one(monkeypatch):
    for seconds_each, least in ((0.025, 400), (0.001, 9_000)):
        now, sizes = [0.0], []
        monkeypatch.setattr(time, "monotonic", lambda now=now: now[0])
        for batch in bulk.batches("", range(50_000)):
            now[0] += 2 + seconds_each * len(batch)
            sizes.append(len(batch))
        assert (sum(sizes), 2 + seconds_each * max(sizes) < 30, max(sizes) >= least) == (50_000, True, True)


def test_a_project_that_is_slow_to_recount_gets_its_prelabels_in_few_calls(rig, monkeypatch):
    now, sizes = [0.0], []

    def slow(client, project, bodies):
        now[0] += 30
        sizes.append(len(bodies))

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(predictions, "_import_batch", slow)
    monkeypatch.setattr(predictions, "read_project", lambda *_: SimpleNamespace(n_tasks=100_000))
    predictions.import_predictions(rig.new_client(), 1, [{}] * 95_000, in_bulk=True)
    assert (sum(sizes), len(sizes)) == (95_000, 10)


def test_a_bulk_write_that_a_proxy_cuts_is_waited_for_and_not_doubled(rig, monkeypatch):
    monkeypatch.setattr(bulk, "FIRST_SIZE", 50)
    rig.studio.add_tasks(160)
    answer, late = rig.studio._answer, []

    def cut(method, path, query, body):
        if path.endswith("import/predictions"):
            late.extend([(method, path, query, body), None, None])
            return httpx.Response(504, text="Gateway Time-out")
        if late and (request := late.pop()):
            answer(*request)
        return answer(method, path, query, body)

    rig.studio._answer = cut
    status = rig.label(rig.settle().batch)
    assert (status.error, len(rig.studio.shown()), len(rig.studio.predictions)) == (None, 200, 200)


def test_a_large_version_is_thinned_before_it_is_deleted(started, monkeypatch):
    monkeypatch.setattr(predictions, "MOST_DELETED", 30)
    studio, sizes = started.studio, []
    for each in list(studio.predictions.values()):
        studio.create_prediction(each | {"model_version": "rsel-2"})
    answer = studio._answer

    def counting(method, path, query, body):
        if path.endswith("model-versions/"):
            sizes.append(sum(each["model_version"] == body["model_version"] for each in studio.predictions.values()))
        return answer(method, path, query, body)

    studio._answer = counting
    started.settle(Wake.EVERYTHING)
    started.settle(after=2 * publisher.IDLE_SECONDS)
    assert (sizes, "rsel-1" in {each["model_version"] for each in studio.predictions.values()}) == ([30], False)


def test_accepted_labels_that_a_locked_database_left_uncounted_are_written_again(started):
    started.agree(sample := started.audit(60))
    started.studio.n_locked = 2
    said = started.run("accept", 1, "--precision", 0.8, "--yes").stdout
    assert "Wrote 136 annotations" in said
    for task, found in started.studio.tasks.items():
        assert (len(found["annotations"]), found["is_labeled"]) == (2 if task in sample else 1, True)


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_shuffled_stream_is_noticed_and_the_tab_takes_its_place(started, shuffled):
    for number in range(16):
        started.studio.submit(started.studio.stream()[(5 if number % 5 == 4 else 90) if shuffled else 0])
        status = started.settle(Wake.CHANGES)
    assert ("two or more members" in (status.notice or "")) == shuffled
    assert [tab["data"]["title"] for tab in started.studio.tabs] == [BATCH_TAB] * shuffled


def test_a_team_that_empties_the_queue_during_a_round_is_not_taken_for_a_shuffled_stream(started):
    planner = started.worker.loop(1)._planner
    run_round = planner.run_round

    def answering_meanwhile(*arguments):
        run_round(*arguments)
        del planner.run_round
        made = planner._unsaved.checkpoint.round
        for task in [task for task in started.studio.stream() if task not in made.picks + made.reserve][:40]:
            started.studio.submit(task)

    started.settle(Wake.CHANGES)
    planner.run_round = answering_meanwhile
    started.label(started.settle().batch)
    assert started.settle(Wake.CHANGES).notice is None


def test_options_that_are_saved_after_we_were_told_of_them_are_taken(started):
    started.settle(after=60)
    started.worker.setup(1, {"batch_size": 7})
    started.settle()
    started.studio.backends[0]["extra_params"] = {"batch_size": 7}
    assert len(started.settle(after=11).batch) == 7
