"""Reads CVAT's XML for images: one file, with an `<image>` for each."""

import os
import posixpath
import re
from collections import Counter
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from rsel_backend.core.rle import expanded
from rsel_backend.errors import InputError
from rsel_backend.formats.objects.drawn_shapes import DrawnShape, objects_of_shapes
from rsel_backend.formats.objects.edges import Edges, centred, enclosing, rotated
from rsel_backend.formats.objects.entries import Contents, ImageEntry, Warnings, says_crowd
from rsel_backend.formats.objects.mask_parts import Part, Polygon, Raster, box_polygon, ellipse_polygon, is_upright_box
from rsel_backend.formats.objects.parsing import at, class_name, head, number, read_xml, run_list, shown, stated_size
from rsel_backend.formats.path_finder import Name
from rsel_backend.labels.masks import Mask, Size
from rsel_backend.media.folders import SUFFIXES

MAX_CVAT_BYTES = 200_000_000
_WITHOUT_AREA = ("tag", "points", "polyline", "skeleton")
_CUBOID = [f"{axis}{corner}{face}" for face in "12" for corner in ("tl", "bl", "tr", "br") for axis in "xy"]


def is_cvat(file: Path) -> bool:
    return bool(re.search(rb"<annotations[\s>/]", head(file)))


def read_cvat(files: list[Path], top: Path, warnings: Warnings) -> Contents:
    drawn, listed = [], []
    for file in files:
        root = read_xml(file, MAX_CVAT_BYTES)
        if root.find("track") is not None:
            raise InputError(
                f'{file} is "CVAT for video", whose tracks name no images. Export the task as "CVAT for images 1.1", '
                "which has the boxes of each frame."
            )
        if root.tag != "annotations" or (unexpected := {each.tag for each in root} - {"version", "meta", "image"}):
            found = f"it has <{min(unexpected)}>" if root.tag == "annotations" else f"it starts with <{root.tag}>"
            raise InputError(f"{file} is not CVAT's XML, in which <annotations> holds an <image> for each: {found}.")
        with at(f"{file}, labels"):
            listed += [
                class_name(label.findtext("name"))
                for label in root.iterfind("meta//labels/label")
                if label.findtext("type") not in _WITHOUT_AREA and label.find("parent") is None
            ]
        name_counts = Counter(image.get("name", "") for image in root.iterfind("image"))
        drawn += [_image(file, top, place, each, name_counts) for place, each in enumerate(root.iterfind("image"), 1)]
    return objects_of_shapes(drawn, listed, warnings)


def _image(
    file: Path, top: Path, place: int, image: Element, name_counts: Counter[str]
) -> tuple[ImageEntry, list[DrawnShape]]:
    if not (path := image.get("name", "")):
        raise InputError(f'{file}, image {place}: "name" is missing. It must give the path of the image.')
    # A project's export keeps each subset's images in a folder of its own. A video's frames have no suffix.
    within = posixpath.join(image.get("subset", ""), path.replace("\\", "/"))
    bare, beside = posixpath.splitext(path)[1].lower() not in SUFFIXES, os.path.relpath(file.parent, top)
    homes = tuple(file.parent / folder / within for folder in ("images", "data", ""))
    names = [Name(posixpath.normpath(posixpath.join(beside, within)), bare, homes)]
    if image.get("subset") and name_counts[path] == 1:
        names.append(Name(path, bare))
    shapes, where = [], f"{file}, image {shown(path)}"
    for count, element in enumerate(image, 1):
        with at(f"{where}, shape {count}"):
            if element.get("outside") != "1":  # CVAT sets this once a track has left the frame
                shapes.append(_shape(element))
    with at(where):
        stated = stated_size(image.get("width"), image.get("height"))
    return ImageEntry(file, where, tuple(names), [], stated=stated, tool="CVAT"), shapes


def _shape(element: Element) -> DrawnShape:
    score = element.get("score") or element.findtext("attribute[@name='score']")
    group = None if element.get("group_id", "0") == "0" else element.get("group_id")
    label, (edges, parts) = class_name(element.get("label")), _geometry(element)
    crowd = says_crowd({each.get("name", ""): each.text for each in element.iterfind("attribute")})
    return DrawnShape(label, element.tag, edges, group, number(score, "the score") if score else None, crowd, parts)


def _geometry(element: Element) -> tuple[Edges | None, tuple[Part, ...]]:
    def numbers(*names: str) -> list[float]:
        return [number(element.get(name), f'"{name}"') for name in names]

    degrees = number(element.get("rotation") or 0, '"rotation"')
    match element.tag:
        case "box":
            edges = enclosing(numbers("xtl", "ytl", "xbr", "ybr"))
            return rotated(edges, degrees), (box_polygon(edges, degrees),)
        case "ellipse":
            x, y, x_radius, y_radius = numbers("cx", "cy", "rx", "ry")
            edges = centred(x, y, 2 * x_radius, 2 * y_radius)
            return rotated(edges, degrees, ellipse=True), (ellipse_polygon(edges, degrees),)
        case "mask":
            left, top, width, height = numbers("left", "top", "width", "height")
            edges = enclosing([left, top, left + width, top + height])
            return edges, (Raster(partial(_patch, element.get("rle", ""), edges)),)
        case "cuboid":
            return enclosing(numbers(*_CUBOID)), ()
        case "polygon":
            pairs = [pair.split(",") for pair in element.get("points", "").strip().rstrip(";").split(";")]
            if any(len(pair) != 2 for pair in pairs):
                raise InputError(f'"points" is {shown(element.get("points"))}. Write it like "1,2;3,4;5,6".')
            points = [number(each, 'an entry of "points"') for pair in pairs for each in pair]
            return enclosing(points), (Polygon(points, is_upright_box(points)),)
    return None, ()


def _patch(rle: str, edges: Edges, size: Size) -> Mask | None:
    """CVAT's runs go along the rows of the mask's own rectangle."""
    left, top, right, bottom = map(round, edges)
    try:
        runs = run_list([int(each) for each in rle.split(",")])
    except ValueError:
        raise InputError(f'the "rle" of a mask is {shown(rle)}. Write it like "3, 10, 2".') from None
    if not 0 < runs.sum() == (right - left) * (bottom - top) <= 2 * size[0] * size[1]:
        raise InputError(
            f'the "rle" of a mask has {runs.sum():,} pixels, for {right - left} x {bottom - top} '
            f"in an image of {size[0]} x {size[1]}."
        )
    return Mask.of(expanded(runs).reshape(bottom - top, -1), size, (left, top))
