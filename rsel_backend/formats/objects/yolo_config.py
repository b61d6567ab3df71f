"""Reads what describes a YOLO data set: the names of its classes, and the paths of its splits.

These are in a data.yaml, a Darknet .data file or a list of names. The paths are often those of another machine.
"""

import os
import posixpath
import re
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from rsel_backend.errors import InputError
from rsel_backend.formats.objects import parsing
from rsel_backend.formats.objects.entries import Warnings
from rsel_backend.formats.objects.parsing import MAX_YAML_BYTES, at, class_name, head, number, read_lines, shown
from rsel_backend.formats.objects.yolo_lines import LineLayout
from rsel_backend.media.folders import SUFFIXES

SPLITS = ("train", "val", "valid", "validation", "test", "minival")
MAX_LIST_BYTES = 200_000_000
YAML_SUFFIXES = (".yaml", ".yml")
LISTS = ("classes.txt", "labels.txt", "_darknet.labels")
_KEYS = ("names", "nc", "kpt_shape", "task")
_KEY = re.compile(rb"\b(names|nc|kpt_shape)\W*:|\btask\W*:\W*(segment|obb)")

FilesIn = Callable[[Path], list[Path]]


class YoloNames(NamedTuple):
    source: Path | str  # the file or option that gives them
    by_number: dict[int, str]  # empty if a data.yaml has no names
    declared: LineLayout = LineLayout()
    n_classes: int | None = None  # from `nc`


def class_number(text: object, what: str = "the class") -> int:
    if (found := number(text, what)) < 0 or not found.is_integer():
        raise InputError(f"{what} is {shown(text)}. It must be a whole number, from 0.")
    return int(found)


def from_yaml(file: Path, found: Any, warnings: Warnings) -> YoloNames | None:
    """Reads the settings of a data.yaml or a .data file. Returns None if they describe neither classes nor lines."""
    if not isinstance(found, dict) or found.keys().isdisjoint(_KEYS):
        return None
    names = found.get("names") or []
    if isinstance(names, str) and (listing := _file_at(names, [file.parent])):
        by_number = _from_list(listing, warnings).by_number
    else:
        with at(f"{file}, names"):
            if not isinstance(names, list | dict):
                raise InputError(f"{shown(names)} is neither a list nor a file. Write it like [cat, dog].")
            pairs = names.items() if isinstance(names, dict) else enumerate(names)
            by_number = {class_number(key): class_name(name) for key, name in pairs}
    with at(file):
        n_classes = None if by_number or not found.get("nc") else int(number(found["nc"], "`nc`"))
        return YoloNames(file, dict(sorted(by_number.items())), _declared(found), n_classes)


def _declared(found: dict[str, Any]) -> LineLayout:
    if not (shape := found.get("kpt_shape")):
        return LineLayout(polygons=found.get("task") in ("segment", "obb"), outlines=found.get("task") == "segment")
    if not (isinstance(shape, list) and len(shape) == 2 and shape[1] in ("2", "3") and str(shape[0]).isdecimal()):
        raise InputError(f"`kpt_shape` is {shown(shape)}. Write how many points and values there are, like [17, 3].")
    return LineLayout(key_points=int(number(shape[0], "`kpt_shape`")) * int(shape[1]))


def names_in(folder: Path, labels: set[Path], warnings: Warnings) -> YoloNames | None:
    """Looks for names in a folder's files, except in `labels`: an image called `classes` has a classes.txt too."""
    settings: list[YoloNames] = []
    listings: list[YoloNames] = []
    for file in sorted(folder.glob("[!.]*")):
        suffix = file.suffix.lower()
        if suffix in YAML_SUFFIXES and file.is_file() and _KEY.search(head(file, MAX_YAML_BYTES)):
            settings += filter(None, [from_yaml(file, parsing.read_yaml(file), warnings)])
        elif (suffix == ".names" or file.name.lower() in LISTS) and file not in labels and file.is_file():
            listings.append(_from_list(file, warnings))
    named = [each for each in settings + listings if each.by_number]
    if others := [each.source for each in named if each.by_number != named[0].by_number]:
        raise InputError(
            f"{named[0].source} and {others[0]} name the classes differently. Remove one, or give the YAML file itself."
        )
    declared = next((each.declared for each in settings if any(each.declared)), LineLayout())
    return next((each._replace(declared=declared) for each in named + settings), None)


def _from_list(file: Path, warnings: Warnings) -> YoloNames:
    lines, names = read_lines(file), []
    for place, line in enumerate(lines, 1):
        if line:
            with at(f"{file}, line {place}"):
                names.append(class_name(line))
    if not all(lines[: len(names)]):
        warnings.add(f"{file} has blank lines among its names. They take no class number.")
    return YoloNames(file, _studio_numbers(file.with_name("notes.json"), names) or dict(enumerate(names)))


def _studio_numbers(file: Path, names: list[str]) -> dict[int, str] | None:
    """If a label config numbers its classes, Label Studio's list is out of order, and notes.json has the numbers."""
    found = parsing.read_json(file) if file.is_file() and b'"categories"' in head(file) else None
    listed = found.get("categories") if isinstance(found, dict) else None
    if not isinstance(listed, list) or [isinstance(each, dict) and each.get("name") for each in listed] != names:
        return None
    with at(file):
        return dict(sorted((class_number(each.get("id")), each["name"]) for each in listed))


def swap_folder(path: Path, old: str, new: str) -> Path:
    """Renames the last folder called `old`, which is how YOLO gets from images to their labels."""
    parts = list(path.parts)
    if places := [place for place, part in enumerate(parts) if part.casefold() == old]:
        parts[places[-1]] = new
    return Path(*parts)


def _possible_paths(written: str, roots: list[Path]) -> Iterator[Path]:
    """Yields where a path may lead: first as it is written, then with its leading folders dropped one by one."""
    path = PurePosixPath(written := written.replace("\\", "/"))
    for root in roots:
        # Roboflow writes ../train/images for a folder that is beside the file.
        yield from (root / written.removeprefix("../"), root / written)
    for start in range(max(1, len(path.parts) - 20), len(path.parts)):
        yield from (root.joinpath(*path.parts[start:]) for root in roots)


def _file_at(written: str, roots: list[Path]) -> Path | None:
    return next(filter(os.path.isfile, _possible_paths(written, roots)), None)


def find_label_files(
    file: Path, found: dict[str, Any], labels_in: FilesIn, warnings: Warnings
) -> tuple[Path, list[Path]]:
    """Returns the data set's root and label files. `labels_in` lists those under a folder, which may not exist."""
    beside, labels_in = file.parent, cache(labels_in)
    path = found["path"].replace("\\", "/") if isinstance(found.get("path"), str) else ""
    roots = [root for root in (beside / path, beside / ".." / path) if path and os.path.isdir(root)]  # noqa: PTH112
    roots.append(beside)
    files: list[Path] = []
    lost: list[str] = []
    for key, written in _splits(found):
        if listing := _file_at(written, roots):
            own = _listed_labels(listing, [listing.parent, *roots], labels_in, warnings)
        else:
            own = _labels_of(written, roots, labels_in)
        files += own
        if not own:
            lost.append(f"`{key}: {shown(written)}`")
    top = next(
        (root for root in roots if files and all(_absolute(each).is_relative_to(_absolute(root)) for each in files)),
        roots[0],
    )
    unlisted = _unlisted_labels(top, files, labels_in) or ([] if files else labels_in(top) or labels_in(beside))
    if lost:
        warnings.add(f"{file}: found no labels at {', '.join(lost[:10])}.")
    for each in unlisted:
        if lost:
            warnings.count("label file", "Read {} that no path of the splits leads to", each)
        elif files:
            warnings.count("label file", "Passed over {} that no split lists", each, f"To read them too, give {top}.")
    if lost or not files:
        files += unlisted
    return top, list({_absolute(each): each for each in files}.values())


def _splits(found: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in found.items():
        if key.casefold() in SPLITS:
            own = value if isinstance(value, list) else [value]
            yield from ((key, each) for each in own if isinstance(each, str) and each not in ("", "null", "~"))


def _labels_of(images: str, roots: list[Path], labels_in: FilesIn) -> list[Path]:
    """Returns the label files of a folder of images, which lie in the matching labels/ folder or beside them."""
    folders = (
        each for folder in _possible_paths(images, roots) for each in (swap_folder(folder, "images", "labels"), folder)
    )
    return next(filter(None, map(labels_in, folders)), [])


def _listed_labels(listing: Path, roots: list[Path], labels_in: FilesIn, warnings: Warnings) -> list[Path]:
    """Returns the label files of the images whose paths `listing` has, one on each line."""

    @cache
    def by_stem(folder: str) -> dict[str, Path]:
        # The shallowest wins, since the others belong to the folders within this one.
        deepest_first = sorted(_labels_of(folder, roots, labels_in), key=lambda each: -len(each.parts))
        return {each.stem: each for each in deepest_first}

    files = []
    for place, line in enumerate(read_lines(listing, MAX_LIST_BYTES), 1):
        folder, name = posixpath.split(line.replace("\\", "/"))
        stem, suffix = posixpath.splitext(name)
        if label := by_stem(folder).get(stem if suffix.lower() in SUFFIXES else name) if line else None:
            files.append(label)
        elif line:
            warnings.count("listed image", "Found no .txt file for {}", f"{listing}, line {place}")
    return files


def _unlisted_labels(top: Path, files: list[Path], labels_in: FilesIn) -> list[Path]:
    """Returns the other label files in the usual places: labels/SPLIT, SPLIT/labels, and beside `files`."""
    folders = [top / "labels", *sorted(top.glob("[!.]*/labels")), *dict.fromkeys(each.parent for each in files)]
    known = set(map(_absolute, files))
    found = {_absolute(each): each for folder in folders for each in labels_in(folder)}
    return [file for path, file in found.items() if path not in known]


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100  # `resolve` would follow links
