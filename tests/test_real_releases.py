"""A release of a folder in a real Label Studio, which is exported after Label Studio has been stopped."""

import csv
import hashlib
import json
import re

import pytest

from rsel_backend.studio.client import ignoring
from tests.support.data import photo_crops
from tests.support.migrated_studio import copy_studio, migrated_studio
from tests.support.processes import answers, background, free_port, project_status, rsel, wait_for
from tests.support.real_studio import CLASSES, RealStudio
from tests.support.releases import files_in

pytestmark = [pytest.mark.studio, pytest.mark.slow]


def test_a_release_outlasts_label_studio_and_changes_to_its_folder(tmp_path):
    copy_studio(migrated_studio(), home := tmp_path / "data" / "studio")
    login, log = json.loads((home / "login.json").read_text()), tmp_path / "up.log"
    (folder := tmp_path / "photos").mkdir()
    for number, (name, data) in enumerate(photo_crops(90)):
        (folder / f"{number}.{name}.jpg").write_bytes(data)
    originals = files_in(folder)
    options = ["--labels", ",".join(CLASSES), "--batch-size", 10, "--port", free_port(), "--backend-port", free_port()]
    with background(log, "up", folder, *options) as process:
        wait_for(lambda: process.poll() is not None or "Password" in log.read_text(), 600)
        url, project = re.search(r"Open (http\S+)/projects/(\d+)", log.read_text()).groups()
        studio = RealStudio(url, login["token"])

        def answer_one():
            with ignoring(404):  # The queue is empty for the moment.
                task = studio.next_task(project)
                choice = {"from_name": "label", "to_name": "image", "type": "choices"}
                studio.submit_result(task, [choice | {"value": {"choices": [task["data"]["path"].split(".")[-2]]}}])
            return project_status(int(project))["release"]

        rsel("finish", project, "--accuracy", 0.8, *studio.as_reviewer)
        assert wait_for(answer_one, 900, pause=0.5) == 1
        rsel("export", project, "--release", 1, "-o", tmp_path / "while running")
    assert not answers(url)
    renamed, overwritten, deleted = sorted(folder.iterdir())[:3]
    renamed.rename(folder / "renamed.jpg")
    overwritten.write_bytes(deleted.read_bytes())
    deleted.unlink()

    rsel("export", project, "--release", 1, "-o", tmp_path / "stopped")

    files = files_in(tmp_path / "stopped")
    assert files == files_in(tmp_path / "while running")
    lines = list(csv.DictReader(files["labels.csv"].decode().splitlines()))
    assert {line["path"]: files[line["file"]] for line in lines} == originals
    assert all(line["sha256"] == hashlib.sha256(files[line["file"]]).hexdigest() for line in lines)
    assert sum(line["label"] == line["path"].split(".")[-2] for line in lines) >= 0.8 * 90
    assert "accepted" in {line["origin"] for line in lines}
    assert "at least 80% of all its 90 labels are right" in rsel("releases", project).stdout
