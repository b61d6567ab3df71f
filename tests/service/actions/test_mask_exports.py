"""Masks go into a project from files, and come out of it as they went in."""

import csv
import io
import json

import numpy as np
import pytest
from pycocotools import mask as coco

from rsel_backend.cli.inputs import ImageSet, images_to_label
from rsel_backend.errors import InputError
from rsel_backend.kinds.registry import kind_named, read_kind
from rsel_backend.labels.masks import MaskedObjects
from rsel_backend.media.folders import find_images
from rsel_backend.service.actions.folder_project import FolderProject
from rsel_backend.service.loop.sync import Wake
from tests.support.boxed import boxes_config, see_colours
from tests.support.folder_studio import serve_folder
from tests.support.mask_files import DISC, EMPTY, RING, objects, overlaps, picture
from tests.support.mask_forms import masks_config
from tests.support.releases import next_release

CONFIG, DRAWN = masks_config(["red", "green"]), objects(red=DISC, green=RING)


@pytest.fixture
def served(rig, monkeypatch):
    see_colours(monkeypatch)
    rig.studio.project["label_config"] = CONFIG
    for task in [task for task in rig.studio.tasks if task > 12]:
        rig.studio.delete_task(task)
    for task, each in rig.studio.tasks.items():
        rig.studio.files[each["data"]["photo"]] = picture(np.random.default_rng(task).integers(0, 255, (100, 200, 3)))
    return rig


def draw(rig, task, answer=DRAWN):
    rig.studio.annotate(task, result=read_kind(CONFIG).form.write(answer))


@pytest.mark.parametrize(("form", "least"), [("coco", 1), ("png", 1), ("coco-polygons", 0.93), ("yolo", 0.93)])
def test_an_exported_folder_reads_back(served, tmp_path, form, least):
    draw(served, 1), draw(served, 2, MaskedObjects())
    served.run("export", 1, "-o", folder := tmp_path / "set", "--format", form)
    images = ImageSet(folder, kind_named("masks"))
    assert [path.partition("-")[0] for path in images.paths] == ["images/1", "images/2"]
    given = images.read_labels(folder)
    assert overlaps(given.labels[0], DRAWN).min() >= least - 1e-9 and given.labels[1] == MaskedObjects()
    assert images.read_labels(folder / "votes.csv").labels == {0: DRAWN, 1: MaskedObjects()}


@pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")  # from pycocotools
@pytest.mark.parametrize(
    ("name", "flags"), [("a.jsonl", ()), ("set/train/metadata.jsonl", ("--format", "huggingface"))]
)
def test_json_lines_hold_cocos_runs(served, tmp_path, name, flags):
    draw(served, 1)
    served.run("export", 1, "-o", tmp_path / name.partition("/")[0], *flags)
    ring, _ = json.loads((tmp_path / name).read_text())["masks"]
    assert (coco.decode(ring["segmentation"]) == RING).all() and (ring["area"], ring["left"]) == (RING.sum(), 0.5)


def test_png_masks_are_imported(served, tmp_path):
    (folder := tmp_path / "drawn").mkdir()
    (folder / "1.png").write_bytes(picture(DISC + 2 * RING)), (folder / "2.png").write_bytes(picture(EMPTY))
    served.run("import", 1, folder, "--as", "trusted", "--yes")
    assert {task: line["label"] for task, line in served.export().items()} == {1: DRAWN.text, 2: "[]"}


def test_a_project_of_boxes_has_no_masks_to_export(rig, tmp_path):
    rig.studio.project["label_config"] = boxes_config(["red"])
    with pytest.raises(InputError, match="PNG holds masks, and this project is one of boxes: give --format coco or"):
        rig.run("export", 1, "-o", tmp_path / "set", "--format", "png")


@pytest.mark.slow
def test_releases_of_masks_are_exported_and_compared(served, tmp_path):
    next_release(served, lambda task: draw(served, task))
    served.studio.tasks[1]["annotations"].clear()
    draw(served, 1, moved := objects(red=np.roll(DISC, 30, axis=1), green=RING))
    served.settle(Wake.EVERYTHING)
    next_release(served)
    [change] = json.loads(served.run("diff", 1, 1, 2, "--json").stdout)["relabelled"]
    assert [MaskedObjects.parse(change[side]["label"]) for side in ("before", "after")] == [DRAWN, moved]
    served.run("export", 1, "-o", tmp_path / "a.csv", "--release", 1)
    assert {row["label"] for row in csv.DictReader(io.StringIO((tmp_path / "a.csv").read_text()))} == {DRAWN.text}


def test_masks_in_a_served_folder_never_become_tasks(rig, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO")
    see_colours(monkeypatch)
    folder = serve_folder(rig, tmp_path / "photos", 2)
    rig.studio.project["label_config"] = CONFIG.replace("$photo", "$image")
    (folder / "b/green 1_mask.png").write_bytes(picture(RING))
    answer, storages = rig.studio._answer, [{"path": str(rig.home.path)}]
    monkeypatch.setattr(rig.studio, "_answer", lambda *asked: storages if "localfiles" in asked[1] else answer(*asked))
    # A project is resumed without --kind, so only its config says that it is one of masks.
    project = FolderProject(folder, rig.studio.root)
    project.open(rig.new_client(), rig.store, rig.worker.resources.embedder, [], find_images(folder))
    (folder / "a/red 0_mask.png").write_bytes(picture(DISC))
    project.rescan(), project.rescan()
    assert sorted(each["data"]["path"] for each in rig.studio.tasks.values()) == ["a/red 0.tif", "b/green 1.png"]
    assert caplog.text.count("Took 1 file for masks") == 2

    # It looks like a mask only once its namesake arrives, and by then it is a task.
    for name in "b/red 2_mask.png", "b/red 2.png":
        (folder / name).write_bytes(picture(255 * (DISC if "mask" in name else RING)))
        project.rescan(), project.rescan()
    images = images_to_label(folder, kind_named("masks"))
    FolderProject(folder, rig.studio.root).open(rig.new_client(), rig.store, rig.worker.resources.embedder, [], images)
    assert [each["data"]["path"] for each in rig.studio.tasks.values()][2:] == ["b/red 2_mask.png", "b/red 2.png"]
