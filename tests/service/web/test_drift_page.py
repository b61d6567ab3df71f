"""The dashboard's alert of drift, in Chromium."""

import pytest
from playwright.sync_api import expect

from rsel_backend.service.loop.sync import Wake
from tests.support.arrivals import LATER, YELLOW, arrive, finished
from tests.support.browser import MARKUP, needs_chromium, served

pytestmark = needs_chromium


@pytest.mark.slow
def test_an_alert_shows_its_images_adds_a_class_and_can_be_dismissed(rig, page):
    arrive(finished(rig), 40, YELLOW * 15)
    rig.settle(Wake.CHANGES)
    with served(rig, page) as url:
        page.goto(f"{url}/projects/1")
        expect(page.locator("#arrivals")).to_contain_text("55 tasks came after release 1")
        expect(alert := page.locator("#drift")).to_be_hidden()
        (found,) = rig.settle(after=LATER).drift.alerts
        expect(alert).to_contain_text("There may be a new class")
        expect(alert.locator(".card.pick")).to_have_count(5)
        alert.get_by_role("button", name="Show all").click()
        assert {int(each[1:]) for each in alert.locator(".card a").all_inner_texts()} == set(found.tasks)

        alert.get_by_role("textbox").fill(MARKUP)
        rig.label(found.representatives[:1])
        expect(alert.locator(".card.pick")).to_have_count(4)
        alert.get_by_role("button", name="Add this class").click()
        expect(alert).to_contain_text(f"The project has the class {MARKUP}")

        alert.get_by_role("button", name="Dismiss").click()
        expect(alert).to_be_hidden()
    assert rig.settle().drift.alerts == []
