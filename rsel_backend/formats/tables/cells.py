"""Reads the names in a cell into which a program wrote a list or a missing value."""

import ast
import json
import re
import warnings
from contextlib import suppress

from rsel_backend.errors import InputError
from rsel_backend.formats.tables.table import Table

# These are how pandas, R, SQL and Excel write a missing value.
_MISSING = {"nan", "NaN", "<NA>", "NA", "NULL", "#N/A"}
_BRACKETED = re.compile(r"\[.*\]|\{.*\}|\(\s*(['\"].*)?\)|(frozen)?set\((\{.*\})?\)", re.DOTALL)
_ITEM = r"""'[^']*'|"[^"]*"|\d+"""
# NumPy prints no commas, and Python would read ['a' 'b'] as ['ab'].
_NUMPY_ARRAY = re.compile(rf"\[\s*(?:{_ITEM})(?:\s+(?:{_ITEM}))+\s*\]")
# NumPy 2 prints the type of each item in a list.
_NUMPY_SCALAR = re.compile(rf"np\.\w+\(({_ITEM})\)")
_LISTS = {"choices", "taxonomy", "labels", "label", "tags"}


def label_cells(table: Table, name: str) -> list[str | list[str]]:
    """Returns the list in each row's cell, or else its text, which is empty if the row has no label."""
    cells = table.column(name)
    if table.is_ours:
        return [*cells]
    # Python's and JSON's words for a missing value could be class names, unless every other cell is a list.
    nulls = {"None", "null"}
    rest = set(cells) - _MISSING - nulls - {""}
    nulls = nulls if rest and all(map(_BRACKETED.fullmatch, rest)) else set()
    if missing := sorted((_MISSING | nulls).intersection(cells)):
        table.warnings.append(f"Took {' and '.join(missing)} for a missing label.")
        cells = ["" if cell in missing else cell for cell in cells]
    if all(re.fullmatch(r"(\d+\.0)?", cell) for cell in cells):  # pandas writes integers so in a column with a gap
        return [cell.removesuffix(".0") for cell in cells]
    are_all_lists = all(_BRACKETED.fullmatch(cell) for cell in cells if cell) and any("," in cell for cell in cells)
    read: dict[str, str | list[str]] = {}
    for cell, line in zip(cells, table.numbers, strict=True):
        if cell not in read:
            try:
                read[cell] = _list_in(cell, are_all_lists) if _BRACKETED.fullmatch(cell) else cell
            except ValueError:
                raise InputError(
                    f"line {line}: {cell[:60]!r} is no list of names. Write a class's name, or put ; between tags."
                ) from None
    lists = [each for each in read.values() if each]
    if lists and all(isinstance(each, list) and len(each) > 1 and set(each) <= {"0", "1"} for each in lists):
        raise InputError(f"has lists of 0 and 1 in the column {name!r}. Give each class or tag a column with its name.")
    return [read[cell] for cell in cells]


def _list_in(cell: str, is_surely_list: bool) -> str | list[str]:
    if _NUMPY_ARRAY.fullmatch(cell):
        return [each.strip("'\"") for each in re.findall(_ITEM, cell)]
    literal = _NUMPY_SCALAR.sub(r"\1", re.sub(r"^frozenset\((.+)\)$|^frozen", r"\1", cell, flags=re.DOTALL))
    for parse in json.loads, ast.literal_eval:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python warns about an odd backslash
            value = parse(literal)
            break
    else:
        if re.search(r"""["':\[{]""", cell[1:-1]):
            raise ValueError(cell)
        # Spark and PostgreSQL put no quotes around the names. But a single name can be in brackets too.
        return [each.strip() for each in cell[1:-1].split(",") if each.strip()] if is_surely_list else cell
    return [name.strip() for name in _names(value) if name.strip()]


def _names(value: object) -> list[str]:
    match value:
        case dict() if all(each in (0, 1) for each in value.values()) and not _is_one_number(value):
            return [_name(name) for name, applies in value.items() if applies]
        case list() | tuple() | set():
            return [name for each in value for name in (_names(each) if isinstance(each, dict) else [_name(each)])]
        case dict() if len(value) == 1 and value.keys() <= _LISTS:
            (own,) = value.values()
            paths = own if isinstance(own, list) else [own]
            return [" > ".join(map(_name, each)) if isinstance(each, list) else _name(each) for each in paths]
    raise ValueError(value)


def _is_one_number(value: dict[object, object]) -> bool:
    """Whether it is like {"label": 1} or {"id": 1}, where the number names a class and does not mean yes."""
    return len(value) == 1 and not any(isinstance(each, bool) for each in value.values())


def _name(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError(value)
    return str(value)
