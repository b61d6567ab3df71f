"""A trusted import says no only of the tags and classes that its file is about."""

import json

import pytest

from rsel_backend.service.loop.sync import Wake
from tests.support.boxed import boxes_config
from tests.support.tagged import TagRig


def imported(rig, name, text):
    (file := rig.folder / name).write_text(text)
    said = rig.run("import", 1, file, "--as", "trusted", "--yes").stdout
    rig.settle(Wake.CHANGES)
    return rig.export(), said


@pytest.mark.parametrize(
    ("text", "unknown"),
    [
        ("path,label\n1.png,red\n2.png,(none)", ["blue;green", "blue;green"]),
        ("path,label\n1.png,red;?Blue\n2.png,(none)", ["blue;green", "green"]),
        ("path,red,Green\n1.png,1,0\n2.png,0,0", ["blue", "blue"]),
        ("path,RED,green,blue\n1.png,1,0,0\n2.png,?,0,0", ["", "red"]),
        ("path,tag,present\n1.png,red,1\n2.png,green,0", ["blue;green", "blue;red"]),
    ],
)
def test_a_tag_that_the_file_never_names_is_unknown(rig, text, unknown):
    TagRig(rig, 40)
    lines, said = imported(rig, "given.csv", text)
    assert [(lines[task]["label"], lines[task]["unknown"]) for task in (1, 2)] == [
        ("red", unknown[0]),
        ("(none)", unknown[1]),
    ]
    assert ("never names" in said) == bool(unknown[0])


def test_a_class_of_boxes_that_the_file_does_not_list_is_unknown(rig):
    rig.studio.project["label_config"] = boxes_config(["red", "green", "blue"])
    coco = {
        "images": [{"id": 1, "file_name": "1.png"}],
        "categories": [{"id": 1, "name": "red"}, {"id": 2, "name": "green"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [0, 0, 3, 3]}],
    }
    assert imported(rig, "given.json", json.dumps(coco))[0][1]["unknown"] == "blue"
