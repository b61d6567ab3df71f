"""Read YOLO's text: a file for each image, and a line for each object."""

import os
import re
from functools import cache
from pathlib import Path

from rsel_backend.errors import InputError
from rsel_backend.kinds.boxes.files.entries import Contents, Entry, Mark, Name, around
from rsel_backend.kinds.boxes.files.notes import Notes
from rsel_backend.kinds.boxes.files.parsing import at, head, number, read_lines, shown
from rsel_backend.kinds.boxes.files.yolo_names import Names, class_number, names_in

# A box may hang over the edge, but not by a whole image.
MAX_SHARE = 2
_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*\d[\d.e+]*([ \t]+[-+.\d][-+.\deE]*){4}")


def is_yolo(file: Path) -> bool:
    return bool(_LINE.match(head(file)))


def twin(path: Path, old: str, new: str) -> Path:
    """YOLO goes between images and their labels by changing the last folder of that name."""
    parts = list(path.parts)
    if places := [place for place, part in enumerate(parts) if part.casefold() == old]:
        parts[places[-1]] = new
    return Path(*parts)


def read_yolo(files: list[Path], top: Path, given: Names | None, notes: Notes) -> Contents:
    labels, ceiling = set(files), _ceiling(top)

    @cache
    def nearest(folder: Path) -> Names | None:
        if (found := names_in(folder, labels, notes)) and not folder.is_relative_to(top):
            notes.say(f"Took the names of the classes from {found.file}.")
        if found or folder == ceiling:
            return found
        return nearest(folder.parent if folder.name not in ("", "..") else folder / "..")

    entries, classes = [], {}
    used: dict[Path | None, dict[int, str]] = {}  # for each file of names, where each number is first met
    for file in files:
        names = given or nearest(file.parent)
        source = names.file if names else None
        classes[source] = names.by_number if names else {}
        marks = _marks(file, names, used.setdefault(source, {}))
        stem = Path(os.path.relpath(file.with_suffix(""), top))
        stem = Path(*stem.parts[1:]) if len(stem.parts) > 1 and stem.parts[0] == "labels" else stem
        homes = (twin(file.absolute().parent, "labels", "images") / file.stem, file.parent / file.stem)
        entries.append(Entry(file, str(file), (Name(stem.as_posix(), True, homes),), marks, in_pixels=False))
    for source, numbers in used.items():
        if source:
            _check_numbers(source, classes[source], numbers)
        elif numbers:
            classes[None] = {each: str(each) for each in sorted(numbers)}
            notes.say(f"Found no data.yaml, classes.txt or .names file for {top}, so classes are named by number.")
    return Contents(entries, [name for names in classes.values() for name in names.values()])


def _ceiling(top: Path) -> Path:
    """The last folder to look in for names. Those of labels/train or train/labels are two above it."""
    ceiling = top
    for _ in range(2 if "labels" in [part.casefold() for part in top.resolve().parts[-2:]] else 1):
        ceiling = ceiling.parent if ceiling.name not in ("", "..") else ceiling / ".."
    return ceiling


def _marks(file: Path, names: Names | None, used: dict[int, str]) -> list[Mark]:
    marks = []
    for place, line in enumerate(read_lines(file), 1):
        if line and not line.startswith("#"):
            with at(where := f"{file}, line {place}"):
                first, *rest = line.split()
                if len(rest) < 4:
                    raise InputError(f"{shown(line)} is no box. Write class, x, y, width and height, between spaces.")
                used.setdefault(own := class_number(first), where)
                label = names.by_number.get(own, "") if names else str(own)
                marks.append(_mark(label, [number(each, "a value") for each in rest], bool(names and names.poses)))
    return marks


def _mark(label: str, values: list[float], poses: bool) -> Mark:
    if len(values) > 5 and (poses or _has_key_points(values)):
        values = values[:4]
    score = values.pop() if len(values) % 2 else None
    if (largest := max(values)) > MAX_SHARE:
        raise InputError(
            f"{largest:g} looks like pixels, but YOLO takes shares from 0 to 1. Divide by the image's width and height."
        )
    if len(values) == 4:
        x, y, width, height = values
        values = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    return Mark(label, around(values), score)


def _has_key_points(values: list[float]) -> bool:
    """Each is x, y and 0, 1 or 2 for how well it is seen. No outline has a 2, or nothing but zeros."""
    seen = set(values[6::3])
    return len(values) % 3 == 1 and seen <= {0, 1, 2} and (2 in seen or not any(values[4:]))


def _check_numbers(source: Path, names: dict[int, str], used: dict[int, str]) -> None:
    if strays := [each for each in used if each not in names]:
        from_one = all(each - 1 in names for each in used)
        raise InputError(
            f"{used[strays[0]]}: class {strays[0]} has no name in {source}, which lists {len(names):,}. "
            + "The numbers seem to run from 1, but YOLO's run from 0. If so, put a spare name first. If not, "
            * from_one
            + ("add its name." if from_one else "Add its name.")
        )
