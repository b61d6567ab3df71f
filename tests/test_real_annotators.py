"""Forms in Chromium, and projects as they really come, against a real Label Studio."""

import json
import re
import shutil
import signal
import sqlite3
from contextlib import closing, contextmanager
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from rsel_backend.encoders.embedding import Embedder
from rsel_backend.errors import UnreadableImage
from rsel_backend.kinds.registry import read_kind
from rsel_backend.service.actions.folder_project import FolderProject
from rsel_backend.service.state.store import Store
from rsel_backend.studio.bulk import act
from rsel_backend.studio.client import StudioClient
from rsel_backend.studio.config_writing import new_config
from rsel_backend.studio.form import NoLabel
from rsel_backend.studio.images import ImageFetcher
from rsel_backend.studio.marked import MarkedLabels
from tests.support.browser import needs_chromium, start_labelling
from tests.support.data import PixelEncoder, encoded, scenery
from tests.support.processes import backend, background, free_port, project_status, rsel, wait_for, wait_for_round
from tests.support.real_forms import answers, mirrored, prelabelled
from tests.support.real_studio import CLASSES, NESTED, RealStudio, config, photo_project, result, true_class

pytestmark = [pytest.mark.studio, pytest.mark.slow]


@needs_chromium
def test_each_of_101_classes_has_a_key_and_no_answer_is_empty(studio, page):
    xml = new_config([f"class {number}" for number in range(100)] + ["zebra"])
    project = prelabelled(studio, xml, "class 0")
    start_labelling(page, f"{studio.url}/projects/{project}/data", studio.embedded.password)
    expect(page.locator('input[name="class 0"]')).to_be_checked()
    keys = {each.get("value"): each.get("hotkey") for each in ElementTree.fromstring(xml).iter("Choice")}
    page.keyboard.press(keys.pop("class 0"))
    page.get_by_role("button", name="submit").first.click()
    expect(page.get_by_text("Choose a class, or None of these.")).to_be_visible()
    page.get_by_role("button", name="OK").click()
    expect(page.get_by_text("Choose a class, or None of these.")).to_be_hidden()
    for name, key in keys.items():
        page.keyboard.press(key.replace("shift", "Shift").replace("alt", "Alt"))
        expect(page.locator(f'input[name="{name}"]')).to_be_checked(timeout=5_000)
    for key in ("/", "z", "Enter"):
        page.keyboard.press(key)
    expect(page.locator('input[name="zebra"]')).to_be_checked()
    page.keyboard.press("Control+Enter")
    expect(page.locator('input[name="class 0"]')).not_to_be_checked()
    if not page.locator('input[name="zebra"]').is_checked():
        page.keyboard.press("Enter")
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Control+Enter")
    wait_for(lambda: answers(studio, project, xml), 60)
    assert answers(studio, project, xml) == ["zebra"]


@needs_chromium
def test_nested_choices_are_prelabelled_answered_and_accepted(studio, page):
    project, kind = prelabelled(studio, NESTED, "plant > fern", 3), read_kind(NESTED)
    start_labelling(page, f"{studio.url}/projects/{project}/data", studio.embedded.password)
    expect(page.locator('input[name="fern"]')).to_be_checked()
    for chosen, n_answers in ((None, 1), ("dog", 2)):
        if chosen:
            page.reload()
            page.locator(f'input[name="{chosen}"]').click()
        page.get_by_role("button", name="submit").first.click()
        wait_for(lambda n=n_answers: len(answers(studio, project, NESTED)) == n, 60)
    assert sorted(answers(studio, project, NESTED)) == ["animal > dog", "plant > fern"]
    labels = dict.fromkeys(studio.tasks(project), kind.form.answer.from_text("animal > cat"))
    assert MarkedLabels(studio.client, project, kind.form).write(labels, "rsel-accepted-1", again=False) == 1


def test_an_export_that_is_imported_again_keeps_who_said_what(studio):
    xml = config(CLASSES)
    first, second = prelabelled(studio, xml, "lake", 3), studio.create_project(xml)
    copied, accepted, labelled = sorted(studio.tasks(first))
    act(studio.client, first, "predictions_to_annotations", [copied], model_version="rsel-1")
    kind = read_kind(xml)
    MarkedLabels(studio.client, first, kind.form).write(
        {accepted: kind.form.answer.from_text("lake")}, "rsel-accepted-1", again=False
    )
    studio.submit({"id": labelled, "predictions": []}, "lake")
    body = {"result": result("flower"), "ground_truth": True, "lead_time": 1}
    studio.client.post(f"api/tasks/{labelled}/annotations/", body)
    author = str(studio.client.get("api/current-user/whoami")["id"])
    assert [vote.annotator for vote in mirrored(studio, first, xml)[labelled].votes] == [author, author]
    exported = studio.client.get(f"api/projects/{first}/export", exportType="JSON")
    studio.client.post(f"api/projects/{second}/import", [task | {"predictions": []} for task in exported])
    tasks = mirrored(studio, second, xml)
    said = [task.no_label or task.label.text for task in tasks.values()]
    assert said == [NoLabel.COPIED, NoLabel.ACCEPTED, "flower"]

    fetcher, (task, found) = ImageFetcher(studio.client), min(tasks.items())
    assert fetcher.fetch(task, found.image) == fetcher.fetch(task, found.image.removeprefix("/data/"))
    studio.client.delete(f"api/projects/{first}/")
    with pytest.raises(UnreadableImage, match=f"uploaded to project {first}"):
        fetcher.fetch(task, found.image)


def test_a_project_with_two_members_gets_the_tab(studio, served):
    (log, port), url = served
    project = photo_project(studio, 150)
    with closing(sqlite3.connect(studio.folder / "label_studio.sqlite3", timeout=60)) as db, db:
        db.execute("CREATE TEMP TABLE other AS SELECT * FROM htx_user WHERE id = 1")
        db.execute("UPDATE other SET id = 999, email = 'member@example.com', username = 'member'")
        db.execute("INSERT INTO htx_user SELECT * FROM other")
        columns = "user_id, project_id, enabled, created_at, updated_at"
        query = f"INSERT INTO projects_projectmember ({columns}) VALUES (?, ?, 1, '2025-01-01', '2025-01-01')"
        db.executemany(query, [(1, project), (999, project)])
    with backend(log, port):
        rsel("connect", project, "--backend-url", url, "--batch-size", 10)
        wait_for_round(project, 1)
        for number in range(1, 61):
            studio.submit(task := studio.next_task(project), true_class(task))
            if number % 10 == 0 and project_status(project)["notice"]:
                break
        assert "two or more members" in wait_for(lambda: project_status(project)["notice"], 30)
        assert "warning  Form" in rsel("doctor", project).stdout
    assert "rsel batch" in [tab["data"]["title"] for tab in studio.client.get("api/dm/views/", project=project)]


def test_a_request_that_label_studio_repeats_makes_nothing_twice(studio, tmp_path, monkeypatch):
    (tmp_path / "0.png").write_bytes(encoded(scenery(0)))
    post, before = studio.client.post, studio.client.get("api/projects/")["count"]
    monkeypatch.setattr(studio.client, "post", lambda *asked: [post(*asked), post(*asked)][1])
    folder, store = FolderProject(tmp_path, studio.embedded.files), Store(tmp_path / "data")
    project = folder.open(studio.client, store, Embedder(PixelEncoder(), None), CLASSES, ["0.png"])
    assert (studio.client.get("api/projects/")["count"] - before, len(studio.tasks(project))) == (1, 1)


def test_up_follows_a_folder_as_it_changes(studio, tmp_path):
    studio.copy_to(home := tmp_path / "data" / "studio")
    token = json.loads((home / "login.json").read_text())["token"]

    def fill(folder, first_seed):
        folder.mkdir()
        for number in range(8):
            scenery(first_seed + number).save(folder / f"{number}.png")

    @contextmanager
    def up(folder, *arguments):
        (log := tmp_path / "up.log").unlink(missing_ok=True)
        with background(log, "up", folder, "--port", free_port(), "--backend-port", free_port(), *arguments) as process:
            wait_for(lambda: process.poll() is not None or "Password" in log.read_text(), 600)
            url, project = re.search(r"Open (\S+)/projects/(\d+)/data", log.read_text()).groups()
            running = RealStudio(url, token)
            yield (
                running,
                int(project),
                lambda: {each["data"]["path"]: task for task, each in running.tasks(project).items()},
            )
            process.send_signal(signal.SIGINT)

    fill(folder := tmp_path / "photos", 0)
    with up(folder, "--labels", "cat,Cat,dog") as (running, first, tasks):
        assert "'cat' and 'Cat'" in (tmp_path / "up.log").read_text()
        ids, answer = tasks(), [result("cat")[0] | {"from_name": "label", "to_name": "image"}]
        for name in ("0.png", "1.png"):
            running.client.post(f"api/tasks/{ids[name]}/annotations/", {"result": answer, "lead_time": 1})
        running.client.delete(f"api/tasks/{ids['2.png']}/")
        for name in ("1.png", "3.png"):
            (folder / name).unlink()
        scenery(50).save(folder / "new.png")
        wait_for(lambda: "3.png" not in tasks() and "new.png" in tasks(), 90)
        ids = tasks() | {"0.png": ids["0.png"]}

    shutil.move(folder, moved := tmp_path / "renamed")
    fill(other := tmp_path / "same names", 100)
    with up(other, "--labels", "a,b") as (_, project, tasks):
        assert (project != first, len(tasks())) == (True, 8)

    (moved / "0.png").rename(moved / "zero.png")
    with up(moved) as (running, project, tasks):
        assert (project, tasks()) == (
            first,
            {"zero.png": ids["0.png"]} | {f"{n}.png": ids[f"{n}.png"] for n in (1, 4, 5, 6, 7, "new")},
        )
        shown = running.tasks(project)[ids["0.png"]]["data"]["image"]
        assert ImageFetcher(StudioClient(running.url, token)).fetch(0, shown) == (moved / "zero.png").read_bytes()
