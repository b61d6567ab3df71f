"""The dashboard's table of slices, its filter, and the promise in each slice."""

from playwright.sync_api import expect

from tests.support.browser import MARKUP, needs_chromium, served
from tests.support.slices import with_lines


@needs_chromium
def test_the_worst_slice_filters_the_page_and_is_labelled_first(started, page):
    rig = with_lines(started, bad=MARKUP)
    with served(rig, page) as url:
        page.goto(f"{url}/projects/1")
        expect(page.locator("#weak")).to_contain_text(f"line {MARKUP}")
        page.locator("#slice-scores a").first.click()
        expect(page.locator("#chosen")).to_contain_text("80 tasks.")
        page.get_by_role("button", name="Label these first").click()
        expect(page.locator("#job")).to_contain_text("Picks now come from")
        assert min(rig.settle().batch) > 120
        expect(page.locator("#ahead")).to_contain_text(MARKUP)

        page.get_by_label("Filter by a field").fill("lane=A")
        page.keyboard.press("Enter")
        expect(page.locator("#error")).to_contain_text("No task has the field 'lane'")
        page.get_by_role("link", name="lane=A").click()

        rig.run("audit", 1, "--cancel")
        rig.settle()
        page.get_by_text("Slices and critical classes").click()
        page.locator("[name=each]").select_option("line")
        page.get_by_label("Critical classes").select_option("red")
        page.get_by_role("button", name="Finish the set").click()
        page.get_by_role("button", name="Start", exact=True).click()
        expect(page.get_by_role("button", name="Stop the plan")).to_be_visible()
        assert (scope := rig.settle().plan.scope).field == "line" and scope.critical == ("red",)
