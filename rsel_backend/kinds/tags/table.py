"""Tags in a table: joined in one cell, a line for each image and tag, or a column for each tag."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from rsel_backend.core.tags.tagging import NONE, Tagging
from rsel_backend.errors import InputError
from rsel_backend.kinds.offline import Table

JOINED, SINGLE, VALUES = ("label", "labels", "tags"), "tag", ("value", "present", "applies")
# What our own commands write beside a label.
NO_TAGS = {"path", "task", "image", "origin", "confidence", "novelty", "file", "rank", "cluster_size", "prelabel", ""}
_MEANINGS = {
    **dict.fromkeys(("1", "true", "yes", "y", "x", "✓"), True),
    **dict.fromkeys(("0", "false", "no", "n"), False),
    **dict.fromkeys(("", "?", "nan", "na", "n/a"), None),
}

logger = logging.getLogger(__name__)


def read_table(table: Table) -> list[str]:
    header = [name.casefold() for name in table.header]
    if len(named := [name for name in header if name in (*JOINED, SINGLE)]) > 1:
        raise InputError(f"has the columns {named[0]} and {named[1]}, and either could hold the tags. Keep one.")
    if not named:
        return _wide(table, [place for place, name in enumerate(header) if name not in NO_TAGS])
    cells = [row[header.index(named[0])] for row in table.rows]
    if value := next((name for name in header if name in VALUES), None):
        marks = [_meaning(table, line, header.index(value)) if cell else None for line, cell in enumerate(cells)]
        return [cell and _marked({cell: mark}) for cell, mark in zip(cells, marks, strict=True)]
    if named == [SINGLE]:
        return [cell and (NONE if cell.casefold() == NONE else _marked({cell: True})) for cell in cells]
    if "origin" not in header:  # what we wrote ourselves is plain
        _check_separator(cells, table.numbers)
    unknown = [row[header.index("unknown")] if "unknown" in header else "" for row in table.rows]
    return [
        cell and _joined(cell, more, number) for cell, more, number in zip(cells, unknown, table.numbers, strict=True)
    ]


def _check_separator(cells: list[str], lines: list[int]) -> None:
    """With no ; anywhere, a comma or a bar between words that come again is likely to be meant as one."""
    parts = {cell: {each.strip() for each in re.split("[,|]", cell)} for cell in cells}
    n_cells = Counter(part for own in parts.values() for part in own)
    if not any(";" in cell for cell in parts):
        for cell, line in zip(cells, lines, strict=True):
            if len(parts[cell]) > 1 and any(n_cells[part] > 1 for part in parts[cell] if part):
                raise InputError(
                    f"line {line}: {cell[:60]!r} could be one tag or several. Put ; between tags. "
                    "If it is one, put a ; after it."
                )


def _joined(cell: str, unknown: str, line: int) -> str:
    own = Tagging.of(cell)
    if own.ticked and NONE in [part.strip().casefold() for part in cell.replace("\\;", "").split(";")]:
        raise InputError(f"line {line}: {cell!r} has tags, and {NONE} too. Keep one or the other.")
    if not (own.ticked or own.unknown or NONE in cell.casefold()):
        return ""
    return Tagging(own.ticked, (own.unknown | Tagging.of(unknown).ticked) - own.ticked).text


def _wide(table: Table, columns: Sequence[int]) -> list[str]:
    """An empty cell is a no, unless the table spells its noes out. An empty line is still to be labelled."""
    remarks = [column for column in columns if _is_prose({row[column] for row in table.rows} - {""})]
    if remarks != columns:
        for column in remarks:
            logger.warning("Passed over the column %r, which holds no 1 or 0", table.header[column])
        columns = [column for column in columns if column not in remarks]
    names = [table.header[column] for column in columns]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"has two columns for the tag {twice!r}. Keep one.")
    lines = [[_meaning(table, line, column) for column in columns] for line in range(len(table.rows))]
    blank = None if any(False in marks for marks in lines) else False
    return [
        _marked({name: blank if not row[at] else mark for name, at, mark in zip(names, columns, marks, strict=True)})
        if any(mark is not None for mark in marks)
        else ""
        for row, marks in zip(table.rows, lines, strict=True)
    ]


def _meaning(table: Table, line: int, column: int) -> bool | None:
    if _plain(cell := table.rows[line][column]) not in _MEANINGS:
        raise InputError(
            f"line {table.numbers[line]}: the column {table.header[column]!r} holds {cell[:40]!r}, where 1 or 0 would "
            "say whether a tag applies. Mend the cell, remove the column, or call it label if it lists the tags."
        )
    return _MEANINGS[_plain(cell)]


def _is_prose(cells: set[str]) -> bool:
    return bool(cells) and all(_MEANINGS.get(_plain(cell)) is None and cell != "?" for cell in cells)


def _plain(cell: str) -> str:
    """A number in any spelling, such as 1,0 or 1E+00, as its shortest."""
    with suppress(ValueError):
        return f"{float(cell.replace(',', '.')):g}"
    return cell.casefold()


def _marked(marks: dict[str, bool | None]) -> str:
    return Tagging(*(frozenset(name for name in marks if marks[name] is wanted) for wanted in (True, None))).text
