"""Read Pascal VOC's XML: a file for each image."""

import os
import posixpath
import re
from pathlib import Path
from xml.etree.ElementTree import Element

from rsel_backend.errors import InputError
from rsel_backend.kinds.boxes.files.entries import Contents, Entry, Mark, Name, around
from rsel_backend.kinds.boxes.files.parsing import at, class_name, head, number, read_xml, stated_size


def is_voc(file: Path) -> bool:
    return bool(re.search(rb"<annotation[\s>/]", head(file))) and b"<annotations" not in head(file)


def read_voc(files: list[Path], top: Path) -> Contents:
    entries = [_read(file, top) for file in files]
    return Contents(entries, sorted({mark.label for entry in entries for mark in entry.marks}))


def _read(file: Path, top: Path) -> Entry:
    root = read_xml(file)
    if root.tag != "annotation":
        raise InputError(f"{file} is not Pascal VOC: it starts with <{root.tag}>, not <annotation>.")
    from_studio = _text(root, "owner/name") == "Label Studio"
    marks = []
    for place, element in enumerate(root.findall("object"), 1):
        with at(f"{file}, object {place}"):
            marks.append(_mark(element, first_pixel=0 if from_studio else 1))
    with at(file):
        stated = stated_size(_text(root, "size/width"), _text(root, "size/height"))
    return Entry(file, str(file), _names(file, top, _text(root, "filename")), marks, True, stated, from_studio)


def _names(file: Path, top: Path, written: str | None) -> tuple[Name, ...]:
    """The file's own name comes first: people rename a pair of files, and `<filename>` stays as it was."""
    stem, root = os.path.relpath(file.with_suffix(""), top), file.absolute().parent.parent
    homes = tuple(folder / file.stem for folder in (file.parent, root / "JPEGImages", root / "images"))
    own = Name(stem, True, homes)
    if not written:
        return (own,)
    inner, suffix = posixpath.splitext(posixpath.basename(written.replace("\\", "/")))
    if inner == file.stem and suffix:  # it tells a.jpg from a.png
        return Name(stem + suffix, False, tuple(home.parent / (inner + suffix) for home in homes)), own
    return own, Name(written, bare=not suffix)


def _mark(element: Element, first_pixel: int) -> Mark:
    """Only the object's own children are read, since a `<part>` has a name and a box too."""
    if element.find("bndbox") is None:
        raise InputError("it has no <bndbox>. Give it one, or remove the object.")
    corners = [number(_text(element, f"bndbox/{tag}"), f"<{tag}>") for tag in ("xmin", "ymin", "xmax", "ymax")]
    left, top, right, bottom = around(corners)
    if left < right and top < bottom:  # or else it is a stray click, and stays without area
        left, top = left - first_pixel, top - first_pixel
    score = _text(element, "score") or _text(element, "confidence")
    label = class_name(_text(element, "name"))
    return Mark(label, (left, top, right, bottom), number(score, "the score") if score else None)


def _text(element: Element, path: str) -> str | None:
    return (element.findtext(path) or "").strip() or None
