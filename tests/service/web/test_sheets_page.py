"""Sheets in Chromium, on a fake Label Studio."""

import re

import pytest
from playwright.sync_api import expect

from rsel_backend.service.loop.sync import Wake
from rsel_backend.service.web.sheets import dealer
from tests.support.browser import MARKUP, needs_chromium, served
from tests.support.processes import wait_for
from tests.support.real_studio import result

pytestmark = needs_chromium


@pytest.fixture(autouse=True)
def without_decoys(started, monkeypatch):
    monkeypatch.setattr(dealer, "DECOY_CHANCE", 0)


def shown(page):
    expect(page.locator(".tile").first).to_be_visible()
    addresses = page.locator(".tile img").evaluate_all("(all) => all.map((each) => each.src)")
    return [int(re.search(r"tasks/(\d+)", each)[1]) for each in addresses]


def labels(rig, tasks):
    found = [rig.studio.tasks[task]["annotations"] for task in tasks]
    return [own[-1]["result"][0]["value"]["choices"][0] if own else None for own in found]


def until_labelled(rig, number):
    return wait_for(lambda: (status := rig.settle()).n_labelled == number and status, 60)


def test_by_keyboard(rig, page):
    rig.studio.set_classes(["red", "green", "blue", "grey", MARKUP])
    rig.settle(Wake.CHANGES)
    with served(rig, page, person=2) as url:
        page.goto(f"{url}/projects/1")
        page.get_by_role("link", name="Review sheets").click()
        expect(page.locator("#person")).to_have_text("Saved as annotator2@example.com")
        first, label = shown(page), page.locator("h1").inner_text()
        for key in ["Space", "ArrowRight", "5", "ArrowDown", "Space", "u", "ArrowRight", "/", *"onerr", "Enter", "z"]:
            page.keyboard.press(key)
        expect(page.locator("#zoom img")).to_have_attribute("src", re.compile(rf"/{first[10]}/thumbnail\?large"))
        page.keyboard.press("Escape")
        expect(page.locator(".odd .said")).to_have_text(["To the queue", MARKUP, MARKUP])
        wait_for(lambda: len(rig.store.sheet_book(rig.project()).held()) == 48)  # the next is there already
        page.keyboard.press("Enter")
        assert until_labelled(rig, 27).batch[0] == first[0]
        assert labels(rig, first) == [None, MARKUP, *[label] * 8, MARKUP, *[label] * 13]
        assert rig.studio.tasks[first[1]]["annotations"][0]["completed_by"] == 2

        second = shown(page)
        page.keyboard.press("Enter")
        until_labelled(rig, 51)
        page.keyboard.press("u")
        until_labelled(rig, 27)
        expect(page.locator("#tally")).to_have_text("1 sheet done")
        assert shown(page) == second
        assert page.locator('img[src="x"]').count() == 0


def test_by_touch_on_a_narrow_screen(rig, browser):
    with (
        browser.new_context(viewport={"width": 360, "height": 700}, has_touch=True) as context,
        served(rig, context) as url,
    ):
        (page := context.new_page()).goto(f"{url}/sheets/1")
        tasks, label = shown(page), page.locator("h1").inner_text()
        other = "red" if label != "red" else "blue"
        page.get_by_alt_text("Image 20", exact=True).tap()
        page.locator("#choices").get_by_title(other).tap()
        page.get_by_label("Zoom").nth(19).tap()
        page.locator("#zoom img").tap()
        assert page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")
        page.get_by_role("button", name="Confirm 24").tap()
        until_labelled(rig, 28)
        assert labels(rig, tasks) == [*[label] * 19, other, *[label] * 4]


def test_a_group_is_named_as_a_new_class(rig, page):
    rig.studio.set_classes(["red", "green", "blue", "grey", "None of these"])
    for task in rig.studio.stream()[:4]:
        rig.studio.annotate(task, result=result("None of these"))
    rig.settle(Wake.CHANGES)
    with served(rig, page) as url:
        page.goto(f"{url}/projects/1")
        page.get_by_role("link", name="Give them a class").first.click()
        tasks = shown(page)
        page.keyboard.type("pink\n")
        expect(page.locator(".said")).to_have_text(["pink"] * 4)
        page.keyboard.press("Space")
        page.keyboard.press("Enter")
        until_labelled(rig, 7)
        assert labels(rig, tasks) == ["None of these", "pink", "pink", "pink"]
        expect(page.locator("#tiles")).to_contain_text("nothing left")
