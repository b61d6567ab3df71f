"""What a project that is already in use brings with it."""

import sqlite3
import threading
from contextlib import closing

import pytest
from fastapi.testclient import TestClient

from rsel_backend.service.loop.sync import Wake
from rsel_backend.service.web.routes import create_app
from tests.support.data import COLOURS


def test_a_tab_limits_picks_and_prelabels_and_keeps_the_labels_that_leave_it(rig):
    rig.studio.tabs.append({"id": 7, "data": {"title": "Mine", "filters": "first"}})
    rig.studio.in_tab = set(range(1, 21))
    picks = rig.set_options(tab="Mine").batch
    rig.studio.in_tab -= set(picks)
    rig.label(picks)
    status = rig.settle(Wake.EVERYTHING)
    assert (status.n_tasks, status.n_labelled, rig.encoder.n_encoded) == (20, 4, 20)
    assert rig.studio.prelabels() == {task: rig.studio.truth(task) for task in rig.studio.in_tab}

    rig.studio.tabs[0]["data"]["filters"], rig.studio.in_tab = "second", set(range(31, 41))
    rig.settle(after=11)
    assert set(rig.studio.batch()) < rig.studio.in_tab == rig.studio.prelabels().keys()

    rig.studio.tabs.clear()
    assert "no tab 'Mine'" in rig.settle(after=11).error


@pytest.mark.parametrize(("choice", "options"), [("none of these", {}), ("Other", {"none_class": "other"})])
def test_none_of_these_is_no_class_and_a_new_class_is_asked_about_at_once(rig, choice, options):
    rig.studio.set_classes(["red", "green", choice])
    for task in rig.set_options(**options).batch:
        rig.studio.annotate(task, None if rig.studio.truth(task) in ("red", "green") else choice)
    status = rig.settle(Wake.CHANGES)
    assert (status.round, status.left_out) == (2, {"marked as none of the classes": 2})
    assert set(rig.studio.prelabels().values()) == {"red", "green"}
    strangers = [
        row["score"] for task, row in rig.studio.shown().items() if task % 4 >= 2 and task in rig.studio.prelabels()
    ]
    assert max(strangers) < 0.6

    rig.studio.set_classes([*COLOURS, choice])
    status = rig.settle(Wake.CHANGES)
    assert {"blue", "grey"} <= {rig.studio.truth(task) for task in status.batch}
    rig.label(status.batch)
    assert all(label == rig.studio.truth(task) for task, label in rig.studio.prelabels().items())


def test_the_like_of_none_of_these_is_seldom_picked_again(rig):
    rig.studio.set_classes(["red", "green", "None of these"])
    rig.studio.add_tasks(160)
    for task in [task for task in rig.studio.tasks if rig.studio.truth(task) == "grey"]:
        rig.studio.delete_task(task)
    n_strangers = 0
    for _ in range(5):
        for task in rig.settle(Wake.CHANGES).batch:
            n_strangers += (stranger := rig.studio.truth(task) == "blue")
            rig.studio.annotate(task, "None of these" if stranger else None)
    assert n_strangers <= 8  # of 20 picks; it is a third of the pool


def test_where_the_stream_cannot_be_ordered_a_tab_is_added_once_and_announced(rig):
    rig.studio.locked.add("sampling")
    status = rig.label(rig.settle().batch)
    rig.studio.requests.clear()
    assert (rig.settle(after=11).error, status.batch) == (None, rig.studio.batch())
    assert "Label Tasks As Displayed" in status.notice
    assert [tab["data"]["title"] for tab in rig.studio.tabs] == ["rsel batch"]
    assert {method for method, _ in rig.studio.requests} == {"GET"}


def test_files_uploaded_before_there_was_a_config(rig):
    for task in rig.studio.tasks.values():
        task["data"] = {"$undefined$": task["data"]["photo"]}
    assert rig.settle().n_embedded == 40


@pytest.mark.parametrize("damage", ["header", "pages", "values"])
def test_a_damaged_cache_is_rebuilt(rig, damage):
    before = rig.label(rig.settle().batch)
    rig.worker.resources.embedder.close()
    file = rig.settings.data_dir / "features.sqlite3"
    if damage == "values":
        with closing(sqlite3.connect(file)) as db, db:
            db.execute("UPDATE features SET vector = randomblob(length(vector))")
    else:
        kept = file.read_bytes()[: 4_096 * (damage == "pages")]
        file.write_bytes(kept.ljust(file.stat().st_size, b"\xff"))
    rig.restart()
    assert (rig.settle(), rig.encoder.n_encoded) == (before, 80)


def test_routes_answer_while_the_encoder_is_stuck(rig, monkeypatch):
    entered, released, encode = threading.Event(), threading.Event(), rig.encoder.encode
    monkeypatch.setattr(rig.encoder, "encode", lambda pixels: (entered.set(), released.wait(60), encode(pixels))[2])
    worker = threading.Thread(target=rig.settle)
    worker.start()
    assert entered.wait(60)
    http = TestClient(create_app(rig.worker), base_url="http://localhost")
    http.auth = "rsel", rig.settings.read_secret()
    bodies = {"/setup": {}, "/webhook": {"action": "ANNOTATION_CREATED"}, "/predict": {"tasks": [{"id": 1}]}}
    answered = [http.post(path, json={"project": 1} | body).is_success for path, body in bodies.items()]
    answered += [http.get(path).is_success for path in ("/health", "/projects/1/summary")]
    assert (answered, worker.is_alive()) == ([True] * 5, True)
    released.set()
    worker.join()


def test_a_forged_request_neither_redirects_the_token_nor_writes_a_label(rig):
    before = rig.settle()
    http, label = (
        TestClient(create_app(rig.worker)),
        {"result": [{"from_name": "scene", "value": {"choices": ["red"]}}]},
    )
    http.post("/setup", json={"project": "1.1", "hostname": "http://other.test", "access_token": "theirs"})
    http.post(
        "/webhook", json={"action": "ANNOTATION_CREATED", "project": {"id": 1}, "annotation": label, "task": {"id": 1}}
    )
    http.post("/predict", json={"project": "1.1", "tasks": [{"id": 1, "data": {"photo": "http://other.test/a.png"}}]})
    assert (rig.settle(), rig.studio.hosts) == (before, {"studio.test"})
