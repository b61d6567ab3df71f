"""Make a folder of images a project of the embedded Label Studio, without copying or changing it."""

import hashlib
import logging
import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from rsel_backend.errors import InputError, UnreadableImage
from rsel_backend.files import atomic, write_bytes
from rsel_backend.kinds.registry import read_kind
from rsel_backend.media.decoding import decode_image
from rsel_backend.media.embedding import read_file
from rsel_backend.media.folders import BROWSER_SUFFIXES
from rsel_backend.progress import Bar
from rsel_backend.studio.client import StudioClient
from rsel_backend.studio.label_config import write_config
from rsel_backend.studio.project import Project, ProjectNotFound, read_project
from rsel_backend.studio.tasks import list_tasks

logger = logging.getLogger(__name__)

IMPORT_SIZE = 5_000
PREVIEW_SIDE = 2_048
_SERVED = re.compile(r"(?P<home>/data/local-files/\?d=[0-9a-f]{12})/(images/(?P<file>.+)|previews/(?P<shown>.+)\.jpg)")


class FolderProject:
    """Under Label Studio's `files`, each folder has a home that holds a link to it and its previews."""

    def __init__(self, folder: Path, files: Path) -> None:
        self._folder = folder.resolve()
        self._home = files / hashlib.sha256(os.fsencode(self._folder)).hexdigest()[:12]
        self._record = files.parent / f"project-{self._home.name}.txt"

    @property
    def exists(self) -> bool:
        return self._record.exists() and self._record.stat().st_size > 0

    def open(self, client: StudioClient, classes: list[str], images: list[str]) -> int:
        """Create the project or find it again, add new classes and images, and return its id."""
        project_id = self._find(client, classes) or self._create(client, classes)
        if not client.get("api/storages/localfiles/", project=project_id):
            self._home.mkdir(exist_ok=True)
            (self._home / "images").unlink(missing_ok=True)
            (self._home / "images").symlink_to(self._folder, target_is_directory=True)
            # The storage is never synced: it only permits Label Studio to serve these files.
            storage = {"project": project_id, "path": str(self._home), "title": "Served for rsel up; do not sync"}
            client.post("api/storages/localfiles/", storage)
        imported = {task["data"].get("path") for task in list_tasks(client, project_id, "id,data")}
        new = [image for image in images if image not in imported and _servable(image)]
        with Bar("Importing images") as bar:
            for start in range(0, len(new), IMPORT_SIZE):
                bar.update(start, len(new))
                tasks = [
                    {"data": {"image": self._url(image), "path": image}} for image in new[start : start + IMPORT_SIZE]
                ]
                client.post(f"api/projects/{project_id}/import", tasks)
                bar.update(start + len(tasks), len(new))
        return project_id

    def _find(self, client: StudioClient, classes: list[str]) -> int | None:
        if not self.exists:
            return None
        try:
            project = read_project(client, int(self._record.read_text()))
        except ProjectNotFound:
            return None
        if not self._is_ours(client, project):
            return None
        control = read_kind(project.label_config).control.name if classes else ""
        if classes and (config := write_config(classes, project.label_config, control)) != project.label_config:
            client.patch(f"api/projects/{project.id}/", {"label_config": config})
            logger.info(
                "The classes are now %s. To remove one, open the project's Settings, then Labeling Interface.",
                ", ".join(read_kind(config).classes),
            )
        return project.id

    def _is_ours(self, client: StudioClient, project: Project) -> bool:
        """After a database is lost, its ids are given out again, perhaps to another folder's project."""
        homes = [Path(each["path"]).name for each in client.get("api/storages/localfiles/", project=project.id)]
        return self._home.name in homes or (not homes and project.title == self._title)

    def _create(self, client: StudioClient, classes: list[str]) -> int:
        gone = f"the project for {self._folder} was deleted, or Label Studio's database was lost or replaced"
        if not classes:
            raise InputError(f"{gone}: restore the database, or give the classes with --labels to start afresh")
        if self.exists:
            logger.warning("Starting afresh: %s.", gone)
        project_id = int(
            client.post("api/projects/", {"title": self._title, "label_config": write_config(classes)})["id"]
        )
        write_bytes(self._record, str(project_id).encode())
        return project_id

    @property
    def _title(self) -> str:
        return self._folder.name[:50].strip() if len(self._folder.name) >= 3 else f"Folder {self._folder.name}"

    def _url(self, image: str) -> str:
        served = f"images/{image}"
        if Path(image).suffix.lower() not in BROWSER_SUFFIXES:
            # Annotators see a preview. A file that cannot be decoded goes in as it is, for the worker to report.
            with suppress(UnreadableImage):
                pixels = decode_image(read_file(self._folder / image), PREVIEW_SIDE)
                pixels.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
                served = f"previews/{image}.jpg"
                (self._home / served).parent.mkdir(parents=True, exist_ok=True)
                with atomic(self._home / served, durable=False) as partial:
                    pixels.save(partial, quality=92)
        return f"/data/local-files/?d={quote(f'{self._home.name}/{served}')}"


def original_address(image: str) -> str:
    """The file's own address, where a task of ours shows a preview of it."""
    served = _SERVED.fullmatch(image)
    return f"{served['home']}/images/{served['shown']}" if served and served["shown"] else image


def image_path(image: str) -> str:
    """An image's path within its folder, or failing that the name at the end of its address."""
    if served := _SERVED.fullmatch(image):
        return unquote(served["file"] or served["shown"])
    if "/data/local-files/?d=" in image:
        return unquote(image.partition("?d=")[2])
    return "" if image[:5].lower() == "data:" else unquote(image.partition("?")[0].rpartition("/")[2])


def _servable(image: str) -> bool:
    if any("\udc80" <= character <= "\udcff" for character in image):
        logger.warning("Left out %a: Label Studio cannot serve a file whose name is not UTF-8. Rename it.", image)
        return False
    return True
