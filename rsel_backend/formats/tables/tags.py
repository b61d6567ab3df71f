"""Reads tags from a table: joined in one cell, a line for each image and tag, or a column for each tag."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping

from rsel_backend.errors import InputError
from rsel_backend.formats.file_names import Parts, parts_of
from rsel_backend.formats.layout import MAX_PAIRS
from rsel_backend.formats.tables.cells import label_cells
from rsel_backend.formats.tables.flags import Flag, flags_by_class, holds_names, presence
from rsel_backend.formats.tables.table import Table, plain_name
from rsel_backend.formats.tables.votes import annotators
from rsel_backend.labels.tags import NONE, TagSet
from rsel_backend.studio.label_config import NONE_NAMES
from rsel_backend.text import count

JOINED, SINGLE = ("label", "labels", "tags"), "tag"
# This matches the plain names of columns that would hold further tags.
_MORE_TAGS = re.compile(r"(label|tag)s?\d+|(secondary|other|extra|additional)(label|tag)s?")

# The rows of one image and one annotator make one answer.
_ImageAndAnnotator = tuple[Parts, str | None]


def read_table(table: Table) -> list[str]:
    if len(named := [name for name in table.names if name in (*JOINED, SINGLE)]) > 1:
        raise InputError(f"has the columns {named[0]} and {named[1]}, and either could hold the tags. Keep one.")
    if named and (more := [name for name in table.names if _MORE_TAGS.fullmatch(plain_name(name))]):
        raise InputError(f"has tags in the columns {named[0]} and {more[0]}. Join them in one, with ; between tags.")
    if not named and len(others := table.other_columns) == 1 and holds_names(table.column(others[0].casefold())):
        table, named = table.with_label_in(others[0]), ["label"]
    if not named:
        by_tag = flags_by_class(table)
        table.named.update(*by_tag)
        return [_from_flags(flags).text if flags else "" for flags in by_tag]
    cells = label_cells(table, named[0])
    flags = presence(table, [cell != "" for cell in cells], of_tags=True)
    images = list(zip(map(parts_of, table.column("path")), annotators(table), strict=True))
    if named == [SINGLE]:
        cells = [[cell] if cell and isinstance(cell, str) else cell for cell in cells]
    elif not table.is_ours:
        is_long = flags is not None or len(set(zip(images, map(str, cells), strict=True))) > len(set(images))
        cells = _separated(table, cells, is_long)
    unknown = table.column("unknown") if "unknown" in table.names else [""] * len(cells)
    rows = [_tagging(*each) for each in zip(cells, unknown, table.numbers, strict=True)]
    table.named.update(name for row in rows if row for name in (*row.ticked, *row.unknown))
    if flags is not None:
        return _joined_rows(table, images, rows, flags)
    return [each.text if each else "" for each in rows]


def _separated(table: Table, cells: list[str | list[str]], is_long: bool) -> list[str | list[str]]:
    """Splits cells at another separator if no cell has a semicolon. `is_long` says that images have many rows."""
    texts = {cell: line for cell, line in zip(cells[::-1], table.numbers[::-1], strict=True) if isinstance(cell, str)}
    if any(";" in cell for cell in texts) or any(isinstance(cell, list) for cell in cells):
        return cells
    for pattern, noun in [(r"\s*\|\s*", "bars"), (r"\s*,\s*", "commas"), (r"\s+", "spaces")][: 2 if is_long else 3]:
        parts = {cell: [each for each in re.split(pattern, cell) if each] for cell in texts if cell}
        parts = {cell: own for cell, own in parts.items() if cell.casefold() not in NONE_NAMES}
        if not (several := sorted((cell for cell in parts if len(parts[cell]) > 1), key=texts.__getitem__)):
            continue
        if noun == "bars" or _are_tags([parts[cell] for cell in several], set(parts), noun == "spaces"):
            table.warnings.append(f"Took the {noun} in cells such as {several[0][:60]!r} to stand between tags.")
            return [parts.get(cell, cell) if isinstance(cell, str) else cell for cell in cells]
        n_cells = Counter(part for own in parts.values() for part in set(own))
        for cell in several:
            if (noun == "commas" and not is_long) or any(n_cells[part] > 1 for part in parts[cell]):
                raise InputError(
                    f"line {texts[cell]}: {cell[:60]!r} could be one tag or several. Put ; between tags. "
                    "If it is one, put a ; after it."
                )
    return cells


def _are_tags(lists: list[list[str]], cells: set[str], by_spaces: bool) -> bool:
    """Whether the parts of these cells are surely tags of their own. One cell alone could be a name such as hot dog."""
    parts = {part for own in lists for part in own}
    if all(part.isdecimal() for part in parts):
        return True
    # Someone who writes bare_ground uses spaces only to separate tags.
    is_snake_case = by_spaces and any(re.search(r"[^\W\d]_[^\W\d]", part) for part in parts)
    return len(lists) > 1 and (parts <= cells or is_snake_case)


def _tagging(cell: str | list[str], unknown: str, line: int) -> TagSet | None:
    if isinstance(cell, list):
        names, own = cell, TagSet(frozenset(name for name in cell if name.casefold() != NONE))
    else:
        names, own = [part.strip() for part in cell.replace("\\;", "").split(";")], TagSet.from_text(cell)
    nones = {name for name in names if name.casefold() in (NONE, *NONE_NAMES)}
    if nones and (own.ticked - {name for name in nones if name.casefold() != NONE}):
        raise InputError(f"line {line}: {cell!r} has tags, and {min(nones).lower()} too. Keep one or the other.")
    if not (own.ticked or own.unknown or nones or cell == []):
        return None
    ticked = frozenset() if nones else own.ticked
    return TagSet(ticked, (own.unknown | TagSet.from_text(unknown).ticked) - ticked)


def _joined_rows(
    table: Table, images: list[_ImageAndAnnotator], rows: list[TagSet | None], flags: list[Flag]
) -> list[str]:
    """Gives each row all the tags of its image. If some rows say no, a tag that has no row is unknown."""
    said: defaultdict[_ImageAndAnnotator, defaultdict[str, set[Flag]]] = defaultdict(lambda: defaultdict(set))
    for image, row, flag in zip(images, rows, flags, strict=True):
        for name in row.ticked if row else ():
            said[image][name] |= {flag} - {None}
    judged = {name for own in said.values() for name in own} if False in flags else set()
    if len(judged) * len(said) > MAX_PAIRS:
        raise InputError(
            f"has {len(said):,} images and {len(judged):,} tags, and the limit is {MAX_PAIRS:,} pairs of them. "
            "Keep the rows of the images and tags that you need."
        )
    if n_disputed := sum(len(each) > 1 for own in said.values() for each in own.values()):
        table.warnings.append(f"Took {count(n_disputed, 'tag')} as unknown where an image's rows say both yes and no.")
    if n_silent := sum(not judged <= own.keys() for own in said.values()):
        table.warnings.append(f"For {count(n_silent, 'image')}, the tags that have no row are unknown.")
    texts = {
        image: _from_flags(
            dict.fromkeys(judged) | {name: any(own[name]) if len(own[name]) == 1 else None for name in own}
        ).text
        for image, own in said.items()
    }
    return [texts.get(image, row.text) if row else "" for image, row in zip(images, rows, strict=True)]


def _from_flags(flags: Mapping[str, Flag]) -> TagSet:
    return TagSet(*(frozenset(name for name in flags if flags[name] is wanted) for wanted in (True, None)))
