"""What can be done on sheets, in Chromium on a fake Label Studio."""

import re

import pytest
from playwright.sync_api import expect

from rsel_backend.service.loop.sync import Wake
from tests.support.browser import MARKUP, log_in, needs_chromium
from tests.support.real_studio import tags_config
from tests.support.sheet_page import labels
from tests.support.tagged import TagRig

pytestmark = needs_chromium
COLOURS, NONE = ["red", "green", "blue", "grey"], "None of these"


def answer(sheet, name):
    sheet.page.get_by_role("dialog").get_by_role("button", name=name, exact=True).click()


def test_by_keyboard(started, sheet):
    rig, page = started, sheet.page
    rig.studio.set_classes([*COLOURS, MARKUP])
    rig.settle(Wake.CHANGES)
    log_in(page, rig, sheet.base, 2)
    first, label = sheet.open(), sheet.label()
    expect(page.locator("#person")).to_have_text("Saved as annotator2@example.com")
    sheet.press("q", "ArrowRight", "5", "ArrowDown", "Space", "u", "ArrowRight", "/", *"onerr", "Enter", "z")
    expect(page.locator("#zoom img")).to_have_attribute("src", re.compile(rf"/{first[10]}/thumbnail\?large"))
    expect(page.locator("#zoom .said.odd")).to_have_text(MARKUP)
    sheet.press("ArrowRight")
    expect(page.locator("#zoom .said:not(.odd)")).to_have_text(label)
    sheet.press("Escape")
    sheet.expect_marks("To the queue", MARKUP, MARKUP)
    sheet.until(lambda: len(rig.store.sheet_book(rig.project()).held()) == 48)  # the next is there already
    sheet.confirm()
    assert sheet.saved().batch[0] == first[0]
    assert labels(rig, first) == [None, MARKUP, *[label] * 8, MARKUP, *[label] * 13]
    assert rig.studio.tasks[first[1]]["annotations"][0]["completed_by"] == 2

    second = sheet.confirm()
    assert sheet.saved().n_labelled == 51
    sheet.press("u")
    assert (sheet.saved().n_labelled, sheet.tasks()) == (27, second)
    expect(page.locator("#tally")).to_have_text("1 sheet done")
    assert page.locator('img[src="x"]').count() == 0


def test_on_a_laptop_a_whole_sheet_fits_under_four_examples(started, sheet):
    page = sheet.page
    started.label(list(started.studio.tasks)[-40:])
    started.settle(Wake.CHANGES)
    page.set_viewport_size({"width": 1280, "height": 720})
    sheet.open()
    expect(page.locator("#examples img")).to_have_count(4)
    last = page.locator(".tile").nth(23).bounding_box()
    assert last["y"] + last["height"] <= page.locator("#bar").bounding_box()["y"]


@pytest.mark.slow
def test_on_a_narrow_screen_every_image_must_have_been_in_view(started, sheet):
    page = sheet.page
    page.set_viewport_size({"width": 360, "height": 700})
    tasks, label, other = sheet.open(), sheet.label(), sheet.other_class()
    assert page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")
    page.get_by_alt_text("Image 2", exact=True).tap()
    page.locator("#choices").get_by_title(other).tap()
    page.get_by_label("Zoom").nth(1).tap()
    page.locator("#zoom img").tap()
    sheet.look()
    expect(sheet.confirm_button).to_contain_text(re.compile(r"Show \d+ more"))
    while "Show" in sheet.confirm_button.inner_text():
        sheet.confirm_button.tap()
        assert (sheet.look(), sheet.saved().n_labelled) == (tasks, 4)
    page.get_by_role("button", name="Confirm 24").tap()
    sheet.saved()
    assert labels(started, tasks) == [label, other, *[label] * 22]


@pytest.mark.slow
def test_a_sheet_adds_and_removes_classes_and_says_that_none_fits(started, sheet):
    rig, page = started, sheet.page
    tasks, label = sheet.open(), sheet.label()
    sheet.select(0, 1, 2)
    sheet.press("/", *"pink", "Enter")
    answer(sheet, "Add pink")
    sheet.expect_marks(*["pink"] * 3)
    sheet.select(3)
    sheet.press("/", *"pinc", "Enter")
    expect(page.get_by_role("dialog")).to_contain_text("“pinc” is spelt almost like “pink”")
    assert "pinc" not in rig.studio.project["label_config"]
    answer(sheet, "Add pinc")
    sheet.expect_marks(*["pink"] * 3, "pinc")
    page.get_by_role("button", name="Add or remove a class").click()
    answer(sheet, "Remove pinc")
    expect(page.locator("#unused button")).to_have_text(["Remove pink"])
    answer(sheet, "Close")
    sheet.expect_marks(*["pink"] * 3, "To the queue")
    sheet.press("n")
    answer(sheet, "Add it")
    sheet.expect_marks(*["pink"] * 3, NONE)
    sheet.confirm()
    assert sheet.saved().n_labelled == 4 + 23
    assert labels(rig, tasks) == [*["pink"] * 3, NONE, *[label] * 20]
    assert [each["label"] for each in rig.get("summary")["classes"]] == [*COLOURS, "pink"]
    assert rig.http().post("classes/remove", json={"name": "pink"}).status_code == 409
    sheet.press("u")
    sheet.saved()
    assert labels(rig, tasks) == [None] * 24


def test_a_page_that_opens_just_after_a_class_was_added_recovers(started, sheet):
    started.post("classes", name="pink")
    started.worker.loop(1).sync.ask(Wake.CHANGES)
    started.worker.loop(1).sync.read()  # the worker has the new config, and has yet to run a round with it
    sheet.page.goto(sheet.url)
    expect(sheet.page.locator("#empty")).to_contain_text("The model is learning")
    sheet.until(lambda: sheet.page.locator(".tile").count() == 24)


def test_the_last_images_of_a_set_are_said_to_be_in_the_queue(started, sheet):
    started.label(started.studio.stream()[:-3])
    sheet.page.goto(sheet.url)
    expect(sheet.page.locator("#empty")).to_contain_text("at the front of Label Studio's queue")


@pytest.mark.slow
def test_a_group_is_named_as_a_new_class_though_a_sheet_has_just_had_it(started, sheet):
    rig, page = started, sheet.page
    rig.studio.set_classes([*COLOURS, NONE])
    rig.settle(Wake.CHANGES)
    unfit = sheet.open()[:4]
    sheet.give(NONE, 0, 1, 2, 3)
    sheet.confirm()
    sheet.saved()
    page.goto(sheet.dashboard)
    page.get_by_role("link", name="Give them a class").first.click()
    tasks = sheet.loaded()
    assert set(tasks) == set(unfit)
    page.keyboard.type("gren\n")
    answer(sheet, "Not now")
    page.get_by_label("Their class").fill("pink")
    sheet.press("Enter")
    expect(page.locator(".tile .said")).to_have_text(["pink"] * 4)
    sheet.press("Space")
    page.reload()
    sheet.confirm()
    sheet.saved()
    assert labels(rig, tasks) == [NONE, "pink", "pink", "pink"]
    expect(page.locator("#empty")).to_contain_text("nothing left")
    assert "gren" not in rig.studio.project["label_config"]


@pytest.mark.slow
def test_a_suspect_verdict_can_be_called_right_and_then_settled_after_all(started, sheet):
    rig, page = started, sheet.page
    rig.label(rig.studio.stream()[:30])
    tasks, label = sheet.open(), sheet.label()
    sheet.give(sheet.other_class(), 0, 1)
    sheet.confirm()
    sheet.saved()
    page.goto(sheet.dashboard)
    expect(page.locator("#suspects .card")).to_have_count(2)
    page.get_by_role("button", name="is right").first.dblclick(delay=100)
    expect(page.locator("#suspects .card")).to_have_count(1)
    page.reload()
    expect(page.locator("#dismissed")).to_contain_text("1 label marked as right")
    page.locator("#dismissed").get_by_role("button", name="Undo").click()
    expect(page.locator("#suspects .card")).to_have_count(2)
    page.get_by_role("link", name="Settle them").click()
    assert set(sheet.loaded()) == set(tasks[:2])
    sheet.give(label, 0, 1)
    sheet.confirm()
    sheet.saved()
    assert labels(rig, tasks) == [label] * 24


def test_marks_on_a_tag_survive_a_reload_and_a_double_click_saves_one_sheet(rig, sheet):
    tagged = TagRig(rig)
    tagged.label(range(1, 7))
    before, tasks, (said, tag) = tagged.prelabels(), sheet.open(), sheet.label().split()
    sheet.select(0, 1)
    sheet.page.reload()
    sheet.expect_marks(*[f"{'without' if said == 'with' else 'with'} {tag}"] * 2)
    sheet.look()
    sheet.confirm_button.dblclick(force=True)
    sheet.saved()
    rig.settle(after=600)
    assert sorted(task for task, _, _ in rig.store.sheet_book(rig.project()).verdicts()) == sorted(tasks)
    assert {task for task in tasks if tag in tagged.prelabels()[task] ^ before[task]} == set(tasks[:2])


def test_labels_of_a_tag_that_is_gone_get_no_link_to_an_empty_sheet(rig, sheet):
    TagRig(rig, 40).label(range(1, 7))
    rig.studio.project["label_config"] = tags_config(["red", "green"])
    rig.settle(Wake.CHANGES)
    sheet.page.goto(sheet.dashboard)
    expect(sheet.page.locator("#novel h3")).to_have_text(re.compile("^1 image .* Open each in Label Studio$"))
