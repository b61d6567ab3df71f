"""Imports, in a real Label Studio."""

import csv
import io
import json
import re
import zipfile

import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from rsel_backend.cli.main import app
from tests.support.browser import label_one, needs_chromium, start_labelling
from tests.support.data import photo_crops
from tests.support.processes import background, free_port, wait_for
from tests.support.real_studio import CLASSES, photo_project, true_class

pytestmark = pytest.mark.studio


def test_an_export_goes_into_another_project_and_comes_out_again(studio, served, tmp_path):
    def run(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout

    def labels():
        run("export", second, "-o", tmp_path / "out.csv")
        lines = csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text()))
        return {int(each["task"]): (each["label"], each["origin"]) for each in lines}

    first, second = photo_project(studio, 6), photo_project(studio, 6)
    for task in studio.tasks(first).values():
        studio.submit(task | {"predictions": []}, true_class(task))
    (file := tmp_path / "export.json").write_text(
        json.dumps(studio.client.get(f"api/projects/{first}/export", exportType="JSON"))
    )
    taken, drafted, edited, *others = (tasks := studio.tasks(second))
    studio.submit({"id": taken, "predictions": []}, "lake")
    studio.client.post(f"api/tasks/{drafted}/drafts", {"result": []})
    assert "Imported 4 labels" in run("import", second, file, "--as", "trusted", "--yes")
    assert labels() == {taken: ("lake", "person")} | {
        task: (true_class(tasks[task]), "imported") for task in (edited, *others)
    }
    assert "nothing to add" in run("import", second, file, "--as", "trusted")
    [annotation] = studio.client.get(f"api/tasks/{edited}/annotations/")
    studio.client.patch(f"api/annotations/{annotation['id']}/", {"result": annotation["result"], "lead_time": 2})
    run("import", second, "--undo", "--yes")
    assert labels() == {taken: ("lake", "person"), edited: (true_class(tasks[edited]), "person")}
    assert not studio.predictions(second) and len(studio.client.get(f"api/tasks/{drafted}/drafts")) == 1


@pytest.mark.slow
@needs_chromium
def test_one_command_proves_a_bought_set_and_the_dashboard_gives_splits_and_a_model(studio, browser, page, tmp_path):
    studio.copy_to(home := tmp_path / "data" / "studio")
    password, log = json.loads((home / "login.json").read_text())["password"], tmp_path / "up.log"
    for number, (name, data) in enumerate(photo_crops(90)):
        (folder := tmp_path / "bought" / CLASSES[(number + (number % 10 == 0)) % 3]).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.{name}.jpg").write_bytes(data)
    flags = ["--import", folder.parent, "--as", "suggestions", "--accuracy", 0.85, "--yes", "--batch-size", 10]
    ports = ["--port", free_port(), "--backend-port", free_port()]
    with background(log, "up", folder.parent, *flags, *ports) as process, browser.new_context() as annotator:
        wait_for(lambda: process.poll() is not None or "Password" in log.read_text(), 600)
        tasks_url, dashboard = (re.search(rf"{start} (http\S+)", log.read_text())[1] for start in ("Open", "is at"))
        page.goto(dashboard)
        expect(page.locator("#advice")).to_contain_text("of the 90 suggested labels were right")
        start_labelling(editor := annotator.new_page(), tasks_url, password)
        for _ in range(5):
            label_one(editor, lambda address: address.split(".")[-2])
        editor.close()
        own = type(studio)(tasks_url.partition("/projects")[0], json.loads((home / "login.json").read_text())["token"])
        project = int(tasks_url.split("/")[-2])

        def proven():
            waiting = own.client.get("api/tasks/", project=project, page_size=100, fields="all")["tasks"]
            scores = {task: row["score"] for task, row in own.current_rows(project).items()}
            for task in (each for each in waiting if not each["is_labeled"] and scores.get(each["id"], 1) < 0.1):
                result = {"from_name": "label", "to_name": "image", "type": "choices"}
                choice = {"choices": [task["data"]["path"].split(".")[-2]]}
                own.submit_result({"id": task["id"], "predictions": []}, [result | {"value": choice}])
            return "With 95% confidence," in page.inner_text("#advice")

        wait_for(proven, pause=3)
        low, high = map(float, re.search(r"([\d.]+)% to ([\d.]+)% of the 90", page.inner_text("#advice")).groups())
        assert low <= 90 <= high

        page.get_by_label("Format").select_option("folders")
        page.get_by_label("Split").check()
        with page.expect_download() as download:
            page.get_by_role("button", name="Download", exact=True).click()
        files = [name.split("/") for name in zipfile.ZipFile(download.value.path()).namelist() if name.endswith(".jpg")]
        assert {tuple(each[:2]) for each in files} == {
            (side, name) for side in ("train", "val", "test") for name in CLASSES
        }
        page.get_by_role("button", name="Download a model").click()
        with page.expect_download(timeout=600_000) as download:
            page.get_by_role("button", name="Train", exact=True).click()
        assert json.loads(zipfile.ZipFile(download.value.path()).read("model.json"))["accuracy"]["right"]["value"] == 1
        page.screenshot(path=tmp_path / "dashboard.png")
    assert "Traceback" not in log.read_text()
