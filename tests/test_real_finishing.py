"""From a folder to a finished, exported set: in Chromium and a real Label Studio, with no command after `rsel up`."""

import csv
import io
import json
import re
import zipfile

import pytest
from playwright.sync_api import expect

from rsel_backend.studio.client import StudioClient
from rsel_backend.studio.verdicts import list_people, write_verdict
from tests.support.browser import label_one, needs_chromium, start_labelling
from tests.support.data import photo_crops
from tests.support.processes import background, free_port, wait_for
from tests.support.real_studio import CLASSES, photo_project, result

pytestmark = [pytest.mark.studio, needs_chromium]


def truth(address):
    return address.split(".")[-2]


@pytest.mark.slow
def test_from_a_folder_to_an_export(studio, browser, page, tmp_path):
    studio.copy_to(home := tmp_path / "data" / "studio")
    login, log = json.loads((home / "login.json").read_text()), tmp_path / "up.log"
    (folder := tmp_path / "photos").mkdir()
    for number, (name, data) in enumerate(photo_crops(150)):
        (folder / f"{number}.{name}.jpg").write_bytes(data)
    options = ["--labels", ",".join(CLASSES), "--batch-size", 8, "--port", free_port(), "--backend-port", free_port()]
    with background(log, "up", folder, *options) as process, browser.new_context() as annotator:
        wait_for(lambda: process.poll() is not None or "Password" in log.read_text(), 600)
        tasks_url, dashboard = (re.search(rf"{start} (http\S+)", log.read_text())[1] for start in ("Open", "is at"))
        page.goto(dashboard)
        page.get_by_label("At least").fill("80")
        page.get_by_role("button", name="Finish the set").click()
        page.get_by_role("button", name="Start", exact=True).click()
        expect(page.locator("#advice")).to_contain_text("The goal is 80% right")

        start_labelling(editor := annotator.new_page(), tasks_url, login["password"])
        for _ in range(16):
            label_one(editor, truth)
        page.get_by_role("link", name="Review sheets").click()
        expect(page.locator(".tile")).to_have_count(24)
        label = page.locator("h1").inner_text()
        client = StudioClient(tasks_url.partition("/projects")[0], login["token"])
        for tile in page.locator(".tile img").all():
            task = client.get(f"api/tasks/{tile.get_attribute('src').split('/')[-2]}/")
            if (right := truth(task["data"]["image"])) != label:
                tile.click()
                page.locator("#choices").get_by_title(right).click()
        # The page takes no confirmation until the images have been in view for a second.
        wait_for(lambda: page.evaluate("[...document.images].every((each) => each.complete)"))
        page.wait_for_timeout(1_100)
        with page.expect_response("**/confirm"):
            page.keyboard.press("Enter")
        page.get_by_role("link", name="Dashboard").click()

        # There is one login, so second looks come as copies, and the queue is empty while the last are being made.
        n_waits = 0
        while not page.locator(".proof").count() and n_waits < 30:
            if not label_one(editor, truth):
                n_waits += 1
                page.wait_for_timeout(3_000)
                editor.reload()
        expect(page.locator("#advice h2")).to_have_text("Done")
        expect(page.locator(".proof")).to_contain_text("at least 80% of all 150 labels are right")
        with page.expect_download() as download:
            page.get_by_role("button", name="Download", exact=True).click()
        archive = zipfile.ZipFile(download.value.path())

    lines = list(csv.DictReader(io.TextIOWrapper(archive.open("labels.csv"))))
    origins = json.loads(archive.read("labels.certificate.json"))["origins"]
    # A sheet's verdict that the plan has drawn and settled is exported as a person's label.
    assert (len(lines), origins["sheet"] >= 10, origins["accepted"] >= 50) == (150, True, True)
    assert sum(line["label"] == truth(line["path"]) for line in lines) >= 140


def test_label_studio_refuses_a_verdict_that_it_has_had(studio):
    (task,) = studio.tasks(photo_project(studio, 1))
    person = list_people(studio.client)[0].id
    for _ in range(2):
        write_verdict(studio.client, task, result("lake"), person, f"a sheet {task}")
    assert [each["completed_by"] for each in studio.client.get(f"api/tasks/{task}/annotations/")] == [person]
