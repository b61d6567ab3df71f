"""The releases page: its downloads, and the difference between two releases in pictures."""

import zipfile
from pathlib import Path

import pytest
from playwright.sync_api import expect

from rsel_backend.kinds import training
from rsel_backend.model.description import Description
from rsel_backend.model.folder import FILES
from rsel_backend.service.loop.sync import Wake
from tests.support.browser import MARKUP, needs_chromium, served
from tests.support.data import COLOURS
from tests.support.releases import next_release


def two_releases(rig):
    rig.studio.set_classes([*COLOURS, MARKUP])
    next_release(rig)
    rig.studio.delete_task(1)
    rig.studio.edit(2, MARKUP)
    rig.studio.add_tasks(22)
    next_release(rig)


@needs_chromium
def test_the_page_compares_and_downloads_with_label_studio_stopped(rig, page, monkeypatch):
    def train(kind, data, recipe, settings, executor, output, note):
        for name in FILES:
            (output / name).write_text(Description(classes=["red"]).model_dump_json())

    def download(button):
        with page.expect_download() as waited:
            button.click()
        return waited.value.suggested_filename, Path(waited.value.path())

    monkeypatch.setattr(training, "train", train)
    two_releases(rig)
    with served(rig, page) as url:
        page.goto(f"{url}/projects/1")
        page.get_by_role("link", name="Releases").click()
        expect(page.locator("#counts")).to_have_text("22Added1Removed1Relabelled0Moved between splits0Renamed")
        rig.studio.down = True
        expect(page.locator("#relabelled figcaption")).to_contain_text(f"{rig.studio.truth(2)} → {MARKUP}")
        page.wait_for_function("() => document.querySelector('#removed img').naturalWidth > 0")
        page.get_by_role("button", name="Show more").click()
        expect(page.locator("#added img")).to_have_count(22)

        first = page.get_by_role("region", name="Release 1")
        first.get_by_label("Format").select_option("folders")
        first.get_by_label("By split").check()
        (name, file), (_, again) = (download(first.get_by_role("button", name="Download")) for _ in range(2))
        assert (name, file.read_bytes()) == ("project-1-release-1-folders-split.zip", again.read_bytes())
        archive = zipfile.ZipFile(file)
        [image] = (each for each in archive.namelist() if each.endswith("/1-1.png"))
        assert archive.read(image) == rig.studio.files["/data/upload/1/1.png"]
        assert len({each.date_time for each in archive.infolist()}) == 1

        first.get_by_role("button", name="Train its model").click()
        page.get_by_role("button", name="Train", exact=True).click()
        name, file = download(first.get_by_role("link", name="Download its model"))
        assert (name, zipfile.ZipFile(file).namelist()) == ("project-1-release-1-model.zip", sorted(FILES))

        page.get_by_label("From release").select_option("2")
        expect(page.locator("#changes")).to_have_text("Their images, labels and splits are the same.")


def test_a_task_that_waits_for_a_blind_look_is_not_shown(rig):
    two_releases(rig)
    assert len(rig.get("releases/diff?first=1&second=2&most=9")["relabelled"]["cards"]) == 1
    rig.run("finish", 1, "--stop", "--no-reviewer")
    rig.settle(Wake.EVERYTHING)
    rig.store.audit_book(rig.project()).request_looks({2: rig.worker.loop(1).sync.latest.tasks[2]})
    rig.settle()
    assert rig.get("releases/diff?first=1&second=2&most=9")["relabelled"] == {"n": 1, "n_hidden": 1, "cards": []}
    assert rig.http().get("releases/3/tasks/2/thumbnail").status_code == 409
    assert rig.http().get("releases/2/tasks/1/thumbnail").status_code == 404


@pytest.mark.slow
@needs_chromium
def test_finishing_again_releases_an_edit_that_left_the_proof_standing(rig, page):
    next_release(rig)
    rig.studio.edit(2, "red")
    assert rig.settle(Wake.CHANGES).coverage.is_whole
    with served(rig, page) as url:
        page.goto(f"{url}/releases/1")
        page.get_by_role("button", name="Finish the set again").click()
        page.get_by_role("button", name="Start", exact=True).click()
        expect(page.locator("#due")).to_contain_text("A plan is under way")
        rig.settle()
        expect(page.locator("#relabelled figcaption")).to_contain_text(f"{rig.studio.truth(2)} → red")
