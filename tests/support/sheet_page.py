"""A page of sheets in Chromium, with a clock that moves only when a test says so."""

from playwright.sync_api import expect

from rsel_backend.service.loop.sync import Wake
from tests.support.processes import wait_for

_TASKS = "(all) => all.map((each) => +each.src.match(/tasks\\/(\\d+)/)[1])"


class SheetPage:
    def __init__(self, rig, page, url):
        self.rig, self.page, self.base = rig, page, url
        self.url, self.dashboard = f"{url}/sheets/1", f"{url}/projects/1"
        self.confirm_button, self.notices = page.locator("#confirm"), page.locator("#notices")

    def open(self, purpose="prelabels"):
        self.page.goto(f"{self.url}?purpose={purpose}")
        return self.loaded()

    def tasks(self):
        expect(self.page.locator(".tile").first).to_be_visible()
        return self.page.locator(".tile img").evaluate_all(_TASKS)

    def label(self):
        return self.page.locator("h1").inner_text()

    def other_class(self):
        return "red" if self.label() != "red" else "blue"

    def loaded(self):
        """Returns the tasks, once each image has come or failed."""
        self.tasks()
        wait_for(lambda: self.page.evaluate("[...document.images].every((each) => each.complete)"), pause=0.02)
        return self.tasks()

    def wait(self, seconds):
        self.page.clock.run_for(int(1000 * seconds))

    def look(self):
        tasks = self.loaded()
        self.wait(1.1)
        return tasks

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def select(self, *places):
        self.loaded()
        for place in places:
            self.page.locator(".tile .picture").nth(place).click()

    def give(self, name, *places):
        self.select(*places)
        self.page.locator("#choices").get_by_title(name, exact=True).click()

    def expect_marks(self, *words):
        expect(self.page.locator(".tile.odd .said")).to_have_text(list(words))

    def confirm(self):
        """Look at the sheet and confirm it. Returns its tasks."""
        tasks = self.look()
        self.press("Enter")
        return tasks

    def until(self, condition):
        """Let the worker and the page go on until it holds."""

        def step():
            self.rig.settle()
            self.wait(1)
            return condition()

        return wait_for(step, 60, pause=0.02)

    def saved(self):
        """Returns the worker's status, once Label Studio has all that the page has sent."""
        self.until(lambda: self.page.locator("#saving").inner_text() != "Saving…")
        return self.rig.settle(Wake.CHANGES)


def labels(rig, tasks):
    """The class of each task's last annotation."""
    found = [rig.studio.tasks[task]["annotations"] for task in tasks]
    return [own[-1]["result"][0]["value"]["choices"][0] if own else None for own in found]
