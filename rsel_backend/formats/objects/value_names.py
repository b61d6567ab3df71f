"""Reads the list that names the numbers or colours in a data set's mask files."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rsel_backend.errors import InputError
from rsel_backend.formats.layout import KnownClasses
from rsel_backend.formats.objects.entries import Warnings
from rsel_backend.formats.objects.mask_pixels import MaskFile
from rsel_backend.formats.objects.parsing import at, class_name, read_lines, shown
from rsel_backend.formats.objects.yolo_config import class_number
from rsel_backend.formats.tables.csv_file import CsvFile
from rsel_backend.formats.tables.table import plain_name

_LISTS = ("labelmap.txt", "classes.txt", "class_names.txt", "labels.txt", "class_dict.csv", "_classes.csv")
_BACKGROUND = re.compile(r"_*(background|bg|unlabell?ed|void)_*", re.IGNORECASE)
_RGB = r"(?P<r>\d{1,3})[, \t]+(?P<g>\d{1,3})[, \t]+(?P<b>\d{1,3})"
# These are the lines of CVAT's labelmap.txt, of CamVid's list, and of lists of numbers.
_LINES = [
    re.compile(rf"(?P<name>.+?)[:,]\s*{_RGB}(:.*)?"),
    re.compile(rf"{_RGB}\s+(?P<name>.+)"),
    re.compile(r"(?P<number>\d{1,9})[:, \t]+(?P<name>.+)"),
    re.compile(r"(?P<name>.+?)[:,=]\s*(?P<number>\d{1,9})"),
]
_COLUMNS = {"class": "name", "classname": "name", "classnames": "name", "label": "name", "pixelvalue": "number"}
_COLUMNS |= {"value": "number", "red": "r", "green": "g", "blue": "b"}

Row = tuple[int, dict[str, str]]  # a line's number, and its name with a `number`, with `r`, `g` and `b`, or alone


class ValueNames(NamedTuple):
    """An empty name is the background's."""

    source: Path | str
    by_number: dict[int, str]
    by_colour: dict[int, str]

    @property
    def classes(self) -> list[str]:
        return list(dict.fromkeys(filter(None, self.by_number.values())))

    def name_of(self, mask: MaskFile, value: int) -> str | None:
        by_number = None if mask.type == "colour" else self.by_number.get(value)
        return self.by_colour.get(mask.colours[value], by_number)


def find_names(folders: Sequence[Path], known: KnownClasses | None, warnings: Warnings) -> ValueNames:
    """Takes the first list of names in `folders`, or else what the command knows."""
    for folder in folders:
        files = {file.name.lower(): file for file in folder.iterdir()}
        if file := next((files[name] for name in _LISTS if name in files and files[name].is_file()), None):
            if file.suffix.lower() == ".csv":
                return _of_rows(file, _table_rows(file), warnings)
            return _as_exported(file) or _of_rows(file, _text_rows(file), warnings)
    known = known or KnownClasses()
    source = known.source if known.ordered else str(known.labels)
    return ValueNames(source, _numbered(known.ordered or known.labelled), {})


def _numbered(names: Sequence[str]) -> dict[int, str]:
    """0 is the background, whether or not the list starts with it."""
    return dict(enumerate(names[1:] if names and _BACKGROUND.fullmatch(names[0]) else names, 1))


def _as_exported(file: Path) -> ValueNames | None:
    """Our own list counts up from `0 background`. Its names are taken as they are, even one such as "void"."""
    rows = [line[:1_000].partition(" ")[::2] for line in read_lines(file)]
    if rows[:1] != [("0", "background")] or any(number != str(place) for place, (number, _) in enumerate(rows)):
        return None
    with at(file):
        return ValueNames(file, {place: class_name(name) for place, (_, name) in enumerate(rows) if place}, {})


def _text_rows(file: Path) -> list[Row]:
    lines = {place: line[:1_000] for place, line in enumerate(read_lines(file), 1)}
    lines = {place: line for place, line in lines.items() if line and line[0] != "#" and line != "__ignore__"}
    for pattern in _LINES:
        found = {place: match.groupdict() for place, line in lines.items() if (match := pattern.fullmatch(line))}
        if len(found) == len(lines):
            return list(found.items())
        if found and ("r" in pattern.groupindex or 2 * len(found) > len(lines)):
            odd = min(lines.keys() - found.keys())
            raise InputError(f"{file}, line {odd}: {shown(lines[odd])} is unlike line {min(found)}. Write all alike.")
    return [(place, {"name": line}) for place, line in lines.items()]


def _table_rows(file: Path) -> list[Row]:
    opened = CsvFile(file)
    for header in opened.headers():
        columns = [_COLUMNS.get(name, name) for name in map(plain_name, header.cells)]
        if "name" in columns and ("number" in columns or {"r", "g", "b"}.issubset(columns)):
            table = opened.table(header, columns)
            return [(n, dict(zip(columns, row, strict=True))) for n, row in zip(table.numbers, table.rows, strict=True)]
    raise InputError(f"{file} needs a header row with the columns name, r, g and b, or with value and name.")


def _of_rows(file: Path, rows: list[Row], warnings: Warnings) -> ValueNames:
    listed, by_number, by_colour = [], {}, {}
    for place, row in rows:
        with at(f"{file}, line {place}"):
            listed.append(name := class_name(row["name"]))
            name = "" if _BACKGROUND.fullmatch(name) else name
            if "number" in row:
                by_number[class_number(row["number"], "the value")] = name
            if row.keys() >= {"r", "g", "b"}:
                red, green, blue = (class_number(row[each], "a part of the colour") for each in "rgb")
                by_colour[red << 16 | green << 8 | blue] = name
    if name := by_number.pop(0, "") or by_colour.get(0, ""):
        warnings.add(f"Took 0 for the background, though {file} calls it {name!r}.")
    if by_colour and not by_number:
        by_number = dict(enumerate((name for colour, name in by_colour.items() if colour and name), 1))
    return ValueNames(file, by_number or _numbered(listed), by_colour)
