"""Find the file that now holds each task's image."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple


class FileTask(NamedTuple):
    id: int
    path: str  # where its file last was
    content: str  # the digest of its image; empty if that is not known
    touched: bool  # it has an annotation or a skip
    later_copy: bool = False  # it was made for an image that already had a task


def match(tasks: Sequence[FileTask], files: Mapping[str, str]) -> dict[int, str]:
    """By task, its path. `files` gives each path's digest. A task that is left out has no file, or is a duplicate."""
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
        pair(paths, name_and_content)  # among identical files, one that has kept its name is the likeliest
        pair(paths, lambda _, content: content)
    return placed


def name_and_content(path: str, content: str) -> tuple[str, str]:
    return PurePosixPath(path).name, content


def _may_be_same(first: str, second: str) -> bool:
    return first == second or not (first and second)
