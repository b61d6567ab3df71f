"""Follow a data.yaml, or Darknet's .data file, to its labels. Its paths are often those of another machine."""

import os
import posixpath
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from rsel_backend.formats.objects.notes import Notes
from rsel_backend.formats.objects.parsing import read_lines, shown
from rsel_backend.media.folders import SUFFIXES

SPLITS = ("train", "val", "valid", "validation", "test", "minival")
MAX_LIST_BYTES = 200_000_000

FilesIn = Callable[[Path], list[Path]]


class Splits(NamedTuple):
    top: Path
    files: list[Path]


def twin(path: Path, old: str, new: str) -> Path:
    """YOLO goes between images and their labels by changing the last folder of that name."""
    parts = list(path.parts)
    if places := [place for place, part in enumerate(parts) if part.casefold() == old]:
        parts[places[-1]] = new
    return Path(*parts)


def guesses(written: str, roots: list[Path]) -> Iterator[Path]:
    """Where a path may lead: as it is written, and then with less and less of its start."""
    path = PurePosixPath(written := written.replace("\\", "/"))
    for root in roots:
        # Roboflow writes ../train/images for a folder that is beside the file.
        yield from (root / written.removeprefix("../"), root / written)
    for start in range(max(1, len(path.parts) - 20), len(path.parts)):
        yield from (root.joinpath(*path.parts[start:]) for root in roots)


def file_at(written: str, roots: list[Path]) -> Path | None:
    return next(filter(os.path.isfile, guesses(written, roots)), None)


def follow(file: Path, found: dict[str, Any], labels_in: FilesIn, notes: Notes) -> Splits:
    """`labels_in` gives the label files at any depth of a folder, and none if it does not exist."""
    beside, labels_in = file.parent, cache(labels_in)
    path = found["path"].replace("\\", "/") if isinstance(found.get("path"), str) else ""
    roots = [root for root in (beside / path, beside / ".." / path) if path and os.path.isdir(root)]  # noqa: PTH112
    roots.append(beside)
    files: list[Path] = []
    lost: list[str] = []
    for key, written in _splits(found):
        if listing := file_at(written, roots):
            own = _listed(listing, [listing.parent, *roots], labels_in, notes)
        else:
            own = _labels_of(written, roots, labels_in)
        files += own
        lost += [f"`{key}: {shown(written)}`"] * (not own)
    top = next((root for root in roots if files and all(_is_within(each, root) for each in files)), roots[0])
    unlisted = _unlisted(top, files, labels_in) or ([] if files else labels_in(top) or labels_in(beside))
    if lost:
        notes.say(f"{file}: found no labels at {', '.join(lost[:10])}.")
    for each in unlisted:
        if lost:
            notes.tally("label file", "Read {} that no path of the splits leads to", each)
        elif files:
            notes.tally("label file", "Passed over {} that no split lists", each, f"To read them too, give {top}.")
    return Splits(top, list({_plain(each): each for each in files + unlisted * bool(lost or not files)}.values()))


def _splits(found: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key, value in found.items():
        if key.casefold() in SPLITS:
            own = value if isinstance(value, list) else [value]
            yield from ((key, each) for each in own if isinstance(each, str) and each not in ("", "null", "~"))


def _labels_of(images: str, roots: list[Path], labels_in: FilesIn) -> list[Path]:
    """Those of a folder of images lie in its twin, or beside the images."""
    folders = (each for folder in guesses(images, roots) for each in (twin(folder, "images", "labels"), folder))
    return next(filter(None, map(labels_in, folders)), [])


def _listed(listing: Path, roots: list[Path], labels_in: FilesIn, notes: Notes) -> list[Path]:
    """The labels of a file that has an image's path on each line."""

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
            notes.tally("listed image", "Found no .txt file for {}", f"{listing}, line {place}")
    return files


def _unlisted(top: Path, files: list[Path], labels_in: FilesIn) -> list[Path]:
    """The other labels in the usual places: labels/SPLIT, SPLIT/labels, and beside those that are listed."""
    folders = [top / "labels", *sorted(top.glob("[!.]*/labels")), *dict.fromkeys(each.parent for each in files)]
    known = set(map(_plain, files))
    found = {_plain(each): each for folder in folders for each in labels_in(folder)}
    return [file for path, file in found.items() if path not in known]


def _plain(path: Path) -> str:
    return os.path.abspath(path)  # noqa: PTH100  # `resolve` would follow links


def _is_within(path: Path, root: Path) -> bool:
    return Path(_plain(path)).is_relative_to(_plain(root))
