"""Read `labels.csv`, as people and spreadsheets save it."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

from rsel_backend.cli.text import note, warn_of_spellings
from rsel_backend.errors import InputError
from rsel_backend.kinds.offline import Offline, Table
from rsel_backend.media.path_finder import Name, NoSuchImage, PathFinder
from rsel_backend.text import count, unguard

DELIMITERS = ",;\t|"
# How far down the header may be, below a title.
HEADER_LINES = 50
# What people also call the columns. These count only in a file that has no header in our own words.
ALIASES = dict.fromkeys(("file", "filename", "file_name", "file name", "image", "image_path"), "path")
ALIASES |= dict.fromkeys(("class", "category"), "label")


class Labels(NamedTuple):
    """By position among the images' paths."""

    people: dict[int, str]
    accepted: dict[int, tuple[str, float | None]]  # with its confidence. These must never train the model.


class _Line(NamedTuple):
    number: int
    path: str
    label: str
    others: dict[str, str]  # the other cells, by column


def read_lines(
    file: Path, finder: PathFinder, kind: Offline, strays: list[str] | None = None, *, guesses_too: bool = False
) -> Labels:
    """A line with no label is an image that is still to be labelled. A person's label outranks an accepted one.

    `strays` gets the paths that name no image, which are otherwise an error.
    """
    people: dict[int, _Line] = {}
    accepted: dict[int, _Line] = {}
    names: dict[str, int] = {}
    lines = [each for each in _lines(file, kind, guesses_too) if each.label]
    matches = finder.match([[Name(_path_of(line, finder))] for line in lines])
    for line, position in zip(lines, matches.found, strict=True):
        if any(unicodedata.category(character) == "Cc" for character in line.label):
            raise InputError(f"{file}, line {line.number}: the label {line.label!r} holds a control character.")
        if not _path_of(line, finder):
            raise InputError(f"{file}, line {line.number}: a label has no path")
        if isinstance(position, NoSuchImage) and strays is not None:
            strays.append(line.path)
            continue
        if isinstance(position, InputError):
            raise InputError(f"{file}, line {line.number}: {position}")
        found = accepted if line.others.get("origin", "").casefold() == "accepted" else people
        earlier = found.get(position, line)
        if (label := kind.join(earlier.label, line.label)) is None:
            raise InputError(
                f"{file}, line {line.number}: {line.path!r} is {line.label!r} here but {earlier.label!r} on line "
                f"{earlier.number}. Keep one, or give --kind tags if both apply."
            )
        found[position] = earlier._replace(label=label)
        for name in kind.classes_in(line.label):
            names.setdefault(name, line.number)
    if matches.note:
        note(matches.note)
    if not (people or accepted or strays):
        note(f"Warning: {file} holds no labels.")
    warn_of_spellings(file, names)
    if not kind.takes_several:
        _warn_of_lists(file, names)
    return Labels(
        {position: line.label for position, line in people.items()},
        {position: (line.label, _confidence(line)) for position, line in accepted.items() if position not in people},
    )


def _path_of(line: _Line, finder: PathFinder) -> str:
    """The column `file` is where an export to class folders put the image, which may be the folder that we have."""
    copy = line.others.get("file", "")
    return copy if finder.has(copy) and not finder.has(line.path) else line.path


def _confidence(line: _Line) -> float | None:
    try:
        confidence = float(line.others.get("confidence", "").replace(",", "."))
    except ValueError:
        return None
    return confidence if 0 <= confidence <= 1 else None


def _lines(file: Path, kind: Offline, guesses_too: bool) -> Iterator[_Line]:
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f'{file} is not UTF-8 text (byte {error.start}): save it as "CSV UTF-8"') from error
    lines = io.StringIO(text).readlines()
    start, delimiter, written, named = _find_header(file, lines, kind)
    header, table = [name.casefold() for name in named], Table(named, [], [])
    repeated = [name.casefold() for name in written]  # two files that were joined have it twice
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
    line, n_guessed = start + 2, 0
    try:
        for record in reader:
            cells = [unguard(cell.strip()) for cell in record] + [""] * len(header)
            if any(cells[len(header) :]):
                raise InputError(
                    f"{file}, line {line}: more cells than the header has. Quote text that holds {delimiter!r}."
                    + " Put ; between tags." * (kind.takes_several and delimiter != ";")
                )
            if "origin" in header and cells[header.index("origin")].casefold() == "pre-label" and not guesses_too:
                n_guessed += 1
            elif [cell.casefold() for cell in cells[: len(header)]] != repeated:
                table.rows.append(cells)
                table.numbers.append(line)
            line = start + 2 + reader.line_num
    except csv.Error as error:
        raise InputError(f"{file}, line {line}: {error}. Check its quotes.") from error
    if n_guessed:
        note(f"Passed over {count(n_guessed, 'pre-label')} in {file}. If you checked one, set its origin to person.")
    try:
        labels = kind.labels(table)
    except InputError as error:
        raise InputError(f"{file}{',' * str(error).startswith('line')} {error}") from None
    for number, cells, label in zip(table.numbers, table.rows, labels, strict=True):
        others = dict(zip(header, cells, strict=False))
        yield _Line(number, others["path"], unicodedata.normalize("NFC", label), others)


def _find_header(file: Path, lines: list[str], kind: Offline) -> tuple[int, str, list[str], list[str]]:
    """Its line, its delimiter, its cells, and those with our own words for the columns."""
    for aliases, (number, line), delimiter in product(({}, ALIASES), enumerate(lines[:HEADER_LINES]), DELIMITERS):
        cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])
        cells = [unguard(cell.strip()) for cell in cells]
        lacking = {word: ours for word, ours in aliases.items() if ours not in map(str.casefold, cells)}
        named = [lacking.get(cell.casefold(), cell) for cell in cells]
        if "path" in (header := [cell.casefold() for cell in named]) and kind.takes(header):
            if max(header.count("path"), header.count("label")) > 1:
                raise InputError(f"{file}, line {number + 1}: the header names path or label twice. Keep one of each.")
            return number, delimiter, cells, named
    raise InputError(f"{file} needs a header row with {kind.columns}")


def _warn_of_lists(file: Path, first: dict[str, int]) -> None:
    """`first` has each class, with the line that it is first on."""
    for label, number in first.items():
        if len(parts := re.split(r"\s*[;,|]\s*", label)) > 1 and any(part in first for part in parts):
            return note(
                f"Warning: {file}, line {number}: {label!r} looks like a list, but counts as one class of that name. "
                "For several tags, give --kind tags and put ; between them."
            )
