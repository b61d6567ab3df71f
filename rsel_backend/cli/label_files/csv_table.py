"""Find the header and the rows of a CSV file, as people and spreadsheets save it."""

import csv
import io
import re
from itertools import product
from pathlib import Path

from rsel_backend.errors import InputError
from rsel_backend.formats.tables.table import ANNOTATOR, Table, plain_name
from rsel_backend.kinds.kind import Kind
from rsel_backend.media.folders import SUFFIXES
from rsel_backend.studio.csv_export import is_csv_export
from rsel_backend.text import count, unguard

DELIMITERS = ",;\t|"
# How far down the header may be, below a title.
HEADER_LINES = 50
# The usual names of the columns, after `plain_name`. A later pattern counts only if no earlier one is found.
_PATH_NAMES = [
    re.compile(pattern)
    for pattern in (
        "path",
        "file|filename|image|imagepath",
        "filepaths?|(image|img|photo|picture)(name|file|filename|path|index)?|fname|filenames|images",
        "(image|img|photo|file)(id|url)|url|idcode",
        "id",
        "name",
    )
]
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
_IMAGE_FILE = re.compile(rf"\w({'|'.join(map(re.escape, sorted(SUFFIXES)))})\b", re.IGNORECASE)


def read_csv(file: Path, kind: type[Kind]) -> Table:
    """Read a table, with a cell in each row for each column. Empty rows and repeats of the header are left out."""
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f'{file} is not UTF-8 text (byte {error.start}): save it as "CSV UTF-8"') from error
    lines = io.StringIO(text).readlines()
    start, delimiter, written, named = _find_header(file, lines, kind)
    table, width = Table(named, [], [], [], set()), len(named)
    if n_above := sum(bool(_IMAGE_FILE.search(line)) for line in lines[:start]):
        table.warnings.append(f"Passed over {count(n_above, 'line')} with an image's name above the header.")
    repeated = [name.casefold() for name in written]  # Two files that were joined have the header twice.
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 2
    try:
        for record in reader:
            cells = [unguard(cell.strip()) for cell in record] + [""] * (width - len(record))
            if any(cells[width:]):
                hint = " Put ; between tags." if kind.form_type.answer.per_class and delimiter != ";" else ""
                remedy = f"Quote text that holds {delimiter!r}.{hint}"
                raise InputError(f"{file}, line {line}: more cells than the header has. {remedy}")
            if any(cells) and [cell.casefold() for cell in cells[:width]] != repeated:
                table.rows.append(cells[:width])
                table.numbers.append(line)
            line = start + 2 + reader.line_num
    except csv.Error as error:
        raise InputError(f"{file}, line {line}: {error}. Check its quotes.") from error
    return table if is_csv_export(written) else _with_file_names(table, written)


def _find_header(file: Path, lines: list[str], kind: type[Kind]) -> tuple[int, str, list[str], list[str]]:
    """Return the header's line number, its delimiter, its cells, and its cells with our names for the columns."""
    found = []
    for (number, line), delimiter in product(enumerate(lines[:HEADER_LINES]), DELIMITERS):
        cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])
        cells = [unguard(cell.strip()) for cell in cells]
        if is_csv_export(cells):
            return number, delimiter, cells, cells
        rank, named = _renamed(cells, _PATH_NAMES, "path")
        has_tags = kind.form_type.answer.per_class and not _TAG_NAMES.isdisjoint(map(str.casefold, cells))
        named = _renamed(named, _LABEL_NAMES[: 1 if has_tags else None], "label")[1]
        if "path" in named and kind.files.is_header([name.casefold() for name in named]):
            found.append((not (has_tags or "label" in named), rank, number, delimiter, cells, named))
    if not found:
        raise InputError(f"{file} needs a header row with {kind.files.needed_columns}")
    # A title above the header can contain one column's name, but seldom both.
    _, _, number, delimiter, cells, named = min(found, key=lambda each: each[:3])
    if max(named.count("path"), named.count("label")) > 1:
        raise InputError(f"{file}, line {number + 1}: the header names path or label twice. Keep one of each.")
    # In a table with a column for each tag, worker could be a tag.
    has_labels = not {"label", *_TAG_NAMES}.isdisjoint(map(str.casefold, named))
    if ANNOTATOR in (with_annotator := _renamed(named, _ANNOTATOR_NAMES[: None if has_labels else -1], ANNOTATOR)[1]):
        # A table may give both an id and an address, and either tells people apart.
        place = with_annotator.index(ANNOTATOR)
        named = [*named[:place], ANNOTATOR, *named[place + 1 :]]
    return number, delimiter, cells, named


def _renamed(cells: list[str], patterns: list[re.Pattern[str]], ours: str) -> tuple[int, list[str]]:
    """Return the rank of the first pattern that fits any cell, and the cells with `ours` for those that it fits."""
    for rank, pattern in enumerate(patterns):
        if any(fits := [pattern.fullmatch(plain_name(cell)) for cell in cells]):
            return rank, [ours if fit else cell for cell, fit in zip(cells, fits, strict=True)]
    return len(patterns), cells


def _with_file_names(table: Table, written: list[str]) -> Table:
    """Prefer a column of file names to an `id`, which may only number the rows and so wrongly match 1.jpg."""
    own = table.header.index("path")
    files = [
        place for place in range(len(written)) if all(_IMAGE_FILE.search(row[place]) for row in table.rows if row[own])
    ]
    if table.rows and len(files) == 1 and plain_name(written[own]).endswith("id") and files != [own]:
        table.header[own], table.header[files[0]] = written[own], "path"
    return table
