"""The upright box around whatever shape a drawing tool has."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from rsel_backend.errors import InputError
from rsel_backend.formats.objects.entries import Contents, Edges, ImageEntry, ObjectEntry, around
from rsel_backend.formats.objects.notes import Notes


class Shape(NamedTuple):
    label: str
    type: str  # in the tool's own word
    edges: Edges | None  # None if it outlines no area, as a point, a line or a tag of the whole image
    group: str | None = None
    score: float | None = None
    crowd: bool = False


def turned(edges: Edges, degrees: float, *, ellipse: bool = False) -> Edges:
    """The upright box around a rectangle, or the ellipse within it, that is turned about its centre. In pixels."""
    if not degrees:
        return edges
    left, top, right, bottom = edges
    x, y, across, down = (left + right) / 2, (top + bottom) / 2, (right - left) / 2, (bottom - top) / 2
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    wide, high = (across * cos, down * sin), (across * sin, down * cos)
    across, down = (math.hypot(*each) if ellipse else sum(each) for each in (wide, high))
    return x - across, y - down, x + across, y + down


def boxed(drawn: Sequence[tuple[ImageEntry, list[Shape]]], listed: Iterable[str], notes: Notes) -> Contents:
    """Give each entry the boxes of its shapes. `listed` are the classes that the file declares, in its order."""
    every = [(entry, shape) for entry, shapes in drawn for shape in shapes]
    held = {shape.label for _, shape in every if shape.edges}
    passed = [(entry, shape) for entry, shape in every if not shape.edges]
    if passed and not held:
        entry, shape = passed[0]
        raise InputError(
            f"{entry.where}: {shape.label!r} is of the type {shape.type!r}, which outlines no area, and nor does any "
            "other shape. Boxes are read from rectangles, polygons, ellipses and masks."
        )
    for entry, shape in passed:
        advice = "Where its class has boxes too, that class counts as unknown in the image." * (shape.label in held)
        notes.tally("shape", "Passed over {} with no area", f"{entry.where}: {shape.type} {shape.label!r}", advice)
    entries = [
        entry._replace(marks=_marks(entry, shapes, notes), unknown=_unboxed(shapes) & held) for entry, shapes in drawn
    ]
    never_boxed = {shape.label for _, shape in passed} - held
    return Contents(entries, [name for name in dict.fromkeys([*listed, *sorted(held)]) if name not in never_boxed])


def _unboxed(shapes: list[Shape]) -> frozenset[str]:
    """The classes of the objects that are marked only by a point or a line. Those must not be learnt as background."""
    grouped = {(shape.label, shape.group) for shape in shapes if shape.edges and shape.group}
    return frozenset(
        shape.label
        for shape in shapes
        if not shape.edges and shape.type != "tag" and (shape.label, shape.group) not in grouped
    )


def _marks(entry: ImageEntry, shapes: list[Shape], notes: Notes) -> list[ObjectEntry]:
    """The outlines of one class and group are the parts of one object. Two rectangles are two objects, even so."""
    groups: dict[object, list[tuple[Shape, Edges]]] = {}
    for place, shape in enumerate(shapes):
        if shape.edges:
            groups.setdefault((shape.label, shape.group) if shape.group else place, []).append((shape, shape.edges))
    marks = []
    for parts in groups.values():
        if len(parts) > 1 and sum(shape.type in ("box", "rectangle") for shape, _ in parts) < 2:
            notes.tally("group", "Took {} of shapes for one object each", entry.where)
            parts = [(parts[0][0], around([each for _, edges in parts for each in edges]))]
        marks += [ObjectEntry(shape.label, edges, shape.score, shape.crowd) for shape, edges in parts]
    return marks


def is_set(flag: object) -> bool:
    return str(flag).strip().casefold() in ("1", "1.0", "true")


def says_crowd(attributes: Mapping[str, object]) -> bool:
    """Whether a person has ticked an attribute that marks the shape as a crowd."""
    return any(is_set(attributes.get(name)) for name in ("is_crowd", "iscrowd", "crowd"))
