"""A folder as `rsel up` serves it, on a fake Label Studio."""

import io
import os
import re

import httpx
from PIL import Image

from rsel_backend.formats.tables.metadata import TABLE_NAMES, read_metadata
from rsel_backend.media.folders import find_files, find_images, named_among
from rsel_backend.service.actions.folder_home import Home, read_stamps
from rsel_backend.service.actions.folder_tasks import FolderTasks
from rsel_backend.service.loop.sync import Wake
from rsel_backend.studio.embedded import document_root
from tests.support.data import COLOURS, swatch
from tests.support.fake_studio import FakeStudio, _now


class FolderStudio(FakeStudio):
    """It imports and edits tasks, and serves local files. A file's name begins with its class."""

    def __init__(self, files):
        super().__init__(n_tasks=0)
        self.root, self.project["label_config"] = files, self.project["label_config"].replace("$photo", "$image")

    def truth(self, task):
        return self.tasks[task]["data"]["path"].rpartition("/")[2].partition(" ")[0]

    def __call__(self, request):
        if self.down or request.url.path != "/data/local-files/":
            return super().__call__(request)
        file = self.root / os.path.normpath(request.url.params["d"])
        return httpx.Response(200, content=file.read_bytes()) if file.exists() else httpx.Response(404)

    def _answer(self, method, path, query, body):
        if (method, path) == ("POST", "/api/projects/1/import"):
            for row in body:
                self.add_tasks(1)
                self.tasks[max(self.tasks)].update(row)
            return {}
        if method == "PATCH" and (found := re.fullmatch(r"/api/tasks/(\d+)/", path)):
            self.tasks[int(found[1])].update(body, updated_at=_now())
            return {}
        return super()._answer(method, path, query, body)


def serve_folder(rig, folder, n_images):
    """Fill the subfolders a and b. A few images need a preview. `rig.follow()` is then a look by `rsel up`."""
    for number in range(n_images):
        colour = list(COLOURS)[number % 4]
        file = folder / "ab"[2 * number // n_images] / f"{colour} {number}.{'tif' if number % 7 == 0 else 'png'}"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.open(io.BytesIO(swatch(colour, number))).save(file)
    files = document_root(rig.settings.studio_dir)
    rig.studio, rig.home = FolderStudio(files), Home.of(folder, files)
    rig.home.link(folder)
    rig.home.keep_project(1)

    def tasks():
        return FolderTasks(rig.new_client(), rig.project(), rig.home, rig.worker.resources.embedder, rig.store)

    def follow():
        images, rig.warnings = find_images(folder), []
        metadata = read_metadata(folder, named_among(find_files(folder), TABLE_NAMES), images, rig.warnings.append)
        tasks().follow(folder, read_stamps(folder, images), metadata)
        return rig.settle(Wake.EVERYTHING)

    rig.follow, rig.folder_tasks = follow, tasks
    return folder
