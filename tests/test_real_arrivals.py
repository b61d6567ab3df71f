"""Images that come while `rsel up` runs are noticed and pre-labelled, in a real Label Studio."""

import json
import re

import pytest

from rsel_backend.studio.embedded import document_root
from tests.support.data import photo_crops
from tests.support.processes import background, free_port, project_status, wait_for, wait_for_round
from tests.support.real_studio import CLASSES, RealStudio

pytestmark = [pytest.mark.studio, pytest.mark.slow]


def truth(task):
    return task["data"]["image"].split(".")[-2]


def test_from_the_folder_an_upload_and_a_source_storage(studio, tmp_path, monkeypatch):
    studio.copy_to(home := tmp_path / "data" / "studio")
    photos = [(f"{number}.{name}.jpg", data) for number, (name, data) in enumerate(photo_crops(30))]
    folder, bucket, log = tmp_path / "photos", document_root(home) / "bucket", tmp_path / "up.log"

    def put(where, files):
        where.mkdir(parents=True, exist_ok=True)
        for name, data in files:
            (where / name).write_bytes(data)

    put(folder, photos[:18])
    monkeypatch.setenv("RSEL_SYNC_MINUTES", "0.1")
    ports = "--port", free_port(), "--backend-port", free_port()
    with background(log, "up", folder, "--labels", ",".join(CLASSES), "--batch-size", 6, *ports) as process:
        wait_for(lambda: process.poll() is not None or "Password" in log.read_text(), 600)
        url, number = re.search(r"Open (\S+)/projects/(\d+)/data", log.read_text()).groups()
        up, project = RealStudio(url, json.loads((home / "login.json").read_text())["token"]), int(number)
        control = {"from_name": "label", "to_name": "image", "type": "choices"}
        for task in wait_for_round(project, 1)["batch"]:
            answer = control | {"value": {"choices": [truth(up.tasks(project)[task])]}}
            up.client.post(f"api/tasks/{task}/annotations/", {"result": [answer], "lead_time": 2})
        wait_for_round(project, 2)

        put(bucket, photos[18:21])
        storage = {"project": project, "path": str(bucket), "use_blob_urls": True}
        storage = up.client.post("api/storages/localfiles/", storage)
        up.client.post(f"api/storages/localfiles/{storage['id']}/sync", {})
        put(bucket, photos[21:24])
        put(folder, photos[24:27])
        up.upload(project, dict(photos[27:]))

        wait_for(lambda: project_status(project)["n_prelabelled"] == 24, pause=2)
        tasks, rows = up.tasks(project), up.current_rows(project)
        arrivals = sorted(tasks)[18:]
        assert len(arrivals) == 12
        assert all(rows[task]["result"][0]["value"]["choices"] == [truth(tasks[task])] for task in arrivals)

        up.client.delete(f"api/tasks/{next(task for task in tasks if 'bucket' in tasks[task]['data']['image'])}/")
        assert "bring back 1 deleted task" in wait_for(lambda: project_status(project)["storage"], pause=2)
        assert len(up.tasks(project)) == 29
