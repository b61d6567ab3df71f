"""Reads columns that say yes or no: one for each class or tag, or one that says whether a row's label applies."""

import re
from collections import Counter
from contextlib import suppress

from rsel_backend.errors import InputError
from rsel_backend.formats.tables.table import Table, is_bookkeeping, plain_name

Flag = bool | None  # None means unknown

_FLAGS: dict[str, Flag] = {
    **dict.fromkeys(("1", "true", "yes", "y", "x", "✓", "present", "positive"), True),
    **dict.fromkeys(("0", "false", "no", "n", "absent", "negative"), False),
    **dict.fromkeys(("", "?", "nan", "na", "n/a"), None),
}
# These match the names of columns as `plain_name` gives them.
_PRESENT = re.compile(r"(is|tag|label)?(value|presen(t|ce)|applies|positive|exists)")
_ABSENT = re.compile(r"(is)?(absen(t|ce)|negative|negated|notpresent)")
_SCORE = re.compile(r"conf(idence)?|score|prob(ability)?")
_VERDICT = re.compile(
    r"(is)?(correct|wrong|verified|approved?|accept(ed)?|reject(ed)?|keep|excluded?|ignored?|skip(ped)?|deleted?"
    r"|discard(ed)?|wascancelled|status|verdict)"
)
# Roboflow ticks this for an image that nobody has labelled.
_UNLABELLED = ("unlabeled", "unlabelled")


def flags_by_class(table: Table) -> list[dict[str, Flag]]:
    """Reads a table with a column for each class or tag. A row that says nothing gives an empty dictionary.

    An empty cell means no, unless the table writes no explicitly elsewhere. Then it means unknown.
    """
    others = set(table.other_columns)
    columns = [place for place, name in enumerate(table.header) if name in others]
    if (prose := [place for place in columns if _is_prose(_cells(table, place))]) != columns:
        columns = [place for place in columns if place not in prose]
    if unused := [
        name
        for place, name in enumerate(table.header)
        if place not in columns and name.casefold() not in ("path", *table.vote_columns)
    ]:
        table.warnings.append(f"Took no labels from these columns: {', '.join(map(repr, unused))}.")
    names = [table.header[place] for place in columns]
    if twice := next((name for name, n in Counter(names).items() if n > 1), None):
        raise InputError(f"has two columns for the tag {twice!r}. Keep one.")
    meanings = _meanings({cell for place in columns for cell in _cells(table, place)})
    blank = None if False in meanings.values() else False
    found = []
    for line, row in enumerate(table.rows):
        flags = {name: _flag(table, line, place, meanings) for name, place in zip(names, columns, strict=True)}
        is_silent = all(flag is None for flag in flags.values())
        flags |= {name: blank for name, place in zip(names, columns, strict=True) if not row[place]}
        is_unlabelled = any([flags.pop(name) for name in names if name.casefold() in _UNLABELLED])  # noqa: C419
        found.append({} if is_silent or (is_unlabelled and not any(flags.values())) else flags)
    return found


def ticked(table: Table, name: str) -> set[int]:
    """The places of the rows that say yes in this column, if the table has it."""
    if name not in table.names:
        return set()
    meanings = _meanings(set(cells := table.column(name)))
    return {line for line, cell in enumerate(cells) if meanings.get(cell)}


def holds_names(cells: list[str]) -> bool:
    """Whether most of a column's cells say neither yes nor no. A few such cells would be typing errors."""
    meanings, filled = _meanings(set(cells)), [cell for cell in cells if cell]
    return sum(cell not in meanings for cell in filled) > len(filled) / 2


def presence(table: Table, labelled: list[bool], *, of_tags: bool) -> list[Flag] | None:
    """Whether each row's label applies, if a column says so. One that might say so, but not plainly, is refused."""
    if table.is_ours and not any(_PRESENT.fullmatch(plain_name(name)) for name in table.header):
        return None
    lines = [line for line, has_label in enumerate(labelled) if has_label]
    saying: dict[int, bool] = {}  # for each such column, whether a yes means that the label applies
    for place, name in enumerate(table.header):
        if name.casefold() not in ("path", "label", "labels", "tag", "tags", *table.vote_columns):
            cells = {table.rows[line][place] for line in lines}
            if (meaning := _meaning_of_yes(table, name, cells, of_tags)) is not None:
                saying[place] = meaning
    if len(saying) > 1:
        first, second = (table.header[place] for place in list(saying)[:2])
        raise InputError(f"has the columns {first!r} and {second!r}, and either could say what applies. Keep one.")
    if not saying:
        return None
    [(place, meaning)] = saying.items()
    meanings = _meanings(_cells(table, place))
    if meaning is False and False not in meanings.values():  # only the absent ones are ticked
        meanings[""] = False
    flags = {line: _flag(table, line, place, meanings) for line in lines}
    found = [None if flags.get(line) is None else flags[line] == meaning for line in range(len(table.rows))]
    if n_others := sum(not found[line] for line in lines):
        table.warnings.append(
            f"The column {table.header[place]!r} says that the label is absent or unknown in {n_others:,} of the rows."
        )
    return found


def _meaning_of_yes(table: Table, name: str, cells: set[str], of_tags: bool) -> bool | None:
    """Whether a yes in this column says that the label applies. None for a column that is about something else."""
    plain, values = plain_name(name), {_plain(cell) for cell in cells}
    are_flags = values <= {*_FLAGS, "-1"}
    if values <= {""}:
        return None
    if values & {"present", "absent"} and are_flags:
        return True
    if (_PRESENT.fullmatch(plain) or _ABSENT.fullmatch(plain)) and (are_flags or of_tags):
        return not _ABSENT.fullmatch(plain)
    if is_score := bool(_SCORE.fullmatch(plain)):
        if are_flags:
            return True if values & {"0", "false", "no", "-1"} else None
    elif is_bookkeeping(name):
        return None
    if len(values) < 2 and not is_score:
        return None
    if _VERDICT.fullmatch(plain) or (of_tags and (is_score or are_flags)) or (is_score and "0" in values):
        shown = ", ".join(repr(cell[:20]) for cell in sorted(cells)[:4])
        raise InputError(
            f"has the column {name!r}, which holds {shown} and may say that some labels do not apply. "
            "If so, call it present and give it 1 or 0. If not, remove it."
        )
    if is_score or are_flags:
        table.warnings.append(f"Took every label as given, whatever the column {name!r} says.")
    return None


def _cells(table: Table, place: int) -> set[str]:
    return {row[place] for row in table.rows}


def _meanings(cells: set[str]) -> dict[str, Flag]:
    """Maps the cells that are flags to their meaning. -1 means no, as in CelebA, unless another value does."""
    plain = {cell: _plain(cell) for cell in cells}
    known = _FLAGS if any(_FLAGS.get(each) is False for each in plain.values()) else _FLAGS | {"-1": False}
    return {cell: known[each] for cell, each in plain.items() if each in known}


def _flag(table: Table, line: int, place: int, meanings: dict[str, Flag]) -> Flag:
    if (cell := table.rows[line][place]) not in meanings:
        raise InputError(
            f"line {table.numbers[line]}: the column {table.header[place]!r} holds {cell[:40]!r}, where 1 or 0 would "
            "say whether a label applies. Correct the cell, remove the column, or call it label if it lists the tags "
            "or classes."
        )
    return meanings[cell]


def _is_prose(cells: set[str]) -> bool:
    filled = cells - {""}
    return bool(filled) and all(_FLAGS.get(_plain(cell)) is None and cell not in ("?", "-1") for cell in filled)


def _plain(cell: str) -> str:
    """Returns the shortest spelling of a number such as 1,0 or 1E+00, and any other text in lower case."""
    with suppress(ValueError):
        return f"{float(cell.replace(',', '.')):g}"
    return cell.casefold()
