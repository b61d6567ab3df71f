"""`--labels` for masks: tables, Label Studio's exports, and masks that lie among the images."""

import json
from pathlib import Path

import numpy as np
import pytest

from rsel_backend.cli.inputs import ImageSet
from rsel_backend.errors import InputError
from rsel_backend.kinds.registry import kind_named, read_kind
from rsel_backend.labels.boxes import boxed
from rsel_backend.labels.objects import Objects
from rsel_backend.text import csv_bytes
from tests.support.boxed import boxes_result
from tests.support.mask_files import DISC, EMPTY, RING, objects, picture
from tests.support.mask_forms import TOOLS, masks_config

DRAWN, BOX = objects(red=DISC, green=RING), ("red", 0.1, 0.2, 0.5, 0.9)


@pytest.fixture(autouse=True)
def photos(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for name in "ab":
        Path(f"photos/{name}.jpg").write_bytes(picture(EMPTY, "JPEG"))


def read(source, kind="masks"):
    return ImageSet(Path("photos"), kind_named(kind)).read_labels(Path(source)).labels


def table(answer):
    Path("labels.csv").write_bytes(csv_bytes(["path", "label"], [["a.jpg", answer.text]]))
    return "labels.csv"


def export(*results):
    pairs = zip("ab", results, strict=False)
    tasks = [{"data": {"photo": f"{name}.jpg"}, "annotations": [{"result": own}]} for name, own in pairs]
    Path("export.json").write_text(json.dumps(tasks))
    return "export.json"


def drawn(tool="Brush", pair=False):
    return read_kind(masks_config(["red", "green"], tool, pair=pair)).form.write(DRAWN)


def test_a_cell_of_masks_may_be_long():
    speckled = objects(red=np.random.default_rng(0).random((600, 1_200)) < 0.5)
    assert len(speckled.text) > 2**17 and read(table(speckled)) == {0: speckled}


def test_a_table_of_masks_serves_as_boxes():
    assert read(table(objects(red=RING)), "boxes") == {0: Objects.of([boxed("red", 0.5, 0.2, 0.8, 0.8)])}


def test_a_table_of_boxes_gives_no_masks():
    with pytest.raises(InputError, match=r"line 2.*rsel outline"):
        read(table(Objects.of([boxed(*BOX)])))


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("pair", [False, True])
def test_label_studios_export(tool, pair):
    assert read(export(drawn(tool, pair), [])) == {0: DRAWN, 1: objects()}


@pytest.mark.parametrize("pair", [False, True])
def test_label_studios_boxes_give_no_masks(pair, capsys):
    boxes = boxes_result([BOX], pair=pair)
    with pytest.raises(InputError, match=r"has only boxes.*rsel outline"):
        read(export(boxes))
    same_control = [each | {"from_name": "scene"} if each["type"] == "labels" else each for each in boxes]
    assert read(export(drawn(pair=pair), same_control)) == {0: DRAWN}
    assert "1 task with objects that are drawn as boxes, and not as masks" in capsys.readouterr().err


def test_masks_among_the_images_are_no_images(capsys):
    Path("photos/b_mask.png").write_bytes(picture(255 * RING))
    assert read("photos") == {1: objects(object=RING)}
    assert "Took 1 file for masks" in capsys.readouterr().err
    assert ImageSet(Path("photos"), kind_named("masks")).paths == ["a.jpg", "b.jpg"]
    assert len(ImageSet(Path("photos"), kind_named("boxes")).paths) == 3


@pytest.mark.parametrize(
    "prompt", [{"type": "keypoint", "is_positive": True}, {"type": "rectangle"}], ids=["click", "box"]
)
def test_an_exported_prompt_with_no_mask_leaves_no_label(prompt):
    def beside(x, y):
        sides = {"width": 1} | ({"height": 1} if prompt["type"] == "rectangle" else {})
        return [*drawn(), prompt | {"from_name": "smart", "to_name": "shot", "value": {"x": x, "y": y} | sides}]

    row, column = np.argwhere(DISC).mean(axis=0)
    assert read(export(beside(column / 2, row), beside(97, 97))) == {0: DRAWN}


def test_a_data_set_may_be_named_like_a_folder_of_masks():
    for folder, data in ("images", picture(EMPTY, "JPEG")), ("masks", picture(255 * RING, "JPEG")):
        Path("sets/Kvasir-SEG", folder).mkdir(parents=True)
        Path("sets/Kvasir-SEG", folder, "1.jpg").write_bytes(data)
    images = ImageSet(Path("sets"), kind_named("masks"))
    assert images.paths == ["Kvasir-SEG/images/1.jpg"]
    for source in "sets", "sets/Kvasir-SEG", "sets/Kvasir-SEG/masks":
        assert images.read_labels(Path(source)).labels == {0: objects(object=RING)}
