"""Audit, accept, undo and export, as commands, against a real Label Studio."""

import csv
import shutil
from pathlib import Path

import pytest

from rsel_backend.kinds.registry import read_kind
from rsel_backend.service.settings import load_settings
from rsel_backend.studio.marked import MarkedLabels
from rsel_backend.studio.tasks import drafted_tasks
from tests.support.processes import backend, project_status, rsel, wait_for, wait_for_round
from tests.support.real_studio import CLASSES, config, label_batch, photo_project, result, true_class

pytestmark = pytest.mark.studio


def annotations(studio, project):
    found = studio.client.get("api/tasks/", project=project, page_size=1_000, fields="all")["tasks"]
    # Label Studio words each annotation's age afresh on every request.
    return {
        task["id"]: [{**annotation, "created_ago": None} for annotation in task["annotations"]]
        for task in found
        if task["annotations"]
    }


@pytest.mark.slow
def test_from_audit_to_export_and_back(studio, served, monkeypatch, tmp_path):
    arguments, url = served
    monkeypatch.setenv("RSEL_BATCH_SIZE", "6")
    monkeypatch.setenv("RSEL_SECRET", "a secret of the test's")
    project = photo_project(studio, 66)
    with backend(*arguments):
        monkeypatch.setenv("RSEL_SECRET", "not the backend's secret")
        assert "refused our secret" in rsel("connect", project, "--backend-url", url, check=False).stderr
        monkeypatch.setenv("RSEL_SECRET", "a secret of the test's")
        rsel("connect", project, "--backend-url", url)
        label_batch(studio, project, wait_for_round(project, 1)["batch"])
        wait_for_round(project, 2)
        assert "with a blank form" in rsel("audit", project, "--size", 24, *studio.as_reviewer).stdout
        for _ in range(24):
            task = studio.next_task(project)
            assert [row["result"] for row in task["predictions"]] == [[]]
            studio.submit(task, true_class(task))
        people = annotations(studio, project)

        assert "Wrote 36 annotations" in rsel("accept", project, "--precision", 0.8, "--yes").stdout
        assert "already" in rsel("accept", project, "--precision", 0.8, "--yes").stdout
        wait_for(lambda: project_status(project)["n_accepted"] == 36)
        assert project_status(project)["n_labelled"] == 30

    rsel("export", project, "-o", tmp_path / "out")
    files = list((tmp_path / "out").glob("*/*.jpg"))
    assert sum(file.parent.name == Path(file.stem).suffix[1:] for file in files) == len(files) == 66

    written = annotations(studio, project)
    edited, joined, drafted, *_ = sorted(written.keys() - people.keys())
    studio.client.patch(f"api/annotations/{written[edited][0]['id']}/", {"result": written[edited][0]["result"]})
    studio.submit({"id": joined, "predictions": []}, "lake")
    studio.client.post(
        f"api/tasks/{drafted}/annotations/{written[drafted][0]['id']}/drafts", {"result": result("lake")}
    )
    shutil.rmtree(load_settings().data_dir)
    assert "no certificate for 34" in rsel("export", project, "-o", tmp_path / "out.csv").stderr
    assert [row["origin"] for row in csv.DictReader((tmp_path / "out.csv").open())].count("person") == 32

    assert "Removed 34" in rsel("accept", project, "--undo", "--yes").stdout

    left = annotations(studio, project)
    assert {task: left[task] for task in people} == people
    assert {task: len(left[task]) for task in left.keys() - people.keys()} == {edited: 1, joined: 1, drafted: 1}
    assert "Removed 0" in rsel("accept", project, "--undo", "--yes").stdout
    assert annotations(studio, project) == left


@pytest.mark.parametrize("cut_after", ["import/predictions", "api/dm/actions"])
def test_a_write_cut_short_doubles_nothing_and_a_person_who_comes_between_loses_nothing(studio, monkeypatch, cut_after):
    project = photo_project(studio, 5)
    first, second, *_ = tasks = sorted(studio.tasks(project))
    kind = read_kind(config(CLASSES))
    accepted, request = MarkedLabels(studio.client, project, kind.form), studio.client.request
    monkeypatch.setattr("rsel_backend.studio.marked.TASKS_PER_ACTION", 2)

    def cut(method, path, **options):
        answer = request(method, path, **options)
        if path.endswith(cut_after):
            raise KeyboardInterrupt
        return answer

    def overtaken(method, path, **options):
        if path == "api/dm/actions" and first in options["json"]["selectedItems"]["included"]:
            studio.submit({"id": first, "predictions": []}, "flower")
            request("POST", f"api/tasks/{second}/drafts", json={"result": result("flower")})
        return request(method, path, **options)

    studio.submit({"id": tasks[-1], "predictions": []}, "flower")
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(studio.client, "request", cut)
        accepted.write(dict.fromkeys(tasks, kind.form.answer.from_text("lake")), "rsel-accepted-test", again=False)
    accepted.write(dict.fromkeys(tasks, kind.form.answer.from_text("lake")), "rsel-accepted-test", again=True)
    written = annotations(studio, project)
    assert [len(written[task]) for task in tasks] == [1] * 5 == [1] * len(studio.predictions(project))
    assert written[tasks[-1]][0]["result"] == result("flower")

    monkeypatch.setattr(studio.client, "request", overtaken)
    assert accepted.remove() == (4, 0)
    left = {task: [each["result"] for each in found] for task, found in annotations(studio, project).items()}
    assert left == {first: [result("flower")], tasks[-1]: [result("flower")]}
    assert drafted_tasks(studio.client, project) == {second}
