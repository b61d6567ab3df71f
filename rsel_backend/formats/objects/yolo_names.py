"""Find what the class numbers of YOLO files stand for."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from rsel_backend.errors import InputError
from rsel_backend.formats.objects.notes import Notes
from rsel_backend.formats.objects.parsing import (
    MAX_YAML_BYTES,
    at,
    class_name,
    head,
    number,
    read_json,
    read_lines,
    read_yaml,
    shown,
)
from rsel_backend.formats.objects.yolo_lines import Declared
from rsel_backend.formats.objects.yolo_splits import file_at

YAML_SUFFIXES = (".yaml", ".yml")
LISTS = ("classes.txt", "labels.txt", "_darknet.labels")
_KEYS = ("names", "nc", "kpt_shape", "task")
_KEY = re.compile(rb"\b(names|nc|kpt_shape)\W*:|\btask\W*:\W*(segment|obb)")


class YoloNames(NamedTuple):
    source: Path | str  # the file or option that gives them
    by_number: dict[int, str]  # it is empty where a data.yaml has no names
    declared: Declared = Declared()
    n_classes: int | None = None  # from `nc`


def class_number(text: object) -> int:
    if (found := number(text, "the class")) < 0 or not found.is_integer():
        raise InputError(f"the class is {shown(text)}. It must be a whole number, from 0.")
    return int(found)


def from_yaml(file: Path, found: Any, notes: Notes) -> YoloNames | None:
    """Also from the settings of a Darknet .data file. None if they say nothing of classes or lines."""
    if not isinstance(found, dict) or found.keys().isdisjoint(_KEYS):
        return None
    names = found.get("names") or []
    if isinstance(names, str) and (listing := file_at(names, [file.parent])):
        by_number = _from_list(listing, notes).by_number
    else:
        with at(f"{file}, names"):
            if not isinstance(names, list | dict):
                raise InputError(f"{shown(names)} is neither a list nor a file. Write it like [cat, dog].")
            pairs = names.items() if isinstance(names, dict) else enumerate(names)
            by_number = {class_number(key): class_name(name) for key, name in pairs}
    with at(file):
        n_classes = None if by_number or not found.get("nc") else int(number(found["nc"], "`nc`"))
        return YoloNames(file, dict(sorted(by_number.items())), _declared(found), n_classes)


def _declared(found: dict[str, Any]) -> Declared:
    if not (shape := found.get("kpt_shape")):
        return Declared(polygons=found.get("task") in ("segment", "obb"))
    if not (isinstance(shape, list) and len(shape) == 2 and shape[1] in ("2", "3") and str(shape[0]).isdecimal()):
        raise InputError(f"`kpt_shape` is {shown(shape)}. Write how many points and values there are, like [17, 3].")
    return Declared(key_points=int(number(shape[0], "`kpt_shape`")) * int(shape[1]))


def names_in(folder: Path, labels: set[Path], notes: Notes) -> YoloNames | None:
    """`labels` are the files of boxes, one of which may be about an image called `classes`."""
    settings: list[YoloNames] = []
    listings: list[YoloNames] = []
    for file in sorted(folder.glob("[!.]*")):
        suffix = file.suffix.lower()
        if suffix in YAML_SUFFIXES and file.is_file() and _KEY.search(head(file, MAX_YAML_BYTES)):
            settings += filter(None, [from_yaml(file, read_yaml(file), notes)])
        elif (suffix == ".names" or file.name.lower() in LISTS) and file not in labels and file.is_file():
            listings.append(_from_list(file, notes))
    named = [each for each in settings + listings if each.by_number]
    if others := [each.source for each in named if each.by_number != named[0].by_number]:
        raise InputError(
            f"{named[0].source} and {others[0]} name the classes differently. Remove one, or give the YAML file itself."
        )
    declared = next((each.declared for each in settings if any(each.declared)), Declared())
    return next((each._replace(declared=declared) for each in named + settings), None)


def _from_list(file: Path, notes: Notes) -> YoloNames:
    lines, names = read_lines(file), []
    for place, line in enumerate(lines, 1):
        if line:
            with at(f"{file}, line {place}"):
                names.append(class_name(line))
    if not all(lines[: len(names)]):
        notes.say(f"{file} has blank lines among its names. They take no class number.")
    return YoloNames(file, _studio_numbers(file.with_name("notes.json"), names) or dict(enumerate(names)))


def _studio_numbers(file: Path, names: list[str]) -> dict[int, str] | None:
    """Where a label config numbers its classes, Label Studio's list is out of order, and only its notes tell."""
    found = read_json(file) if file.is_file() and b'"categories"' in head(file) else None
    listed = found.get("categories") if isinstance(found, dict) else None
    if not isinstance(listed, list) or [isinstance(each, dict) and each.get("name") for each in listed] != names:
        return None
    with at(file):
        return dict(sorted((class_number(each.get("id")), each["name"]) for each in listed))
