"""Boxes in a real Label Studio, and in its editor."""

import io
import time
from dataclasses import replace

import httpx
import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from rsel_backend.kinds.registry import read_kind
from rsel_backend.labels.boxes import boxed
from rsel_backend.labels.objects import Objects
from rsel_backend.studio.marked import MarkedLabels
from rsel_backend.studio.predictions import Predictions, StudioPrediction
from tests.support.boxed import boxes_config, boxes_result, painted, scattered
from tests.support.browser import needs_chromium, open_editor, submit
from tests.support.data import encoded
from tests.support.processes import backend, project_status, rsel, wait_for
from tests.support.real_forms import mirrored

pytestmark = pytest.mark.studio

CLASSES = ["red", "green"]
KIND = read_kind(boxes_config(CLASSES))
SIZES = [(224, 224), (336, 224), (224, 336), (224, 300)]
# Where the editor has put each box, and the image, on the page.
ON_PAGE = """() => {
  const stage = Konva.stages.at(-1), corner = stage.container().getBoundingClientRect();
  return Htx.annotationStore.selected.regions.map((region) => {
    const { x, y, width, height } = region.shapeRef.getClientRect({ skipStroke: true });
    return [x + corner.x, y + corner.y, x + width + corner.x, y + height + corner.y];
  });
}"""


def photo(boxes, number):
    """Every fourth is stored on its side."""
    image, exif = painted(boxes, number, SIZES[number % 4]), Image.Exif()
    if number % 4 == 3:
        image, exif[274] = image.transpose(Image.Transpose.ROTATE_90), 6
    return encoded(image, "JPEG", quality=95, exif=exif)


def number_of(address):
    return int(address.split(".")[-2])


def drawn_on_page(page):
    page.wait_for_function("window.Konva?.stages.length && Htx.annotationStore.selected.regions[0]?.shapeRef")
    page.wait_for_timeout(500)
    return np.array(page.evaluate(ON_PAGE))


def red_on_page(page, around):
    """The edges of the red that the browser shows near a box, with the editor's own drawing hidden."""
    page.evaluate("Htx.annotationStore.selected.regions.forEach((each) => each.toggleHidden())")
    page.wait_for_timeout(300)
    pixels = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB")).astype(int)
    page.evaluate("Htx.annotationStore.selected.regions.forEach((each) => each.toggleHidden())")
    ys, xs = np.nonzero(np.abs(pixels - (220, 30, 30)).max(axis=2) < 12)
    near = (xs > around[0] - 40) & (xs < around[2] + 40) & (ys > around[1] - 40) & (ys < around[3] + 40)
    return np.array([xs[near].min(), ys[near].min(), xs[near].max() + 1, ys[near].max() + 1])


def prelabelled(studio, kind, xml, data, answer):
    project = studio.create_project(xml)
    studio.upload(project, {"one.jpg": data})
    (task,) = studio.tasks(project)
    (predictions := Predictions(studio.client, project, kind.form)).create({task: StudioPrediction(answer, 0.5)})
    studio.client.patch(f"api/projects/{project}/", {"model_version": predictions.version})
    return project, task


@pytest.mark.slow
@needs_chromium
def test_two_rounds_an_audit_and_an_export(studio, served, page, monkeypatch, tmp_path):
    arguments, url = served
    monkeypatch.setenv("RSEL_BATCH_SIZE", "10")
    project = studio.create_project(boxes_config(CLASSES))
    truth = {number: scattered(number) for number in range(72)}
    studio.upload(project, {f"a.{number}.jpg": photo(boxes, number) for number, boxes in truth.items()})

    def label(count):
        for _ in range(count):
            task = studio.next_task(project)
            studio.submit_result(task, boxes_result(truth[number_of(task["data"]["photo"])]))

    def rest(n_labels):
        """Until the detector has seen those labels, and its boxes are published."""

        def is_resting():
            time.sleep(1)  # the backend also rests for a moment between two of its steps
            status = project_status(project)
            return status["views"] and not status["background"] and status["activity"] == "waiting for labels"

        wait_for(lambda: project_status(project)["n_labelled"] == n_labels)
        # The detector has the lowest priority, so it takes long beside other tests.
        wait_for(lambda: all(is_resting() for _ in range(5)), 1_500)

    with backend(*arguments):
        rsel("connect", project, "--backend-url", url, "--no-merge-copies")
        for n_labels in (0, 10):
            rest(n_labels)
            label(10)
        rest(20)
        assert "scene has 2 classes" in rsel("doctor", project, check=False).stdout
        rsel("audit", project, "--size", 22, *studio.as_reviewer)
        label(22)
        assert "at IoU 0.5" in rsel("accept", project, "--precision", 0.7, "--yes").stdout
        wait_for(lambda: project_status(project)["n_accepted"] == 30)

    rsel("export", project, "-o", tmp_path / "set", "--format", "coco")
    coco, right = COCO(tmp_path / "set/annotations.json"), {}
    for task, image in coco.imgs.items():
        number, boxes = number_of(image["file_name"]), []
        assert (image["width"], image["height"]) == SIZES[number % 4]
        for each in coco.imgToAnns[task]:
            x, y, width, height = np.divide(each["bbox"], SIZES[number % 4] * 2)
            boxes.append(boxed(coco.cats[each["category_id"]]["name"], x, y, x + width, y + height))
        right[number] = KIND.agrees(Objects.of(boxes), KIND.form.read(boxes_result(truth[number])))
    assert len(right) == 72 and sum(right.values()) >= 70
    assert "Removed 30" in rsel("accept", project, "--undo", "--yes").stdout


@pytest.mark.slow
@needs_chromium
@pytest.mark.parametrize(("number", "pair"), [(1, False), (2, True), (3, False)], ids=["wide", "tall", "turned"])
def test_a_box_lies_on_its_object_and_comes_back_as_it_was_edited(studio, page, number, pair):
    kind, box = read_kind(xml := boxes_config(CLASSES, pair=pair)), boxed("red", 0.1, 0.15, 0.4, 0.35)
    project, task = prelabelled(studio, kind, xml, photo([box.stored], number), Objects.scored([(box, 0.8)]))
    open_editor(studio, page, project)
    (drawn,) = drawn_on_page(page)
    assert np.abs(drawn - red_on_page(page, drawn)).max() < 6  # of over 100, with the blur of enlarging
    middle, sides = (drawn[:2] + drawn[2:]) / 2, drawn[2:] - drawn[:2]
    page.mouse.click(*middle)
    page.mouse.down()
    page.mouse.move(*(middle + sides), steps=8)
    page.mouse.up()
    submit(page)
    found = mirrored(studio, project, xml)[task]
    assert found.label.instances[0].shape.bounds == pytest.approx((0.4, 0.35, 0.7, 0.55), abs=0.01)
    assert (found.label.labels, found.label.size, found.votes[0].saw_prelabel) == (["red"], SIZES[number], True)


@pytest.mark.slow
@needs_chromium
def test_a_turned_box_is_read_as_the_editor_draws_it(studio, page):
    xml, box = boxes_config(CLASSES), boxed("red", 0.4, 0.2, 0.7, 0.4)
    project, task = prelabelled(studio, KIND, xml, photo([], 1), Objects.of([box]))
    open_editor(studio, page, project)
    (before,) = drawn_on_page(page)
    page.evaluate(
        "Htx.annotationStore.selected.regions.forEach((r) => r.setPositionInternal(r.x, r.y, r.width, r.height, 30))"
    )
    (after,) = drawn_on_page(page)
    submit(page)
    scale = np.tile((0.3, 0.2) / (before[2:] - before[:2]), 2)
    wanted = np.tile((0.4, 0.2), 2) + (after - np.tile(before[:2], 2)) * scale
    assert mirrored(studio, project, xml)[task].label.instances[0].shape.bounds == pytest.approx(wanted, abs=0.005)


@pytest.mark.slow
@needs_chromium
def test_an_image_with_no_object_is_submitted_as_a_label(studio, page):
    project, task = prelabelled(studio, KIND, xml := boxes_config(CLASSES), photo([], 0), Objects())
    open_editor(studio, page, project)
    submit(page)
    assert mirrored(studio, project, xml)[task].label == Objects()


@pytest.mark.parametrize("pair", [False, True])
@pytest.mark.parametrize("n_boxes", [0, 2])
def test_an_accepted_label_is_known_as_ours(studio, pair, n_boxes):
    kind = read_kind(xml := boxes_config(CLASSES, pair=pair))
    answer = Objects.scored([(boxed("red", 0, 0, 1, 1), 0.9), (boxed("green", 0.2, 0.2, 0.3, 1), 0.6)][:n_boxes])
    project, task = prelabelled(studio, kind, xml, photo([], 0), answer := replace(answer, size=SIZES[0]))
    MarkedLabels(studio.client, project, kind.form).write({task: answer}, "rsel-accepted-1", again=False)
    found = mirrored(studio, project, xml)[task]
    assert (found.votes, found.accepted) == ((), answer)
    for form in ("COCO", "YOLO"):
        url, token = f"{studio.url}/api/projects/{project}/export?exportType={form}", studio.legacy_token
        assert httpx.get(url, headers={"Authorization": f"Token {token}"}, timeout=60).is_success


def test_an_accepted_empty_label_has_no_box_and_is_ours_until_a_person_saves_it(studio):
    xml = boxes_config(CLASSES)
    project, moved = studio.create_project(xml), studio.create_project(xml)
    studio.upload(project, {f"a.{number}.jpg": photo([], number) for number in range(4)})
    kept, edited, drafted, answered = tasks = sorted(studio.tasks(project))
    studio.client.post(f"api/tasks/{drafted}/drafts", {"result": []})
    studio.submit_result({"id": answered, "predictions": []}, [])
    accepted = MarkedLabels(studio.client, project, KIND.form)
    for again in (False, True):
        assert accepted.write(dict.fromkeys(tasks, Objects()), "rsel-accepted-1", again=again) == 2
    exported = studio.client.get(f"api/projects/{project}/export", exportType="JSON")
    written = {task["id"]: task["annotations"] for task in exported}
    assert {task: [each["result"] for each in own] for task, own in written.items()} == {
        task: [[]] for task in (kept, edited, answered)
    }
    studio.client.post(f"api/projects/{moved}/import", exported)
    assert [len(task.votes) for task in mirrored(studio, moved, xml).values()] == [0, 0, 1]

    studio.client.patch(f"api/annotations/{written[edited][0]['id']}/", {"result": [], "lead_time": 2})
    found, author = mirrored(studio, project, xml), str(studio.client.get("api/current-user/whoami")["id"])
    assert (found[kept].accepted, found[kept].votes, found[kept].finished) == (Objects(), (), True)
    assert [(vote.answer, vote.annotator) for vote in found[edited].votes] == [(Objects(), author)]
    assert accepted.remove() == (1, 0)
    assert [task for task, each in mirrored(studio, project, xml).items() if each.annotated] == [edited, answered]
