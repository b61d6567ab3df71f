"""Find what the class numbers of YOLO files stand for."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from rsel_backend.errors import InputError
from rsel_backend.kinds.boxes.files.notes import Notes
from rsel_backend.kinds.boxes.files.parsing import (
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

YAML_SUFFIXES = (".yaml", ".yml")
LISTS = ("classes.txt", "labels.txt", "_darknet.labels")


class Names(NamedTuple):
    file: Path
    by_number: dict[int, str]
    poses: bool = False  # key points follow the box on each line


def class_number(text: object) -> int:
    if (found := number(text, "the class")) < 0 or not found.is_integer():
        raise InputError(f"the class is {shown(text)}. It must be a whole number, from 0.")
    return int(found)


def from_yaml(file: Path, found: Any) -> Names | None:
    if not isinstance(found, dict) or "names" not in found:
        return None
    with at(f"{file}, names"):
        if not isinstance(names := found["names"], list | dict):
            raise InputError(f"{shown(names)} is no list. Write it like [cat, dog].")
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        by_number = {class_number(key): class_name(name) for key, name in pairs}
    return Names(file, dict(sorted(by_number.items())), "kpt_shape" in found)


def names_in(folder: Path, labels: set[Path], notes: Notes) -> Names | None:
    """`labels` are the files of boxes, one of which may be about an image called `classes`."""
    found: list[Names | None] = []
    for file in sorted(folder.glob("[!.]*")):
        suffix = file.suffix.lower()
        if suffix in YAML_SUFFIXES and file.is_file() and re.search(rb"\bnames\W*:", head(file, MAX_YAML_BYTES)):
            found.insert(0, from_yaml(file, read_yaml(file)))
        elif (suffix == ".names" or file.name.lower() in LISTS) and file not in labels and file.is_file():
            found.append(_from_list(file, notes))
    lists = [each for each in found if each and each.by_number]
    if others := [each.file for each in lists if each.by_number != lists[0].by_number]:
        raise InputError(
            f"{lists[0].file} and {others[0]} name the classes differently. Remove one, or give the YAML file itself."
        )
    return lists[0] if lists else None


def _from_list(file: Path, notes: Notes) -> Names:
    lines, names = read_lines(file), []
    for place, line in enumerate(lines, 1):
        if line:
            with at(f"{file}, line {place}"):
                names.append(class_name(line))
    if not all(lines[: len(names)]):
        notes.say(f"{file} has blank lines among its names. They take no class number.")
    return Names(file, _studio_numbers(file.with_name("notes.json"), names) or dict(enumerate(names)))


def _studio_numbers(file: Path, names: list[str]) -> dict[int, str] | None:
    """Where a label config numbers its classes, Label Studio's list is out of order, and only its notes tell."""
    found = read_json(file) if file.is_file() and b'"categories"' in head(file) else None
    listed = found.get("categories") if isinstance(found, dict) else None
    if not isinstance(listed, list) or [isinstance(each, dict) and each.get("name") for each in listed] != names:
        return None
    with at(file):
        return dict(sorted((class_number(each.get("id")), each["name"]) for each in listed))
