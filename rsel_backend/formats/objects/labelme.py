"""Reads labelme's JSON: a file for each image."""

import math
from base64 import b64decode
from functools import partial
from pathlib import Path

from rsel_backend.errors import InputError
from rsel_backend.formats.objects.drawn_shapes import DrawnShape, objects_of_shapes
from rsel_backend.formats.objects.edges import Edges, centred, enclosing
from rsel_backend.formats.objects.entries import Contents, ImageEntry, Warnings, image_names, is_set, says_crowd
from rsel_backend.formats.objects.mask_parts import Part, Polygon, Raster, box_polygon, ellipse_polygon, is_upright_box
from rsel_backend.formats.objects.mask_pixels import read_pixels
from rsel_backend.formats.objects.parsing import at, class_name, number, read_bytes, read_json, shown, stated_size
from rsel_backend.labels.masks import Mask, Size

# X-AnyLabeling writes the same files, and calls an oriented rectangle a rotation.
_OUTLINES = ("rectangle", "polygon", "oriented_rectangle", "rotation", "quadrilateral")
# labelme's own converters keep these two names for regions that are not objects.
_NO_OBJECTS = ("__ignore__", "_background_")


def is_labelme(file: Path) -> bool:
    data = read_bytes(file)
    return b'"shapes"' in data and b'"imagePath"' in data


def read_labelme(files: list[Path], top: Path, warnings: Warnings) -> Contents:
    return objects_of_shapes([_read(file, top, warnings) for file in files], (), warnings)


def _read(file: Path, top: Path, warnings: Warnings) -> tuple[ImageEntry, list[DrawnShape]]:
    found = read_json(file)
    if not (isinstance(found, dict) and isinstance(found.get("shapes"), list)):
        raise InputError(f'{file} is not labelme\'s JSON, as the files beside it are: it has no list of "shapes".')
    shapes = []
    for place, record in enumerate(found["shapes"]):
        with at(where := f"{file}, shapes[{place}]"):
            if (shape := _shape(record)).label in _NO_OBJECTS:
                warnings.count("shape", "Passed over {} of the class " + shape.label, where)
            else:
                shapes.append(shape)
    with at(file):
        shapes += [DrawnShape(class_name(name), "tag", None) for name, flag in _flags(found).items() if is_set(flag)]
        stated = stated_size(found.get("imageWidth"), found.get("imageHeight"))
    written = found["imagePath"] if isinstance(found.get("imagePath"), str) else None
    return ImageEntry(file, str(file), image_names(file, top, written), [], stated=stated), shapes


def _shape(record: object) -> DrawnShape:
    if not isinstance(record, dict):
        raise InputError(f"{shown(record)} is not an object.")
    points, kind = record.get("points"), str(record.get("shape_type") or "polygon").strip().casefold()
    if not (isinstance(points, list) and points and all(isinstance(p, list) and len(p) == 2 for p in points)):
        raise InputError(f'"points" is {shown(points)}. It must be a list of [x, y].')
    group, score = record.get("group_id"), record.get("score")
    values = [number(each, 'an entry of "points"') for point in points for each in point]
    return DrawnShape(
        class_name(record.get("label")),
        kind[:50],
        edges := _edges(kind, values),
        None if group is None else str(group),
        None if score is None else number(score, "the score"),
        says_crowd(_flags(record)),
        (_part(kind, values, edges, record.get("mask")),) if edges else (),
    )


def _part(kind: str, points: list[float], edges: Edges, encoded: object) -> Part:
    if kind == "mask":
        return Raster(partial(_patch, encoded, edges))
    if kind in ("circle", "rectangle"):
        return ellipse_polygon(edges) if kind == "circle" else box_polygon(edges)
    return Polygon(points, kind in ("oriented_rectangle", "rotation") or is_upright_box(points))


def _patch(encoded: object, edges: Edges, size: Size) -> Mask | None:
    try:
        data = b64decode(str(encoded))
    except ValueError:
        raise InputError(f'"mask" is {shown(encoded)}. It must be a PNG file in base64.') from None
    with at('the "mask" of a shape'):
        return Mask.of(read_pixels(data, size[0] * size[1]).values > 0, size, (int(edges[0]), int(edges[1])))


def _flags(record: dict[str, object]) -> dict[str, object]:
    """Returns the checkboxes of an image or of a shape."""
    return flags if isinstance(flags := record.get("flags"), dict) else {}


def _edges(kind: str, points: list[float]) -> Edges | None:
    if kind == "circle":
        if len(points) != 4:
            raise InputError("a circle needs two points: its centre, and one on its edge.")
        diameter = 2 * math.dist(points[:2], points[2:])
        return centred(points[0], points[1], diameter, diameter)
    left, top, right, bottom = enclosing(points)
    if kind == "mask":  # its points are its first pixel and its last
        return left, top, right + 1, bottom + 1
    return (left, top, right, bottom) if kind in _OUTLINES else None
