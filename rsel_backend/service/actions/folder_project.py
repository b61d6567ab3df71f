"""Make a folder of images a project of the embedded Label Studio, without copying or changing it."""

import logging
import os
from collections.abc import Set
from contextlib import suppress
from pathlib import Path

from rsel_backend.encoders.embedding import Embedder
from rsel_backend.errors import InputError
from rsel_backend.formats.tables.metadata import TABLE_NAMES, read_metadata
from rsel_backend.kinds.kind import Kind
from rsel_backend.kinds.registry import kind_named, read_kind
from rsel_backend.media.folders import find_files, images_among, named_among
from rsel_backend.service.actions.folder_home import Home, Stamp, read_stamps
from rsel_backend.service.actions.folder_tasks import FolderTasks
from rsel_backend.service.state.store import Store
from rsel_backend.studio.client import StudioClient
from rsel_backend.studio.config_writing import with_classes
from rsel_backend.studio.label_config import NONE_OF_THESE
from rsel_backend.studio.project import Project, ProjectNotFound, read_project
from rsel_backend.text import count

logger = logging.getLogger(__name__)

# A file that keeps changing, such as a camera's latest frame, delays the others for at most this many scans.
MOST_WAITS = 12
NO_CLASSES = (
    "name at least two classes, as in --labels cat,dog,bird. Tags, boxes and masks need only one. "
    "If the images are in a folder for each class, give that with --import."
)


class FolderProject:
    def __init__(self, folder: Path, files: Path, kind: type[Kind] | None = None, tool: str | None = None) -> None:
        """With no `kind`, an existing project keeps its kind, and a new one is of classes. `tool` is for a new one."""
        self._tool = tool
        self._folder, self._wanted, self.kind = folder.resolve(), kind, kind or kind_named()
        self._home, self._files = Home.of(self._folder, files), self.kind.files
        self._warnings: list[str] = []  # Those about the metadata, which are not repeated at each change of the folder.
        # The folders of these homes are gone or empty, so one of them may have moved here.
        homes = [each for each in Home.all_in(files) if each.project_id]
        self._orphans = [each for each in homes if each.folder and not any(each.folder.glob("[!.]*"))]

    @property
    def may_exist(self) -> bool:
        return bool(self._home.project_id or self._orphans)

    def open(
        self, client: StudioClient, store: Store, embedder: Embedder, classes: list[str], images: list[str]
    ) -> int:
        """Create the project or find it again, add new classes and images, and return its id."""
        stamps = read_stamps(self._folder, images)
        project = self._find(client, self._home) or self._find_moved(client, store, embedder, stamps)
        if project:
            _add_classes(client, project, classes, self._wanted)
            if self._tool and f"<{self._tool}" not in project.label_config.lower():
                logger.warning("This folder's project keeps its tool, since --tool is only for a new one.")
            with suppress(InputError):  # Someone has edited the config.
                self._files = read_kind(project.label_config).files
        project = project or self._create(client, classes)
        self._home.link(self._folder)
        storages = client.get("api/storages/localfiles/", project=project.id)
        # A storage keeps its absolute path, so a data folder that has moved needs another.
        if os.path.normpath(self._home.path) not in (each["path"] for each in storages):
            # The storage is never synced: it only permits Label Studio to serve these files.
            storage = {"project": project.id, "path": str(self._home.path), "title": "Served for rsel up; do not sync"}
            client.post("api/storages/localfiles/", storage)
        self._tasks = FolderTasks(client, project, self._home, embedder, store)
        found = images_among(files := find_files(self._folder))
        # The caller has left out what it took for masks, and has said so, but it did not know which files are tasks.
        self._left_out: Set[str] = set(found).difference(images)
        stamps = read_stamps(self._folder, self._to_label(found))
        self._follow(stamps, tables := self._tables(files))
        self._followed = self._seen = stamps | tables
        self._n_waits = 0
        return project.id

    def rescan(self) -> None:
        """Scan the folder, and update the tasks once two scans agree, since files may still be arriving."""
        files = find_files(self._folder)
        if not (found := images_among(files)):  # The folder itself has moved, or its disk is not mounted.
            return
        images, tables = read_stamps(self._folder, self._to_label(found)), self._tables(files)
        stamps = images | tables
        self._n_waits = self._n_waits + 1 if stamps.keys() == self._seen.keys() and stamps != self._followed else 0
        if self._n_waits and (stamps == self._seen or self._n_waits > MOST_WAITS):
            self._follow(images, tables)
            self._followed, self._n_waits = stamps, 0
        self._seen = stamps

    def _to_label(self, images: list[str]) -> list[str]:
        """Leave out masks. A file that is a task stays one, since a wrong guess would delete that task."""
        if masks := self._files.label_images(self._folder, images):
            masks = masks - self._home.imported()
        if new := masks - self._left_out:
            logger.info("Took %s for masks, and not for images to label, such as %a", count(len(new), "file"), min(new))
        self._left_out = masks
        return [path for path in images if path not in masks]

    def _tables(self, files: list[str]) -> dict[str, Stamp]:
        return read_stamps(self._folder, named_among(files, TABLE_NAMES))

    def _follow(self, images: dict[str, Stamp], tables: dict[str, Stamp]) -> None:
        warnings: list[str] = []
        metadata = read_metadata(self._folder, list(tables), list(images), warnings.append)
        for each in (each for each in warnings if each not in self._warnings):
            logger.warning("%s", each)
        self._warnings = warnings
        self._tasks.follow(self._folder, images, metadata)

    def _find(self, client: StudioClient, home: Home) -> Project | None:
        """Find the home's project, and check that it is ours, since a new database gives out the same ids again."""
        if home.project_id is None:
            return None
        try:
            project = read_project(client, home.project_id)
        except ProjectNotFound:
            return None
        homes = [Path(each["path"]).name for each in client.get("api/storages/localfiles/", project=project.id)]
        return project if home.path.name in homes or (not homes and project.title == self._title) else None

    def _find_moved(
        self, client: StudioClient, store: Store, embedder: Embedder, stamps: dict[str, Stamp]
    ) -> Project | None:
        for home in self._orphans:
            project = self._find(client, home)
            if project and FolderTasks(client, project, home, embedder, store).match_folder(self._folder, stamps):
                message = "These are the images of project %d, which were in %s. Carrying on."
                logger.info(message, project.id, home.folder)
                self._home = home
                return project
        return None

    def _create(self, client: StudioClient, classes: list[str]) -> Project:
        gone = f"the project for {self._folder} was deleted, or Label Studio's database was lost or replaced"
        if len(classes) < self.kind.least_classes():
            restore = f"{gone}: restore the database, or give the classes with --labels to start afresh"
            raise InputError(restore if self._home.project_id else NO_CLASSES)
        if self._home.project_id:
            logger.warning("Starting afresh: %s.", gone)
        fields = {"title": self._title, "description": f"Made by rsel up ({self._home.path.name})"}
        made = client.post("api/projects/", fields | {"label_config": new_config(self.kind, self._tool, classes)})["id"]
        self._home.keep_project(made)
        # Label Studio repeats a request that found its database locked, and an earlier run may have been cut short.
        for other in client.get("api/projects/", title=self._title, page_size=100)["results"]:
            if other["id"] != made and other["description"] == fields["description"] and not other["task_number"]:
                client.delete(f"api/projects/{other['id']}/")
        return read_project(client, made)

    @property
    def _title(self) -> str:
        return self._folder.name[:50].strip() if len(self._folder.name) >= 3 else f"Folder {self._folder.name}"


def new_config(kind: type[Kind], tool: str | None, classes: list[str]) -> str:
    return kind.form_type.new_config_with(tool, classes) if tool else kind.form_type.new_config(classes)


def _add_classes(client: StudioClient, project: Project, classes: list[str], wanted: type[Kind] | None) -> None:
    """Add classes to the label config.

    One that we made also gets any missing hotkeys, and is made to require an answer.
    """
    try:
        before = read_kind(project.label_config)
    except InputError:
        if classes:
            raise
        return  # Someone has edited the config, and the worker reads it with the project's options.
    if wanted and wanted.name != before.name:
        raise InputError(
            f"this folder's project is one of {before.name}, not {wanted.name}: leave out --kind to go on with it, "
            f"or give another --data-dir for a second project, of {wanted.name}"
        )
    ours = any(choice.text == NONE_OF_THESE for choice in before.form.control.choices)
    config = with_classes(project.label_config, before.form.control.name, classes, ours=ours)
    if config != project.label_config:
        client.patch(f"api/projects/{project.id}/", {"label_config": config})
    if (listed := read_kind(config).classes) != before.classes:
        logger.info(
            "The classes are now %s. To remove one, open the project's Settings, then Labeling Interface.",
            ", ".join(listed),
        )
