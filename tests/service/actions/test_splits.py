"""Exports with a split, random samples, and a project's model."""

import io
import json
import re
import zipfile
from collections import Counter

import pytest
import yaml
from pycocotools.coco import COCO

from rsel_backend.errors import InputError
from rsel_backend.service.actions.folder_home import Home
from tests.support.boxed import boxes_config, boxes_result, scattered
from tests.support.data import encoded, near_copy, scenery
from tests.support.models import small_students
from tests.support.rig import AS_REVIEWER


def sides(rig, *flags, split="80,10,10"):
    return {task: line["split"] for task, line in rig.export("--split", split, *flags).items()}


def test_a_split_is_by_class_repeats_and_lasts(started):
    rig = started
    rig.label([task for task in range(1, 81) if not rig.studio.tasks[task]["annotations"]])
    first = sides(rig)
    sizes = Counter((rig.studio.truth(task), side) for task, side in first.items())
    assert {n for (_, side), n in sizes.items() if side != "train"} == {2} and "`rsel sample 1 --size" in rig.said
    assert first == sides(rig, split="0.8/0.1/0.1") != sides(rig, "--seed", 1)
    rig.studio.add_tasks(40)
    rig.studio.edit(1, "grey")
    rig.label(rig.studio.stream()[:70])
    rig.restart()
    lines = rig.export("--split", "80,10,10", "--prelabels")
    assert {task: lines[task]["split"] for task in first} == first
    assert {line["origin"] for line in lines.values() if line["split"] != "train"} == {"person"}
    lines = rig.export("--split", "50,50", "--prelabels", "--any-labels")
    assert {line["origin"] for line in lines.values() if line["split"] == "val"} == {"person", "pre-label"}


def test_copies_frames_and_shared_fields_stay_together(rig):
    studio = rig.studio
    for task, found in studio.tasks.items():
        found["data"]["patient"] = [None, task // 4, f" {task // 4}", float(task // 4)][task % 4]
        if task <= 20:
            studio.files[found["data"]["photo"]] = near_copy(scenery(task % 10), task)
        elif task <= 30:
            found["data"]["photo"] = path = f"/data/upload/1/{task:08x}-clip{task % 2}_frame_{task}.png"
            studio.files[path] = encoded(scenery(task))
    rig.label(list(studio.tasks))
    for seed in range(4):
        found = sides(rig, "--seed", seed, split="40,30,30")
        assert all(found[task] == found[task + 10] for task in range(1, 11)) and len(set(found.values())) == 3
        assert all(found[task] == found[task + 2] for task in range(21, 29))
    before, after = sides(rig, split="40,30,30"), sides(rig, "--group-by", "patient", split="40,30,30")
    assert all(after[task] == after[task + 1] == after[task + 2] for task in range(1, 38, 4))
    assert {after[task] for task in after if after[task] != before[task]} == {"train"} and "moved" in rig.said
    with pytest.raises(InputError, match="no task has the field 'ward': give one of patient"):
        sides(rig, "--group-by", "ward")


def test_a_group_does_not_leak_through_tasks_that_lack_its_field_or_spell_it_otherwise(rig):
    spellings = [
        lambda n: {"coil": n},
        lambda n: {"Coil ": f"{n:03}"},
        lambda n: {"coil": [f"{n}.0"]},
        lambda n: [{}, {"coil": " "}, {"coil": "N/A"}, {"coil": []}, {"coil": None}][n % 5],
    ]
    for task, found in rig.studio.tasks.items():
        found["data"] |= spellings[(task - 1) % 4]((task - 1) // 4)
    rig.label(list(rig.studio.tasks))
    found = sides(rig, "--group-by", "coil", split="40,30,30")
    assert found.keys() == {task for task in range(1, 41) if task % 4} and len(set(found.values())) == 3
    assert all(found[task] == found[task + 1] == found[task + 2] for task in range(1, 41, 4))
    assert "left out 10 of 40 labels, whose tasks have no value for 'coil'" in rig.said
    with pytest.raises(InputError, match="no labelled task has a value for 'folder'"):
        sides(rig, "--group-by", "folder")


def test_a_models_label_is_left_out_where_its_copy_is_tested_on(rig):
    for task, found in rig.studio.tasks.items():
        found["data"]["pair"] = task % 20
    rig.label(range(1, 21))
    found = sides(rig, "--prelabels", "--group-by", "pair", split="60,40")
    assert all(found.get(task + 20) == ("train" if found[task] == "train" else None) for task in range(1, 21))
    assert "Left out" in rig.said and rig.certificate["origins"]["pre-label"] == len(found) - 20


def test_a_random_sample_is_queued_and_then_tested_on(started):
    rig = started
    rig.label(rig.studio.stream()[:30])
    rig.run("sample", 1, "--size", 60)
    drawn, status = set(rig.store.requests(rig.project()).sample), rig.settle()
    assert len(drawn) == 60 and set(status.batch) == {
        task for task in drawn if not rig.studio.tasks[task]["annotations"]
    }
    rig.label(status.batch)
    assert {task for task, side in sides(rig).items() if side != "train"} <= drawn and "our picks" not in rig.said


def test_a_sample_that_falls_short_is_advised_to_grow(started):
    rig = started
    rig.label(rig.studio.stream()[:100])
    rig.run("sample", 1, "--size", 20)
    rig.label(rig.settle().batch)
    sides(rig)
    assert int(re.search(r"--size (\d+)` queues a larger", rig.said)[1]) > 20


def test_images_are_not_exported_into_a_folder_that_is_followed(started, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    Home.of(photos, started.store.folder / "studio" / "files").link(photos.resolve())
    with pytest.raises(InputError, match="would make a task of each"):
        started.run("export", 1, "-o", photos / "out")
    assert not any(photos.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--write", "--no-write"])
def test_a_sample_of_a_finished_set_takes_back_only_its_own_labels(started, flag):
    rig = started
    rig.run("finish", 1, "--accuracy", 0.8, flag, *AS_REVIEWER)
    n_accepted = rig.work().n_accepted
    assert rig.run("sample", 1, "--size", 30, answer="n\n").exit_code == 1
    rig.run("sample", 1, "--size", 30, "--yes")
    status = rig.settle()
    assert (
        0 < len(status.batch) == n_accepted - status.n_accepted
        and status.batch == rig.studio.batch()[-len(status.batch) :]
    )
    rig.label(status.batch)
    assert len(rig.export()) == 200 and "Warning" not in rig.said


def test_the_layouts(rig, tmp_path):
    rig.studio.set_classes(["train", "blood test"])
    for task in rig.studio.tasks:
        rig.studio.annotate(task, ["train", "blood test"][task % 2])
    rig.run("export", 1, "-o", tmp_path / "folders", "--split", "80,10,10")
    sizes = Counter(str(each.parent.relative_to(tmp_path / "folders")) for each in tmp_path.glob("folders/*/*/*"))
    assert sizes == {
        f"{side}/{name}": n for side, n in (("train", 16), ("val", 2), ("test", 2)) for name in ("Train", "blood Test")
    }
    rig.settle()
    assert rig.press("export", format="huggingface", split="80,10,10")["download"]
    archive = zipfile.ZipFile(io.BytesIO(rig.http().get("export").content))
    lines = list(map(json.loads, archive.read("test/metadata.jsonl").splitlines()))
    assert len(lines) == 4 and all(archive.read(f"test/{each['file_name']}") for each in lines)


def test_the_layouts_of_boxes(rig, tmp_path):
    rig.studio.project["label_config"] = boxes_config(["red", "green"])
    for task in rig.studio.tasks:
        rig.studio.annotate(task, result=boxes_result(scattered(task)))
    for form in ("coco", "yolo"):
        rig.run("export", 1, "-o", tmp_path / form, "--format", form, "--split", "80,10,10")
    settings, seen = yaml.safe_load((tmp_path / "yolo/data.yaml").read_text()), []
    for side in ("train", "val", "test"):
        coco = COCO(tmp_path / f"coco/annotations/instances_{side}.json")
        assert [each["name"] for each in coco.cats.values()] == ["red", "green"] and coco.anns
        for image in coco.imgs.values():
            assert (tmp_path / "coco/images" / side / image["file_name"]).is_file()
            assert (tmp_path / "yolo" / settings[side] / image["file_name"]).is_file()
            text = (tmp_path / "yolo/labels" / side / image["file_name"]).with_suffix(".txt").read_text()
            assert len(text.splitlines()) == len(scattered(image["id"]))
        seen += coco.imgs
    assert sorted(seen) == list(rig.studio.tasks)
    with pytest.raises(InputError, match="a file for each part"):
        rig.run("export", 1, "-o", tmp_path / "one.json", "--split", "80,20")


@pytest.mark.parametrize("text", ["80,10", "100,0", "0,50,50", "80,30,-10", "a,b", "", "nan,1", "70,10,10,10"])
def test_shares_that_will_not_do(rig, text):
    with pytest.raises(InputError, match="add up to 100"):
        rig.export("--split", text)


@pytest.mark.slow
def test_a_model_of_a_project_says_what_it_was_measured_on(rig, monkeypatch, tmp_path):
    small_students(monkeypatch, tmp_path)
    rig.studio.add_tasks(40)
    rig.label(range(1, 41))
    assert "not a random sample" in rig.run("train", 1, "-o", tmp_path / "first").stderr
    model = json.loads((tmp_path / "first/model.json").read_text())
    assert (model["classes"], model["accuracy"]["right"]["value"]) == (["red", "green", "blue", "grey"], 1)
    rig.run("sample", 1, "--size", 25)
    rig.label(rig.settle().batch)
    assert "They were a random sample" in rig.run("train", 1, "-o", tmp_path / "model").stderr
