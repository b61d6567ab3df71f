"""Find the header and the rows of a CSV file about images, as people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

from rsel_backend.errors import InputError
from rsel_backend.formats.tables.table import Table, plain_name
from rsel_backend.media.folders import SUFFIXES
from rsel_backend.text import count, unguard

DELIMITERS = ",;\t|"
# An image's masks are one cell, and can be far longer than the 128 kB that `csv` allows by default.
MAX_CELL = 50_000_000
# How far down the header may be, below a title.
HEADER_LINES = 50
MAX_HEADER = 2**17  # characters
# The usual names of the columns, after `plain_name`. A later pattern counts only if no earlier one is found.
PATH_NAMES = [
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
# These name a column of files. One such as `id` may only number the rows, and so wrongly match 1.jpg.
_FILE_NAMES = PATH_NAMES[:3]
_IMAGE_FILE = re.compile(rf"\w({'|'.join(map(re.escape, sorted(SUFFIXES)))})\b", re.IGNORECASE)


class Header(NamedTuple):
    number: int  # of its line, from 0
    delimiter: str
    cells: list[str]


class CsvFile:
    def __init__(self, file: Path) -> None:
        self._file = file
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
        try:
            self._lines = io.StringIO(file.read_text(encoding="utf-8-sig")).readlines()
        except UnicodeDecodeError as error:
            raise InputError(f'{file} is not UTF-8 text (byte {error.start}): save it as "CSV UTF-8"') from error

    def headers(self) -> Iterator[Header]:
        """Yield each way to read one of the first lines as the header."""
        for (number, line), delimiter in product(enumerate(self._lines[:HEADER_LINES]), DELIMITERS):
            cells = next(csv.reader([line[:MAX_HEADER]], delimiter=delimiter, skipinitialspace=True), [])
            yield Header(number, delimiter, [unguard(cell.strip()) for cell in cells])

    def table(self, header: Header, names: list[str], hint: str = "") -> Table:
        """Read a cell in each row for each of the columns' `names`, without empty rows and repeats of the header."""
        (start, delimiter, written), file, lines = header, self._file, self._lines
        table, width = Table(names, [], [], [], set()), len(names)
        if n_above := sum(bool(_IMAGE_FILE.search(line)) for line in lines[:start]):
            table.warnings.append(f"Passed over {count(n_above, 'line')} with an image's name above the header.")
        repeated = [name.casefold() for name in written]  # Two files that were joined have the header twice.
        reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
        line = start + 2
        try:
            for record in reader:
                cells = [unguard(cell.strip()) for cell in record] + [""] * (width - len(record))
                if any(cells[width:]):
                    remedy = f"Quote text that holds {delimiter!r}.{hint}"
                    raise InputError(f"{file}, line {line}: more cells than the header has. {remedy}")
                if any(cells) and [cell.casefold() for cell in cells[:width]] != repeated:
                    table.rows.append(cells[:width])
                    table.numbers.append(line)
                line = start + 2 + reader.line_num
        except csv.Error as error:
            raise InputError(f"{file}, line {line}: {error}. Check its quotes.") from error
        return table


def read_image_table(file: Path, names_an_image: Callable[[list[str]], bool] = any) -> Table:
    """Read a table that has a row for each image. The column that names the image is called `path`, and is first.

    Of several columns that could be that one, it is the first whose cells pass `names_an_image`.
    """
    found, opened = [], CsvFile(file)
    for header in opened.headers():
        rank, named = renamed(header.cells, PATH_NAMES, "path")
        if rank < len(PATH_NAMES) and sum(map(bool, named)) > 1:
            found.append((rank, header, named.index("path")))
    if not found:
        raise InputError(
            f"{file} needs a header row with a column called path, file_name or image, and at least one more"
        )
    _, header, place = min(found, key=lambda each: (each[0], each[1].number))
    table = opened.table(header, ["path_2" if cell == "path" else cell for cell in header.cells])
    plain = list(enumerate(map(plain_name, header.cells)))
    others = [at for pattern in _FILE_NAMES for at, name in plain if at != place and pattern.fullmatch(name)]
    if others:
        place = next((at for at in (place, *others) if names_an_image([row[at] for row in table.rows])), place)
    table.header[place] = "path"
    table = with_file_names(table, header.cells)
    order = sorted(range(len(table.header)), key=lambda each: table.header[each] != "path")
    names, *rows = ([row[each] for each in order] for row in (table.header, *table.rows))
    return table._replace(header=names, rows=rows)


def renamed(cells: list[str], patterns: list[re.Pattern[str]], ours: str) -> tuple[int, list[str]]:
    """Return the rank of the first pattern that fits any cell, and the cells with `ours` for those that it fits."""
    for rank, pattern in enumerate(patterns):
        if any(fits := [pattern.fullmatch(plain_name(cell)) for cell in cells]):
            return rank, [ours if fit else cell for cell, fit in zip(cells, fits, strict=True)]
    return len(patterns), cells


def with_file_names(table: Table, written: list[str]) -> Table:
    """Prefer a column of file names to an `id`, which may only number the rows and so wrongly match 1.jpg."""
    own = table.header.index("path")
    files = [
        place for place in range(len(written)) if all(_IMAGE_FILE.search(row[place]) for row in table.rows if row[own])
    ]
    if table.rows and len(files) == 1 and plain_name(written[own]).endswith("id") and files != [own]:
        table.header[own], table.header[files[0]] = written[own], "path"
    return table
