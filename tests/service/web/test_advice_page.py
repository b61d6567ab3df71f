"""What the dashboard and `rsel status` say of a set that is being finished, and after it has changed. In Chromium."""

import re
import threading

import pytest
from playwright.sync_api import expect

from rsel_backend.detection import training_set
from rsel_backend.service.actions import acceptance
from rsel_backend.service.loop.sync import Wake
from tests.support.boxed import boxes_config, boxes_result, painted, scattered, see_colours
from tests.support.browser import needs_chromium, served
from tests.support.data import COLOURS, encoded, swatch
from tests.support.processes import wait_for
from tests.support.real_studio import config, result, tags_config
from tests.support.rig import AS_REVIEWER
from tests.support.tagged import TAGS, striped, tags_of

pytestmark = needs_chromium

COMMAND = re.compile(r"rsel [a-z]+|(?<!\w)--[a-z]")
# For each kind: its config, its classes, a task's image, and a task's right result.
KINDS = {
    "classes": (
        config,
        list(COLOURS),
        lambda task: swatch(list(COLOURS)[task % 4], task),
        lambda task: result(list(COLOURS)[task % 4]),
    ),
    "tags": (tags_config, TAGS, striped, lambda task: result(*sorted(tags_of(task)))),
    "boxes": (
        boxes_config,
        ["red", "green"],
        lambda task: encoded(painted(scattered(task), task)),
        lambda task: boxes_result(scattered(task)),
    ),
}
TAGS_SLOW, BOXES_SLOW = (pytest.param(kind, marks=pytest.mark.slow) for kind in ("tags", "boxes"))
each_kind = pytest.mark.parametrize("project", ["classes", TAGS_SLOW, BOXES_SLOW], indirect=True)


class Project:
    """A project of 100 tasks, with its dashboard open."""

    def __init__(self, rig, page, kind):
        self.rig, self.studio, self.page, self.kind = rig, rig.studio, page, kind
        self.config, self.classes, self.image, self.truth = KINDS[kind]
        self.studio.project["label_config"] = self.config(self.classes)
        self.studio.backends[0]["extra_params"] = self.options = {"merge_copies": False, "batch_size": 20}
        self.add(60)

    def add(self, n_tasks):
        self.studio.add_tasks(n_tasks)
        for task in self.studio.tasks:
            self.studio.files[f"/data/upload/1/{task}.png"] = self.image(task)

    def label(self, tasks):
        for task in tasks:
            self.studio.annotate(task, result=self.truth(self.studio.original(task)))
        return self.rig.studied(Wake.CHANGES)

    def work(self):
        status = self.rig.studied()
        while status.plan:
            assert status.error is None
            status = self.label(self.studio.stream()[:20])
        return status

    def finish(self):
        self.rig.studied()
        self.rig.run("finish", 1, "--accuracy", 0.8, *AS_REVIEWER)
        return self.work()

    def look(self, headline, *sentences):
        """The page has this headline, both it and `rsel status` have these sentences, and it names no command."""
        self.rig.studied(Wake.EVERYTHING)
        self.page.evaluate("dispatchEvent(new Event('changed'))")
        expect(self.page.locator("#advice h2")).to_have_text(headline)
        status = self.rig.run("status").stdout
        for sentence in sentences:
            expect(self.page.locator("#advice")).to_contain_text(sentence)
            assert sentence in status
        expect(self.page.locator("main")).not_to_contain_text(COMMAND)

    def press(self, name, answer):
        self.page.get_by_role("button", name=name).click()
        with self.page.expect_response(lambda each: each.request.method == "POST"):
            self.page.get_by_role("dialog").get_by_role("button", name=answer, exact=True).click()
        expect(self.page.locator("body")).not_to_have_class(re.compile("busy"))
        expect(self.page.locator("#job")).not_to_have_class(re.compile("failed"))

    def expect_buttons(self, *names):
        """Of those that change which labels are accepted."""
        buttons = self.page.locator("#plan button, #accept, #rewrite, #requeue, #undo").filter(visible=True)
        expect(buttons).to_have_text([re.compile(name) for name in names])


@pytest.fixture
def project(request, rig, page, monkeypatch):
    kind = getattr(request, "param", "classes")
    made = Project(rig, page, kind)
    if kind == "boxes":
        rig.encoders = see_colours(monkeypatch)
        rig.restart()
        rig.worker.setup(1, None)
    with served(rig, page) as url:
        rig.studied()
        # The lists of images are slow to draw, and have tests of their own.
        page.route("**/batch", lambda _: None)
        page.goto(f"{url}/projects/1")
        yield made


@pytest.mark.slow
@each_kind
def test_added_tasks_are_not_called_proven_and_one_button_proves_them(project):
    project.finish()
    claim = "at least 80% of all {} labels are right"
    claim = claim if project.kind == "classes" else "the mean F1 of all {} labels is at least 80%"
    project.look("Done", claim.format(100))
    expect(project.page.locator(".proof")).to_have_count(1)
    project.expect_buttons("Take back")

    project.add(40)
    project.look("40 tasks have no label", "covers 100 of the 140 tasks", "40 tasks waiting in the queue")
    expect(project.page.locator("#words")).to_contain_text("carries its proof on to what is new or changed")
    expect(project.page.locator(".proof")).to_have_count(0)
    project.expect_buttons("Finish the set again", "Take back")
    expect(project.page.get_by_label("At least")).to_have_value("80")
    project.press("Finish the set again", "Start")
    project.work()
    project.look("Done", claim.format(140))
    assert len(project.rig.export()) == project.rig.certificate["coverage"]["proof"]["n_labels"] == 140


@pytest.mark.slow
def test_accept_is_offered_after_an_undo_only_while_it_would_work(project):
    project.finish()
    project.look("Done")
    project.press("Take back", "Take back")
    project.look("Accept again, or keep labelling")
    project.expect_buttons("Finish the set$", "Accept")
    project.add(40)
    project.look("Finish the set")
    project.expect_buttons("Finish the set$")


@pytest.mark.parametrize("project", ["classes", "tags", BOXES_SLOW], indirect=True)
def test_a_class_that_is_added_ends_the_proof(project):
    project.finish()
    project.studio.project["label_config"] = project.config([*project.classes, "pink"])
    project.look("The set has changed since its proof", "pink was added after", "no longer holds")
    expect(project.page.locator(".proof")).to_have_count(0)
    project.expect_buttons("Finish the set again", "Take back")
    project.rig.export()
    assert "no longer holds" in project.rig.said and project.rig.settle().proven is None
    if project.kind == "tags":  # people's earlier labels still say nothing of it
        project.press("Finish the set again", "Start")
        project.work()
        project.look("Some labels are incomplete", "whose label says nothing of some tag")
        expect(project.page.locator(".proof")).to_have_count(0)


@pytest.mark.slow
def test_a_class_that_is_added_during_a_proof_starts_a_new_attempt(project):
    project.rig.run("finish", 1, "--accuracy", 0.8, *AS_REVIEWER)
    project.rig.work(until=lambda status: status.n_to_audit, size=20)
    project.studio.set_classes([*project.classes, "pink"])
    project.rig.settle(Wake.CHANGES)
    project.work()
    project.look("Done", "at least 80% of all 100 labels are right")


@pytest.mark.slow
def test_deleted_edited_and_replaced_labels_are_each_told_and_mended(project):
    rig, studio = project.rig, project.studio
    project.finish()
    edited, bare, replaced, *others = rig.accepted()
    studio.edit(edited, "red")
    project.look("Done", f"{len(others) + 2} were accepted")

    studio.set_annotations(bare, [])
    studio.replace_image(replaced)
    project.look("2 tasks have no label", "1 task whose accepted label was dropped", "of the 100 tasks")
    project.press("Write 1 deleted label again", "Write")
    project.press("Queue 1 replaced image", "Queue")
    project.look("1 task has no label")
    assert studio.stream() == [replaced]
    project.expect_buttons("Finish the set again", "Take back")
    project.label([replaced])
    project.look("Done", "at least 80% of all 100 labels are right")

    # The errors that the proof allows are a larger share of a smaller set.
    for task in studio.tasks.keys() - {*others[:15], *rig.audits()[0].sample}:
        studio.delete_task(task)
    project.look("The set has changed since its proof", "less than the 80% that was proven")
    project.press("Finish the set again", "Start")
    project.work()
    project.look("Done", f"at least 80% of all {len(studio.tasks)} labels are right")


@each_kind
def test_it_is_not_done_while_the_export_lacks_labels(project):
    rig, studio = project.rig, project.studio
    studio.tabs, studio.in_tab = [{"id": 7, "data": {"title": "Part"}}], set(range(1, 91))
    studio.tasks[1]["data"]["photo"] = "/data/gone.png"
    studio.annotate(2, was_cancelled=True, result=[])
    rig.set_options(**project.options, tab="Part")
    rig.studied(Wake.EVERYTHING)
    project.finish()
    lacking = "10 tasks outside the tab", "1 task skipped", "1 task whose image cannot be read"
    project.look("12 tasks have no label", "covers 88 of the 100 tasks", *lacking)
    project.expect_buttons("Take back")
    assert len(rig.export()) == 88


@pytest.mark.parametrize(
    ("project", "moment"),
    [
        ("classes", "before the write"),
        ("classes", "after it"),
        ("tags", "while the backend is stopped"),
        pytest.param("boxes", "after it", marks=pytest.mark.slow),
    ],
    indirect=["project"],
)
def test_a_task_that_is_open_when_the_proof_ends_gets_the_persons_label_alone(project, monkeypatch, moment):
    rig, studio, opened, write = project.rig, project.studio, [], acceptance.write
    theirs = boxes_result([("red", 0.1, 0.1, 0.9, 0.9)]) if project.kind == "boxes" else result("red")

    def writing(context, audit):
        tasks = acceptance.unwritten(context, audit).tasks
        opened.append(tasks[0])
        if moment == "before the write":
            studio.annotate(opened[0], result=theirs)
        return write(context, audit, tasks)

    monkeypatch.setattr(acceptance, "write", writing)
    project.finish()
    if moment != "before the write":
        studio.annotate(opened[0], result=theirs)
    if moment == "while the backend is stopped":
        rig.worker._loops.pop(1).close()  # the page is served by this worker, which now starts afresh
    status, lines = rig.studied(Wake.CHANGES), rig.export()
    assert {len(task["annotations"]) for task in studio.tasks.values()} == {1}
    assert (studio.tasks[opened[0]]["annotations"][0]["result"], lines[opened[0]]["origin"]) == (theirs, "person")
    project.look("Done", f"People gave {status.n_labelled}, and {status.n_accepted} were accepted")
    (certificate,), origins = rig.certificate["certificates"], rig.certificate["origins"]
    assert origins == {"person": status.n_labelled, "accepted": status.n_accepted}
    assert certificate["n_exported"] == status.n_accepted == certificate["n_accepted"] - certificate["n_superseded"]


@each_kind
def test_the_forecast_is_there_from_the_start_and_counts_down(project):
    rig = project.rig
    rig.run("finish", 1, "--accuracy", 0.8)
    project.look("Keep labelling: up to about 160 more decisions", "p to about 160 more decisions")
    project.label(project.studio.stream()[:1])
    project.look("Keep labelling: up to about 159 more decisions")
    first = project.label(project.studio.stream()[:19]).outlooks[0]
    for n_made in (1, 2):
        project.label(project.studio.stream()[:1])
        project.look(re.compile("Keep labelling"), f"{first.low - n_made} to {first.high - n_made} more decisions")
        expect(project.page.locator("#outlooks")).to_contain_text("To prove 80%, with second looks")


@pytest.mark.parametrize("project", ["boxes"], indirect=True)
def test_it_says_that_the_detector_is_training_and_for_how_long(project, monkeypatch):
    rig, go = project.rig, threading.Event()

    def train(*arguments):
        report = arguments[-1]
        report("Training the detector", 0, 400)
        rig.skipped_seconds += 60
        report("Training the detector", 100, 400)
        go.wait(120)
        raise OSError("stopped")

    monkeypatch.setattr(training_set, "train", train)
    for task in project.studio.stream()[:20]:
        project.studio.annotate(task, result=project.truth(task))
    try:
        wait_for(lambda: "100 of 400" in (rig.settle(Wake.CHANGES).background or ""), 60)
        words = "raining the detector, 100 of 400, about 3 minutes left"
        expect(project.page.locator("#advice")).to_contain_text(words)
        assert rig.settle().background.endswith(words)
    finally:
        go.set()


def test_no_button_answers_with_a_command(project):
    rig, studio = project.rig, project.studio
    said = [rig.press("accept"), rig.press("audit")]
    project.label(studio.stream()[:20])
    said += [rig.press("export", split="80,10,10")["message"], rig.press("audit", size=10)["message"]]
    said += [rig.press("audit"), rig.press("plan"), rig.press("audit/cancel")["message"], rig.press("accept")]
    rig.press("plan", accuracy=0.8)
    rig.run("finish", 1, "--accuracy", 0.8, *AS_REVIEWER)
    said += [rig.press("accept"), rig.press("audit")]
    project.work()
    studio.set_annotations(next(iter(rig.accepted())), [])
    studio.set_classes(["crimson", *project.classes[1:]])
    said.append(rig.press("export")["message"])
    rig.press("undo", n=100)
    project.add(10)
    said.append(rig.press("accept"))
    rig.set_options(budget=0)
    said.append(rig.http().post("queue", json={"tasks": studio.stream()[:1]}).json()["detail"])
    rig.set_options(tab="Gone")
    said.append(rig.get("summary")["error"])
    assert [each for each in said if not isinstance(each, str) or COMMAND.search(each)] == []
