"""Find the columns of a CSV file of labels."""

import re
from pathlib import Path

from rsel_backend.errors import InputError
from rsel_backend.formats.tables.csv_file import PATH_NAMES, CsvFile, Header, renamed, with_file_names
from rsel_backend.formats.tables.table import ANNOTATOR, Table
from rsel_backend.kinds.kind import Kind
from rsel_backend.studio.csv_export import is_csv_export

_LABEL_NAMES = [
    re.compile(pattern) for pattern in ("label", "class|category", "labels|(label|class|category)name|classes")
]
_ANNOTATOR_NAMES = [
    re.compile(pattern)
    for pattern in (
        ANNOTATOR,
        "(annotator|labell?er|rater|worker)(name|email|id)|labell?er|rater|(annotated|labell?ed|completed)by",
        "worker",
    )
]
_TAG_NAMES = {"tag", "tags"}


def read_csv(file: Path, kind: type[Kind]) -> Table:
    opened = CsvFile(file)
    header, named = _find_header(file, opened, kind)
    hint = " Put ; between tags." if kind.form_type.answer.per_class and header.delimiter != ";" else ""
    table = opened.table(header, named, hint)
    return table if is_csv_export(header.cells) else with_file_names(table, header.cells)


def _find_header(file: Path, opened: CsvFile, kind: type[Kind]) -> tuple[Header, list[str]]:
    """Return the header, and its cells with our names for the columns."""
    found = []
    for header in opened.headers():
        if is_csv_export(cells := header.cells):
            return header, cells
        rank, named = renamed(cells, PATH_NAMES, "path")
        has_tags = kind.form_type.answer.per_class and not _TAG_NAMES.isdisjoint(map(str.casefold, cells))
        named = renamed(named, _LABEL_NAMES[: 1 if has_tags else None], "label")[1]
        if "path" in named and kind.files.is_header([name.casefold() for name in named]):
            found.append((not (has_tags or "label" in named), rank, header, named))
    if not found:
        raise InputError(f"{file} needs a header row with {kind.files.needed_columns}")
    # A title above the header can contain one column's name, but seldom both.
    *_, header, named = min(found, key=lambda each: (*each[:2], each[2].number))
    if max(named.count("path"), named.count("label")) > 1:
        raise InputError(f"{file}, line {header.number + 1}: the header names path or label twice. Keep one of each.")
    # In a table with a column for each tag, worker could be a tag.
    has_labels = not {"label", *_TAG_NAMES}.isdisjoint(map(str.casefold, named))
    if ANNOTATOR in (with_annotator := renamed(named, _ANNOTATOR_NAMES[: None if has_labels else -1], ANNOTATOR)[1]):
        # A table may give both an id and an address, and either tells people apart.
        place = with_annotator.index(ANNOTATOR)
        named = [*named[:place], ANNOTATOR, *named[place + 1 :]]
    return header, named
