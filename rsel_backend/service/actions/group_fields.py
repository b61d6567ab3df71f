"""Read the task fields that `--group-by` names, whose spelling can differ between imports."""

import posixpath
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence

from scipy.cluster.hierarchy import DisjointSet

from rsel_backend.errors import InputError
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.studio.tasks import list_tasks

FOLDER = "folder"
_NO_VALUE = {"", "-", "?", "nan", "na", "n/a", "#n/a", "<na>", "none", "null", "unknown"}


def field_values(context: ProjectContext, fields: Sequence[str], paths: Mapping[int, str]) -> dict[str, dict[int, str]]:
    """Return each field's value for each task. A task that has no value is absent."""
    listed = list_tasks(context.client, context.project.id, "id,data") if fields else ()
    data = {task["id"]: task["data"] for task in listed if task["id"] in paths}
    names, found = sorted({name for own in data.values() for name in own}), {}
    for field in fields:
        if keys := [name for name in names if _plain(name) == _plain(field)]:
            found[field] = _linked({task: [*_values([own.get(key) for key in keys])] for task, own in data.items()})
        elif field == FOLDER:
            # An upload has no folder. A local file with no slash in its path is in the top folder, which counts as one.
            found[field] = {
                task: posixpath.dirname(path)
                for task, path in paths.items()
                if "/" in path or "/data/local-files/" in context.tasks[task].image
            }
        else:
            raise InputError(f"no task has the field {field!r}: --group-by takes {', '.join(names[:20])} or {FOLDER}")
    return found


def _values(value: object) -> Iterator[str]:
    if isinstance(value, list):
        yield from (each for item in value for each in _values(item))
    elif value != {} and (text := _plain(str(value))) not in _NO_VALUE:
        yield text


def _plain(text: str) -> str:
    """Normalise a value, so that 7, "007" and 7.0 match. Joining two groups by mistake leaks nothing."""
    text = "".join(unicodedata.normalize("NFKC", text).casefold().split())
    return number[1] if (number := re.fullmatch(r"0*(\d{1,100})(\.0*)?", text)) else text


def _linked(values: Mapping[int, list[str]]) -> dict[int, str]:
    """Reduce each task's values to one. Values that occur together in any task count as the same."""
    sets = DisjointSet(each for own in values.values() for each in own)
    for own in values.values():
        for each in own[1:]:
            sets.merge(own[0], each)
    return {task: sets[own[0]] for task, own in values.items() if own}
