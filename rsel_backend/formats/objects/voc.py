"""Reads Pascal VOC's XML: a file for each image."""

import math
import re
from pathlib import Path
from xml.etree.ElementTree import Element

from rsel_backend.errors import InputError
from rsel_backend.formats.objects.edges import Edges, centred, enclosing, rotated
from rsel_backend.formats.objects.entries import Contents, ImageEntry, ObjectEntry, Warnings, image_names, says_crowd
from rsel_backend.formats.objects.parsing import at, class_name, head, number, read_xml, stated_size


def is_voc(file: Path) -> bool:
    return bool(re.search(rb"<annotation[\s>/]", head(file))) and b"<annotations" not in head(file)


def read_voc(files: list[Path], top: Path, warnings: Warnings) -> Contents:
    entries = [_read(file, top) for file in files]
    return Contents(entries, sorted({each.label for entry in entries for each in entry.objects}))


def _read(file: Path, top: Path) -> ImageEntry:
    root = read_xml(file)
    if root.tag != "annotation":
        raise InputError(f"{file} is not Pascal VOC: it starts with <{root.tag}>, not <annotation>.")
    entry = ImageEntry(file, str(file), image_names(file, top, _text(root, "filename")), [])
    if _text(root, "owner/name") == "Label Studio":
        entry = entry._replace(tool="Label Studio")
    elif _text(root, "source/image") == "Unknown" or root.find("object/attributes/attribute") is not None:
        entry = entry._replace(tool="CVAT")
    # Pascal VOC counts pixels from 1, but Label Studio and CVAT write it from 0.
    for place, element in enumerate(root.iter("object"), 1):
        with at(f"{file}, object {place}"):
            entry.objects.extend(_objects(element, first_pixel=0 if entry.tool else 1))
    if not entry.objects and root.find(".//bndbox") is not None:
        raise InputError(f"{file} has a <bndbox> that is in no <object>. Put each in one, beside its <name>.")
    with at(file):
        return entry._replace(stated=stated_size(_text(root, "size/width"), _text(root, "size/height")))


def _objects(element: Element, first_pixel: int) -> list[ObjectEntry]:
    """Only the object's own children are read, since a `<part>` has a name and a box too."""
    degrees = _text(element, "attributes/attribute[name='rotation']/value") or _text(element, "rotation")
    boxes = [_bndbox(each, first_pixel) for each in element.findall("bndbox")]
    boxes = [rotated(each, number(degrees or 0, "the rotation")) for each in boxes]
    if not (boxes := [_robndbox(each) for each in element.findall("robndbox")] or boxes):
        raise InputError("it has no <bndbox>. Give it one, or remove the object.")
    score = _text(element, "score") or _text(element, "confidence")
    label = class_name(_text(element, "name"))
    attributes = element.iterfind("attributes/attribute")
    crowd = says_crowd({_text(each, "name") or "": _text(each, "value") for each in attributes})
    return [ObjectEntry(label, each, number(score, "the score") if score else None, crowd) for each in boxes]


def _bndbox(box: Element, first_pixel: int) -> Edges:
    left, top, right, bottom = enclosing(_numbers(box, "xmin", "ymin", "xmax", "ymax"))
    if left < right and top < bottom:  # an accidental click must not gain an area
        left, top = left - first_pixel, top - first_pixel
    return left, top, right, bottom


def _robndbox(box: Element) -> Edges:
    """Reads the rotated box that roLabelImg writes."""
    x, y, width, height, radians = _numbers(box, "cx", "cy", "w", "h", "angle")
    return rotated(centred(x, y, width, height), math.degrees(radians))


def _numbers(box: Element, *tags: str) -> list[float]:
    return [number(_text(box, tag), f"<{tag}>") for tag in tags]


def _text(element: Element, path: str) -> str | None:
    return (element.findtext(path) or "").strip() or None
