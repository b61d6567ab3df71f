"""Reads classes from a table, which names them in one column or has a column of 1 and 0 for each."""

from rsel_backend.errors import InputError
from rsel_backend.formats.tables.cells import label_cells
from rsel_backend.formats.tables.flags import flags_by_class, presence
from rsel_backend.formats.tables.table import Table


def read_classes(table: Table) -> list[str]:
    names = table.names
    if {"unknown", "origin", "task"}.issubset(names):
        raise InputError("line 1: this is an export of tags: give --kind tags")
    if "label" not in names:
        if "tags" in names or "tag" in names:
            raise InputError("has a column of tags: give --kind tags, or call it label if each image has one class")
        if len(others := table.other_columns) > 1:
            return _one_hot(table)
        table = table.with_label_in(others[0])
    cells = zip(label_cells(table, "label"), table.numbers, strict=True)
    labels = [cell if isinstance(cell, str) else _only(cell, line) for cell, line in cells]
    if flags := presence(table, list(map(bool, labels)), of_tags=False):
        return [label if flag else "" for label, flag in zip(labels, flags, strict=True)]
    return labels


def _one_hot(table: Table) -> list[str]:
    rows = flags_by_class(table)
    if max(map(len, rows), default=0) == 1:  # one column, such as is_blurred, cannot be all the classes
        raise InputError("needs a column called label, or a column of 1 and 0 for each class")
    ticked = ([name for name, flag in flags.items() if flag] for flags in rows)
    return [_only(names, line) for names, line in zip(ticked, table.numbers, strict=True)]


def _only(names: list[str], line: int) -> str:
    if len(names := list(dict.fromkeys(names))) > 1:
        raise InputError(f"line {line}: it has both {names[0]!r} and {names[1]!r}. Keep one, or give --kind tags.")
    return "".join(names)
