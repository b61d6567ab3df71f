"""Releases: when one is made, what it keeps, and that nothing later changes it."""

import csv
import hashlib
import io
import itertools
import json
import shutil

import pytest

from rsel_backend.errors import InputError, RselError
from rsel_backend.service.actions import release_images, releasing
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.loop.sync import Wake
from rsel_backend.service.state.audit_book import Overtaken
from rsel_backend.service.state.snapshot import Snapshot
from tests.support.boxed import boxes_config, boxes_result, scattered
from tests.support.data import swatch
from tests.support.folder_studio import serve_folder
from tests.support.real_studio import result, tags_config
from tests.support.releases import files_in, label_and_finish, next_release

_numbers = itertools.count()


class Killed(BaseException):
    pass


def fail(error):
    def raising(*_):
        raise error

    return raising


def exported(rig, name, *flags):
    """The files of an export to `name`, in a folder of its own."""
    (folder := rig.folder / f"export-{next(_numbers)}").mkdir()
    rig.said = rig.run("export", 1, "-o", folder / name, *flags).stderr
    return files_in(folder)


def images_of(files):
    return sorted(data for name, data in files.items() if not name.endswith((".csv", ".json")))


def test_a_release_gives_the_same_bytes_whatever_happens_later(rig, tmp_path):
    folder = serve_folder(rig, tmp_path / "photos", 40)
    rig.follow()
    release, originals = next_release(rig), sorted(files_in(folder).values())
    exports = [("a.csv",), ("a.jsonl",), ("set", "--split", "80,10,10"), ("set", "--format", "huggingface")]
    before = [exported(rig, *each, "--release", 1) for each in exports]
    rows = list(csv.DictReader(io.StringIO(before[0]["a.csv"].decode())))
    assert all(row["sha256"] == hashlib.sha256((folder / row["path"]).read_bytes()).hexdigest() for row in rows)
    assert images_of(before[2]) == originals
    assert all(
        f"set/{row['split']}/{row['label']}/{row['task']}-{row['path'][2:-4]}" in "".join(before[2]) for row in rows
    )
    assert (release.record.splits, release.record.accuracy) == ({"train": 32, "val": 4, "test": 4}, 0.8)

    (folder / "a").rename(folder / "c")
    (folder / "b/red 20.png").unlink()
    (folder / "b/red 24.png").write_bytes(swatch("blue", 99))
    rig.follow()
    rig.studio.edit(1, "red" if rig.studio.truth(1) != "red" else "blue")
    rig.studio.delete_task(2)
    rig.studio.people[0]["email"] = "renamed@example.com"
    rig.studio.set_classes(["red", "purple"])
    rig.studio.down = True
    shutil.rmtree(folder)
    assert [exported(rig, *each, "--release", 1) for each in exports] == before

    # The folder of releases is enough by itself.
    shutil.copytree(rig.settings.data_dir / "releases", tmp_path / "elsewhere" / "releases")
    assert exported(rig, *exports[2], "--release", 1, "--data-dir", tmp_path / "elsewhere") == before[2]


@pytest.mark.parametrize("kind", ["tags", "boxes"])
def test_a_release_is_written_as_the_live_project_was(rig, kind):
    names = ["red", "green"]
    rig.studio.project["label_config"] = tags_config(names) if kind == "tags" else boxes_config(names)
    answers = {"tags": lambda task: result(*names[: task % 3]), "boxes": lambda task: boxes_result(scattered(task))}
    next_release(rig, lambda task: rig.studio.annotate(task, result=answers[kind](task)))
    split = "--split", "80,10,10"
    exports = [("a.jsonl", *split)]
    if kind == "boxes":
        exports += [("a.json",), ("set", "--format", "coco", *split), ("set", "--format", "yolo", *split)]
    live = [exported(rig, *each) for each in exports]
    rig.studio.down = True
    for flags, files in zip(exports, live, strict=True):
        released = exported(rig, *flags, "--release", 1)
        assert released.keys() == files.keys()
        for name in files:
            if name.endswith(".jsonl"):
                rows = [json.loads(line) for line in released[name].splitlines()]
                assert [row | {"sha256": 0} for row in rows] == [
                    json.loads(line) | {"sha256": 0} for line in files[name].splitlines()
                ]
            elif not name.endswith("certificate.json"):
                assert released[name] == files[name], name


def test_beyond_the_limit_files_are_linked_and_a_lost_one_is_refused(rig, tmp_path, monkeypatch):
    monkeypatch.setattr(release_images, "MOST_OF_FREE_SPACE", 0)
    folder = serve_folder(rig, tmp_path / "photos", 40)
    rig.follow()
    release, originals = next_release(rig), sorted(files_in(folder).values())
    assert "40 images by a hard link" in release.record.notes[0]
    assert {each.stat().st_nlink for each in folder.glob("*/*")} == {2} and not (
        release.folder.parent / "copies"
    ).exists()

    rig.studio.down = True
    (folder / "a").rename(folder / "c")
    (folder / "b/red 20.png").unlink()
    assert images_of(exported(rig, "set", "--release", 1)) == originals

    earlier = (folder / "b/red 24.png").read_bytes()
    (folder / "b/red 24.png").write_bytes(swatch("blue", 99))
    with pytest.raises(RselError, match="1 image of release 1 could not be found as released, so nothing was written"):
        rig.run("export", 1, "--release", 1, "-o", tmp_path / "set")
    assert not (tmp_path / "set").exists()
    others = images_of(exported(rig, "set", "--release", 1, "--skip-missing"))
    assert sorted([*others, earlier]) == originals and "b/red 24.png: its file has changed or gone" in rig.said
    (folder / "found again.png").write_bytes(earlier)
    assert images_of(exported(rig, "set", "--release", 1)) == originals


def test_images_that_are_not_kept_come_from_label_studio_and_are_checked(rig, monkeypatch):
    monkeypatch.setenv("RSEL_RELEASE_MEGABYTES", "0")
    rig.settings = rig.settings.model_copy(update={"release_megabytes": 0})
    rig.restart()
    rig.worker.setup(1, None)
    assert "no copy of 40 images" in next_release(rig).record.notes[0]
    assert images_of(exported(rig, "set", "--release", 1)) == sorted(rig.studio.files.values())
    rig.studio.files["/data/upload/1/3.png"] = swatch("blue", 99)
    with pytest.raises(RselError, match="1 image of release 1"):
        exported(rig, "set", "--release", 1)
    rig.studio.down = True
    with pytest.raises(RselError, match="40 images of release 1"):
        exported(rig, "set", "--release", 1)


def test_later_changes_belong_to_the_next_release(rig, tmp_path):
    folder = serve_folder(rig, tmp_path / "photos", 40)
    rig.follow()
    first = next_release(rig)
    tasks = {each.path: each.task for each in first.snapshot.entries}
    (folder / "a/red 4.png").rename(folder / "b/red renamed.png")
    (folder / "a/red 8.png").unlink()
    (folder / "red new.png").write_bytes(swatch("red", 99))
    rig.studio.edit(tasks["a/red 12.png"], "blue")
    rig.follow()
    assert rig.store.releases(rig.project()).numbers() == [1]

    second = next_release(rig)

    rig.studio.down = True
    found = json.loads(rig.run("diff", 1, 1, 2, "--json").stdout)
    assert [[each["path"] for each in found[name]] for name in ("added", "removed")] == [
        ["red new.png"],
        ["a/red 8.png"],
    ]
    assert [(each["before"]["label"], each["after"]["label"]) for each in found["relabelled"]] == [("red", "blue")]
    assert [(each["before"]["path"], each["after"]["path"]) for each in found["renamed"]] == [
        ("a/red 4.png", "b/red renamed.png")
    ]
    assert (found["moved"], found["modified"], found["n_unchanged"]) == ([], [], 37)
    assert "a/red 12.png: red -> blue" in rig.run("diff", 1).stdout
    # The proof allowed a fifth of 41 labels to be wrong, and they may all be among the 40 that are left.
    assert (second.record.accuracy, "a/red 8.png" in second.record.notes[0]) == (0.795, True)
    assert [each["number"] for each in json.loads(rig.run("releases", 1, "--json").stdout)["releases"]] == [1, 2]
    assert "Last release  2" in rig.run("status").stdout
    (second.folder / "release.json").write_text("{")
    assert rig.export("--release", 1).keys() == first.labels.keys()


def test_the_split_of_later_releases_can_be_set(rig):
    for task, each in rig.studio.tasks.items():
        each["data"]["patient"] = task // 4
    first = next_release(rig)
    with pytest.raises(InputError, match="no task has the field 'ward'"):
        rig.run("releases", 1, "--split", "80,10,10", "--group-by", "ward")
    rig.run("releases", 1, "--split", "80,10,10", "--group-by", "patient")

    second = next_release(rig)

    assert len({(each.task // 4, each.split) for each in second.snapshot.entries}) == 11
    moved = json.loads(rig.run("diff", 1, "--json").stdout)["moved"]
    assert {each["after"]["split"] for each in moved} == {"train"}
    assert {int(task): line["split"] for task, line in rig.export("--release", 1).items()} == {
        each.task: each.split for each in first.snapshot.entries
    }


def test_a_release_takes_the_split_of_earlier_exports_and_leaves_later_ones_free(rig):
    rig.label(range(1, 21))
    earlier = {task: line["split"] for task, line in rig.export("--split", "80,10,10").items()}
    release = next_release(rig)
    assert earlier.items() <= {each.task: each.split for each in release.snapshot.entries}.items()
    assert rig.store.splits(rig.project(), release.record.rule.key).keys() == earlier.keys()


def test_a_failure_or_a_kill_leaves_the_release_due(rig, monkeypatch):
    book = rig.store.releases(rig.project())
    with monkeypatch.context() as patched:
        patched.setattr(Snapshot, "save", fail(OSError(28, "No space left on device")))
        assert (label_and_finish(rig).error, book.numbers()) == (None, [])
        assert rig.get("releases")["error"] == "The release is not made yet: No space left on device"
        patched.setattr(Snapshot, "save", fail(Killed()))
        patched.setattr(shutil, "rmtree", lambda *_, **__: None)
        with pytest.raises(Killed):
            rig.run("releases", 1)
    assert len(list(book.folder.glob(".partial-*"))) == 1

    rig.settle(after=61)
    record = (book.folder / "1/release.json").read_bytes()
    rig.restart()
    rig.settle()
    rig.run("releases", 1)
    assert sorted(each.name for each in book.folder.iterdir()) == ["1", "copies"]
    assert ((book.folder / "1/release.json").read_bytes(), rig.get("releases")["error"]) == (record, None)


def test_labels_that_are_taken_back_meanwhile_are_not_released(rig):
    book = rig.store.releases(rig.project())
    with book.adding(1):
        label_and_finish(rig)
    context = ProjectContext(rig.settings, rig.new_client(), 1)
    context.book.undo(context.ledger)
    with pytest.raises(Overtaken):
        releasing.make_due_release(context)
    rig.settle(Wake.EVERYTHING, after=61)
    assert book.numbers() == []


def test_bad_requests_say_what_to_change(rig):
    rig.settle()
    assert "no release yet" in rig.run("releases", 1).stdout
    release, export = next_release(rig), ("export", 1, "-o", rig.folder / "a.csv")
    for arguments, message in [
        (("releases", 7), "knows no project 7"),
        (("diff", 1), "has 1 release, and a diff takes two"),
        (("diff", 1, 1, 2), "no release 2: the last is 1"),
        ((*export, "--release", 0), "no release 0"),
        ((*export, "--release", 1, "--prelabels"), "leave out --prelabels"),
        ((*export, "--release", 1, "--split", "50,50"), "its split is 80,10,10"),
        ((*export, "--release", 1, "--format", "coco"), "COCO holds boxes"),
        (("train", 1, "--release", 1, "--best"), "leave out --best"),
    ]:
        with pytest.raises(InputError, match=message):
            rig.run(*arguments)
    (file := release.folder / "snapshot.jsonl.gz").write_bytes(file.read_bytes()[:-20])
    with pytest.raises(RselError, match=r"snapshot\.jsonl\.gz .* restore it from a backup"):
        rig.run(*export, "--release", 1)
    assert not (rig.folder / "a.csv").exists()
