"""`rsel outline`, mostly with a model that finds whatever is bright."""

import json
from itertools import starmap
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from typer.testing import CliRunner

from rsel_backend.cli import importing
from rsel_backend.cli.label_files.matching import FileIndex
from rsel_backend.cli.main import app
from rsel_backend.encoders.pretrained.patches import PatchMap
from rsel_backend.encoders.pretrained.sam import SamModel
from rsel_backend.errors import InputError
from rsel_backend.formats.layout import Item, Size
from rsel_backend.formats.objects.writing import LAYOUTS
from rsel_backend.kinds.registry import kind_named
from rsel_backend.labels.boxes import boxed
from rsel_backend.labels.objects import Objects
from rsel_backend.media.decoding import decode_image
from rsel_backend.media.folders import find_images
from rsel_backend.service.actions.folder_home import read_stamps
from rsel_backend.service.actions.folder_project import FolderProject
from tests.support.boxed import boxes_config, boxes_result
from tests.support.folder_studio import serve_folder
from tests.support.mask_forms import masks_config

DISC = np.hypot(*np.mgrid[-32:32, -32:96] + 0.5) < 16
ON_DISC, ON_NOTHING = ("cell", 0.125, 0.25, 0.375, 0.75), ("dust", 0.75, 0.5, 0.875, 0.75)


@pytest.fixture(autouse=True)
def photos(own_environment, monkeypatch, tmp_path):
    """The second is stored on its side."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RSEL_PROMPT_MODEL")
    Path("photos").mkdir()
    image, exif = Image.fromarray(np.uint8(DISC * 200 + 20)), Image.Exif()
    exif[274] = 6
    image.transpose(Image.Transpose.ROTATE_90).save("photos/b.jpg", quality=98, exif=exif)
    for name in "acd":
        image.save(f"photos/{name}.png")


@pytest.fixture
def sees_brightness(monkeypatch):
    def encode(_, data):
        image = decode_image(data, 128).convert("L")
        return PatchMap.of(np.float32(image.resize((128, 128), Image.Resampling.NEAREST))[..., None], image.size)

    def decode(_, patches, prompts):
        return ((at, np.float32(patches.codes[None, ..., 0]), np.array([0.9])) for at in range(len(prompts)))

    monkeypatch.setattr(SamModel, "encode", encode)
    monkeypatch.setattr(SamModel, "decode", decode)
    monkeypatch.setattr(SamModel, "load", lambda _: None)


def write_boxes(drawings, origin="person"):
    items = [Item(at, name, Size(128, 64), each, origin, 1) for at, (name, each) in enumerate(drawings.items(), 1)]
    Path("boxes.json").write_bytes(LAYOUTS["coco"].files(items, ["dust", "cell", "unused"])["annotations.json"])


def drawing(*boxes, **more):
    return Objects.of(starmap(boxed, boxes), **more)


def outline(*flags):
    return CliRunner().invoke(app, ["outline", "photos", "--labels", "boxes.json", *flags], catch_exceptions=False)


def masks_in(file):
    """{image: [(class, pixels, score, whether it is a crowd)]}, as pycocotools reads them."""
    coco = COCO(file)
    return {
        image["file_name"]: [
            (coco.cats[each["category_id"]]["name"], coco.annToMask(each) > 0, each["score"], each["iscrowd"])
            for each in coco.imgToAnns[number]
        ]
        for number, image in coco.imgs.items()
    }


def test_every_box_gets_a_mask_on_the_upright_image(sees_brightness):
    crowded = drawing(crowds=[boxed(*ON_NOTHING)])
    write_boxes(
        {"a.png": drawing(ON_DISC, ON_NOTHING), "b.jpg": drawing(ON_DISC), "c.png": drawing(), "d.png": crowded}
    )
    assert "no mask for 1 object, as in a.png" in outline("-o", "masks.json").stderr
    found = masks_in("masks.json")
    for name, pixels, score, _ in found["a.png"][0], *found["b.jpg"]:
        assert (name, score) == ("cell", 0.9) and np.array_equal(pixels, DISC)
    for (name, pixels, *rest), wanted in (found["a.png"][1], [0.1, 0]), (found["d.png"][0], [1, 1]):
        assert (name, rest) == ("dust", wanted) and pixels.sum() == pixels[32:48, 96:112].sum() == 256
    assert found["c.png"] == []
    printed = json.loads(outline().stdout)
    assert printed == json.loads(Path("masks.json").read_bytes())
    assert [each["name"] for each in printed["categories"]] == ["dust", "cell", "unused"]


@pytest.mark.parametrize("origin", ["accepted", "pre-label"])
def test_two_boxes_on_one_object_stay_two_and_a_loose_box_lowers_the_score(sees_brightness, origin):
    write_boxes({"a.png": drawing(("cell", 0, 0, 0.5, 1), ON_DISC)}, origin)
    outline("-o", "masks.json")
    assert sorted(score for _, _, score, _ in masks_in("masks.json")["a.png"]) == [0.1, 0.25]


def test_an_image_that_cannot_be_read_is_named(sees_brightness):
    write_boxes({"a.png": drawing(ON_DISC), "b.jpg": drawing(ON_DISC)})
    Path("photos/b.jpg").write_bytes(Path("photos/b.jpg").read_bytes()[:400])
    assert "Left out b.jpg, which has 1 object" in outline("-o", "masks.json").stderr
    assert list(masks_in("masks.json")) == ["a.png"]


def test_bad_input_is_refused_before_any_work(monkeypatch):
    write_boxes({"a.png": drawing()})
    for flags, message in (
        ([], "has no boxes"),
        (["-o", "boxes.json"], "will not write over"),
        (["-o", "a/b"], "cannot"),
    ):
        with pytest.raises(InputError, match=message):
            outline(*flags)
    monkeypatch.setenv("RSEL_PROMPT_MODEL", "none")
    with pytest.raises(InputError, match="RSEL_PROMPT_MODEL is none"):
        outline()


def test_a_projects_boxes_become_suggestions_in_a_project_of_masks(sees_brightness, rig):
    studio = rig.studio
    studio.project["label_config"] = boxes_config(["cell", "dust"])
    studio.files[studio.tasks[1]["data"]["photo"]] = Path("photos/a.png").read_bytes()
    studio.annotate(1, result=boxes_result([ON_DISC]))
    rig.run("outline", 1, "-o", "masks.json")
    [[(name, pixels, *_)]] = masks_in("masks.json").values()
    assert name == "cell" and np.array_equal(pixels, DISC)

    studio.tasks[1]["annotations"].clear()
    studio.project["label_config"] = masks_config(["cell", "dust"])
    with pytest.raises(InputError, match="only boxes can be outlined"):
        rig.run("outline", 1)
    assert "Imported 1 label" in rig.run("import", 1, "masks.json", "--as", "suggestions", "--yes").stdout


def test_a_served_folders_boxes_go_to_a_second_project_as_the_note_says(sees_brightness, rig, tmp_path):
    folder, masks = serve_folder(rig, tmp_path / "served", 2), kind_named("masks")
    rig.studio.project["label_config"] = boxes_config(["cell"]).replace("$photo", "$image")
    rig.folder_tasks().follow(folder, read_stamps(folder, images := find_images(folder)), {})
    rig.studio.annotate(2, result=boxes_result([ON_DISC]))
    said = rig.run("outline", 1, "-o", "masks.json").stderr
    assert "rsel up FOLDER --kind masks --data-dir NEW_DIR --import masks.json --as suggestions" in said
    index = FileIndex.of_folder(folder, images, tmp_path)
    given = importing.read_given(Path("masks.json"), index, masks, "suggestions", classes=[])
    assert {images[at]: each.labels for at, each in given.answers.items()} == {"b/green 1.png": ["cell"]}
    assert FolderProject(folder, rig.studio.root, masks).may_exist
    assert not FolderProject(folder, tmp_path / "new/files", masks).may_exist


@pytest.mark.slow
def test_the_real_model_outlines_a_disc():
    write_boxes({"b.jpg": drawing(ON_DISC)})
    outline("-o", "masks.json")
    [(_, pixels, score, _)] = masks_in("masks.json")["b.jpg"]
    assert (pixels & DISC).sum() / (pixels | DISC).sum() > 0.9 and score > 0.8
