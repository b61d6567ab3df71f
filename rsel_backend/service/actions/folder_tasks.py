"""Keep a project's tasks in line with its folder. A task belongs to an image's content, wherever its file goes."""

import logging
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from rsel_backend.encoders.embedding import Embedder
from rsel_backend.encoders.units import WHOLE_IMAGE
from rsel_backend.errors import UnreadableImage
from rsel_backend.formats.tables.metadata import Metadata
from rsel_backend.media.decoding import DECODER_VERSION, decode_image
from rsel_backend.media.sources import read_file
from rsel_backend.media.thumbnails import SIDE, make_thumbnail
from rsel_backend.progress import tracked
from rsel_backend.service.actions.folder_home import FolderContents, Home, Stamp, file_digest, task_key
from rsel_backend.service.actions.served_files import original_address, served_address, served_file, with_checksum
from rsel_backend.service.state.prelabels import checksum
from rsel_backend.service.state.store import Store
from rsel_backend.studio.bulk import TASKS_PER_ACTION, act, batches
from rsel_backend.studio.client import StudioClient
from rsel_backend.studio.project import Project
from rsel_backend.studio.tasks import REPLACED_KEY, list_tasks, unchanged_tasks
from rsel_backend.text import count, plain

logger = logging.getLogger(__name__)

Listed = dict[str, Any]
_OUR_KEYS = ("image", "path", REPLACED_KEY)


class FileTask(NamedTuple):
    id: int
    path: str  # Where the task's file last was.
    content: str  # The digest of its image, or an empty string if that is not known.
    touched: bool  # It has an annotation or a skip.
    later_copy: bool = False  # It was made for an image that already had a task.


def match(tasks: Sequence[FileTask], files: Mapping[str, str]) -> dict[int, str]:
    """Find the path that now holds each task's image.

    `files` gives each path's digest. A task that is missing from the result has no file, or is a duplicate.
    """
    ranked = sorted(tasks, key=lambda task: (not task.touched, task.id))
    unmoved = [task for task in ranked if task.path in files and _may_be_same(task.content, files[task.path])]
    holders = {task.path: task for task in reversed(unmoved)}
    placed = {task.id: task.path for task in unmoved if task.touched or holders[task.path] is task}
    unmoved_ids = {task.id for task in unmoved}
    lost = [task for task in ranked if task.id not in unmoved_ids and task.content]

    def pair(paths: Sequence[str], key: Callable[[str, str], Hashable]) -> None:
        taken, free = {placed.get(task.id) for task in lost}, defaultdict[Hashable, deque[str]](deque)
        for path in (path for path in paths if path not in taken):
            free[key(path, files[path])].append(path)
        for task in lost:
            if task.id not in placed and (found := free[key(task.path, task.content)]):
                placed[task.id] = path = found.popleft()
                if path in holders:
                    del placed[holders[path].id]

    new = [path for path in files if path not in holders]
    # A file that is moved by copying it, and deleting the original later, has been given a second task meanwhile.
    spare = [path for path, task in holders.items() if task.later_copy and not task.touched]
    for paths in (new, spare):
        pair(paths, name_and_content)  # Among identical files, one that has kept its name is the likeliest.
        pair(paths, lambda _, content: content)
    return placed


def name_and_content(path: str, content: str) -> tuple[str, str]:
    return PurePosixPath(path).name, content


def _may_be_same(first: str, second: str) -> bool:
    return first == second or not (first and second)


class FolderTasks:
    def __init__(self, client: StudioClient, project: Project, home: Home, embedder: Embedder, store: Store) -> None:
        self._client, self._project, self._home, self._store = client, project, home, store
        self._cache, self._encoder = embedder.cache, embedder.encoder
        self._contents = FolderContents.load(home.contents_file)

    def match_folder(self, folder: Path, stamps: Mapping[str, Stamp]) -> bool:
        """Whether the folder holds most of the project's images, by content, or by path where we know no more."""
        files = self._contents.scan(folder, {path: stamp for path, stamp in stamps.items() if _is_utf8(path)})
        tasks, contents = self._list().values(), set(files.values())
        found = [content in contents if (content := self._content(task)) else _path(task) in files for task in tasks]
        return sum(found) > len(found) / 2

    def follow(self, folder: Path, stamps: Mapping[str, Stamp], metadata: Metadata) -> None:
        """Make the tasks match the folder and its metadata. If this is interrupted, the next call completes it."""
        earlier = {path: content for path, (_, content) in self._contents.files.items()}
        files = self._contents.scan(folder, {path: stamp for path, stamp in stamps.items() if _servable(path)})
        if not self._contents.tasks:
            self._restore_checksums()
        tasks = self._list()
        deleted = self._deleted(tasks, files, earlier)
        placed = self._place(tasks, files)
        # Until the end, a path counts as imported only if nothing here will take its task away.
        self._home.keep_imported(deleted | {path for task, path in placed.items() if _path(tasks[task]) == path})
        self._drop_lost({task: each for task, each in tasks.items() if task not in placed}, files)
        if self._contents.decoder != DECODER_VERSION:
            self._redraw(tasks, placed)
        moved = [task for task, path in placed.items() if _path(tasks[task]) != path or _is_replaced(tasks[task])]
        for task in tracked("Following files that have moved", moved, shown=bool(moved)):
            self._move(tasks[task], self._home.address(placed[task]), placed[task], _first_checksum(tasks[task]))
        if self._contents.decoder != DECODER_VERSION:
            self._contents.decoder = DECODER_VERSION
            self._contents.save(self._home.contents_file)
        new = sorted(files.keys() - deleted - set(placed.values()))
        for batch in batches("Importing images", new):
            own = ({"image": self._new_address(path, files[path]), "path": path} for path in batch)
            rows = [{"data": _with_metadata(data, metadata)} for data in own]
            self._client.post(f"api/projects/{self._project.id}/import", rows)
        self._home.keep_imported(set(files))
        if new:  # a busy Label Studio may have imported some twice
            tasks = self._list()
            self._delete(tasks, tasks.keys() - self._place(tasks, files).keys())
        if metadata and (moved or _undescribed(tasks, metadata)):
            self._describe(metadata)

    def _describe(self, metadata: Metadata) -> None:
        """The tasks are listed afresh, because a write replaces all of a task's data."""
        changed = _undescribed(self._list(), metadata)
        for task, data in tracked("Writing metadata to the tasks", changed, shown=bool(changed)):
            self._patch(task, data)

    def _redraw(self, tasks: Mapping[int, Listed], placed: Mapping[int, str]) -> None:
        """Make the previews again with the current decoder, so that annotators see the pixels that models get."""
        changed = []
        previewed = [task for task, path in placed.items() if self._home.needs_preview(path)]
        for task in tracked("Drawing previews again", previewed, shown=bool(previewed)):
            each, path = tasks[task], placed[task]
            earlier = file_digest(self._home.file(_address(each))) if _is_preview(each) else ""
            address = self._home.address(path)
            drawn = file_digest(self._home.file(address))
            if earlier and earlier != drawn and each["total_annotations"]:
                changed.append(path)
            if _path(each) != path or _is_replaced(each):
                continue  # it is about to be moved
            if served_file(address) != served_file(_address(each)):
                self._move(each, address, path, _first_checksum(each))
            elif drawn and self._fetched(_address(each)):
                self._cache.put({}, [(WHOLE_IMAGE.address(self._project.key, _address(each)), bytes.fromhex(drawn))])
        if changed:
            logger.warning(
                "The preview has changed for %s, such as %a, since the file is now decoded differently. The labels "
                "are kept, but were given on the earlier preview: check them.",
                count(len(changed), "annotated task"),
                changed[0],
            )

    def _restore_checksums(self) -> None:
        """Restore the checksums that audits stored, in a project from before contents were recorded.

        In such a project, moving a file changed its task's checksum, which voided the task's part in an audit.
        """
        ledger, stored = (book := self._store.audit_book(self._project)).ledger(), dict[int, int]()
        for frozen in map(book.frozen, ledger.audits):
            stored |= dict(zip(frozen.tasks, frozen.images, strict=True))
        for audit in ledger.audits:  # Samples and accepted labels override those, and a later audit an earlier one.
            stored |= {task: each.image for task, each in audit.sample.items()}
            stored |= {task: each.image for task, each in ledger.labels_of(audit).items()}
        for task, each in self._list().items() if stored else ():
            if task in stored and not _is_replaced(each) and stored[task] != _first_checksum(each):
                self._move(each, _address(each), _path(each), stored[task])

    def _deleted(self, tasks: Mapping[int, Listed], files: Mapping[str, str], earlier: Mapping[str, str]) -> set[str]:
        """Find the files whose task someone deleted. They are not imported again unless they are renamed."""
        imported = self._home.imported()
        deleted = imported - {_path(task) for task in tasks.values() if not _is_replaced(task)}
        gone = {name_and_content(path, earlier[path]) for path in deleted - files.keys() if earlier.get(path)}
        deleted |= {path for path in files.keys() - imported if name_and_content(path, files[path]) in gone}
        if deleted := deleted & files.keys():
            logger.info(
                "Left out %s deleted in Label Studio. Rename a file to bring it back.", count(len(deleted), "image")
            )
        return deleted

    def _place(self, tasks: Mapping[int, Listed], files: Mapping[str, str]) -> dict[int, str]:
        """Find each task's file, and record the content that each task is for."""
        record, contents = self._contents, self._contents_of(tasks, files)
        recorded = {record.tasks[_key(task)] for task in tasks.values() if _key(task) in record.tasks}
        fresh = {task for task, each in tasks.items() if _key(each) not in record.tasks and contents[task] in recorded}
        record.later_copies = (record.later_copies & tasks.keys()) | fresh
        found = [
            FileTask(task, _path(each), contents[task], _has_work(each), task in record.later_copies)
            for task, each in tasks.items()
        ]
        placed = match(found, files)
        free = files.keys() - set(placed.values())
        changed = {task.path: task.id for task in found if task.id not in placed and task.path in free}
        compared = tracked("Comparing changed files", list(changed), shown=bool(changed))
        if resaved := [path for path in compared if self._looks_the_same(tasks[changed[path]])]:
            logger.info(
                "Kept the labels of %s saved again with the same picture, such as %a",
                count(len(resaved), "file"),
                resaved[0],
            )
            placed |= {changed[path]: path for path in resaved}
            contents |= {changed[path]: files[path] for path in resaved}
        record.tasks = {_key(tasks[task]): content for task, content in contents.items() if content}
        record.save(self._home.contents_file)
        return placed

    def _contents_of(self, tasks: Mapping[int, Listed], files: Mapping[str, str]) -> dict[int, str]:
        """Return each task's digest. With no record, use the file at its path, or the one with the same preview."""
        contents = {task: self._content(each) or files.get(_path(each), "") for task, each in tasks.items()}
        if unknown := [task for task, content in contents.items() if not content and _is_preview(tasks[task])]:
            shown = {task: file_digest(self._home.file(_address(tasks[task]))) for task in unknown}
            new = sorted(files.keys() - set(map(_path, tasks.values())))
            by_preview = {file_digest(self._home.file(self._home.address(path))): files[path] for path in new}
            contents |= {task: by_preview.get(preview, "") for task, preview in shown.items() if preview}
        return contents

    def _content(self, task: Listed) -> str:
        fetched = None if _is_preview(task) or _key(task) in self._contents.tasks else self._fetched(_address(task))
        return fetched.hex() if fetched else self._contents.tasks.get(_key(task), "")

    def _looks_the_same(self, task: Listed) -> bool:
        """Compare a changed file by its thumbnail, since photo managers rewrite a file's tags and keep its pixels."""
        if (content := self._fetched(_address(task))) and (thumbnail := self._cache.thumbnail(content)):
            with suppress(UnreadableImage):
                data = read_file(self._home.file(self._home.address(_path(task))))
                return thumbnail == make_thumbnail(decode_image(data, max(self._encoder.side, SIDE)))
        return False

    def _drop_lost(self, lost: Mapping[int, Listed], files: Mapping[str, str]) -> None:
        """Delete tasks whose image is gone. A task with work on it stays, but stops showing a file that replaced it."""
        n_before = len(lost)
        if self._delete(lost, set(lost)):
            lost = {task: each for task, each in self._list().items() if task in lost}
        if n_removed := n_before - len(lost):
            logger.info("Removed %s whose file was deleted or replaced", count(n_removed, "task"))
        lost = {task: each for task, each in lost.items() if not _is_replaced(each)}
        if missing := [_path(task) for task in lost.values() if _path(task) not in files]:
            logger.warning("Kept %s whose file is gone, such as %a", count(len(missing), "annotated task"), missing[0])
        replaced = [each for each in lost.values() if files.get(_path(each), "") not in ("", self._content(each))]
        for task in tracked("Setting aside the tasks of replaced files", replaced, shown=bool(replaced)):
            nowhere = served_address(self._home.path.name, f"replaced/{_path(task)}")
            self._patch(task, task["data"] | {"image": nowhere, REPLACED_KEY: _first_checksum(task)})
        if replaced:
            logger.warning(
                "Set aside the labels of %s whose file now holds another image, such as %a. The new image needs a "
                "label of its own. Put the earlier file back, under any name, to use them again.",
                count(len(replaced), "task"),
                _path(replaced[0]),
            )

    def _delete(self, tasks: Mapping[int, Listed], unwanted: set[int]) -> bool:
        """Delete the unwanted tasks that have no annotation or draft. Return whether it tried to delete any."""
        idle = sorted(task for task in unwanted if not _has_work(tasks[task]))
        for batch in batches("Removing tasks", idle, TASKS_PER_ACTION):
            act(self._client, self._project.id, "delete_tasks", batch, filters=unchanged_tasks(0))
        return bool(idle)

    def _move(self, task: Listed, address: str, path: str, first_checksum: int) -> None:
        address = with_checksum(address, first_checksum)
        if content := self._fetched(_address(task)):  # Caching it under the new address saves a fetch.
            self._cache.put({}, [(WHOLE_IMAGE.address(self._project.key, address), content)])
        kept = {key: value for key, value in task["data"].items() if key != REPLACED_KEY}
        self._patch(task, kept | {"image": address, "path": path})

    def _new_address(self, path: str, content: str) -> str:
        """Choose an address that has never shown another image, since caches know a file by its address."""
        address = self._home.address(path)
        return with_checksum(address, checksum(address + content)) if self._fetched(address) else address

    def _patch(self, task: Listed, data: dict[str, Any]) -> None:
        self._client.patch(f"api/tasks/{task['id']}/", {"data": data})

    def _list(self) -> dict[int, Listed]:
        """List the tasks that we imported. People may have uploaded others."""
        tasks = list_tasks(self._client, self._project.id, "id,data,total_annotations,cancelled_annotations")
        own = served_address(self._home.path.name, "")
        return {task["id"]: task for task in tasks if _path(task) and _address(task).startswith(own)}

    def _fetched(self, address: str) -> bytes | None:
        """Return the digest of the file that the worker fetched from this address, if it has."""
        return self._cache.content_at(WHOLE_IMAGE.address(self._project.key, address))


def _undescribed(tasks: Mapping[int, Listed], metadata: Metadata) -> list[tuple[Listed, dict[str, Any]]]:
    """Return the tasks whose data is out of date, each with its new data."""
    shown = (task for task in tasks.values() if not _is_replaced(task))
    return [(task, data) for task in shown if (data := _with_metadata(task["data"], metadata)) != task["data"]]


def _with_metadata(data: Mapping[str, Any], metadata: Metadata) -> dict[str, Any]:
    """An empty cell removes its field. Fields that the table does not have stay, since people can add their own."""
    row = {f"{name}_2" if name in _OUR_KEYS else name: each for name, each in metadata.get(data["path"], {}).items()}
    spelt = set(map(plain, row))
    kept = {name: each for name, each in data.items() if name in _OUR_KEYS or plain(name) not in spelt}
    return kept | {name: each for name, each in row.items() if each}


def _path(task: Listed) -> str:
    return str(task["data"].get("path", ""))


def _address(task: Listed) -> str:
    return str(task["data"].get("image"))


def _first_checksum(task: Listed) -> int:
    return task["data"][REPLACED_KEY] if _is_replaced(task) else checksum(_address(task))


def _key(task: Listed) -> str:
    return task_key(task["id"], _first_checksum(task))


def _is_preview(task: Listed) -> bool:
    return original_address(_address(task)) != _address(task)


def _is_replaced(task: Listed) -> bool:
    return REPLACED_KEY in task["data"]


def _has_work(task: Listed) -> bool:
    return bool(task["total_annotations"] or task["cancelled_annotations"])


def _is_utf8(image: str) -> bool:
    return not any("\udc80" <= character <= "\udcff" for character in image)


def _servable(image: str) -> bool:
    if not _is_utf8(image):
        logger.warning("Left out %a: Label Studio cannot serve a file whose name is not UTF-8. Rename it.", image)
    return _is_utf8(image)
