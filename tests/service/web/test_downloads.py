"""What the dashboard's downloads hold, and how a model's training behaves on the page."""

import csv
import io
import json
import threading
import time
import zipfile

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from playwright.sync_api import expect

from rsel_backend.model.description import Description
from rsel_backend.progress import Bar
from rsel_backend.service.web import downloads
from rsel_backend.service.web.sheets import selection
from tests.support.boxed import MIDDLE, boxes_config, boxes_result
from tests.support.browser import needs_chromium, served
from tests.support.data import COLOURS, swatch
from tests.support.models import small_students


def stored(rig):
    return sorted(each.name for each in (rig.settings.data_dir / "downloads").glob("*/*"))


def download(page, name="Download", role="button"):
    with page.expect_download() as waited:
        page.get_by_role(role, name=name, exact=True).click()
    return waited.value.suggested_filename, zipfile.ZipFile(waited.value.path())


def train(page):
    page.get_by_role("button", name="Download a model").click()
    page.get_by_role("button", name="Train", exact=True).click()


@pytest.fixture
def confirmed(started, monkeypatch):
    """The verdicts of a sheet that the worker has not yet written."""
    monkeypatch.setattr(selection, "HONEYPOT_PROBABILITY", 0)
    sheet = started.post("sheets", reader="tab")
    verdicts = {tile["task"]: sheet["label"] for tile in sheet["tiles"]}
    started.post(f"sheets/{sheet['id']}/confirm", labels=verdicts)
    return verdicts


@pytest.fixture
def finish(monkeypatch):
    """A training goes on until this event is set."""

    def train_project(context, recipe, executor, folder, note):
        (folder / "model.onnx").write_bytes(b"weights")
        while not may_end.is_set():
            Bar("Tuning the encoder").update(3, 10)
            time.sleep(0.01)
        return Description(classes=["red"])

    may_end = threading.Event()
    monkeypatch.setattr(downloads, "train_project", train_project)
    yield may_end
    may_end.set()


def test_a_command_writes_the_verdicts_that_wait_and_the_worker_doubles_none(started, confirmed):
    lines = started.export()
    assert {task: line["label"] for task, line in lines.items() if line["origin"] == "sheet"} == confirmed != {}
    started.settle()
    assert {len(started.studio.tasks[task]["annotations"]) for task in confirmed} == {1}


def test_accept_leaves_a_task_to_its_verdict(started, monkeypatch):
    monkeypatch.setattr(selection, "HONEYPOT_PROBABILITY", 0)
    started.agree(started.audit(60))
    sheet = started.post("sheets", reader="tab")
    task, other = sheet["tiles"][0]["task"], next(each for each in COLOURS if each != sheet["label"])
    started.post(f"sheets/{sheet['id']}/confirm", labels={task: other})
    started.run("accept", 1, "--precision", 0.8, "--yes")
    started.settle()
    line = started.export()[task]
    assert (line["label"], line["origin"], len(started.studio.tasks[task]["annotations"])) == (other, "sheet", 1)


@needs_chromium
def test_a_download_right_after_a_sheet_holds_its_verdicts(started, confirmed, page):
    with served(started, page) as url:
        page.goto(f"{url}/projects/1")
        lines = csv.DictReader(io.TextIOWrapper(download(page)[1].open("labels.csv"), "utf-8"))
        assert {int(line["task"]): line["label"] for line in lines if line["origin"] == "sheet"} == confirmed


@needs_chromium
def test_each_format_arrives_under_its_own_name(rig, page):
    rig.studio.project["label_config"] = boxes_config(["red"])
    rig.studio.annotate(1, result=boxes_result([("red", *MIDDLE)]))
    rig.settle()
    with served(rig, page) as url:
        page.goto(f"{url}/projects/1")
        for form, file in (("coco", "annotations.json"), ("yolo", "data.yaml")):
            page.get_by_label("Format").select_option(form)
            name, archive = download(page)
            assert (name, file in archive.namelist()) == (f"project-1-{form}.zip", True)
            expect(page.locator("body.busy")).to_have_count(0)


@pytest.mark.slow
@needs_chromium
def test_training_blocks_nothing_can_be_cancelled_and_its_model_waits(started, finish, page):
    with served(started, page) as url:
        page.goto(f"{url}/projects/1")
        train(page)
        expect(page.locator("#training progress")).to_have_attribute("value", "3")
        assert "labels.csv" in download(page)[1].namelist()
        page.get_by_role("button", name="Cancel the training").click()
        expect(page.get_by_text("The training was cancelled.")).to_be_visible()
        assert stored(started) == ["labels.zip"]

        train(page)
        expect(page.locator("#training")).to_be_visible()
        page.reload()
        expect(page.locator("#training")).to_contain_text("Tuning the encoder")
        finish.set()
        expect(page.locator("#trained")).to_contain_text("is ready. Not measured")
    [folder] = (started.settings.data_dir / "downloads").iterdir()
    (folder / ".partial-of-a-killed-backend").mkdir()
    started.restart()
    started.settle()
    with served(started, page) as url:
        page.goto(f"{url}/projects/1")
        name, archive = download(page, "Download this model", "link")
    assert (name, archive.read("model.onnx")) == ("project-1-model.zip", b"weights")
    assert stored(started) == ["labels.zip", "model.zip"]


@pytest.mark.slow
@needs_chromium
def test_a_model_from_the_dashboard_runs_with_onnxruntime(rig, page, monkeypatch, tmp_path):
    small_students(monkeypatch, tmp_path)
    rig.studio.add_tasks(40)
    rig.label(range(1, 41))
    with served(rig, page) as url:
        page.goto(f"{url}/projects/1")
        with page.expect_download(timeout=600_000) as waited:
            train(page)
        expect(page.locator("#trained")).to_contain_text("not a random sample")
        archive = zipfile.ZipFile(waited.value.path())
    model = onnxruntime.InferenceSession(archive.read("model.onnx"))
    images = np.stack([np.asarray(Image.open(io.BytesIO(swatch(name, 999))).convert("RGB")) for name in COLOURS])
    [chosen], classes = model.run(["chosen"], {"image": images}), json.loads(archive.read("model.json"))["classes"]
    assert [classes[at] for at in chosen.argmax(axis=1)] == list(COLOURS)
