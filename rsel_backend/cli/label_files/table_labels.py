"""Give the labels in a table to the images that its rows name."""

import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from rsel_backend.cli.label_files.matching import MatchingRules, position_of
from rsel_backend.cli.text import note, warn_of_spellings
from rsel_backend.errors import InputError
from rsel_backend.formats.file_names import parts_of
from rsel_backend.formats.path_finder import Name, PathFinder
from rsel_backend.formats.tables.table import Table
from rsel_backend.kinds.kind import Kind
from rsel_backend.labels.answer import Answer
from rsel_backend.text import count


class Labels(NamedTuple):
    """Labels, by their image's position among the paths."""

    people: dict[int, Answer]
    accepted: dict[int, tuple[Answer, float | None]]  # Each has its confidence. These must never train the model.


class _Line(NamedTuple):
    number: int
    path: str
    label: str
    answer: Answer
    others: dict[str, str]  # The line's cells, by column.


def read_lines(file: Path, table: Table, finder: PathFinder, kind: type[Kind], rules: MatchingRules) -> Labels:
    """Read a table's labels. A line with no label is skipped, and a person's label outranks an accepted one."""
    people: dict[int, _Line] = {}
    accepted: dict[int, _Line] = {}
    names: dict[str, int] = {}
    lines = _labelled(file, table if rules.with_prelabels else _without_prelabels(file, table), kind)
    matches = finder.match([[Name(_path_of(line, finder))] for line in lines])
    for line, match in zip(lines, matches.found, strict=True):
        if any(unicodedata.category(character) == "Cc" for character in line.label):
            raise InputError(f"{file}, line {line.number}: the label {line.label!r} holds a control character.")
        if not _path_of(line, finder):
            raise InputError(f"{file}, line {line.number}: a label has no path")
        if (position := position_of(match, line.path, rules, f"{file}, line {line.number}: ")) is None:
            continue
        found = accepted if line.others.get("origin", "").casefold() == "accepted" else people
        found[position] = _joined(file, found.get(position, line), line, kind)
        for name in line.answer.classes:
            names.setdefault(name, line.number)
    if matches.warning:
        note(matches.warning)
    if not (people or accepted or rules.unmatched):
        note(f"Warning: {file} holds no labels.")
    warn_of_spellings(file, names)
    if not kind.form_type.answer.per_class:
        _warn_of_lists(file, names)
    return Labels(
        {position: line.answer for position, line in people.items()},
        {position: (line.answer, _confidence(line)) for position, line in accepted.items() if position not in people},
    )


def _without_prelabels(file: Path, table: Table) -> Table:
    origins = table.column("origin") if "origin" in table.names else []
    if not (prelabelled := {line for line, origin in enumerate(origins) if origin.casefold() == "pre-label"}):
        return table
    note(f"Passed over {count(len(prelabelled), 'pre-label')} in {file}. If you checked one, set its origin to person.")
    kept = [line for line in range(len(table.rows)) if line not in prelabelled]
    return table._replace(rows=[table.rows[line] for line in kept], numbers=[table.numbers[line] for line in kept])


def _labelled(file: Path, table: Table, kind: type[Kind]) -> list[_Line]:
    try:
        labels = kind.files.read_table(table)
    except InputError as error:
        raise InputError(f"{file}{',' if str(error).startswith('line') else ''} {error}") from None
    for line in table.warnings:
        note(f"{file}: {line}")
    if blank := [number for number, label in zip(table.numbers, labels, strict=True) if not label]:
        note(f"Passed over {count(len(blank), 'row')} with no label in {file}, the first on line {blank[0]}.")
    names, lines = table.names, []
    for number, cells, label in zip(table.numbers, table.rows, labels, strict=True):
        if label:
            others = dict(zip(names, cells, strict=True))
            label = unicodedata.normalize("NFC", label)
            lines.append(_Line(number, others["path"], label, kind.form_type.answer.from_text(label), others))
    return lines


def _joined(file: Path, earlier: _Line, line: _Line, kind: type[Kind]) -> _Line:
    """Join two lines about one image. Different paths may have meant different images, so their labels must agree."""
    answer = kind.files.join(earlier.answer, line.answer)
    if earlier.answer != line.answer and parts_of(earlier.path) != parts_of(line.path):
        raise InputError(
            f"{file}, line {line.number}: {line.path!r} fits the same image as {earlier.path!r} on line "
            f"{earlier.number}, but has another label. Keep the one that is about this image."
        )
    if answer is None:
        raise InputError(
            f"{file}, line {line.number}: {line.path!r} is {line.label!r} here but {earlier.label!r} on line "
            f"{earlier.number}. Keep one, or give --kind tags if both apply."
        )
    return earlier._replace(answer=answer)


def _path_of(line: _Line, finder: PathFinder) -> str:
    """Return the line's path, or its `file` column if the images are our own export to class folders."""
    copy = line.others.get("file", "")
    return copy if finder.has(copy) and not finder.has(line.path) else line.path


def _confidence(line: _Line) -> float | None:
    try:
        confidence = float(line.others.get("confidence", "").replace(",", "."))
    except ValueError:
        return None
    return confidence if 0 <= confidence <= 1 else None


def _warn_of_lists(file: Path, first: dict[str, int]) -> None:
    """Warn of a class name that looks like a list of tags. `first` has the line that each class is first on."""
    for label, number in first.items():
        parts, words = re.split(r"\s*[;,|]\s*", label), label.split()
        if (len(parts) > 1 and any(part in first for part in parts)) or (len(words) > 1 and first.keys() >= {*words}):
            return note(
                f"Warning: {file}, line {number}: {label!r} looks like a list, but counts as one class of that name. "
                "For several tags, give --kind tags and put ; between them."
            )
