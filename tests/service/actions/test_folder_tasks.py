"""A folder's files are renamed, moved and overwritten, under the real worker and on a fake Label Studio."""

import io
import json
import os
import shutil

import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from rsel_backend.media.folders import find_images
from rsel_backend.service.actions.folder_home import Home, read_stamps
from rsel_backend.service.actions.folder_project import FolderProject
from rsel_backend.service.actions.folder_tasks import FileTask, match
from rsel_backend.service.loop.sync import Wake
from tests.support.data import swatch
from tests.support.fake_studio import _now
from tests.support.folder_studio import serve_folder
from tests.support.rig import AS_REVIEWER


@pytest.fixture
def folder(rig, tmp_path):
    """120 images in the subfolders a and b, with one labelled batch."""
    folder = serve_folder(rig, tmp_path / "photos", 120)
    rig.label(rig.follow().batch)
    return folder


def finish(rig, *flags):
    rig.set_options(batch_size=10)
    rig.run("finish", 1, "--accuracy", 0.8, *AS_REVIEWER, *flags)
    assert rig.work().n_accepted > 50


def exported(rig, *flags):
    """All but where the files are."""
    lines = {task: line | {"image": "", "path": ""} for task, line in rig.export(*flags).items()}
    return lines, rig.certificate | {"exported_at": ""}


def paths(rig):
    return {each["data"]["path"]: task for task, each in rig.studio.tasks.items()}


@pytest.mark.slow
@pytest.mark.parametrize("written", ["--write", "--no-write"])
def test_a_finished_set_survives_any_renaming(rig, folder, written):
    finish(rig, written)
    before, first = exported(rig, "--split", "80,10,10"), paths(rig)
    assert len(before[0]) == 120

    (folder / "a").rename(folder / "é & #c")
    assert rig.follow().n_embedded == 120
    assert exported(rig, "--split", "80,10,10") == before
    assert {line["path"]: task for task, line in rig.export().items()} == {
        path.replace("a/", "é & #c/"): task for path, task in first.items()
    }

    rig.restart()
    one, other = folder / "b" / "red 60.png", folder / "b" / "green 61.png"
    for source, target in ((one, folder / "spare"), (other, one), (folder / "spare", other)):
        source.rename(target)
    shutil.copytree(folder / "é & #c", folder / "a")
    rig.follow()
    shutil.rmtree(folder / "é & #c")
    status = rig.follow()
    assert exported(rig, "--split", "80,10,10") == before
    assert paths(rig) == first | {"b/red 60.png": first["b/green 61.png"], "b/green 61.png": first["b/red 60.png"]}
    assert (status.failures, rig.get("summary")["advice"]["headline"]) == ([], "Done")


def test_suggestions_and_an_open_audit_survive_a_rename(rig, folder, tmp_path):
    rows = [f"{path},{rig.studio.truth(task)}" for path, task in paths(rig).items()]
    (given := tmp_path / "given.csv").write_text("\n".join(["path,label", *rows]))
    rig.run("import", 1, given, "--as", "suggestions", "--yes")
    rig.settle(Wake.CHANGES)
    sample, suggested = rig.audit(40), rig.worker.loop(1).sync.latest.suggestions
    rig.agree(sample[:20])
    (folder / "b").rename(folder / "c")
    assert rig.follow().n_to_audit == 20
    assert rig.worker.loop(1).sync.latest.suggestions == suggested != {}
    rig.agree(sample[20:])
    rig.run("accept", 1, "--yes", "--precision", 0.9)
    assert len(rig.export()) == 120


@pytest.mark.slow
def test_a_file_with_another_image_loses_its_label_until_it_is_put_back(rig, folder, caplog):
    finish(rig)
    lines, before = rig.export(), exported(rig)
    chosen = [
        next(line for line in lines.values() if line["origin"] == origin and line["path"].endswith(suffix))
        for origin in ("person", "accepted")
        for suffix in ("png", "tif")
    ]
    files = {folder / line["path"]: (folder / line["path"]).read_bytes() for line in chosen}
    for number, file in enumerate(files):
        status = file.stat()
        Image.open(io.BytesIO(swatch("grey", 500 + number))).save(file)
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    status = rig.follow()
    assert "Set aside the labels of 4 tasks" in caplog.text
    assert (status.n_tasks, status.failures, len(rig.studio.stream())) == (120, [], 4)
    assert {rig.studio.prelabels()[task] for task in rig.studio.stream()} == {"grey"}
    assert rig.export().keys() == lines.keys() - {int(line["task"]) for line in chosen}
    assert "4 tasks whose file now holds another image" in rig.said
    assert rig.get("summary")["advice"]["headline"] != "Done"

    for file, data in files.items():
        file.write_bytes(data)
    rig.follow()
    assert (exported(rig), len(rig.studio.tasks)) == (before, 120)


def test_new_metadata_is_not_a_new_image_and_a_deleted_task_stays_deleted(rig, folder):
    tagged, deleted = "a/green 1.png", "b/green 61.png"
    rig.studio.annotate(task := paths(rig)[tagged])
    rig.studio.delete_task(paths(rig)[deleted])
    (info := PngInfo()).add_text("Rating", "5")
    Image.open(folder / tagged).save(folder / tagged, pnginfo=info)
    (folder / "b").rename(folder / "c")
    rig.follow()
    assert (rig.export()[task]["path"], len(rig.studio.tasks)) == (tagged, 119)
    (folder / "c" / "green 61.png").rename(folder / "c" / "green again.png")
    assert rig.follow().n_tasks == 120


@pytest.mark.slow
def test_a_project_with_no_record_of_contents_is_followed_and_gets_dropped_labels_back(rig, folder):
    finish(rig)
    before = exported(rig)
    # This is how a release that went by addresses followed a rename.
    (folder / "a").rename(folder / "c")
    for task in rig.studio.tasks.values():
        if (path := task["data"]["path"].replace("a/", "c/")).startswith("c/"):
            task.update(data={"image": rig.home.address(path), "path": path}, updated_at=_now())
    rig.home.contents_file.unlink()
    rig.settle(Wake.EVERYTHING)
    assert len(rig.export()) < 120

    (folder / "b").rename(folder / "d")
    assert rig.folder_tasks().match_folder(folder, read_stamps(folder, find_images(folder)))
    rig.follow()
    assert exported(rig) == before


def test_identical_files_keep_their_own_tasks():
    tasks = [FileTask(1, "a/y", "same", False), FileTask(2, "a/x", "same", False), FileTask(3, "z", "same", False)]
    assert match(tasks, dict.fromkeys(["b/x", "b/y", "z"], "same")) == {1: "b/y", 2: "b/x", 3: "z"}
    assert match(tasks, {"z": "same"}) == {3: "z"}
    assert match(tasks, {"z": ""}) == {3: "z"}  # a file that cannot be read just now


@pytest.mark.parametrize("form", ["TIFF", "JPEG2000", "PPM", "TGA", "JPEG", "PNG", "WEBP", "GIF", "BMP", "AVIF", "ICO"])
def test_a_file_gets_a_preview_by_what_it_holds(tmp_path, form):
    (folder := tmp_path / "photos").mkdir()
    Image.new("RGB", (16, 16), "red").save(folder / "a.jpg", form)
    (home := Home.of(folder, tmp_path / "files")).link(folder)
    with Image.open(home.file(home.address("a.jpg"))) as shown:
        assert shown.format == ("JPEG" if form in ("TIFF", "JPEG2000", "PPM", "TGA") else form)


def test_an_earlier_decoders_previews_are_drawn_again(rig, folder, monkeypatch, caplog):
    Image.open(io.BytesIO(swatch("red", 900))).save(folder / "red 900.jpg", "TIFF")
    with monkeypatch.context() as earlier:
        earlier.setattr("rsel_backend.service.actions.folder_home.is_for_browsers", lambda head: True)
        rig.follow()
    misnamed, labelled = paths(rig)["red 900.jpg"], paths(rig)["a/red 0.tif"]
    for task in misnamed, labelled:
        if not rig.studio.tasks[task]["annotations"]:
            rig.studio.annotate(task)
    rig.settle(Wake.EVERYTHING)
    before, preview = exported(rig), rig.home.file(rig.studio.tasks[labelled]["data"]["image"])
    right = preview.read_bytes()
    Image.new("RGB", (6, 6)).save(preview)
    record = json.loads(rig.home.contents_file.read_bytes())
    rig.home.contents_file.write_text(json.dumps({key: record[key] for key in record.keys() - {"decoder"}}))

    assert rig.follow().failures == []
    assert preview.read_bytes() == right
    assert "1 annotated task" in caplog.text and "a/red 0.tif" in caplog.text
    assert rig.home.file(rig.studio.tasks[misnamed]["data"]["image"]).read_bytes().startswith(b"\xff\xd8")
    assert exported(rig) == before

    drawn_at = preview.stat().st_mtime_ns
    rig.follow()
    assert preview.stat().st_mtime_ns == drawn_at


def test_images_are_served_again_once_the_data_folder_has_moved(rig, tmp_path, monkeypatch):
    folder = serve_folder(rig, tmp_path / "photos", 2)
    answer, storages = rig.studio._answer, [{"path": f"/earlier/studio/files/{rig.home.path.name}"}]

    def with_storages(method, path, query, body):
        if "localfiles" not in path:
            return answer(method, path, query, body)
        storages.extend([body] if method == "POST" else [])
        return storages

    monkeypatch.setattr(rig.studio, "_answer", with_storages)
    for _ in range(2):
        project = FolderProject(folder, rig.studio.root)
        project.open(rig.new_client(), rig.store, rig.worker.resources.embedder, [], find_images(folder))
    assert [each["path"] for each in storages[1:]] == [str(rig.home.path)]
