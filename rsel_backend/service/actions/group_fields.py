"""Read the task fields that `--group-by` names. Joining two groups by mistake leaks nothing, so doubt joins them."""

from collections.abc import Iterator, Mapping, Sequence

from scipy.cluster.hierarchy import DisjointSet

from rsel_backend.service.actions.fields import FOLDER, Tasks, all_values_of, field_named, values_of
from rsel_backend.text import plain

_NO_VALUE = {"", "-", "?", "nan", "na", "n/a", "#n/a", "<na>", "none", "null", "unknown"}


def field_values(tasks: Tasks, fields: Sequence[str]) -> dict[str, dict[int, str]]:
    """Return each field's value for each task. A task that has no value is absent."""
    found = {}
    for field in fields:
        data = all_values_of(tasks, field_named(tasks, field))
        if plain(field) == FOLDER and not any(data.values()):
            # An upload has no folder. A local file with no slash in its path is in the top folder, which counts as one.
            folders = values_of(tasks, FOLDER).items()
            found[field] = {task: own for task, own in folders if own or "/data/local-files/" in tasks[task].image}
        else:
            found[field] = _linked({task: [*_values(own)] for task, own in data.items()})
    return found


def _values(value: object) -> Iterator[str]:
    if isinstance(value, list):
        yield from (each for item in value for each in _values(item))
    elif value != {} and (text := plain(str(value))) not in _NO_VALUE:
        yield text


def _linked(values: Mapping[int, list[str]]) -> dict[int, str]:
    """Reduce each task's values to one. Values that occur together in any task count as the same."""
    sets = DisjointSet(each for own in values.values() for each in own)
    for own in values.values():
        for each in own[1:]:
            sets.merge(own[0], each)
    return {task: sets[own[0]] for task, own in values.items() if own}
