"""Keep a project's tasks in line with its folder, as files come, go and move."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from rsel_backend.errors import UnreadableImage
from rsel_backend.media.cache import FeatureCache, digest
from rsel_backend.media.embedding import read_file
from rsel_backend.media.units import WHOLE_IMAGE
from rsel_backend.progress import tracked
from rsel_backend.service.actions.folder_home import Home
from rsel_backend.studio.bulk import TASKS_PER_ACTION, act, batches
from rsel_backend.studio.client import StudioClient
from rsel_backend.studio.project import Project
from rsel_backend.studio.tasks import list_tasks, unchanged_tasks
from rsel_backend.text import count

logger = logging.getLogger(__name__)

N_COMPARED = 20

Listed = dict[str, Any]


class FolderTasks:
    def __init__(self, client: StudioClient, project: Project, home: Home, cache: FeatureCache) -> None:
        self._client, self._project, self._home, self._cache = client, project, home, cache

    def are_of(self, folder: Path, images: list[str]) -> bool:
        """Whether the folder holds most of the project's images, by path, and by content where we know it."""
        tasks, paths = self._list(), set(images)
        same = [task for task in tasks if _path(task) in paths]
        known = ((task, content) for task in same if (content := self._content(task)) and not _is_preview(task))
        compared = [
            _digest(folder / _path(task)) == content
            for _, (task, content) in zip(range(N_COMPARED), known, strict=False)
        ]
        return len(same) > len(tasks) / 2 and sum(compared) >= len(compared) / 2

    def follow(self, folder: Path, images: list[str]) -> None:
        tasks, present, before = self._list(), set(images), self._home.imported()
        listed = set(map(_path, tasks))
        if n_deleted := len((before & present) - listed):
            logger.info(
                "Left out %s deleted in Label Studio. Rename a file to bring it back.", count(n_deleted, "image")
            )
        new = [image for image in images if image not in listed and image not in before and _servable(image)]
        moved = self._follow_moves(folder, [task for task in tasks if _path(task) not in present], new)
        for batch in batches("Importing images", [image for image in new if image not in moved]):
            self._client.post(f"api/projects/{self._project.id}/import", [{"data": self._data(each)} for each in batch])
        self._home.keep_imported(before | listed | set(new))
        self._drop(self._list() if new else tasks, present)

    def _drop(self, tasks: list[Listed], present: set[str]) -> None:
        """Those whose file is gone, or that a busy Label Studio imported twice. No annotation or draft is deleted."""
        first = {_path(task): task["id"] for task in sorted(tasks, key=lambda task: (_is_touched(task), -task["id"]))}
        idle = [task for task in tasks if not _is_touched(task)]
        unwanted = [task["id"] for task in idle if _path(task) not in present or first[_path(task)] != task["id"]]
        self._home.keep_imported(self._home.imported() & present)
        for batch in batches("Removing tasks", unwanted, TASKS_PER_ACTION):
            act(self._client, self._project.id, "delete_tasks", batch, filters=unchanged_tasks(0))
        if n_gone := sum(_path(task) not in present for task in idle):
            logger.info("Removed %s whose file was deleted or moved", count(n_gone, "unlabelled task"))
        if kept := [_path(task) for task in tasks if _is_touched(task) and _path(task) not in present]:
            logger.warning("Kept %s whose file is gone, such as %a", count(len(kept), "annotated task"), kept[0])

    def _follow_moves(self, folder: Path, orphans: list[Listed], new: list[str]) -> set[str]:
        """Point labelled tasks at their files' new paths, and return those."""
        sought = {content: task for task in orphans if _is_touched(task) and (content := self._content(task))}
        moved = set()
        for image in tracked("Looking for images that have moved", new if sought else [], shown=bool(sought and new)):
            if task := sought.pop(_digest(folder / image), None):
                self._client.patch(f"api/tasks/{task['id']}/", {"data": task["data"] | self._data(image)})
                moved.add(image)
        return moved

    def _list(self) -> list[Listed]:
        """Those that we imported. People may have uploaded others."""
        tasks = list_tasks(self._client, self._project.id, "id,data,total_annotations,cancelled_annotations")
        own = f"/data/local-files/?d={self._home.path.name}/"
        return [task for task in tasks if _path(task) and str(task["data"].get("image")).startswith(own)]

    def _data(self, image: str) -> dict[str, str]:
        return {"image": self._home.address(image), "path": image}

    def _content(self, task: Listed) -> bytes | None:
        return self._cache.content_at(WHOLE_IMAGE.address(self._project.key, task["data"]["image"]))


def _path(task: Listed) -> str:
    return str(task["data"].get("path", ""))


def _is_preview(task: Listed) -> bool:
    return task["data"]["image"].partition("?d=")[2].split("/")[1] == "previews"


def _is_touched(task: Listed) -> bool:
    return bool(task["total_annotations"] or task["cancelled_annotations"])


def _digest(file: Path) -> bytes:
    with suppress(UnreadableImage):
        return digest(read_file(file))
    return b""


def _servable(image: str) -> bool:
    if any("\udc80" <= character <= "\udcff" for character in image):
        logger.warning("Left out %a: Label Studio cannot serve a file whose name is not UTF-8. Rename it.", image)
        return False
    return True
