"""COCO, YOLO and Pascal VOC, as tools write them and as we do."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from rsel_backend.errors import InputError
from rsel_backend.formats.layout import Item, LabelFile, Size
from rsel_backend.formats.objects import parsing
from rsel_backend.formats.objects.reading import read_boxes
from rsel_backend.formats.objects.writing import LAYOUTS
from rsel_backend.labels.boxes import boxed
from rsel_backend.labels.objects import MAX_OBJECTS, Objects
from tests.support.box_files import (
    CAT,
    CAT_LINE,
    DOG,
    DOG_LINE,
    NAMES,
    ONE_CAT,
    SIZE,
    ImageIndex,
    box,
    coco,
    drawn,
    image,
    voc,
    yolo,
)

PART = "<part><name>ear</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox></part>"
STUDIO = {"contributor": "Label Studio"}
SPELLINGS = {
    "coco": coco(),
    "ids from 0": coco([image(id=0)], [box(image_id=0, category_id=0)], categories=[{"id": 0, "name": "cat"}]),
    "text": coco([image(id="1", width="200")], [box(image_id=1.0, category_id="1", bbox=["20", "20.0", 80, "6e1"])]),
    "no image id": coco([image(id=None)], [box(image_id="a.jpg")]),
    "mark and capitals": {"C.JSON": "\ufeff" + json.dumps(coco()["c.json"], indent="\t").replace("\n", "\r\n")},
    "windows": coco([image(file_name="C:\\photos\\A.JPG")]),
    "absolute": coco([image(file_name="/nowhere/a.jpg")]),
    "null size": coco([image(width=None, height=None)]),
    "zero size": coco([image(width=0, height=0)]),
    "listed twice": coco([image(), image()], [box(), box()]),
    "swapped": coco(boxes=[box(bbox=[100, 80, -80, -60])]),
    "outline": coco(boxes=[box(bbox=[], segmentation=[[20, 20, 100, 30, 60, 80]])]),
    "captions": coco() | {"captions.json": {"images": [image()], "annotations": [{"image_id": 1, "caption": "a"}]}},
    "yolo": yolo(CAT_LINE),
    "untidy": {"labels/A.TXT": "\ufeff\r\n 0.0\t0.3  .5 4e-1 0.6 \r\n\r\n", "classes.txt": "\ufeffcat \r\ndog\r\n\r\n"},
    "confidence": yolo("0 0.3 0.5 0.4 0.6 1"),
    "polygon": yolo("0 0.1 0.2 0.5 0.3 0.3 0.8"),
    "turned box": yolo("0 0.1 0.4 0.3 0.2 0.5 0.6 0.3 0.8 1.0"),
    "pose": yolo("0 0.3 0.5 0.4 0.6 0.9 0.9 2 0 0 0"),
    "flat pose": {"a.txt": "0 0.3 0.5 0.4 0.6 0.9 0.9", "d.yaml": "names: [cat]\nkpt_shape: [1, 2]"},
    "names by number": {"a.txt": "7" + CAT_LINE[1:], "d.yml": "names:\n  7: cat"},
    "darknet": {"obj_train_data/a.txt": CAT_LINE, "obj.names": NAMES, "train.txt": "data/obj_train_data/a.jpg"},
    "labelImg": {"a.txt": CAT_LINE, "classes.txt": NAMES, "._a.txt": b"\xff", "README.txt": "Cats", "x.yml": "{"},
    "numbered by a config": yolo("5" + CAT_LINE[1:], "cat\ndog")
    | {"notes.json": {"categories": [{"id": 5, "name": "cat"}, {"id": 0, "name": "dog"}]}},
    "voc": {"Annotations/a.xml": voc(), "ImageSets/Main/cat_train.txt": "a -1\nb 1\n"},
    "floats": {"a.XML": voc(("21.0", " 21 ", 100, 80.0), size=(0, 0))},
    "parts": {"a.xml": voc(inside=PART + "<difficult>1</difficult>")},
    "stale name": {"a.xml": voc(name="b.jpg")},
    "own name": {"0001.xml": voc(name="D:\\x\\a.jpg")},
    "corners": {"a.xml": voc((100, 80, 21, 21))},
    "from 0": {"a.xml": voc((20, 20, 100, 80), beside="<owner><name>Label Studio</name></owner>")},
}


@pytest.mark.parametrize("files", SPELLINGS.values(), ids=SPELLINGS)
def test_spellings_of_one_box(read, files):
    found = read(files, ImageIndex("a.jpg", "b.jpg"))
    assert (found.labels, found.classes[0] == "cat" or "notes.json" in files) == (ONE_CAT, True)
    assert [note for note in found.warnings if "no .txt file" not in note] == []


NOTED = {
    "Scaled the boxes of 1 image": coco([image(width=100, height=50)], [box(bbox=[10, 10, 40, 30])]),
    "Dropped 2 boxes": coco(boxes=[box(), box(bbox=[5, 5, 0, 9]), box(bbox=[300, 5, 9, 9])]),
    "1 image that the folder lacks": coco([image(), image(id=2, file_name="gone.jpg")]),
    "belong in --candidates": coco(boxes=[box(score=0.4)]),
    "Joined the boxes": coco([image(id=0), image()]),
    "first of several": coco([image(), image(id=2)], [box(), box(image_id=2, category_id=2)], info=STUDIO),
    "matched by name": coco([image(file_name="images/0123abcd__89abcdef-a.jpg")]),
    "matched by name,": coco([image(file_name="/data/local-files/?d=%61.png")]),
    "matched by name, without": {"labels/89abcdef-a.txt": CAT_LINE, "classes.txt": NAMES},
    "no .txt file for 1 image, taken as not labelled. An empty": yolo(CAT_LINE),
    "blank lines": yolo("1" + CAT_LINE[1:], "dog\n\ncat"),
}


@pytest.mark.parametrize("note", NOTED)
def test_what_is_assumed_is_told(read, note):
    found = read(NOTED[note])
    assert found.labels == ONE_CAT
    assert note in " ".join(found.warnings)


REFUSED = {
    r"holds boxes as COCO \(.*c.json\) and Pascal VOC": coco() | {"a.xml": voc()},
    "holds no boxes": {"notes.txt": "hello"},
    "list of COCO results": {"r.json": [box(score=0.5)]},
    "Label Studio's own JSON": {"r.json": [{"data": {}, "annotations": []}]},
    "not valid JSON.*line 1": {"c.json": '{"images": [{"file_name"'},
    "not UTF-8": yolo(CAT_LINE.encode("utf-16")),
    r"annotations\[0\]: no category has the id '0'": coco(boxes=[box(category_id=0)]),
    "no image has the id '9'": coco(boxes=[box(image_id=9)]),
    r"images\[1\]: 'b.jpg' has the id 1": coco([image(), image(file_name="b.jpg")]),
    "'dog' has the id 1": coco(categories=[{"id": 1, "name": "cat"}, {"id": 1, "name": "dog"}]),
    "is nan": coco(boxes=[box(bbox=[float("nan"), 1, 2, 3])]),
    "look like fractions": coco(boxes=[box(bbox=[0.1, 0.2, 0.4, 0.6])]),
    "c.json.*says 100 x 200, but the image is 200 x 100": coco([image(width=100, height=200)]),
    "neither this nor any other.*'a.jpg'": coco([image(file_name="z.jpg")]),
    "control character": yolo(CAT_LINE, "c\x07t"),
    "a.txt, line 2: 80 looks like pixels": yolo(CAT_LINE + "0 60 50 80 60"),
    "line 1: '0,0.3,0.5,0.4,0.6' is no box": yolo("0,0.3,0.5,0.4,0.6"),
    "a value is '0,3'": yolo("0 0,3 0,5 0,4 0,6"),
    "the class is '0.5'": yolo("0.5 0.3 0.5 0.4 0.6"),
    "line 2: class 2 has no name.*run from 1": yolo(DOG_LINE + "2" + CAT_LINE[1:]),
    "class 2 has no name.*2. Add": yolo(CAT_LINE + "2" + CAT_LINE[1:]),
    "name the classes differently": yolo(CAT_LINE) | {"data.yaml": "names: [dog, cat]"},
    "give different boxes for 'a.jpg'": {"train/a.txt": CAT_LINE, "val/a.txt": DOG_LINE},
    "object 1: <xmin> is missing": {"a.xml": voc(("", 1, 2, 3))},
    "a.xml is not valid XML": {"a.xml": "", "b.xml": voc()},
    "starts with <doc>": {"a.xml": "<doc><outputs/></doc>"},
    "limit is 1,000 for an image": yolo(CAT_LINE * (MAX_OBJECTS + 1)),
    "limit of the JSON": {"c.json": "[" * 100_000},
    "limit of 50 levels.": {"a.xml": "<annotation>" + "<a>" * 100_000},
    "entities": {"a.xml": '<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>'},
    "limit of 50 levels or": {"a.txt": CAT_LINE, "d.yaml": "names: " + "[" * 100_000},
    "100 aliases": {"a.txt": CAT_LINE, "d.yaml": f"a: &a [x]\nnames: [{'*a, ' * 101}]"},
    "limit is 250,000": {"a.txt": CAT_LINE, "d.yaml": "names: [cat]" + " " * parsing.MAX_YAML_BYTES},
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals_name_their_cause(read, message):
    with pytest.raises(InputError, match=message):
        read(REFUSED[message])


@pytest.mark.parametrize("files", [coco(boxes=[]), coco(annotations=None), yolo(""), {"a.xml": "<annotation/>"}])
def test_no_objects_is_a_label_and_no_entry_is_none(read, files):
    assert read(files).labels == {0: "[]"}


def test_boxes_are_cut_and_crowds_kept_apart(read):
    found = read(coco(boxes=[box(iscrowd="1"), box(category_id=2, bbox=[100, -30, 150, 80])]))
    assert drawn(found) == Objects.of([DOG], crowds=[CAT])
    assert [note[:12] for note in found.warnings] == ["Kept 1 crowd", "Cut 1 box at"]


def test_classes(read):
    assert read(yolo(DOG_LINE, "e\u0301\nz\na")).classes == ["é", "z", "a"]
    assert read({"2/a.txt": DOG_LINE, "2/d.yaml": "names: [no, 007]"}, source="2").classes == ["no", "007"]
    numbered = read({"3/x/a.txt": "10" + CAT_LINE[1:] + "9" + CAT_LINE[1:]}, source="3/x")
    assert (numbered.classes, "named by number" in numbered.warnings[0]) == (["9", "10"], True)


def test_an_unreadable_image_is_passed_over(read):
    found = read(coco([image(), image(id=2, file_name="b.jpg")]), ImageIndex(sizes={1: None}))
    assert (found.labels, found.warnings) == (
        ONE_CAT,
        ["Passed over 1 image that cannot be read (b.jpg: it is cut short)."],
    )


@pytest.mark.parametrize("files", [coco(), yolo(CAT_LINE), {"a.xml": voc()}])
def test_a_name_that_two_images_have(read, files):
    with pytest.raises(InputError, match=r"could be 'x/a\.jpg' or 'y/a\.jpg'"):
        read(files, ImageIndex("x/a.jpg", "y/a.jpg"))


def test_a_suffix_tells_twins_apart(read):
    assert read({"a.xml": voc()}, ImageIndex("a.jpg", "a.png")).labels == ONE_CAT


@pytest.mark.parametrize("shape", ["{role}/{split}", "{split}/{role}"])
def test_splits_whose_images_share_names(read, tmp_path, shape):
    def path(role, split):
        return shape.format(role=role, split=split)

    train, val = (f"{path('images', split)}/a.jpg" for split in ("train", "val"))
    files = {
        f"{path('labels', 'train')}/a.txt": CAT_LINE,
        f"{path('labels', 'val')}/a.txt": DOG_LINE,
        "data.yaml": f"path: /elsewhere\ntrain: ../{path('images', 'train')}\nval: [{path('images', 'val')}]\n"
        "names: [cat, dog]",
    }
    for on_disk in {}, {train: "one", val: "other"}:
        for source in "", "data.yaml":
            found = read(files | on_disk, ImageIndex(train, val), source)
            assert (found.labels, found.warnings) == (ONE_CAT | {1: Objects.of([DOG]).text}, [])
        assert read(files, ImageIndex(train, val), path("labels", "train")).labels == ONE_CAT
    assert read(files, ImageIndex("a.jpg", folder=(tmp_path / "set" / train).parent)).labels == ONE_CAT


def test_roboflow(read, tmp_path):
    categories = [{"id": 0, "name": "pets", "supercategory": "none"}, {"id": 1, "name": "cat", "supercategory": "pets"}]
    files = {
        "train/_annotations.coco.json": coco(categories=categories)["c.json"],
        "valid/_annotations.coco.json": coco(boxes=[], categories=categories)["c.json"],
        "README.roboflow.txt": "2 images",
        "train/a.jpg": "one",
        "valid/a.jpg": "other",
    }
    assert read(files, ImageIndex("train/a.jpg", "valid/a.jpg")) == LabelFile(ONE_CAT | {1: "[]"}, ["cat"], {}, [])
    assert read(files, ImageIndex("a.jpg", folder=tmp_path / "set/train")).labels == ONE_CAT


def test_relative_sources(read, tmp_path, monkeypatch):
    read(yolo(CAT_LINE))
    for inside, source in ("set", "labels"), ("set/labels", "."), ("set/labels", ".."), ("set/labels", "a.txt"):
        monkeypatch.chdir(tmp_path / inside)
        assert {at: each.text for at, each in read_boxes(Path(source), ImageIndex()).labels.items()} == ONE_CAT


@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_drawn_on_stored_pixels_turn_as_the_image_does(read, orientation):
    stored = Image.new("L", (200, 100))
    stored.paste(255, (120, 10, 190, 40))
    stored.getexif()[274] = orientation
    upright = ImageOps.exif_transpose(stored)
    sizes = {0: Size(*upright.size, orientation), 1: Size(100, 200, 6)}
    boxes = [box(image_id=number, bbox=[120, 10, 70, 30]) for number in (1, 2)]
    found = read(coco([image(), image(id=2, file_name="b.jpg")], boxes), ImageIndex(sizes=sizes))
    assert drawn(found).bounds[0] * (upright.size * 2) == pytest.approx(upright.getbbox())


def test_a_sideways_size_with_upright_boxes(read):
    index, fits_both = ImageIndex(sizes={0: Size(100, 200, 6)}), [box(bbox=[10, 40, 40, 40])]
    assert read(coco(boxes=[box(bbox=[10, 40, 40, 120])]), index).labels == ONE_CAT
    assert drawn(read(coco(boxes=fits_both, info=STUDIO), index)).instances == (boxed("cat", 0.1, 0.2, 0.5, 0.4),)
    with pytest.raises(InputError, match="EXIF"):
        read(coco(boxes=fits_both), index)


def test_a_models_scores(read):
    found = drawn(read(yolo(DOG_LINE + CAT_LINE.strip() + " 0.25"), of_model=True))
    assert (found.instances, found.scores) == ((CAT, DOG), (0.25, 1))
    with pytest.raises(InputError, match="score 87"):
        read(yolo(CAT_LINE.strip() + " 87"), of_model=True)


def test_origins_keep_a_models_boxes_from_people_s(read):
    guess, origins = Objects.scored([(CAT, 0.5)]), ["person", "sheet", "accepted", "pre-label"]
    items = [Item(number, f"{name}.jpg", SIZE, guess, name, 0.9) for number, name in enumerate(origins, 1)]
    files, index = LAYOUTS["coco"].files(items, ["cat"]), ImageIndex(*(item.file for item in items))
    found = read(files, index)
    assert (found.labels, found.accepted) == (dict.fromkeys([0, 1], ONE_CAT[0]), {2: (ONE_CAT[0], 0.9)})
    assert [note[:23] for note in found.warnings] == ["Passed over 1 pre-label"]
    assert read(files, index, of_model=True) == LabelFile(dict.fromkeys(range(4), guess.text), ["cat"], {}, [])


@pytest.mark.parametrize("origin", ["person", "sheet", "imported"])
def test_an_export_of_people_s_boxes_finds_its_images_without_their_task_numbers(read, origin):
    files = LAYOUTS["coco"].files([Item(7, "7-a.jpg", SIZE, Objects.of([CAT]), origin, 1)], ["cat"])
    assert read(files, ImageIndex("a.jpg")).labels == ONE_CAT


CLASSES = ["no", "007", "a: b #c", '猫 "x"', "1e3", "[", "\\n", "null"]
FILES = ["a.jpg", "a.jpg.png", "x/a.JPG", "classes.png", "labels/train.jpg", "images/a.jpg", "é 猫.v2.jpg", "val.jpg"]


def some_items(whole):
    rng = random.Random(0)

    def boxes(number):
        sides = [[sorted([rng.random(), rng.random()]) for _ in "xy"] for _ in range(number)]
        return [boxed(rng.choice(CLASSES), x[0], y[0], x[1], y[1]) for x, y in sides]

    drawings = [Objects.of(boxes(n % 7 * 5), *([["no"], boxes(1)] if whole and n % 2 else [])) for n in range(8)]
    sizes = [Size(rng.choice([7, 640, 1000, 12_345]), rng.randrange(50, 5000)) for _ in FILES]
    return [Item(3 * n + 1, FILES[n], sizes[n], drawings[n], "person", None) for n in range(8)]


@pytest.mark.parametrize(("layout", "source"), [("coco", "annotations.json"), ("yolo", ""), ("yolo", "data.yaml")])
def test_round_trip(read, layout, source):
    items = some_items(whole=layout == "coco")
    index = ImageIndex(*FILES, sizes={place: item.size for place, item in enumerate(items)})
    found = read(LAYOUTS[layout].files(items, CLASSES[:3]), index, source)
    labels = {place: item.answer.text for place, item in enumerate(items)}
    assert found == LabelFile(labels, CLASSES[:3] + sorted(CLASSES[3:]), {}, [])


def test_yolo_files():
    files = LAYOUTS["yolo"].files([Item(1, "x/a.jpg", SIZE, Objects.of([CAT]), "person", None)], [*CLASSES, "cat"])
    assert files["labels/x/a.txt"] == b"8 0.300000 0.500000 0.400000 0.600000\n"
    assert yaml.safe_load(files["data.yaml"])["names"] == dict(enumerate([*CLASSES, "cat"]))


def test_pycocotools_scores_our_file_against_itself(tmp_path):
    (file := tmp_path / "a.json").write_bytes(LAYOUTS["coco"].files(some_items(True), CLASSES)["annotations.json"])
    truth = COCO(file)
    guesses = [each for each in json.loads(file.read_text())["annotations"] if not each["iscrowd"]]
    scoring = COCOeval(truth, truth.loadRes(guesses), "bbox")
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    assert np.isclose(scoring.stats[0], 1)
    assert (truth.getImgIds()[:2], truth.cats[1]["name"]) == ([1, 4], "no")


fuzz = settings(
    max_examples=150, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
WORDS = st.sampled_from(
    ["1", "a.jpg", "", "nan", "1e999", "-3", "\0", "\ud800", "x" * 300, "accepted", "none", 10**400]
)
ANY = st.recursive(
    st.none() | st.booleans() | st.integers(-5, 300) | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["id", "name"]), inner),
    max_leaves=6,
)


def pieces(*parts):
    return st.lists(st.sampled_from(parts) | st.text("a1 .-\t\0é", max_size=2), max_size=12).map("".join)


def changes(*keys):
    return st.dictionaries(st.sampled_from(keys), ANY, max_size=1)


def check(read, files, source=""):
    """Each file is about one image, which must get a sound label, a note, or a refusal that names the file."""
    for of_model in False, True:
        try:
            found = read(files, ImageIndex(sizes={0: Size(100, 200, 6)} if of_model else {}), source, of_model=of_model)
        except InputError as error:
            assert any(name in str(error) for name in files)
            continue
        assert found.labels or found.accepted or found.warnings
        for text in found.labels.values():
            assert Objects.from_text(text).text == text
            assert set(Objects.from_text(text).labels) <= set(found.classes)


@fuzz
@given(
    changes("id", "file_name", "width", "height", "origin", "confidence", "unknown"),
    changes("image_id", "category_id", "bbox", "segmentation", "score", "iscrowd", "attributes", "rotation"),
    changes("images", "annotations", "categories", "info", "licenses"),
)
def test_any_coco(read, of_image, of_box, of_all):
    check(read, {"c.json": coco([image(**of_image)], [box(), box(**of_box)])["c.json"] | of_all}, "c.json")


@fuzz
@given(
    pieces(CAT_LINE, "0 ", "1 ", "0.5 ", "0.25 0.25 ", "2 ", "-1 ", "nan ", "1e308 ", "\n", "\r", "#"),
    st.sampled_from(["names: [a, b]\n", "names: ", ""]),
    pieces("[", "]", "{", "}", ": ", "&a ", "*a ", "\n", "- ", "!!int ", '"\\U7fffffff"', "\ntrain: x", "? ", "---\n"),
)
def test_any_yolo(read, lines, start, rest):
    check(read, {"a.txt": lines, "data.yaml": start + rest}, "data.yaml")


@fuzz
@given(
    st.sampled_from(["", "", *(f'<?xml version="1.0" encoding="{name}"?>' for name in ("x", "gbk", "hex"))]),
    st.lists(st.integers(-5, 300) | st.floats() | st.sampled_from(["", "x", "<a/>", "&b;"]), min_size=6, max_size=6),
    pieces("a.jpg", "..", "\\", "x" * 300),
    st.sampled_from(["", PART, "<score>x</score>", "<name/>", "<bndbox/>", "<"]),
)
def test_any_voc(read, start, numbers, name, inside):
    check(read, {"a.xml": start + voc(numbers[:4], name, numbers[4:], inside)})


@fuzz
@given(st.lists(st.lists(st.sampled_from([0, 1, 2, 7, -1, 0.3, 0.5, 0.95]), min_size=4, max_size=17), max_size=3))
def test_any_numbers_on_yolo_lines(read, lines):
    check(read, {"a.txt": "".join(f"0 {' '.join(map(str, each))}\n" for each in lines)}, "a.txt")


@fuzz
@given(changes("shapes", "imagePath", "imageWidth"), changes("label", "points", "shape_type", "group_id", "score"))
def test_any_labelme(read, of_file, of_shape):
    shape = {"label": "cat", "points": [[20, 20], [100, 80]], "shape_type": "circle"}
    check(read, {"a.json": {"shapes": [shape, shape | of_shape], "imagePath": "a.jpg"} | of_file}, "a.json")


@fuzz
@given(
    st.sampled_from(["box", "ellipse", "mask", "polygon", "cuboid", "tag", "x"]),
    st.dictionaries(
        st.sampled_from(["label", "name", "subset", "xtl", "rx", "width", "points", "rotation", "group_id", "score"]),
        pieces("1,2;", "-", "1e14", "nan", "../", "x" * 300),
        max_size=2,
    ),
)
def test_any_cvat(read, tag, changed):
    numbers = dict.fromkeys(["xtl", "ytl", "cx", "cy", "left", "top"], "20")
    numbers |= dict.fromkeys(["xbr", "ybr", "rx", "ry", "width", "height"], "50")
    own = " ".join(f'{key}="{value}"' for key, value in (numbers | {"label": "cat", "name": "a.jpg"} | changed).items())
    own = own.replace('width="50" height="50"', 'width="200" height="100"')
    check(read, {"a.xml": f"<annotations><image {own}><{tag} {own}/></image></annotations>"})
