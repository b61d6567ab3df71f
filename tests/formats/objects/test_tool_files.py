"""What CVAT, labelme, Ultralytics, Darknet and others really write, each with its right result."""

import math
import random

import numpy as np
import pytest

from rsel_backend.errors import InputError
from rsel_backend.formats.layout import KnownClasses, LabelFile
from rsel_backend.labels.boxes import boxed
from rsel_backend.labels.objects import Objects
from tests.support.box_files import (
    CAT,
    CAT_LINE,
    DOG,
    DOG_LINE,
    NAMES,
    ONE_CAT,
    ImageIndex,
    box,
    coco,
    drawn,
    voc,
    yolo,
)

# The cat is 80 x 60 pixels about (60, 50), in an image of 200 x 100.
CAT_BOX = '<box label="cat" occluded="0" xtl="20.00" ytl="20.00" xbr="100.00" ybr="80.00" z_order="0"/>'
MASK = {"counts": [2020, 60, 17920], "size": [100, 200]}
ROTATION = "<attributes><attribute><name>rotation</name><value>{}</value></attribute></attributes>"


def cvat(shapes, attributes='name="a.jpg"', more=""):
    labels = "".join(
        f"<label><name>{name}</name><type>{kind}</type></label>"
        for name, kind in (("dog", "any"), ("night", "tag"), ("cat", "rectangle"))
    )
    return {
        "annotations.xml": '<?xml version="1.0" encoding="utf-8"?><annotations><version>1.1</version>'
        f'<meta><job><labels>{labels}</labels></job></meta><image id="0" {attributes} width="200" height="100">'
        f"{shapes}</image>{more}</annotations>"
    }


def shape(kind, *points, **rest):
    return {"label": "cat", "points": points, "group_id": None, "shape_type": kind, "flags": {}} | rest


def labelme(*shapes, file="a.json", path="..\\photos\\a.jpg"):
    found = {"version": "5.5.0", "flags": {}, "shapes": shapes, "imagePath": path, "imageData": None}
    return {file: found | {"imageHeight": 100, "imageWidth": 200}}


RECTANGLE = shape("rectangle", [100, 80], [20, 20])
CUBOID = 'xtl1="20" ytl1="30" xbl1="20" ybl1="80" xtr1="90" ytr1="30" xbr1="90" ybr1="80" '
CUBOID += 'xtl2="100" ytl2="20" xbl2="100" ybl2="70" xtr2="30" ytr2="20" xbr2="30" ybr2="70"'
ROBNDBOX = f"<robndbox><cx>60</cx><cy>50</cy><w>60</w><h>80</h><angle>{math.pi / 2}</angle></robndbox>"
SHAPES = {
    "COCO, turned": coco(boxes=[box(bbox=[30, 10, 60, 80], segmentation=[], attributes={"rotation": 270.0})]),
    "COCO, turned, from FiftyOne": coco(boxes=[box(bbox=[30, 10, 60, 80], rotation=90)]),
    "COCO, an outline that is turned already": coco(
        boxes=[box(segmentation=[[20, 50, 60, 20, 100, 50, 60, 80]], attributes={"rotation": 30})]
    ),
    "VOC from CVAT": {"a.xml": voc((20, 20, 100, 80), beside="<source><image>Unknown</image></source>")},
    "VOC from CVAT, turned": {"a.xml": voc((30, 10, 90, 90), inside=ROTATION.format(90.0))},
    "VOC from roLabelImg": {"a.xml": f"<annotation><object><name>cat</name>{ROBNDBOX}</object></annotation>"},
    "VOC, nested": {"a.xml": voc().replace("<object>", "<all><object>").replace("</object>", "</object></all>")},
    "CVAT": cvat(CAT_BOX),
    "CVAT, turned": cvat('<box label="cat" xtl="30" ytl="10" xbr="90" ybr="90" rotation="90.00"/>'),
    "CVAT, polygon": cvat('<polygon label="cat" points="20.00,30.00;60.00,20.00;100.00,80.00"/>'),
    "CVAT, ellipse": cvat('<ellipse label="cat" cx="60" cy="50" rx="30" ry="40" rotation="90"/>'),
    "CVAT, mask": cvat('<mask label="cat" rle="0, 4800" left="20" top="20" width="80" height="60"/>'),
    "CVAT, cuboid": cvat(f'<cuboid label="cat" {CUBOID}/>'),
    "CVAT, a project": cvat(CAT_BOX, 'name="a.jpg" subset="Train" task_id="3"'),
    "CVAT, a frame": cvat(CAT_BOX, 'name="a"'),
    "labelme": labelme(RECTANGLE),
    "labelme, renamed": labelme(RECTANGLE, path="b.jpg"),
    "labelme, by its path": labelme(RECTANGLE, file="0001.json"),
    "labelme, polygon": labelme(shape(None, [20, 30], [60, 20], [100, 80])),
    "labelme, turned": labelme(shape("oriented_rectangle", [20, 50], [60, 20], [100, 50], [60, 80])),
    "labelme, mask": labelme(shape("mask", [20, 20], [99, 79], mask="AAAA")),
}


@pytest.mark.parametrize("files", SHAPES.values(), ids=SHAPES)
def test_any_shape_gives_the_upright_box_around_it(read, files):
    found = read(files)
    assert (found.labels, found.warnings) == (ONE_CAT, [])


def test_a_turn_is_in_pixels_and_a_round_shape_stays_round(read):
    square = 'label="cat" xtl="80" ytl="30" xbr="120" ybr="70" rotation="45"'
    half = 20 * math.sqrt(2)
    assert drawn(read(cvat(f"<box {square}/>"))).bounds[0] * [200, 100, 200, 100] == pytest.approx(
        [100 - half, 50 - half, 100 + half, 50 + half], abs=0.01
    )
    circle = (boxed("cat", 0.4, 0.3, 0.6, 0.7),)
    assert (
        drawn(read(cvat('<ellipse label="cat" cx="100" cy="50" rx="20" ry="20" rotation="45"/>'))).instances == circle
    )
    assert drawn(read(labelme(shape("circle", [100, 50], [112, 66])), source="a.json")).instances == circle


@pytest.mark.parametrize(
    ("files", "is_crowd"),
    [
        (coco(boxes=[box(iscrowd=1, segmentation=MASK)]), True),
        (coco(boxes=[box(iscrowd=1, segmentation=MASK, attributes={"occluded": False})]), False),
        (coco(boxes=[box(iscrowd=1, segmentation=MASK)], licenses=[{"name": "", "id": 0, "url": ""}]), False),
        (coco(boxes=[box(iscrowd=1, segmentation=MASK, attributes={"occluded": False, "is_crowd": True})]), True),
        (coco(boxes=[box(iscrowd=1, segmentation=[], attributes={"occluded": False})]), True),
        (
            coco(
                boxes=[box(iscrowd=1, segmentation=MASK)],
                categories=[{"id": 1, "name": "cat", "supercategory": "common-objects"}],
            ),
            False,
        ),
    ],
)
def test_a_mask_is_a_crowd_only_where_its_tool_means_one(read, files, is_crowd):
    found = read(files)
    assert drawn(found) == (Objects.of([], crowds=[CAT]) if is_crowd else Objects.of([CAT]))
    assert found.warnings[0].startswith("Kept 1 crowd" if is_crowd else "Took 1 mask")


@pytest.mark.parametrize("ticked", ["true", "false"])
@pytest.mark.parametrize("form", ["CVAT", "VOC"])
def test_cvats_xml_keeps_the_crowds_that_its_coco_export_cannot_tell(read, form, ticked):
    files = cvat(CAT_BOX.replace("/>", f'><attribute name="is_crowd">{ticked}</attribute></box>'))
    if form == "VOC":
        files = {
            "a.xml": voc((20, 20, 100, 80), inside=ROTATION.replace("rotation", "is_crowd").format(ticked.title()))
        }
    assert drawn(read(files)) == (Objects.of([], crowds=[CAT]) if ticked == "true" else Objects.of([CAT]))


def test_shapes_with_no_area_are_counted_and_their_objects_are_not_background(read):
    others = '<tag label="night"/><points label="cat" points="5,5"/><polyline label="dog" points="1,1;9,9"/>'
    more = f'<image name="b.jpg">{others}</image><image name="c.jpg"/>'
    found = read(cvat(CAT_BOX, more=more), ImageIndex("a.jpg", "b.jpg", "c.jpg"))
    assert (found.labels, found.classes) == (ONE_CAT | {1: Objects.of([], ["cat"]).text, 2: "[]"}, ["cat"])
    assert [note.split(" (")[0] for note in found.warnings] == [
        "Passed over 2 shapes with no area",
        "Passed over 1 shape with no area",
        "Took 2 images with no boxes as having no objects",
    ]


def test_the_parts_of_a_group_are_one_object(read):
    halves = [shape("polygon", [x, 20], [x + 30, 20], [x, 80], group_id=0) for x in (20, 70)]
    dogs = [shape("rectangle", [x, 0], [x + 100, 50], label="dog", group_id=0) for x in (0, 100)]
    found = read(labelme(*halves, *dogs, shape("point", [30, 30], group_id=0), RECTANGLE | {"label": "__ignore__"}))
    assert drawn(found) == Objects.of([CAT, DOG, boxed("dog", 0, 0, 0.5, 0.5)])
    assert len(found.warnings) == 3


def test_the_subsets_of_a_cvat_project_may_share_names(read):
    files = cvat(CAT_BOX, 'name="a.jpg" subset="train"', '<image name="a.jpg" subset="val"/>')
    assert read(files, ImageIndex("images/val/a.jpg", "images/train/a.jpg")).labels == {0: "[]", 1: ONE_CAT[0]}


CAT_TEXT = CAT_LINE.strip()
REFUSED = {
    'is "CVAT for video".*Export': {"a.xml": '<annotations><track label="cat"><box frame="0"/></track></annotations>'},
    "not CVAT's XML.*it has <item>": {"a.xml": "<annotations><item/></annotations>"},
    "'cat' is of the type 'points', which outlines no area": cvat('<points label="cat" points="5,5"/>'),
    "image 'a.jpg', shape 2: \"ybr\" is missing": cvat(CAT_BOX + CAT_BOX.replace("ybr", "b")),
    r'shapes\[0\]: "points" is': labelme(shape("polygon", [1, 2, 3])),
    "b.json is not labelme's": labelme(RECTANGLE) | {"b.json": {}},
    "as COCO .* and labelme's": labelme(RECTANGLE) | coco(),
    "Create ML": {"a.json": [{"image": "a.jpg", "annotations": []}]},
    "in no <object>": {"a.xml": voc().replace("object>", "item>")},
    "line 2: it ends with 45, as line 1 does": yolo(f"{CAT_TEXT} 45\n{DOG_LINE.strip()} 45"),
    "the score -0.6.*angle": yolo(f"{CAT_TEXT} -0.6"),
    "whether they are polygons, or boxes with key points": yolo("0 0.5 0.5 0.4 0.4 0.45 0.6"),
    "3 values follow the box, but `kpt_shape` asks for 6": {
        "a.txt": f"{CAT_TEXT} 0.3 0.5 2",
        "d.yaml": "names: [cat]\nkpt_shape: [2, 3]",
    },
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_ambiguous_or_broken_is_refused_with_its_cause(read, message):
    with pytest.raises(InputError, match=message):
        read(REFUSED[message])


@pytest.mark.parametrize("files", [yolo(CAT_LINE) | {"labels/z.txt": "0,1"}, {"a.xml": voc(), "z.xml": "<anno"}])
def test_a_damaged_file_of_another_image_is_counted(read, files):
    assert any(note.startswith("Passed over 1 file") for note in read(files).warnings)


def made_up(task, rng):
    """The values of one object as Ultralytics writes them for that task, and its box."""
    size = np.array([rng.uniform(0.05, 0.4), rng.uniform(0.05, 0.4)])
    centre = np.array([rng.uniform(each / 2, 1 - each / 2) for each in size])
    if task in ("polygon", "hexagon", "obb"):
        n = {"obb": 4, "hexagon": 6}.get(task) or rng.randrange(3, 40)
        angles = np.arange(n) * 2 * math.pi / n + rng.random()
        corners = centre + size / 2 * np.c_[np.cos(angles), np.sin(angles)]
        return list(corners.ravel()), [*corners.min(0), *corners.max(0)]
    values = [*centre, *size]
    for _ in range({"box": 0, "few points": 2}.get(task, 17)):
        point = centre + size * [rng.uniform(-0.5, 0.5), rng.uniform(-0.5, 0.5)]
        third = {"visibility": [rng.choice([1, 2])], "seen or not": [1], "confidences": [rng.random()]}.get(task, [])
        values += [0] * (2 + len(third)) if rng.random() < 0.1 else [*point, *third]
    return values, [*centre - size / 2, *centre + size / 2]


@pytest.mark.parametrize("first_id", [None, 0, 1])
@pytest.mark.parametrize("scored", [False, True])
@pytest.mark.parametrize(
    "task", ["box", "obb", "polygon", "hexagon", "points", "few points", "visibility", "seen or not", "confidences"]
)
def test_ultralytics_lines_are_told_apart_by_the_whole_set(read, task, scored, first_id):
    rng, files, right = random.Random(0), {"classes.txt": NAMES}, []
    for place in range(4):
        objects = [(*made_up(task, rng), round(rng.uniform(0.25, 0.99), 3)) for _ in range(3)]
        files[f"labels/{place}.txt"] = "".join(
            " ".join(
                f"{each:g}" for each in [0, *values, *[score] * scored, *([] if first_id is None else [first_id + n])]
            )
            + "\n"
            for n, (values, _, score) in enumerate(objects)
        )
        right += sorted([*edges, score if scored else 1] for _, edges, score in objects)
    found = read(files, ImageIndex(*(f"{place}.jpg" for place in range(4))), of_model=True)
    got = np.vstack([np.c_[drawn(found, place).bounds, drawn(found, place).scores] for place in range(4)])
    assert got == pytest.approx(np.array(right), abs=1e-4)


@pytest.mark.parametrize(
    ("line", "score"),
    [
        (f"{CAT_TEXT} 0.91 1", 0.91),
        (f"{CAT_TEXT} 0.91 2", 0.91),
        (f"{CAT_TEXT} 0.91 140", 0.91),
        (f"{CAT_TEXT} 7", 1),
        (f"{CAT_TEXT} 0", 1),
        (f"{CAT_TEXT} 0.2 0.3 2 0.4 0.7 1 0.91 5", 0.91),
        (f"{CAT_TEXT} 0.2 0.3 0.99 0.4 0.7 0.97 0.25 0.6 0.9 0.91", 0.91),
        (f"{CAT_TEXT} 0.1 0.2 0.5 0.3 0.3 0.8", 1),
        ("0 0.1 0.4 0.3 0.2 0.5 0.6 0.3 0.8 0.91 1", 0.91),
    ],
)
def test_a_single_line(read, line, score):
    found = drawn(read(yolo(line), of_model=True))
    assert (found.instances, found.scores) == ((CAT,), (score,))


def test_the_only_track_may_have_no_id_in_some_frames(read):
    found = drawn(read(yolo(f"{CAT_TEXT} 0.91 1\n{DOG_LINE.strip()} 0.8"), of_model=True))
    assert (found.instances, found.scores) == ((CAT, DOG), (0.91, 0.8))


def test_labelmes_flags(read):
    crowd = labelme(RECTANGLE | {"flags": {"iscrowd": True}})
    assert drawn(read(crowd)) == Objects.of([], crowds=[CAT])
    with pytest.raises(InputError, match="'cat' is of the type 'tag', which outlines no area"):
        read({"a.json": labelme()["a.json"] | {"flags": {"cat": True, "dog": False}}})


def test_lvis_leaves_unknown_the_classes_that_were_not_checked(read):
    names = [{"id": number, "name": name} for number, name in enumerate(["cat", "dog", "fox", "owl"], 1)]
    image = {"id": 1, "file_name": "a.jpg", "neg_category_ids": [2], "not_exhaustive_category_ids": []}
    boxes = [box(image_id=1, category_id=1)]
    files = {"a.json": {"images": [image], "categories": names, "annotations": boxes}}
    assert drawn(read(files)) == Objects.of([CAT], ["fox", "owl"])
    image["not_exhaustive_category_ids"] = [1]
    assert drawn(read(files)) == Objects.of([CAT], ["cat", "fox", "owl"])


def test_lines_that_only_some_shapes_fill(read):
    assert drawn(read(yolo(f"{CAT_LINE}{DOG_LINE.strip()} 3"))).instances == (CAT, DOG)
    assert drawn(read(yolo(f"{CAT_LINE}1 0.5 0 1 0 1 0.5 0.7 0.2"))).instances == (CAT, DOG)
    assert drawn(read(yolo("0 0.1 0.9 0.3 0.5 0.5 1 0.2 1"))).instances == (boxed("cat", 0.1, 0.5, 0.5, 1),)
    for corners in "0.2 0.2 0.8 0.2 0.5 1", "0.2 0.6 0.5 0.2 0.8 0.6 0.5 1":
        assert drawn(read(yolo(f"0 {corners}"))).instances == (boxed("cat", 0.2, 0.2, 0.8, 1),)


def test_a_data_yaml_settles_what_lines_are(read):
    files = {"a.txt": "0 0.5 0.5 0.4 0.4 0.45 0.6", "classes.txt": NAMES}
    assert drawn(read(files | {"d.yaml": "task: segment"})).bounds.tolist() == [[0.4, 0.4, 0.5, 0.6]]
    assert drawn(read(files | {"d.yaml": "kpt_shape: [1, 2]"})).bounds.tolist() == [[0.3, 0.3, 0.7, 0.7]]


BY_SPLIT = {"train/labels/a.txt": CAT_LINE, "valid/labels/b.txt": DOG_LINE}
BY_ROLE = {"labels/train/a.txt": CAT_LINE, "labels/val/b.txt": DOG_LINE}
DATA_SETS = {
    "stale": (BY_SPLIT, "train: Pets/train/images\nval: ../valid/images"),
    "absolute": (BY_SPLIT, "path: /content/Pets\ntrain: /content/Pets/train/images\nval: C:\\Pets\\valid\\images\\"),
    "validation": (BY_ROLE, "train: images/train\nvalidation: images/val\ntest:"),
    "folders": (BY_ROLE, "train:\n  - images/train\n  - ./images/val/\nval: images/train"),
    "no splits": (BY_ROLE, ""),
    "list": (BY_ROLE | {"train.txt": "data/images/train/a.jpg\r\n\r\n"}, "train: train.txt\nval: images/val"),
    "lists": (
        BY_ROLE | {"lists/1.txt": "../images/train/a.jpg", "lists/2.txt": "/old/images/val/b.jpg"},
        "train: [lists/1.txt, /old/lists/2.txt]",
    ),
    "beside the images": ({"images/1/a.txt": CAT_LINE, "2/b.txt": DOG_LINE}, "train: images/1\nval: 2"),
}


@pytest.mark.parametrize("case", DATA_SETS)
def test_a_data_yaml_leads_to_all_of_its_labels(read, case):
    files, splits = DATA_SETS[case]
    found = read(files | {"data.yaml": f"{splits}\nnames: [cat, dog]"}, source="data.yaml")
    assert (found.labels, found.warnings) == (ONE_CAT | {1: Objects.of([DOG]).text}, [])


def test_a_split_that_is_lost_or_not_listed_is_told(read):
    found = read(BY_SPLIT | {"d.yaml": "train: train/images\nval: val/images\nnames: [cat, dog]"}, source="d.yaml")
    assert (
        len(found.labels) == 2 and "no labels at `val" in found.warnings[0] and "Read 1 label file" in found.warnings[1]
    )
    found = read({"d.yaml": "train: train/images\nnames: [cat, dog]"}, source="d.yaml")
    assert found.labels == ONE_CAT and "Passed over 1 label file that no split lists" in found.warnings[1]
    found = read({"d.yaml": "train: l.txt\nnc: 2", "l.txt": "train/images/a.jpg\ntrain/images/z.jpg"}, source="d.yaml")
    assert found.classes == ["0"] and "Found no .txt file for 1 listed image" in " ".join(found.warnings)


@pytest.mark.parametrize("source", ["", "obj.data"])
def test_darknet(read, source):
    files = {
        "obj.data": "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\nbackup = backup/\n",
        "obj.names": NAMES,
        "train.txt": "data/obj_train_data/a.jpg\ndata/obj_train_data/b.jpg\n",
        "obj_train_data/a.txt": CAT_LINE,
        "obj_train_data/b.txt": "",
    }
    assert read(files, source=source) == LabelFile(ONE_CAT | {1: "[]"}, ["cat", "dog"], {}, [])


@pytest.fixture
def named(read, tmp_path):
    """The name that a model's class 1 gets, where people's labels are `files`."""

    def run(files=None, classes=(), beside=None):
        known = KnownClasses(classes)
        if files:
            labelled = read({f"people/{path}": each for path, each in files.items()}, source="people").classes
            known = known._replace(labels=tmp_path / "set/people", labelled=labelled)
        guesses = {"runs/predict/labels/b.txt": DOG_LINE} | (beside or {})
        return drawn(read(guesses, source="runs/predict/labels", of_model=True, known=known), 1).labels[0]

    return run


TWO_NAMES = {"a.xml": voc(), "b.xml": voc(name="b.jpg").replace("cat", "dog")}
NC = {"runs/predict/data.yaml": "nc: 2"}


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ({}, "1"),
        ({"classes": ["cat", "dog"]}, "dog"),
        ({"classes": ["cat", "dog"], "beside": NC}, "dog"),
        ({"classes": ["1", "5"]}, "1"),
        ({"classes": ["cat", "dog"], "beside": {"runs/predict/classes.txt": "ant\nbee"}}, "bee"),
        ({"files": yolo(CAT_LINE)}, "dog"),
        ({"files": yolo(CAT_LINE), "classes": ["cat"]}, "dog"),
        ({"files": coco(categories=[{"id": 10, "name": "dog"}, {"id": 1, "name": "cat"}])}, "dog"),
        ({"files": TWO_NAMES, "classes": ["dog", "cat"]}, "cat"),
    ],
)
def test_numbers_with_no_names_take_the_known_classes(named, given, name):
    assert named(**given) == name


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"classes": ["cat"]}, "class 1 has no name in --classes"),
        ({"classes": ["cat", "dog", "ant"], "beside": NC}, "`nc: 2`, but --classes lists 3"),
        ({"files": yolo(CAT_LINE), "classes": ["dog", "cat"]}, "0 is 'dog' in --classes but 'cat' in"),
        ({"files": TWO_NAMES}, "does not number its own"),
    ],
)
def test_numbers_whose_names_are_ambiguous_are_refused(named, given, message):
    with pytest.raises(InputError, match=message):
        named(**given)
