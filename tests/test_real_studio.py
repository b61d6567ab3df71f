"""The whole product, as processes, against a real Label Studio and with the real encoder."""

import json
import re
import signal
from pathlib import Path

import httpx
import pytest
from PIL import Image

from rsel_backend.kinds.registry import read_kind
from rsel_backend.service.settings import load_settings
from rsel_backend.studio.client import StudioClient
from rsel_backend.studio.predictions import HELD_VERSION, Predictions, StudioPrediction
from tests.support.data import COLOURS, photo_crops
from tests.support.films import film, scenes
from tests.support.kinds import an_answer
from tests.support.processes import (
    answers,
    backend,
    background,
    free_port,
    project_status,
    rsel,
    wait_for,
    wait_for_round,
)
from tests.support.real_studio import (
    CLASSES,
    RealStudio,
    config,
    label_batch,
    photo_project,
    ranges_in,
    result,
    timeline_config,
    timeline_result,
    true_class,
)

pytestmark = pytest.mark.studio


def test_the_whole_loop(studio, served, monkeypatch):
    arguments, url = served
    monkeypatch.setenv("RSEL_BATCH_SIZE", "5")
    project = photo_project(studio, 60)
    studio.upload(project, {"broken.jpg": b"<html>Please sign in</html>"})
    theirs = studio.client.post(
        "api/predictions/", {"task": min(studio.tasks(project)), "result": result("lake"), "model_version": "theirs"}
    )
    studio.client.patch(f"api/projects/{project}/", {"sampling": "Uniform sampling", "model_version": "theirs"})

    with backend(*arguments) as process:
        assert "'Uniform sampling' to 'Uncertainty sampling'" in rsel("connect", project, "--backend-url", url).stdout
        assert "Nothing needed changing" in rsel("connect", project, "--backend-url", url).stdout
        for number in (1, 2):
            label_batch(studio, project, wait_for_round(project, number)["batch"])
        before = wait_for_round(project, 3)
        process.kill()

    assert [failure["reason"][:12] for failure in before["failures"]] == ["not an image"]
    tasks, rows = studio.tasks(project), studio.current_rows(project)
    unlabelled = [task for task in tasks.values() if not task["is_labeled"] and "broken" not in task["data"]["photo"]]
    right = [rows[task["id"]]["result"] == result(true_class(task)) for task in unlabelled]
    assert len(right) == 50
    assert sum(right) >= 45
    assert (
        sorted((task for task in rows if rows[task]["score"] < 0.1), key=lambda task: rows[task]["score"])
        == before["batch"]
    )

    monkeypatch.setenv("LABEL_STUDIO_API_KEY", studio.legacy_token)
    open_task = studio.next_task(project)
    with backend(*arguments):
        wait_for(lambda: arguments[0].read_text().count("connected") == 2)
        asked, login = {"project": f"{project}.1", "tasks": unlabelled}, ("rsel", load_settings().read_secret())
        answer = wait_for(lambda: httpx.post(f"{url}/predict", json=asked, auth=login).json()["results"][0])
        assert answer["result"] == rows[unlabelled[0]["id"]]["result"]
        assert wait_for_round(project, 3)["batch"] == before["batch"]
        assert studio.current_rows(project) == rows

        studio.client.post(f"api/ml/{studio.client.get('api/ml/', project=project)[0]['id']}/train", {})
        wait_for_round(project, 4)
        studio.submit(open_task, true_class(open_task))

        rsel("disconnect", project)
    settings = studio.client.get(f"api/projects/{project}/")
    assert (settings["sampling"], settings["model_version"]) == ("Uniform sampling", "theirs")
    assert studio.client.get("api/ml/", project=project) == studio.client.get("api/webhooks/", project=project) == []
    assert studio.client.get(f"api/predictions/{theirs['id']}/")["updated_at"] == theirs["updated_at"]
    assert studio.token not in arguments[0].read_text()
    assert studio.legacy_token not in arguments[0].read_text()


@pytest.mark.slow
def test_a_budget_beside_a_project_connected_by_hand(studio, served):
    arguments, url = served
    budgeted, by_hand = photo_project(studio, 24), photo_project(studio, 24)
    refused = studio.create_project(
        '<View><Image name="i" value="$i"/>'
        '<EllipseLabels name="box" toName="i"><Label value="a"/></EllipseLabels></View>'
    )
    with backend(*arguments):
        assert '<EllipseLabels name="box">' in rsel("connect", refused, "--backend-url", url, check=False).stderr
        assert (
            "Start `rsel serve`"
            in rsel("connect", budgeted, "--backend-url", f"http://127.0.0.1:{free_port()}", check=False).stderr
        )
        rsel("connect", budgeted, "--backend-url", url, "--selector", "ipm", "--budget", 6, "--batch-size", 4)
        studio.client.post(
            "api/ml/", {"project": by_hand, "url": url, "title": "Mine", "extra_params": '{"batch_size": 3}'}
        )
        for number, size in ((1, 4), (2, 2)):
            picks = wait_for_round(budgeted, number)["batch"]
            assert len(picks) == size
            label_batch(studio, budgeted, picks)
        assert wait_for_round(budgeted, 3)["batch"] == []
        assert "6 of 6 labels: the budget is spent" in rsel("status").stdout
        assert min(row["score"] for row in studio.current_rows(budgeted).values()) >= 0.1

        wait_for(lambda: project_status(by_hand))
        label_batch(studio, by_hand, wait_for_round(by_hand, 1)["batch"])
        assert wait_for_round(by_hand, 2)["n_labelled"] == 3
        selected = {"selectedItems": {"all": True, "excluded": []}}
        studio.client.post(f"api/dm/actions?project={by_hand}&id=delete_tasks_predictions", selected)
        wait_for(lambda: len(studio.current_rows(by_hand)) == 21, 60)
        rsel("disconnect", by_hand)

        studio.client.delete(f"api/projects/{budgeted}/")
        assert "Forgot" in rsel("disconnect", budgeted).stdout
        assert project_status(budgeted) is None
    settings = studio.client.get(f"api/projects/{by_hand}/")
    assert (settings["sampling"], settings["model_version"] or "") == ("Sequential sampling", "")


def test_an_open_task_can_be_submitted_after_its_version_is_deleted(studio):
    project = photo_project(studio, 4)
    first, *others = sorted(studio.tasks(project))
    kind = read_kind(config(CLASSES))
    predictions = Predictions(studio.client, project, kind.form)
    predictions.create({task: StudioPrediction(kind.form.answer.from_text("lake"), 0.5) for task in (first, *others)})
    shown = {"id": first, "predictions": [row for row in studio.predictions(project) if row["task"] == first]}
    predictions.create(
        {task: StudioPrediction(kind.form.answer.from_text("flower"), 0.5) for task in (first, *others)},
        new_version=True,
    )

    predictions.delete_retired({first})

    assert sorted(row["model_version"] for row in studio.predictions(project)) == ["rsel-2"] * 4 + [HELD_VERSION]
    assert studio.submit(shown, "lake")["parent_prediction"] == shown["predictions"][0]["id"]


@pytest.mark.parametrize(
    "file", sorted(Path(__file__).parents[1].glob("label_studio_config/*.xml")), ids=lambda file: file.name
)
def test_ready_configs_take_our_prelabels(studio, file):
    kind = read_kind(file.read_text())
    project = studio.create_project(file.read_text())
    studio.client.post(
        f"api/projects/{project}/import", [{kind.form.control.data_key: "/data/none"} for _ in kind.classes]
    )
    labels = [an_answer(kind, name) for name in kind.classes]
    if kind.name == "tags" and len(kind.form.controls) > 1:  # a pre-label ticks whatever shows its other ticks
        labels = [
            kind.form.answer.from_text(f"{name};place: outdoors".replace("place: indoors;", ""))
            for name in kind.classes
        ]
    wanted = {task: StudioPrediction(label, 0.5) for task, label in zip(studio.tasks(project), labels, strict=True)}
    Predictions(studio.client, project, kind.form).create(wanted)
    found = Predictions(studio.client, project, kind.form).current
    assert {task: kind.form.write(found[task].answer) for task in found} == {
        task: kind.form.write(each.answer) for task, each in wanted.items()
    }


@pytest.mark.slow
def test_up_imports_stops_and_resumes(studio, tmp_path):
    studio.copy_to(home := tmp_path / "data" / "studio")
    login = json.loads((home / "login.json").read_text())
    folder = tmp_path / "my photos"
    (folder / "deeper").mkdir(parents=True)
    for number, (_, data) in enumerate(photo_crops(9)):
        (folder / "deeper" / f"café #{number} & 50%.jpg").write_bytes(data)

    def run(log, *arguments):
        with background(log, "up", folder, "--port", free_port(), "--backend-port", free_port(), *arguments) as process:
            wait_for(lambda: process.poll() is not None or "Password" in log.read_text(), 600)
            url, project = re.search(r"Open (\S+)/projects/(\d+)/data", log.read_text()).groups()
            assert login["password"] in log.read_text()
            client = StudioClient(url, login["token"])
            yield RealStudio(url, login["token"]), int(project), client.get(f"api/projects/{project}/")
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0
            assert not answers(url)

    for embedded, project, _ in run(tmp_path / "first.log", "--labels", 'a"b&c, 猫', "--batch-size", 3):
        status = wait_for_round(project, 1)
        assert (status["n_embedded"], embedded.next_task(project)["id"]) == (9, status["batch"][0])

    Image.open(next((folder / "deeper").iterdir())).save(folder / "scan.TIF")
    for embedded, again, settings in run(tmp_path / "second.log", "--labels", "<b>"):
        assert again == project
        assert list(read_kind(settings["label_config"]).classes) == ['a"b&c', "猫", "<b>"]
        assert wait_for_round(project, 2)["n_embedded"] == len(embedded.tasks(project)) == 10
        other = photo_project(embedded, 2)

    # As if the database were replaced by one in which the folder's id is another project's.
    next(home.glob("project-*.txt")).write_text(str(other))
    for embedded, afresh, _ in run(tmp_path / "third.log", "--labels", "a,b"):
        assert afresh != other
        assert (len(embedded.tasks(afresh)), len(embedded.tasks(other))) == (10, 2)


@pytest.mark.slow
def test_timelines_are_queued_and_prelabelled(studio, served):
    arguments, url = served
    project = studio.create_project(timeline_config(COLOURS, 'frameRate="10"'))
    films = {f"{seed}.webm": film(scenes(("red", 2 + seed), ("blue", 3), seed=seed), "webm") for seed in range(4)}
    studio.upload(project, films)
    with backend(*arguments):
        rsel("connect", project, "--backend-url", url, "--batch-size", 1)
        [pick], task = wait_for_round(project, 1)["batch"], studio.next_task(project)
        assert (task["id"], f"task {pick}, at" in rsel("status").stdout) == (pick, True)

        def true_ranges(task):
            change = 10 * (2 + int(task["data"]["photo"][-6]))
            return [(1, change, "red"), (change + 1, change + 30, "blue")]

        studio.client.post(
            f"api/tasks/{pick}/annotations/", {"result": timeline_result(true_ranges(task)), "lead_time": 9}
        )
        wait_for_round(project, 2)
    rows = studio.current_rows(project)
    others = [task for task in studio.tasks(project).values() if task["id"] != pick]
    assert [ranges_in(rows[task["id"]]["result"]) for task in others] == [true_ranges(task) for task in others]
