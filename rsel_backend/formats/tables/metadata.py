"""Read the tables of metadata that lie beside a folder's images."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from rsel_backend.errors import InputError, explain
from rsel_backend.formats.path_finder import Name, NoSuchImage, PathFinder
from rsel_backend.formats.tables.csv_file import read_image_table
from rsel_backend.formats.tables.table import METADATA, Table
from rsel_backend.text import count, plain

TABLE_NAMES = ("metadata.csv", "metadata.tsv")
Metadata = dict[str, dict[str, str]]  # by image and field; an empty cell gives an empty string


def read_metadata(folder: Path, tables: Sequence[str], images: Sequence[str], warn: Callable[[str], None]) -> Metadata:
    """All paths are within `folder`. A table describes the images below it, and a deeper one outranks it."""
    found = defaultdict[str, dict[str, str]](dict)
    for table in sorted(tables, key=lambda path: (path.count("/"), path)):
        prefix = table.removesuffix(PurePosixPath(table).name)
        own = [image.removeprefix(prefix) for image in images if image.startswith(prefix)]
        try:
            for image, fields in _read_table(folder / table, own, warn).items() if own else ():
                found[prefix + image] |= fields
        except (InputError, OSError) as error:
            warn(f"No metadata was read from {table}: {explain(error)}")
    return dict(found)


def _read_table(file: Path, images: list[str], warn: Callable[[str], None]) -> Metadata:
    finder = PathFinder(images, file.parent, file.parent)

    def names_an_image(cells: list[str]) -> bool:
        return any(isinstance(each, int) for each in finder.match([[Name(cell)] for cell in cells]).found)

    table = read_image_table(file, names_an_image)
    columns, found = _field_columns(file, table), Metadata()
    matches = finder.match([[Name(row[0])] for row in table.rows])
    unmatched, differing = dict[int, InputError](), dict[tuple[str, str], None]()
    for row, line, match in zip(table.rows, table.numbers, matches.found, strict=True):
        if isinstance(match, InputError):
            unmatched[line] = match
            continue
        for name, place in columns.items():
            if found.setdefault(images[match], {}).setdefault(name, row[place]) != row[place]:
                differing[images[match], name] = None
    for image, name in differing:
        del found[image][name]
    remarks = [*table.warnings, matches.warning]
    if unmatched:
        line = min(unmatched, key=lambda each: isinstance(unmatched[each], NoSuchImage))
        remarks.append(f"Passed over {count(len(unmatched), 'row')}, such as line {line}: {unmatched[line]}")
    if differing:
        image, name = next(iter(differing))
        remarks.append(
            f"Left out {count(len(differing), 'value')} on which rows differ, such as {name!r} of {image!r}."
        )
    for remark in filter(None, remarks):
        warn(f"{file}: {remark}")
    return found


def _field_columns(file: Path, table: Table) -> dict[str, int]:
    """Return each field's place. A column with no name holds the row numbers that pandas and R write."""
    is_ours = any(name.startswith(METADATA) for name in table.header) and table.header[1] == "task"
    columns = [
        (name.removeprefix(METADATA), place)
        for place, name in enumerate(table.header)
        if place and name and (name.startswith(METADATA) or not is_ours)
    ]
    names = [plain(name) for name, _ in columns]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"{file} has two columns called {twice!r}: rename one")
    return dict(columns)
