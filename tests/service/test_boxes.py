"""A project of boxes, through the worker, the commands and the dashboard."""

import json
import re
import zipfile
from functools import partial
from io import BytesIO

import pytest
from PIL import Image
from playwright.sync_api import expect
from pycocotools.coco import COCO

from rsel_backend.detection import job
from rsel_backend.errors import RselError
from rsel_backend.kinds.objects.claims import NO_OBJECT
from rsel_backend.kinds.registry import read_kind
from rsel_backend.labels.boxes import boxed as box_at
from rsel_backend.service.loop.sync import Wake
from rsel_backend.service.web.sheets import selection
from tests.support.boxed import boxes_config, boxes_result, painted, scattered, see_colours
from tests.support.browser import MARKUP, needs_chromium, served
from tests.support.data import encoded

CLASSES = ["red", "green"]
KIND = read_kind(boxes_config(CLASSES))


def truth(task):
    return KIND.form.read(boxes_result(scattered(task)))


def paint(rig, boxes_of=scattered):
    rig.studio.files = {
        each["data"]["photo"]: encoded(painted(boxes_of(task), task)) for task, each in rig.studio.tasks.items()
    }


def label(rig, tasks, boxes_of=scattered):
    for task in tasks:
        rig.studio.annotate(task, result=boxes_result(boxes_of(task)))
    return rig.studied(Wake.CHANGES)


def draw(rig, task):
    """Each person's edges are a little off, in their own direction."""
    shift = 0.002 * (rig.studio.person - 1.5)
    boxes = [(name, *(edge + shift for edge in edges)) for name, *edges in scattered(rig.studio.original(task))]
    rig.studio.annotate(task, result=boxes_result(boxes))


def shown(rig):
    waiting = {task: each for task, each in rig.studio.shown().items() if not rig.studio.tasks[task]["annotations"]}
    return {task: KIND.form.read(each["result"]) for task, each in waiting.items()}


@pytest.fixture(autouse=True)
def boxed(rig, monkeypatch):
    rig.studio.project["label_config"], rig.encoders = boxes_config(CLASSES), see_colours(monkeypatch)
    rig.studio.backends[0]["extra_params"] = {"merge_copies": False}
    monkeypatch.setattr(selection, "HONEYPOT_PROBABILITY", 0)
    rig.studio.add_tasks(30)
    paint(rig)
    rig.restart()
    rig.worker.setup(1, None)


@pytest.mark.slow
def test_an_empty_answer_teaches_and_is_accepted_and_a_skip_does_neither(rig):
    rig.studio.annotate(30, was_cancelled=True, result=[])
    status = label(rig, range(1, 21))
    assert (status.n_labelled, status.n_prelabelled, status.views) == (20, 49, ["regions", "detector"])
    assert [(each, truth(task)) for task, each in shown(rig).items() if not KIND.agrees(each, truth(task))] == []
    n_requests = len(rig.studio.requests)
    rig.settle(Wake.EVERYTHING)
    assert not [each for each in rig.studio.requests[n_requests:] if "PATCH" in str(each)]

    rig.agree(rig.audit(20), partial(draw, rig))
    assert "at IoU 0.5" in rig.run("accept", 1, "--yes", "--precision", 0.7).stdout
    accepted = rig.accepted()
    assert len(accepted) == rig.studied(Wake.EVERYTHING).n_accepted == 29 and "[]" in accepted.values()
    assert "Removed 29" in rig.run("accept", 1, "--undo", "--yes").stdout


@pytest.mark.parametrize(("at_draw", "later", "is_proven"), [(0.5, 0.95, True), (0.95, 0.5, False)])
@pytest.mark.slow
def test_an_audit_keeps_the_iou_that_it_was_drawn_with(rig, at_draw, later, is_proven):
    rig.set_options(merge_copies=False, iou=at_draw)
    label(rig, range(1, 21))
    rig.agree(rig.audit(20), partial(draw, rig))
    rig.set_options(merge_copies=False, iou=later)
    if is_proven:
        assert f"at IoU {at_draw}" in rig.run("accept", 1, "--yes", "--precision", 0.7).stdout
        assert rig.accepted() and rig.certificate["certificates"][0]["standard"] == {"iou": at_draw}
    else:
        with pytest.raises(RselError, match="nothing can be accepted"):
            rig.run("accept", 1, "--yes", "--precision", 0.7)


@pytest.mark.slow
def test_a_plan_finishes_the_set(rig):
    label(rig, range(1, 21))
    rig.run("finish", 1, "--accuracy", 0.8)
    while (status := rig.studied()).plan:
        # Once the looks are gone the stream serves other tasks, and this small set would have none left to accept.
        looks = None if status.plan.stage == "teaching" else rig.worker.loop(1).sync.latest.owed
        for rig.studio.person in (1, 2):
            for task in rig.studio.stream()[:8]:
                if not looks or rig.studio.original(task) in looks:
                    draw(rig, task)
        rig.settle(Wake.CHANGES)
    assert status.proven == 0.8 and status.n_accepted > 0
    assert all(
        KIND.agrees(KIND.form.answer.from_text(line["label"]), truth(task)) for task, line in rig.export().items()
    )


def test_exports(rig):
    label(rig, range(1, 13))
    rig.run("export", 1, "-o", rig.folder / "set.json", "--prelabels")
    rig.run("export", 1, "-o", rig.folder / "set.json")
    coco = COCO(rig.folder / "set.json")
    assert {task: len(coco.imgToAnns[task]) for task in coco.imgs} == {
        task: len(scattered(task)) for task in range(1, 13)
    }
    assert (coco.imgs[1]["file_name"], coco.imgs[1]["width"]) == ("1.png", 64)
    assert (
        "does not say which 58"
        in rig.run("export", 1, "-o", rig.folder / "yolo", "--format", "yolo", "--prelabels").stderr
    )
    assert len(list(rig.folder.glob("yolo/images/*.png"))) == len(list(rig.folder.glob("yolo/labels/*.txt"))) == 70
    rig.press("export", format="coco")
    with zipfile.ZipFile(BytesIO(rig.http().get("export").content)) as archive:
        files = [f"images/{each['file_name']}" for each in json.loads(archive.read("annotations.json"))["images"]]
        assert len(files) == 12 and {*files, "certificate.json"} <= {*archive.namelist()}


def test_another_models_predictions_are_candidates_and_stay_as_they_are(rig):
    client = rig.new_client()
    for task in range(1, 41):
        result = [item | {"score": 0.9} for item in boxes_result(scattered(task))]
        client.post("api/predictions/", {"task": task, "result": result, "score": 0.9, "model_version": "theirs"})
    before = json.dumps(list(rig.studio.predictions.values()))
    assert "another model's boxes" in rig.studied().views
    assert all(shown(rig)[task] == truth(task) for task in range(1, 41) if scattered(task))
    assert json.dumps([each for each in rig.studio.predictions.values() if each["model_version"] == "theirs"]) == before


@pytest.mark.slow
def test_the_head_of_the_queue_is_drawn_first_and_a_new_batch_does_not_wait_for_the_pool(rig, monkeypatch):
    rig.studied()
    looked, sighting = [], job.DetectionJob._request
    monkeypatch.setattr(
        job.DetectionJob, "_request", lambda own, kept, *of: looked.append(of[0]) or sighting(own, kept, *of)
    )
    study, fronts = job.DetectionJob.__init__, []

    def outdated(own, encoders, subject, report):
        fronts.append(subject.front)
        study(own, encoders, subject._replace(is_outdated=lambda: True), report)

    monkeypatch.setattr(job.DetectionJob, "__init__", outdated)
    for task in rig.settle().batch:
        rig.studio.annotate(task, result=boxes_result(scattered(task)))
    rig.settle(Wake.CHANGES)
    (job_runner := rig.worker.loop(1).job_runner)._thread.join()
    found = job_runner.output.result
    assert (
        looked[:14] == fronts[0] and 14 < sum(each.detector == found.newest for each in found.detections.values()) < 70
    )


@pytest.mark.slow
def test_a_failed_detector_is_reported_and_the_loop_goes_on(rig):
    rig.encoders.executor.fails.add("continue_training")
    status = label(rig, rig.studied().batch)
    assert (len(status.batch), status.warning[:28]) == (4, "No new boxes are being drawn")
    rig.encoders.executor.fails.clear()
    status = rig.studied(after=700)
    assert (status.warning, status.n_prelabelled) == (None, 66)


@pytest.mark.slow
def test_a_copy_gets_boxes_of_its_own_and_is_not_picked(rig):
    rig.studio.files["/data/upload/1/70.png"] = encoded(painted(scattered(69), 69), compress_level=1)
    rig.set_options()
    label(rig, range(1, 13))
    assert rig.worker.loop(1).snapshot().planned.originals == {} and rig.get("findings")["shared"] is False
    assert not any({69, 70} <= {*made.picks, *made.reserve} for made in rig.store.rounds(rig.project()))


@pytest.mark.slow
def test_missed_and_misnamed_boxes_are_found_and_settled_on_crops(rig):
    label(rig, range(1, 25))
    missed, misnamed = [task for task in range(25, 70) if len(scattered(task)) > 1][:2]
    (name, *edges), *rest = scattered(misnamed)
    slips = {missed: scattered(missed)[1:], misnamed: [(CLASSES[name == "red"], *edges), *rest]}
    label(rig, slips, slips.get)
    rig.studied(after=60)
    suspects = {each["task"]: each["likelier"] for each in rig.get("findings")["suspects"]}
    assert suspects == {missed: scattered(missed)[0][0], misnamed: name}
    while sheet := rig.post("sheets", person=1, reader="a", purpose="suspects"):
        (tile,) = sheet["tiles"]
        assert (sheet["label"] == NO_OBJECT) == (tile["task"] == missed)
        crop = rig.http().get(f"tasks/{tile['task']}/thumbnail", params={"spot": tile["spot"]}).content
        assert max(Image.open(BytesIO(crop)).size) == 256
        rig.post(f"sheets/{sheet['id']}/confirm", labels={tile["task"]: suspects[tile["task"]]})
    rig.studied()
    assert all(KIND.agrees(KIND.form.answer.from_text(rig.export()[task]["label"]), truth(task)) for task in slips)


@pytest.mark.slow
def test_a_sheet_of_crops_checks_one_class_of_prelabels(rig):
    label(rig, range(1, 9))
    before, sheet = shown(rig), rig.post("sheets", person=1, reader="a")
    gone, renamed, *kept = (tile["task"] for tile in sheet["tiles"])
    own, other = sheet["label"], CLASSES[sheet["label"] == "red"]
    assert sheet["classes"] == [*CLASSES, NO_OBJECT] and all(sheet["example_spots"])
    rig.post(f"sheets/{sheet['id']}/confirm", labels=dict.fromkeys(kept, own) | {gone: NO_OBJECT, renamed: other})
    assert rig.studied(after=60).n_labelled == 8  # one box is not a whole answer

    def names_at(tile, answers):
        """The detector is trained again, so the image's other boxes may come and go."""
        answer = answers[tile["task"]]
        overlaps = answer.ious([box_at(own, *tile["spot"])])[:, 0]
        return [box.label for box, overlap in zip(answer.instances, overlaps, strict=True) if overlap >= 0.5]

    assert [names_at(tile, before) for tile in sheet["tiles"][:3]] == [[own]] * 3
    assert [names_at(tile, shown(rig)) for tile in sheet["tiles"][:3]] == [[], [other], [own]]


@pytest.mark.slow
def test_a_class_that_is_missing_shows_as_a_group_and_is_unknown_in_earlier_labels(rig):
    def with_blue(task):
        return scattered(task, ("blue",), (1,)) if task % 3 == 0 else scattered(task)

    paint(rig, with_blue)
    label(rig, range(1, 16), lambda task: [box for box in with_blue(task) if box[0] != "blue"])
    cards = rig.get("findings")["novel"][0]["cards"]
    assert [each["task"] % 3 for each in cards[:5] if each["spot"]] == [0] * 5  # which the button queues
    rig.post("classes", name="blue")
    label(rig, range(18, 40, 3), with_blue)
    assert all(each.labels == ["blue"] for task, each in shown(rig).items() if task % 3 == 0)
    sheet = rig.post("sheets", person=1, reader="a", purpose="ties")
    assert (sheet["label"], len(sheet["tiles"])) == ("every blue has a box", 15)
    rig.post(f"sheets/{sheet['id']}/confirm", labels={task: sheet["label"] for task in range(1, 16) if task % 3})
    rig.studied()
    assert [task for task, line in rig.export().items() if line["unknown"]] == [3, 6, 9, 12, 15]


@needs_chromium
def test_the_pages_draw_boxes_and_keep_an_audits_hidden(rig, page):
    rig.studio.project["label_config"] = boxes_config([*CLASSES, MARKUP])
    batch = label(rig, range(1, 13)).batch
    with served(rig, page) as url:
        page.goto(f"{url}/projects/1")
        expect(page.locator("#class-scores tbody tr")).to_have_count(3)
        expect(page.locator("#search")).to_be_hidden()
        expect(outlines := page.locator("#batch .pick").first.locator("path")).to_have_count(len(scattered(batch[0])))
        outlines.first.scroll_into_view_if_needed()
        page.wait_for_function("document.querySelector('#batch .pick img').naturalWidth")
        # Playwright's own bounding box can take in the stroke.
        image, drawn = (
            each.first.evaluate("node => node.getBoundingClientRect().toJSON()")
            for each in (page.locator("#batch .pick img"), outlines)
        )
        assert (drawn["x"] - image["x"]) / image["width"] == pytest.approx(truth(batch[0]).bounds[0, 0], abs=0.05)
        page.get_by_role("link", name="Review sheets").click()
        expect(page.locator(".tile img").first).to_have_js_property("naturalWidth", 256)
        page.keyboard.press("Space")
        expect(page.locator(".tile.odd .said")).to_have_text(NO_OBJECT)
    assert not any(rig.get(f"tasks/{task}").get("drawn") for task in rig.audit(10))


@pytest.mark.slow
@needs_chromium
def test_crops_take_a_new_class_and_labels_that_lack_its_boxes_are_opened(rig, sheet):
    label(rig, range(1, 9))
    page = sheet.page
    tasks = sheet.open()
    sheet.select(0, 1)
    sheet.press("/", *"blue", "Enter")
    page.get_by_role("button", name="Add blue").click()
    sheet.expect_marks("blue", "blue")
    sheet.select(2)
    page.reload()
    sheet.expect_marks("blue", "blue", NO_OBJECT)
    sheet.confirm()
    sheet.saved()
    rig.studied(after=60)
    assert ["blue" in str(rig.studio.shown()[task]["result"]) for task in tasks[:3]] == [True, True, False]

    lacking, *whole = sheet.open("ties")
    assert (sheet.label(), len(whole)) == ("every blue has a box", 7)
    sheet.select(0)
    sheet.expect_marks("Lacks an object")
    address = re.compile(rf"/projects/1/data\?task={lacking}$")
    expect(page.locator(".tile").first.get_by_role("link")).to_have_attribute("href", address)
    sheet.confirm()
    sheet.saved()
    expect(sheet.notices.get_by_role("link")).to_have_attribute("href", address)
    assert [task for task, line in rig.export().items() if line["unknown"]] == [lacking]
