"""A trainer must get the pixels that annotators saw, and no object without its box."""

import io
import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from rsel_backend.kinds.registry import read_kind
from rsel_backend.labels.boxes import boxed
from rsel_backend.labels.objects import Objects
from rsel_backend.media.decoding import decode_image
from rsel_backend.studio.annotations import IMPORTED, marked
from tests.support.boxed import boxes_config, boxes_result, see_colours

CONFIG, RED, GREEN = boxes_config(["red", "green"]), ("red", 0.1, 0.1, 0.4, 0.4), ("green", 0.5, 0.5, 0.9, 0.9)
RAMP = np.add.outer(np.arange(32) * 3, np.arange(48) * 3).astype(np.uint8)
COLOUR = Image.fromarray(np.dstack([RAMP, RAMP[::-1], RAMP // 2]))


def saved(image, form, orientation=None, **options):
    exif, file = Image.Exif(), io.BytesIO()
    exif[274] = orientation
    image.save(file, form, **options, **({"exif": exif} if orientation else {}))
    return file.getvalue()


PLAIN = [saved(COLOUR, "JPEG"), saved(COLOUR, "PNG"), saved(COLOUR.convert("L"), "PNG"), saved(COLOUR, "WEBP")]
ODD = [
    *(saved(COLOUR, form) for form in ("GIF", "PPM", "TGA", "TIFF")),
    *(saved(COLOUR, form, orientation) for form in ("JPEG", "PNG", "WEBP") for orientation in (5, 6)),
    saved(Image.fromarray(RAMP.astype(np.uint16) * 4), "PNG"),
    saved(Image.fromarray(np.dstack([RAMP] * 4)), "PNG"),
    saved(COLOUR, "PNG", transparency=COLOUR.getpixel((0, 0))),
    saved(COLOUR.convert("CMYK"), "JPEG"),
    saved(COLOUR, "JPEG") + b"a phone's video",
]


def serve(rig, monkeypatch, files):
    see_colours(monkeypatch)
    rig.studio.project["label_config"] = CONFIG
    for task, data in enumerate(files, 1):
        rig.studio.files[rig.studio.tasks[task]["data"]["photo"]] = data


def test_a_yolo_export_holds_the_pixels_that_annotators_saw(rig, monkeypatch):
    serve(rig, monkeypatch, files := PLAIN + ODD)
    for task in range(1, len(files) + 1):
        rig.studio.annotate(task, result=boxes_result([RED]))
    rig.settle()
    said = rig.run("export", 1, "-o", rig.folder / "yolo", "--format", "yolo").stderr
    assert f"Saved {len(ODD)} images anew" in said and "EXIF" not in said
    for task, data in enumerate(files, 1):
        [file] = rig.folder.glob(f"yolo/images/{task}-*")
        assert (file.read_bytes() == data) == (data in PLAIN)
        assert (rig.folder / "yolo/labels" / file.name).with_suffix(".txt").read_text().startswith("0 0.25")
        with Image.open(file) as image:  # as a loader that heeds neither orientation nor transparency
            assert image.format in ("JPEG", "PNG", "WEBP") and image.mode in ("L", "RGB") and not image.getexif()
            error = np.asarray(image.convert("RGB"), int) - np.asarray(decode_image(data, 1000))
        assert abs(error).max() <= (4 if file.suffix == ".jpg" else 0)


@pytest.fixture
def incomplete(rig, monkeypatch):
    """Task 1 is complete, annotators tie about an object of task 2, and task 3 has a crowd."""
    serve(rig, monkeypatch, PLAIN)
    rig.studio.annotate(1, result=boxes_result([RED]))
    rig.studio.annotate(2, result=boxes_result([RED, GREEN]))
    rig.studio.annotate(2, result=boxes_result([RED, ("red", *GREEN[1:])]))
    crowded = marked(Objects.of([boxed(*RED)], crowds=[boxed(*GREEN)]), read_kind(CONFIG).form, IMPORTED)
    rig.studio.annotate(3, result=crowded, lead_time=None)
    rig.settle()
    return rig


def test_yolo_leaves_out_an_image_whose_objects_may_lack_boxes(incomplete):
    said = incomplete.run("export", 1, "-o", (folder := incomplete.folder / "yolo"), "--format", "yolo").stderr
    assert "left out 2 labelled images in which some objects may have no box" in said and "column" not in said
    assert [file.name[:2] for part in ("images", "labels") for file in (folder / part).iterdir()] == ["1-", "1-"]
    assert json.loads((folder / "certificate.json").read_text())["origins"] == {"person": 1}


def test_coco_does_not_hold_an_unboxed_object_against_a_detector(incomplete):
    file = incomplete.folder / "set.json"
    assert "column" not in incomplete.run("export", 1, "-o", file).stderr
    truth = COCO(file)
    found = [each | {"score": 0.5} for each in truth.dataset["annotations"] if not each["iscrowd"]]
    found.append({"image_id": 2, "category_id": 1, "bbox": [24, 16, 19, 13], "score": 0.9})
    scoring = COCOeval(truth, truth.loadRes(found), "bbox")
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    assert scoring.stats[0] == pytest.approx(1)


def test_a_table_names_the_classes_whose_objects_may_lack_boxes(incomplete):
    assert {task: line["unknown"] for task, line in incomplete.export().items()} == {1: "", 2: "green;red", 3: "green"}


def test_a_crowd_follows_its_class_to_a_new_name():
    renamed = Objects.of([], crowds=[boxed("Green", *GREEN[1:])]).renamed({"Green": "green"})
    assert renamed.crowds == (boxed(*GREEN),)
