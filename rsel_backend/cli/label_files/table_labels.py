"""Give the labels in a table to the images that its rows name. Rows that say who gave them are votes."""

import re
import unicodedata
from collections import defaultdict
from functools import reduce
from pathlib import Path
from typing import NamedTuple

from rsel_backend.cli.label_files.matching import FileIndex, MatchingRules, position_of
from rsel_backend.cli.label_files.merging import from_votes
from rsel_backend.cli.text import note, warn_of_spellings
from rsel_backend.errors import InputError
from rsel_backend.formats.file_names import parts_of
from rsel_backend.formats.layout import LabelFile
from rsel_backend.formats.path_finder import Name, PathFinder
from rsel_backend.formats.tables.flags import ticked
from rsel_backend.formats.tables.table import ANNOTATOR, Table
from rsel_backend.formats.tables.votes import annotators, times
from rsel_backend.kinds.kind import Kind
from rsel_backend.labels.answer import Answer
from rsel_backend.labels.votes import Team, Vote, VoteOrigin
from rsel_backend.text import count


class _Line(NamedTuple):
    number: int
    path: str
    label: str
    answer: Answer
    others: dict[str, str]  # The line's cells, by column.
    annotator: str | None
    at: str
    marks: frozenset[str]  # Those of `_MARKS` that the line says yes to.


# These columns of yes and no are written by our exports. Anybody's table of votes can have the first.
_MARKS = ("blind", "reviewer", "ground_truth", "settled")


def read_lines(file: Path, table: Table, images: FileIndex, kind: type[Kind], rules: MatchingRules) -> LabelFile:
    """Read a table's labels. A line with no label is skipped, and a person's label outranks an accepted one."""
    people: defaultdict[int, list[_Line]] = defaultdict(list)
    accepted: dict[int, _Line] = {}
    names: dict[str, int] = {}
    table = _without_ignored(file, table if rules.with_prelabels else _without_prelabels(file, table))
    lines, finder = _labelled(file, table, kind), images.finder
    matches = finder.match([[Name(_path_of(line, finder))] for line in lines])
    for line, match in zip(lines, matches.found, strict=True):
        if any(unicodedata.category(character) == "Cc" for character in line.label):
            raise InputError(f"{file}, line {line.number}: the label {line.label!r} holds a control character.")
        if not _path_of(line, finder):
            raise InputError(f"{file}, line {line.number}: a label has no path")
        if (position := position_of(match, line.path, rules, f"{file}, line {line.number}: ")) is None:
            continue
        if line.others.get("origin", "").casefold() == "accepted":
            accepted[position] = _joined(file, accepted.get(position, line), line, kind)
        else:
            people[position].append(line)
        for name in line.answer.classes:
            names.setdefault(name, line.number)
    if matches.warning:
        note(matches.warning)
    if not (people or accepted or rules.unmatched):
        note(f"Warning: {file} holds no labels.")
    warn_of_spellings(file, names)
    if not kind.form_type.answer.per_class:
        _warn_of_lists(file, names)
    if ANNOTATOR in table.names:
        found = _voted(file, table, people, images, kind)
    else:
        whole = {at: reduce(lambda one, other: _joined(file, one, other, kind), own) for at, own in people.items()}
        settled = {position for position, line in whole.items() if "settled" in line.marks}
        found = LabelFile({position: line.answer for position, line in whole.items()}, [], {}, [], settled=settled)
    return found._replace(
        accepted={at: (line.answer, _confidence(line)) for at, line in accepted.items() if at not in people},
        named={unicodedata.normalize("NFC", name) for name in table.named},
    )


def _voted(file: Path, table: Table, people: dict[int, list[_Line]], images: FileIndex, kind: type[Kind]) -> LabelFile:
    every = [line for own in people.values() for line in own]
    if 0 < len(unnamed := [line.number for line in every if line.annotator is None]) < len(every) and not table.is_ours:
        note(f"Took {count(len(unnamed), 'row')} with no annotator as one person's, the first on line {min(unnamed)}.")
    # In our export of votes, a person's second row for an image is their second look.
    if not (table.is_ours and "set_aside" in table.names):
        corrected: list[int] = []
        people = {position: _one_each(file, own, kind, corrected) for position, own in people.items()}
        if corrected:
            order = "" if every[0].at else " To go by time, give every row one in ISO 8601, in a column called at."
            note(
                f"Passed over {count(len(corrected), 'row')} in {file} that the same annotator answered otherwise "
                f"{'later' if every[0].at else 'further down'}, the first on line {min(corrected)}.{order}"
            )
    team = Team(reviewers=frozenset(line.annotator for line in every if "reviewer" in line.marks))
    votes = {position: list(map(_vote, own)) for position, own in people.items()}
    return from_votes(votes, kind.form_type.answer.merge, images.paths, team)


def _one_each(file: Path, lines: list[_Line], kind: type[Kind], corrected: list[int]) -> list[_Line]:
    """Make one vote of each annotator's lines about an image. Lines that a later one corrects go into `corrected`."""
    latest: dict[str | None, _Line] = {}
    for line in sorted(lines, key=lambda each: each.at):
        earlier = latest.pop(line.annotator, line)
        is_same_path = parts_of(earlier.path) == parts_of(line.path)
        if line.annotator is not None and is_same_path and kind.files.join(earlier.answer, line.answer) is None:
            corrected.append(earlier.number)
            earlier = line
        latest[line.annotator] = _joined(file, earlier, line, kind)
    return list(latest.values())


def _vote(line: _Line) -> Vote:
    """A vote helps to settle its image only if the table says that it was blind, or that it settled it."""
    origin = VoteOrigin.ASKED if line.marks & {"blind", "reviewer"} else VoteOrigin.PYTHON
    if line.annotator is None and line.others.get("origin", "").casefold() == VoteOrigin.IMPORT:
        origin = VoteOrigin.IMPORT
    return Vote(line.answer, line.annotator, line.at, origin=origin, ground_truth="ground_truth" in line.marks)


def _without_ignored(file: Path, table: Table) -> Table:
    """Leave out the votes that did not count in the project that exported them."""
    if not (table.is_ours and (ignored := ticked(table, "set_aside") | ticked(table, "overruled"))):
        return table
    note(f"Passed over {count(len(ignored), 'vote')} marked as set aside or overruled in {file}.")
    return table.without(ignored)


def _without_prelabels(file: Path, table: Table) -> Table:
    origins = table.column("origin") if "origin" in table.names else []
    if not (prelabelled := {line for line, origin in enumerate(origins) if origin.casefold() == "pre-label"}):
        return table
    note(f"Passed over {count(len(prelabelled), 'pre-label')} in {file}. If you checked one, set its origin to person.")
    return table.without(prelabelled)


def _labelled(file: Path, table: Table, kind: type[Kind]) -> list[_Line]:
    try:
        labels = kind.files.read_table(table)
    except InputError as error:
        raise InputError(f"{file}{',' if str(error).startswith('line') else ''} {error}") from None
    for line in table.warnings:
        note(f"{file}: {line}")
    if blank := [number for number, label in zip(table.numbers, labels, strict=True) if not label]:
        note(f"Passed over {count(len(blank), 'row')} with no label in {file}, the first on line {blank[0]}.")
    names, lines, from_text = table.names, [], kind.form_type.answer.from_text
    yes = {name: ticked(table, name) for name in (_MARKS if table.is_ours else _MARKS[:1])}
    rows = zip(table.numbers, table.rows, labels, annotators(table), times(table), strict=True)
    for place, (number, cells, label, annotator, at) in enumerate(rows):
        if label:
            others, label = dict(zip(names, cells, strict=True)), unicodedata.normalize("NFC", label)
            marks = frozenset(name for name, own in yes.items() if place in own)
            lines.append(_Line(number, others["path"], label, from_text(label), others, annotator, at, marks))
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
            f"{earlier.number}. Keep one, or give --kind tags if both apply. "
            "If different people gave them, name each row's in a column called annotator."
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
