"""The dashboard in Chromium, served by the real routes from a worker on a fake Label Studio."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from playwright.sync_api import expect

from rsel_backend.service.loop.project_loop import ProjectLoop
from rsel_backend.service.loop.sync import Wake
from tests.support.browser import MARKUP, log_in, needs_chromium, served

pytestmark = needs_chromium


def test_it_follows_a_project_from_no_labels_and_keeps_names_as_text(rig, page):
    rig.studio.project["title"] = MARKUP
    rig.studio.set_classes(["red", "green", "blue", "grey", MARKUP])
    rig.studio.tasks[40]["data"]["photo"] = f"/data/{MARKUP}.png"
    rig.studio.files["/data/upload/1/38.png"] = rig.studio.files["/data/upload/1/34.png"]
    picks = rig.settle().batch
    with served(rig, page, charts=True) as url:
        page.goto(url)
        page.get_by_role("link", name=MARKUP).click()
        expect(page.locator("#advice")).to_contain_text("Label the first batch")
        expect(page.locator("#unreadable")).to_contain_text(f"{MARKUP}.png: studio.test answered 404")
        expect(page.locator("#batch .group")).to_have_count(4)
        expect(page.locator("#duplicates")).to_contain_text("#38")

        others = [task for task in range(1, 25) if task not in picks]
        rig.studio.annotate(others[0], "grey" if rig.studio.truth(others[0]) != "grey" else "red")
        rig.label([*picks, *others[1:]])

        expect(page.locator("#suspects .card").first).to_contain_text(f"→ {rig.studio.truth(others[0])}?#{others[0]}")
        expect(page.locator("#suspects a").first).to_have_attribute(
            "href", f"http://studio.test/projects/1/data?task={others[0]}"
        )
        expect(page.locator("#accuracy-notes")).to_contain_text("Picks are the hard cases")
        expect(page.locator("#legend button").last).to_have_text(MARKUP)
        page.get_by_text("Novelty", exact=True).click()
        expect(page.locator("#legend")).to_contain_text("Like none")

        page.locator("#map").scroll_into_view_if_needed()
        page.mouse.move(*page.evaluate(FIRST_POINT), steps=3)
        expect(page.locator("#hover img")).to_have_js_property("naturalWidth", 4)
        page.locator("#batch .card button").first.click()
        expect(page.get_by_role("dialog")).to_contain_text("chance of being right")
        expect(page.get_by_role("dialog")).to_contain_text("Its representative")

        page.set_viewport_size({"width": 360, "height": 700})
        page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
        assert page.locator('img[src="x"]').count() == 0


FIRST_POINT = """() => {
    const map = document.getElementById("map"), box = map.getBoundingClientRect(), { xaxis, yaxis } = map._fullLayout;
    return [box.left + xaxis.l2p(map.data[0].x[0]), box.top + yaxis.l2p(map.data[0].y[0])];
}"""


class OtherSite(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()


def test_another_site_can_neither_read_nor_act(rig, page):
    rig.settle()
    with served(rig, page) as url, HTTPServer(("127.0.0.1", 0), OtherSite) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}")
        got = page.evaluate(
            """async (url) => {
                const image = Object.assign(new Image(), { src: `${url}/projects/1/tasks/1/thumbnail` });
                const body = new Blob([JSON.stringify({ action: "START_TRAINING", project: 1 })]);
                const tries = Promise.allSettled([fetch(`${url}/projects/1/summary`), image.decode()]);
                await fetch(`${url}/webhook`, { method: "POST", mode: "no-cors", body }).catch(() => {});
                return (await tries).map((each) => each.status);
            }""",
            url,
        )
        other.shutdown()
    assert (got, rig.settle().round) == (["rejected", "rejected"], 1)


@pytest.mark.slow
def test_an_audit_from_start_to_undo_with_no_terminal(started, page):
    rig = started

    def press(name, answer):
        page.get_by_role("button", name=name).dblclick()
        page.get_by_role("dialog").get_by_role("button", name=answer, exact=True).click()

    with served(rig, page) as url:
        page.goto(f"{url}/projects/1")
        page.get_by_label("New class").fill(MARKUP)
        page.get_by_role("button", name="Add class").click()
        expect(page.locator("#class-note")).to_contain_text(f"has the class {MARKUP}")
        rig.settle(Wake.CHANGES)
        page.get_by_label("Up to").fill("150")
        page.get_by_label("to prove").fill("80")
        press("Start an audit", "Start")
        expect(page.locator("#job")).to_have_text("Audit 1 has drawn 150 tasks.")
        rig.work(until=lambda status: not status.n_to_audit, people=(1, 2))
        press("Accept…", "Not now")
        assert rig.accepted() == {}
        press("Accept…", "Accept")
        expect(page.locator("#job")).to_contain_text("Wrote")
        rig.settle()
        expect(page.locator("#advice")).to_contain_text("at least 80% of them are right")
        press("Take back accepted labels…", "Take back")
        expect(page.locator("#job")).to_contain_text("Took back")
        assert rig.accepted() == {}


def test_through_a_restart_it_shows_how_things_stood(started, page):
    rig = started
    rig.restart()
    for _ in range(2):  # before the project is found, and before its last round is back
        summary = rig.get("summary")
        assert (summary["loading"], summary["n_tasks"], summary["round"]) == (True, 200, 2)
        assert summary["totals"] == {"labelled": 4, "accepted": 0, "prelabelled": 196}
        rig.worker._loops[1] = ProjectLoop(rig.worker.resources, 1)
    with served(rig, page) as url:
        page.goto(f"{url}/projects/1")
        expect(page.locator("#activity")).to_contain_text("200 tasks · round 2 · loading")
        expect(page.locator("#totals")).to_contain_text("196")
        expect(page.locator("#advice")).to_be_hidden()
        rig.settle()
        expect(page.locator("#advice")).to_contain_text("Finish the set")
        rig.worker._began[1] = rig.clock() - 200
        expect(page.get_by_role("alert")).to_contain_text("at one step for 3 minutes")
        for path, words in (("projects/x", "no such page"), ("projects/7/summary", "Project 7 is not connected")):
            with page.context.browser.new_page() as other:
                log_in(other, rig, url)
                other.goto(f"{url}/{path}")
                expect(other.get_by_role("alert")).to_contain_text(words)
    expect(page.get_by_role("alert")).to_contain_text("The backend is stopped")


@pytest.mark.slow
def test_answers_show_at_once_and_the_reader_keeps_their_place(rig, page):
    studio = rig.studio
    studio.add_tasks(160)
    studio.set_classes(["red", "green", "blue", "grey", "pink", "None of these"])
    rig.set_options(batch_size=50)
    for task in (1, 2):
        studio.annotate(task, "red")
    rig.label(task for task in range(3, 80) if studio.truth(task) != "grey")
    with served(rig, page, charts=True) as url:
        page.goto(f"{url}/projects/1")
        expect(page.locator("#advice")).to_contain_text("Nobody has labelled anything as grey, pink.")
        expect(page.locator("#suspects .card")).to_have_count(2)
        page.get_by_role("button", name="Task 1 is right").press("Enter")
        expect(page.locator("#suspects .card")).to_have_count(1)
        studio.edit(2, "blue")
        studio.annotate(100, "None of these")
        studio.annotate(104, was_cancelled=True)
        number = rig.settle(Wake.CHANGES).round
        expect(page.locator("#suspects")).to_have_text("None found.")
        expect(page.locator("#novel .group").first).to_contain_text("1 image that people found no class for")

        group = page.locator("#novel .group").nth(1)
        size = int(group.locator("h3").inner_text().split()[0])
        group.get_by_role("button", name="Show all").press("Enter")
        expect(group.locator(".card")).to_have_count(size)
        link = page.locator("#novel a", has_text="#100")
        link.focus()
        top = link.bounding_box()["y"]
        assert link.evaluate("(link) => getComputedStyle(link).outlineWidth") == "3px"
        with page.expect_response("**/findings"):
            assert rig.settle(Wake.ROUND).round > number
        expect(link).to_be_focused()
        assert link.bounding_box()["y"] == pytest.approx(top, abs=2)
        assert group.locator(".card").count() > 12

        page.locator("#novel .card button").first.press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text("In Label Studio: None of these")
    rig.restart()
    rig.settle()
    assert rig.get("findings")["suspects"] == []


def test_an_explanation_shows_neighbours_that_gave_no_label(started):
    studio = started.studio
    studio.set_classes(["red", "green", "blue", "grey", "None of these"])
    skipped, tied, none, task = [each for each in studio.stream() if studio.truth(each) == "red"][-4:]
    studio.annotate(skipped, was_cancelled=True)
    for each, label in ((tied, "red"), (tied, "blue"), (none, "None of these")):
        studio.annotate(each, label)
    started.settle(Wake.CHANGES)
    states = {card["task"]: card["state"] for card in started.get(f"tasks/{task}")["nearest"] if card["state"]}
    assert states == {skipped: "Skipped", tied: "Tied", none: "None of these"}
