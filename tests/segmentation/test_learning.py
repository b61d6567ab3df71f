"""What the segmenter is taught, what it learns, and when the promptable model redraws its masks."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from typer.testing import CliRunner

from rsel_backend import Campaign
from rsel_backend.cli.main import app
from rsel_backend.detection import training_set
from rsel_backend.detection.architecture import Found
from rsel_backend.detection.detections import checksum
from rsel_backend.detection.examples import AUGMENTATIONS, Example
from rsel_backend.detection.other_models import OtherModels
from rsel_backend.encoders.cache import digest
from rsel_backend.errors import RselError
from rsel_backend.formats.layout import Item, Size
from rsel_backend.jobs.job import JobInput
from rsel_backend.jobs.training import TrainingState
from rsel_backend.kinds.objects.files import MaskFiles
from rsel_backend.labels.boxes import boxed
from rsel_backend.labels.masks import Mask, MaskedObjects, masked
from rsel_backend.labels.objects import Objects
from rsel_backend.labels.shapes import bounds_of
from rsel_backend.segmentation import outlining, training
from rsel_backend.segmentation.architecture import Segmenter
from rsel_backend.segmentation.job import SegmentationJob
from rsel_backend.segmentation.targets import FULL, targets_of
from rsel_backend.segmentation.tuning import tuned
from tests.support.boxed import see_colours
from tests.support.data import COLOURS, encoded
from tests.support.models import small_students

SIDE = 64


def disc(x, y, radius):
    down, across = np.indices((SIDE, SIDE))
    return np.hypot(across - x, down - y) <= radius


def scene(seed):
    """A red ring, and two green discs that touch. Returns the image and its objects."""
    rng = np.random.default_rng(seed)
    (x, y), (u, v) = rng.integers(12, 20, 2), rng.integers(40, 50, 2) - (6, 0)
    left = disc(u, v, 7)
    objects = [("red", disc(x, y, 10) & ~disc(x, y, 4)), ("green", left), ("green", disc(u + 12, v, 7) & ~left)]
    objects = [(name, np.rot90(pixels, seed)) for name, pixels in objects]
    image = rng.integers(0, 40, (SIDE, SIDE, 3), np.uint8)
    for name, pixels in objects:
        image[pixels] = np.array(Image.new("RGB", (1, 1), COLOURS[name]))[0, 0]
    return Image.fromarray(image), objects


def answer(objects):
    return MaskedObjects.of(masked(name, Mask.of(pixels)) for name, pixels in objects)


def example(objects, augmentation=0):
    own = answer(objects).instances
    rects, masks = AUGMENTATIONS[augmentation].apply(bounds_of(own)), [each.shape for each in own]
    return Example(rects, np.arange(len(own)), np.empty((0, 4)), np.zeros(3), None, augmentation, masks=masks)


@pytest.mark.parametrize("number", range(len(AUGMENTATIONS)))
def test_targets_turn_with_the_image(number):
    pixels, transpose = np.zeros((32, 64), bool), AUGMENTATIONS[number].transpose
    pixels[2:10, 4:30] = pixels[2:20, 4:8] = True
    turned = pixels if transpose is None else np.asarray(Image.fromarray(pixels).transpose(transpose))
    targets = targets_of(example([("a", pixels)], number), *np.array(turned.shape) // 16)
    assert np.array_equal(targets.shapes[0], FULL * turned[::2, ::2]) and targets.areas.tolist() == [pixels.sum()]


def test_a_border_lies_only_where_two_objects_meet():
    borders = targets_of(example([("a", disc(20, 32, 8)), ("b", disc(37, 32, 8))]), 4, 4).shapes[1]
    assert set(2 * np.nonzero(borders)[1]) == {26, 28, 30}


def test_only_the_pixels_that_were_judged_are_learnt_from():
    line = np.kron(np.eye(32, dtype=bool), np.ones((2, 2), bool))
    verdicts = answer([("a", disc(50, 10, 6)), ("", line)])
    counts = targets_of(training_set._judged_example(verdicts, ["a"]), 4, 4).shapes[3]
    assert np.array_equal(counts > 0, (line | disc(50, 10, 6)).reshape(32, 2, 32, 2).any(axis=(1, 3)))


def test_the_pixels_of_a_class_that_is_not_listed_are_not_learnt_from():
    line = np.kron(np.eye(32, dtype=bool), np.ones((2, 2), bool))
    counts = targets_of(training_set._example(answer([("gone", line)]), ["a"], None, 0), 4, 4).shapes[3]
    assert np.array_equal(counts, FULL * ~np.eye(32, dtype=bool))


@pytest.mark.parametrize(("radius", "threshold"), [(12, 0.5), (7, 0.6 * 2 * 149 / (149 + 441)), (1, 0.15)])
def test_objects_that_are_found_only_in_part_get_a_lower_threshold(radius, threshold):
    mask = Mask.of(disc(30, 30, radius))
    found = Found(np.array([mask.bounds]), np.array([0]), np.array([0.9]), [mask])
    chosen = tuned(lambda *both: both, [(None, example([("a", disc(30, 30, 12))]))], lambda *_: found)
    assert chosen == (0, pytest.approx(threshold))


def test_seeds_lie_deep_only_if_that_parts_objects_better():
    left, right = disc(20, 32, 8), disc(37, 32, 9)

    def find(weights, *_):
        masks = list(map(Mask.of, [left, right] if weights[0] else [left | right]))
        return Found(np.array([each.bounds for each in masks]), np.zeros(len(masks), int), np.ones(len(masks)), masks)

    for objects, depth in ([("a", left), ("a", right)], 0.45), ([("a", left | right)], 0):
        held_out = example(objects)._replace(classes=np.zeros(len(objects), int))
        assert tuned(lambda *both: both, [(None, held_out)], find)[0] == depth


@pytest.fixture
def job_with(monkeypatch):
    """Runs a job whose segmenter finds `ours` in each image, and whose promptable model gives `theirs`."""
    encoders, images = see_colours(monkeypatch), [encoded(scene(seed)[0]) for seed in range(14)]
    encoders.settings.prompt_model = "any"
    monkeypatch.setattr(Segmenter, "train", lambda *_: iter([TrainingState(1, 1, b"weights")]))

    def run(ours, theirs, n_labels=12):
        def outline_each(_, given):
            if isinstance(theirs, Exception):
                raise theirs
            return [[Mask.of(theirs)] * len(boxes) for *_, boxes in given]

        mask = Mask.of(ours)
        found = Found(np.array([mask.bounds]), np.array([0]), np.array([0.9]), [mask])
        monkeypatch.setattr(Segmenter, "find", lambda *_: found)
        monkeypatch.setattr(outlining, "outline_each", outline_each)
        files = {digest(each): lambda each=each: each for each in images}
        labels = {digest(each): answer([("red", disc(30, 30, 12))]) for each in images[:n_labels]}
        job = SegmentationJob(
            encoders, JobInput("", "", files, {}, labels, {"red": None}, standard={"iou": 0.5}), print
        )
        *_, result = job.run()
        [(_, drawn)] = result.detections[digest(images[-1])].objects({checksum("red"): "red"}, MaskedObjects).instances
        return drawn, job.warnings

    return run


@pytest.mark.parametrize(("ours", "theirs", "drawn"), [(10, 12, 12), (11, 9, 11), (12, 12.1, 12)])
def test_masks_are_sharpened_only_if_held_out_labels_say_that_it_helps(job_with, ours, theirs, drawn):
    for _ in ("found", "read from the cache"):
        assert job_with(disc(30, 30, ours), disc(30, 30, theirs)) == (Mask.of(disc(30, 30, drawn)), [])


def test_the_promptable_model_cannot_grow_a_mask_far(job_with):
    drawn, _ = job_with(disc(30, 30, 10), disc(30, 30, 12) | disc(44, 44, 5))
    assert drawn.pixels[disc(30, 30, 12)].all() and not drawn.pixels[~disc(30, 30, 13)].any()


def test_masks_are_drawn_though_the_promptable_model_fails(job_with):
    drawn, [warning] = job_with(disc(30, 30, 10), RselError("it cannot be fetched"))
    assert drawn == Mask.of(disc(30, 30, 10)) and "it cannot be fetched" in warning


def test_a_pretrained_detectors_boxes_are_outlined_before_the_first_label(job_with, monkeypatch):
    class Proposer:
        def learn(self, *_):
            pass

        def boxes(self, contents):
            return dict.fromkeys(contents, Objects.scored([(boxed("red", 0.3, 0.3, 0.7, 0.7), 0.95)]))

    monkeypatch.setattr(OtherModels, "is_pretrained_useful", lambda *_: True)
    monkeypatch.setattr(OtherModels, "_pretrained", lambda _: Proposer())
    assert job_with(disc(5, 5, 3), disc(30, 30, 12), n_labels=0) == (Mask.of(disc(30, 30, 12)), [])
    # The next round has new labels, and needs no model for the same boxes.
    assert job_with(disc(30, 30, 11), RselError("it was asked"), n_labels=1) == (Mask.of(disc(30, 30, 12)), [])


def f1(given, truth):
    return 1 - given.error(truth)


@pytest.mark.slow
def test_a_campaign_learns_rings_and_discs_that_touch(monkeypatch, tmp_path):
    small_students(monkeypatch, tmp_path, patch_size=4)
    monkeypatch.setattr(training, "MOST_STEPS", 400)
    images, objects = zip(*map(scene, range(24)), strict=True)
    campaign = Campaign.from_images(images, "masks", ["red", "green"], progress=False)
    campaign.label(range(16), objects[:16])
    found = [answer((name, pixels) for name, pixels, _ in each) for each in campaign.prelabel().labels[16:]]
    assert np.mean([f1(each, answer(true)) for each, true in zip(found, objects[16:], strict=True)]) > 0.9
    assert all(
        each.ious(answer(true).instances).max(axis=0)[-1] > 0.85 for each, true in zip(found, objects[16:], strict=True)
    )
    assert len(campaign.propose(3)) == 3


@pytest.mark.slow
def test_a_model_of_masks(monkeypatch, tmp_path):
    small_students(monkeypatch, tmp_path, patch_size=4)
    monkeypatch.setattr(training, "MOST_STEPS", 400)
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    items = [Item(n, f"{n}.png", Size(SIDE, SIDE), answer(scene(n)[1]), "person", 1) for n in range(24)]
    for item in items:
        scene(item.number)[0].save(f"photos/{item.file}")
    Path("masks.json").write_bytes(MaskFiles.layouts["coco"].files(items, ["red", "green"])["annotations.json"])
    CliRunner().invoke(app, ["train", "photos", "--kind", "masks", "--labels", "masks.json"], catch_exceptions=False)
    assert json.loads(Path("model/model.json").read_text())["kind"] == "masks"
    image, objects = scene(99)
    image.save("new.png")
    Path("out.json").write_text(CliRunner().invoke(app, ["predict", "model", "new.png"], catch_exceptions=False).stdout)
    coco = COCO("out.json")
    found = [(coco.cats[each["category_id"]]["name"], coco.annToMask(each)) for each in coco.anns.values()]
    assert f1(answer(found), answer(objects)) == 1
    assert [each["area"] for each in coco.anns.values()] == [pixels.sum() for _, pixels in found]
