"""Read Pascal VOC's XML: a file for each image."""

import math
import re
from pathlib import Path
from xml.etree.ElementTree import Element

from rsel_backend.errors import InputError
from rsel_backend.formats.objects.entries import Contents, Edges, ImageEntry, ObjectEntry, around, names_of_pair
from rsel_backend.formats.objects.parsing import at, class_name, head, number, read_xml, stated_size
from rsel_backend.formats.objects.shapes import says_crowd, turned


def is_voc(file: Path) -> bool:
    return bool(re.search(rb"<annotation[\s>/]", head(file))) and b"<annotations" not in head(file)


def read_voc(files: list[Path], top: Path) -> Contents:
    entries = [_read(file, top) for file in files]
    return Contents(entries, sorted({mark.label for entry in entries for mark in entry.marks}))


def _read(file: Path, top: Path) -> ImageEntry:
    root = read_xml(file)
    if root.tag != "annotation":
        raise InputError(f"{file} is not Pascal VOC: it starts with <{root.tag}>, not <annotation>.")
    entry = ImageEntry(file, str(file), names_of_pair(file, top, _text(root, "filename")), [])
    if _text(root, "owner/name") == "Label Studio":
        entry = entry._replace(tool="Label Studio")
    elif _text(root, "source/image") == "Unknown" or root.find("object/attributes/attribute") is not None:
        entry = entry._replace(tool="CVAT")
    for place, element in enumerate(root.iter("object"), 1):
        with at(f"{file}, object {place}"):
            entry.marks.extend(_marks(element, first_pixel=0 if entry.tool else 1))
    if not entry.marks and root.find(".//bndbox") is not None:
        raise InputError(f"{file} has a <bndbox> that is in no <object>. Put each in one, beside its <name>.")
    with at(file):
        return entry._replace(stated=stated_size(_text(root, "size/width"), _text(root, "size/height")))


def _marks(element: Element, first_pixel: int) -> list[ObjectEntry]:
    """Only the object's own children are read, since a `<part>` has a name and a box too."""
    degrees = _text(element, "attributes/attribute[name='rotation']/value") or _text(element, "rotation")
    boxes = [_upright(each, first_pixel) for each in element.findall("bndbox")]
    boxes = [turned(each, number(degrees or 0, "the rotation")) for each in boxes]
    if not (boxes := [_turned(each) for each in element.findall("robndbox")] or boxes):
        raise InputError("it has no <bndbox>. Give it one, or remove the object.")
    score = _text(element, "score") or _text(element, "confidence")
    label = class_name(_text(element, "name"))
    attributes = element.iterfind("attributes/attribute")
    crowd = says_crowd({_text(each, "name") or "": _text(each, "value") for each in attributes})
    return [ObjectEntry(label, each, number(score, "the score") if score else None, crowd) for each in boxes]


def _upright(box: Element, first_pixel: int) -> Edges:
    left, top, right, bottom = around(_numbers(box, "xmin", "ymin", "xmax", "ymax"))
    if left < right and top < bottom:  # or else it is a stray click, and stays without area
        left, top = left - first_pixel, top - first_pixel
    return left, top, right, bottom


def _turned(box: Element) -> Edges:
    """As roLabelImg writes it."""
    x, y, width, height, radians = _numbers(box, "cx", "cy", "w", "h", "angle")
    return turned(around([x - width / 2, y - height / 2, x + width / 2, y + height / 2]), math.degrees(radians))


def _numbers(box: Element, *tags: str) -> list[float]:
    return [number(_text(box, tag), f"<{tag}>") for tag in tags]


def _text(element: Element, path: str) -> str | None:
    return (element.findtext(path) or "").strip() or None
