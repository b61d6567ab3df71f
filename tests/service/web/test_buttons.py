import io
import json
import threading
import zipfile

import pytest

from rsel_backend.service.actions import finishing
from rsel_backend.service.loop.sync import Wake
from rsel_backend.service.web.routes import create_app


def posted_paths(router, prefix=""):
    for route in router.routes:
        if included := getattr(route, "original_router", None):
            yield from posted_paths(included, prefix + getattr(router, "prefix", ""))
        elif "POST" in route.methods:
            yield prefix + route.path


def test_every_route_that_writes_needs_the_token(started):
    app, http = create_app(started.worker), started.http()
    paths = [path for path in posted_paths(app) if path.startswith("/projects")]
    assert any("model" in path for path in paths)
    assert len(paths) > 10
    for path in paths:
        url = "http://localhost" + path.format(project_id=1, sheet_id="a", task=1, number=1)
        for headers in ({"X-Rsel-Token": ""}, {"Origin": "http://other.test", "Sec-Fetch-Site": "cross-site"}):
            assert http.post(url, json={}, headers=headers).status_code == 403
    assert http.get("http://localhost/token", headers={"Sec-Fetch-Site": "same-site"}).status_code == 403


def test_an_audit_is_accepted_and_taken_back_only_after_a_question_and_once(started):
    rig = started
    assert "drawn 80 tasks" in rig.press("audit", size=80)["message"]
    assert "still has 80 of 80" in rig.press("audit", size=80)
    rig.settle()
    rig.agree(rig.audits()[0].sample)
    question = rig.press("accept")["question"]
    assert ("Accept 116 labels" in question["text"], rig.accepted()) == (True, {})
    assert rig.press("accept", n=100)["question"] == question
    assert "Wrote 116" in rig.press("accept", **question["body"])["message"]
    assert rig.get("summary")["advice"]["headline"] == "Proven"
    assert "already" in rig.press("accept", **question["body"])["message"]
    assert {len(rig.studio.tasks[task]["annotations"]) for task in rig.accepted()} == {1}

    question = rig.press("undo")["question"]
    assert len(rig.accepted()) == 116
    assert [rig.press("undo", **question["body"])["message"] for _ in range(2)] == [
        "Took back 116 accepted labels.",
        "Took back 0 accepted labels.",
    ]


def test_a_second_press_joins_the_first_and_another_waits(started, monkeypatch):
    calls, go = [], threading.Event()
    monkeypatch.setattr(finishing, "start_plan", lambda *_: calls.append(go.wait(60)))
    first, second = started.post("plan", accuracy=0.9), started.post("plan", accuracy=0.9)
    assert (first["number"], started.http().post("undo", json={}).status_code) == (second["number"], 409)
    go.set()
    while started.get("job")["running"]:
        pass
    assert calls == [True]


@pytest.mark.parametrize(
    ("form", "name"), [("csv", "labels.csv"), ("jsonl", "labels.jsonl"), ("folders", "labels.csv")]
)
def test_a_download_holds_the_labels_and_the_certificate(started, form, name):
    assert started.http().get("export").status_code == 404
    assert "Exported 4 labels" in started.press("export", format=form)["message"]
    archive = zipfile.ZipFile(io.BytesIO(started.http().get("export").content))
    (certificate,) = (each for each in archive.namelist() if each.endswith("certificate.json"))
    assert json.loads(archive.read(certificate))["origins"] == {"person": 4}
    assert len(archive.read(name).splitlines()) == 4 + (form != "jsonl")
    assert sum(each.endswith(".png") for each in archive.namelist()) == 4 * (form == "folders")


def test_a_class_is_added_once_and_stays_text(started):
    started.studio.project["label_config"] = started.studio.project["label_config"].replace("<I", "<!-- ours --><I")
    name = '<b a="1">&amp;'
    assert [started.post("classes", name=each)["name"] for each in (f" {name} ", name.upper())] == [name, name]
    for bad in ("$image", "None of these", " "):
        assert started.http().post("classes", json={"name": bad}).status_code in (409, 422)
    started.settle(Wake.CHANGES)
    assert [each["label"] for each in started.get("summary")["classes"]][4:] == [name]
    assert "<!-- ours -->" in started.studio.project["label_config"]
