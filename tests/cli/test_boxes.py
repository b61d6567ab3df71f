"""The commands and the Python loop, with real heads on patches that are plain colours."""

import csv
import json
from itertools import starmap
from pathlib import Path

import pytest
from PIL import Image
from pycocotools.coco import COCO
from typer.testing import CliRunner

from benchmarks.box_scores import tally
from rsel_backend import BoxCampaign
from rsel_backend.cli.main import app
from rsel_backend.errors import InputError
from rsel_backend.formats.layout import Item, Size
from rsel_backend.formats.objects.writing import LAYOUTS
from rsel_backend.labels.boxes import boxed
from rsel_backend.labels.objects import Objects
from tests.support.boxed import painted, scattered, see_colours
from tests.support.data import PixelEncoder

SIZES = [(64, 64), (80, 56), (56, 80)]
TRUTH = {f"{number:02}.jpg": Objects.of(starmap(boxed, scattered(number))) for number in range(36)}


@pytest.fixture(autouse=True)
def photos(own_environment, monkeypatch, tmp_path):
    """Every third is tall, and stored on its side."""
    see_colours(monkeypatch)
    monkeypatch.setattr("rsel_backend.encoders.embedding.Encoder", PixelEncoder)
    monkeypatch.setenv("RSEL_MERGE_COPIES", "false")
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for number, (name, truth) in enumerate(TRUTH.items()):
        image, exif = painted([each.stored for each in truth.instances], number, SIZES[number % 3]), Image.Exif()
        if number % 3 == 2:
            image, exif[274] = image.transpose(Image.Transpose.ROTATE_90), 6
        image.save(f"photos/{name}", quality=95, exif=exif)


def write(file, drawings):
    items = [
        Item(int(name[:2]) + 1, name, Size(*SIZES[int(name[:2]) % 3]), each, "person", 1)
        for name, each in drawings.items()
    ]
    Path(file).write_bytes(LAYOUTS["coco"].files(items, ["red", "green"])["annotations.json"])
    return file


def run(command, *flags):
    return CliRunner().invoke(app, [command, "photos", "--kind", "boxes", *map(str, flags)], catch_exceptions=False)


def drawings_in(text, origin="pre-label"):
    Path("out.json").write_text(text)
    coco, found = COCO("out.json"), {}
    for image in (each for each in coco.imgs.values() if each["origin"] == origin):
        w, h = image["width"], image["height"]
        boxes = (
            (coco.cats[each["category_id"]]["name"], *each["bbox"], each["score"])
            for each in coco.imgToAnns[image["id"]]
        )
        found[image["file_name"]] = Objects.scored(
            (boxed(name, x / w, y / h, (x + across) / w, (y + down) / h), score)
            for name, x, y, across, down, score in boxes
        )
    return found


def f1(drawings):
    n_right, n_drawn, n_true, _ = map(
        sum, zip(*(tally(each, TRUTH[name]) for name, each in drawings.items()), strict=True)
    )
    return 2 * n_right / (n_drawn + n_true)


@pytest.mark.slow
def test_pick_label_and_prelabel():
    first = [row["path"] for row in csv.DictReader(run("select", "--budget", 12).stdout.splitlines())]
    assert len(set(first)) == 12 and {*TRUTH[first[0]].labels, *TRUTH[first[1]].labels} == {"red", "green"}
    labels = write("labels.json", {name: TRUTH[name] for name in first})
    second = list(
        csv.DictReader(run("select", "--budget", 3, "--labels", labels, "--selector", "ipm").stdout.splitlines())
    )
    assert [row["prelabel"] for row in second] == [TRUTH[row["path"]].caption for row in second]
    done = run("prelabel", "--labels", labels)
    assert "Training" not in done.stderr  # the detector of a moment ago serves
    assert len(guesses := drawings_in(done.stdout)) == 24 and f1(guesses) > 0.9
    assert drawings_in(done.stdout, "person").keys() == set(first)
    again = run("prelabel", "--labels", "out.json")
    assert again.stdout == done.stdout and "Passed over 24" in again.stderr
    # As an export to a folder names them, and with a second file of a labelled image.
    Path("set.json").write_text(done.stdout.replace('"file_name": "', '"file_name": "7-'))
    Path("photos/twin.jpg").write_bytes(Path("photos", first[0]).read_bytes())
    assert drawings_in(run("prelabel", "--labels", "set.json").stdout) == guesses | {
        "twin.jpg": drawings_in(done.stdout, "person")[first[0]]
    }


def test_another_models_boxes_serve_alone_and_are_never_changed():
    stray = boxed("red", 0.9, 0.9, 1, 1)
    theirs = {
        name: Objects.scored([(stray, 0.2), *((box, 0.9) for box in each.instances)]) for name, each in TRUTH.items()
    }
    before = Path(write("theirs.json", theirs)).read_bytes()
    assert drawings_in(run("prelabel", "--candidates", "theirs.json").stdout) == TRUTH
    assert Path("theirs.json").read_bytes() == before


@pytest.mark.parametrize("flags", [("--classes", "red,green"), ("--labels", "people/data.yaml")])
def test_a_yolo_models_numbers_take_their_names_from_the_other_options(flags):
    items = [Item(1, name, Size(1, 1), each, "person", 1) for name, each in TRUTH.items()]
    for folder, own in ("people", items[:2]), ("runs/predict", items):
        for path, data in LAYOUTS["yolo"].files(own, ["red", "green"]).items():
            if folder == "people" or path.startswith("labels/"):
                Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, path).write_bytes(data)
    done = run("prelabel", "--candidates", "runs/predict/labels", *flags)
    assert "0 is 'red', 1 is 'green'" in done.stderr and "not drawn" not in done.stderr
    assert f1(drawings_in(done.stdout)) > 0.9


def test_what_candidates_leave_out_is_said():
    write("theirs.json", dict(list(TRUTH.items())[:9]))
    said = run("prelabel", "--candidates", "theirs.json", "--classes", "red,gren").stderr
    assert "are not drawn: green" in said and "with no candidate of the classes" in said


def test_a_detector_that_was_never_tried_does_not_overrule_another_model():
    unseen = boxed("red", 0.9, 0.9, 1, 1)
    write("theirs.json", {name: Objects.scored([(unseen, 0.9)]) for name in list(TRUTH)[1:]})
    write("labels.json", dict(list(TRUTH.items())[:1]))
    guesses = drawings_in(run("prelabel", "--candidates", "theirs.json", "--labels", "labels.json").stdout)
    assert sum(any(box.shape.bounds[0] > 0.89 for box in each.instances) for each in guesses.values()) == len(TRUTH) - 1


def test_labels_show_how_far_to_trust_another_model():
    stray = boxed("red", 0.9, 0.9, 1, 1)
    write("theirs.json", {name: Objects.scored([(stray, 0.95)]) for name in TRUTH})
    write("labels.json", dict(list(TRUTH.items())[:20]))
    guesses = drawings_in(run("prelabel", "--candidates", "theirs.json", "--labels", "labels.json").stdout)
    assert f1(guesses) > 0.9 and not any(stray in each.instances for each in guesses.values())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ((), "nothing to learn boxes from"),
        (("--labels", "empty.json"), "nothing to learn boxes from"),
        (("--labels", "all.json", "--tune"), "do nothing for boxes"),
        (("--labels", "photos", "--kind", "tags"), "For boxes, give --kind boxes"),
        (("--labels", "all.json", "--kind", "classes"), "give --kind boxes"),
        (("--candidates", "all.json", "--kind", "classes"), "give --kind boxes"),
    ],
)
def test_what_cannot_be_done_says_why(flags, cause):
    write("empty.json", {"00.jpg": Objects()}), write("all.json", TRUTH)
    with pytest.raises(InputError, match=cause):
        run("prelabel", *flags)


@pytest.mark.slow
def test_simulate():
    said = run("simulate", "--labels", write("all.json", TRUTH), "--batch-size", 10, "--rounds", 1).stdout
    rows = list(csv.DictReader(Path("simulation.csv").read_text().splitlines()))
    assert [(row["method"], row["labels"]) for row in rows] == [("rsel", "10"), ("random picks", "10")]
    assert float(rows[0]["accuracy"]) > 0.8 and "F1 of the boxes" in said and Path("simulation.png").exists()


def test_the_python_loop():
    def in_pixels(row):
        (width, height), boxes = SIZES[row % 3], [each.stored for each in TRUTH[f"{row:02}.jpg"].instances]
        return [
            (name, left * width, top * height, right * width, bottom * height)
            for name, left, top, right, bottom in boxes
        ]

    campaign = BoxCampaign(sorted(Path("photos").iterdir()), progress=False)
    assert campaign.prelabel().boxes == [None] * 36
    picks = campaign.propose(12).tolist()
    campaign.label(picks, map(in_pixels, picks))
    result, rest = campaign.prelabel(), sorted(set(range(36)) - set(picks))
    guesses = {
        f"{row:02}.jpg": Objects.of(
            boxed(box.label, *map(float.__truediv__, box[1:5], SIZES[row % 3] * 2)) for box in result.boxes[row]
        )
        for row in rest
    }
    assert f1(guesses) > 0.9 and set(result.thresholds) == {"red", "green"}
    assert result.boxes[picks[0]] == campaign.labels[picks[0]] and result.confidence[picks[0]] == 1
    for boxes in ([("red", 0.1, 0.1, 0.5, 0.5)], [("red", 9, 9, 3, 3)], ["red", 1, 1, 9, 9], [("red", 1, 1, 9)], None):
        with pytest.raises(InputError, match="in 64 x 64 pixels"):
            campaign.label([0], [boxes])
    assert json.dumps(result.boxes) and campaign.labels.keys() == set(picks)
