"""Reads YOLO's text: a file for each image, and a line for each object."""

import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from rsel_backend.errors import InputError
from rsel_backend.formats.objects.entries import Contents, ImageEntry, ObjectEntry, Warnings
from rsel_backend.formats.objects.parsing import at, head, number, read_lines, shown
from rsel_backend.formats.objects.yolo_config import YoloNames, class_number, names_in, swap_folder
from rsel_backend.formats.objects.yolo_lines import Line, parse_lines
from rsel_backend.formats.path_finder import Name

_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*+(?:#.*+\s++)*+\d[\d.e+]*([ \t]+[-+.\d][-+.\deE]*){4}")


def is_yolo(file: Path) -> bool:
    return bool(_LINE.match(head(file)))


def read_yolo(
    files: list[Path],
    top: Path,
    given: YoloNames | None,
    elsewhere: Callable[[], YoloNames | None],
    warnings: Warnings,
    *,
    of_model: bool,
) -> Contents:
    """Takes class names from `given`, else from the nearest folder that has any, else from `elsewhere`."""
    labels, ceiling = set(files), _parent(top)
    if "labels" in [part.casefold() for part in top.resolve().parts[-2:]]:
        ceiling = _parent(ceiling)  # the names for labels/train or train/labels are two folders up

    @cache
    def nearest(folder: Path) -> YoloNames | None:
        found = names_in(folder, labels, warnings)
        if found and found.by_number and not folder.is_relative_to(top):
            warnings.add(f"Took the names of the classes from {found.source}.")
        if (found and found.by_number) or folder == ceiling:
            return found
        return _completed(found, nearest(_parent(folder)))

    data_sets: dict[Path | str, tuple[YoloNames, list[Path]]] = {}
    for file in files:
        names = given if given and given.by_number else _completed(given, nearest(file.parent))
        names = names or YoloNames("", {})
        data_sets.setdefault(names.source, (names, []))[1].append(file)
    entries = {file: _entry(file, top) for file in files}
    classes: list[str] = []
    for names, own in data_sets.values():
        numbered = [each for file in own for each in _lines(file)]
        objects = parse_lines([line for _, line in numbered], names.declared, warnings, of_model=of_model)
        used = dict(reversed(numbered))  # where each number is first met
        by_number = _by_number(names, used, elsewhere, top, warnings)
        classes += by_number.values()
        for (own_class, line), (edges, score, parts) in zip(numbered, objects, strict=True):
            entries[line.file].objects.append(ObjectEntry(by_number[own_class], edges, score, parts=parts))
    lists = [names.by_number for names, _ in data_sets.values()]
    return Contents(list(entries.values()), classes, lists[0] if lists.count(lists[0]) == len(lists) else {})


def _completed(nameless: YoloNames | None, other: YoloNames | None) -> YoloNames | None:
    """Takes the names from `other`, but keeps what a data.yaml with no names declares about the lines."""
    if not (nameless and other and other.by_number):
        return nameless or other
    return other._replace(declared=nameless.declared) if any(nameless.declared) else other


def _entry(file: Path, top: Path) -> ImageEntry:
    stem = Path(os.path.relpath(file.with_suffix(""), top))
    stem = Path(*stem.parts[1:]) if len(stem.parts) > 1 and stem.parts[0] == "labels" else stem
    homes = (swap_folder(file.absolute().parent, "labels", "images") / file.stem, file.parent / file.stem)
    return ImageEntry(file, str(file), (Name(stem.as_posix(), True, homes),), [], in_pixels=False)


def _parent(folder: Path) -> Path:
    return folder / ".." if folder.name in ("", "..") else folder.parent


def _lines(file: Path) -> list[tuple[int, Line]]:
    """Returns each line with its class number."""
    lines = []
    for place, line in enumerate(read_lines(file), 1):
        if line and not line.startswith("#"):
            with at(f"{file}, line {place}"):
                first, *rest = line.split()
                if len(rest) < 4:
                    raise InputError(f"{shown(line)} is no box. Write class, x, y, width and height, between spaces.")
                lines.append((class_number(first), Line(file, place, [number(each, "a value") for each in rest])))
    return lines


def _by_number(
    names: YoloNames, used: dict[int, Line], elsewhere: Callable[[], YoloNames | None], top: Path, warnings: Warnings
) -> dict[int, str]:
    if names.by_number or not used:
        _check_numbers(names, used)
        return names.by_number
    lacking = f"Found no names of classes for {top}, in a data.yaml, classes.txt or .names file"
    if not (other := elsewhere()):
        warnings.add(f"{lacking}, so they are named by number.")
        return {each: str(each) for each in sorted(used)}
    if names.n_classes not in (None, len(other.by_number)):
        raise InputError(
            f"{names.source} has no names and `nc: {names.n_classes}`, but {other.source} lists "
            f"{len(other.by_number):,}. Add `names` to it, in the order of the class numbers."
        )
    _check_numbers(other, used)
    meanings = ", ".join(f"{each} is {other.by_number[each]!r}" for each in sorted(used)[:10])
    warnings.add(f"{lacking}, so took them from {other.source}: {meanings}{', …' if len(used) > 10 else ''}.")
    return other.by_number


def _check_numbers(names: YoloNames, used: dict[int, Line]) -> None:
    if unnamed := sorted(each for each in used if each not in names.by_number):
        advice = "Add its name."
        if all(each - 1 in names.by_number for each in used):
            advice = "The numbers seem to run from 1, but YOLO's run from 0. If so, put a spare name first. "
            advice += "If not, add its name."
        raise InputError(
            f"{used[unnamed[0]].where}: class {unnamed[0]} has no name in {names.source}, which lists "
            f"{len(names.by_number):,}. {advice}"
        )
