"""Turns the shapes that CVAT and labelme offer, from points to grouped polygons, into objects."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rsel_backend.errors import InputError
from rsel_backend.formats.objects.edges import Edges, enclosing
from rsel_backend.formats.objects.entries import Contents, ImageEntry, ObjectEntry, Warnings
from rsel_backend.formats.objects.mask_parts import Part, are_boxes


class DrawnShape(NamedTuple):
    label: str
    type: str  # the tool's own word for it
    edges: Edges | None  # None if it outlines no area, like a point, a line or a tag of the whole image
    group: str | None = None
    score: float | None = None
    crowd: bool = False
    parts: tuple[Part, ...] = ()


def objects_of_shapes(
    drawn: Sequence[tuple[ImageEntry, list[DrawnShape]]], listed: Iterable[str], warnings: Warnings
) -> Contents:
    """Gives each entry the objects that its shapes form. `listed` are the classes that the file declares, in order."""
    every = [(entry, shape) for entry, shapes in drawn for shape in shapes]
    boxed_classes = {shape.label for _, shape in every if shape.edges}
    skipped = [(entry, shape) for entry, shape in every if not shape.edges]
    if skipped and not boxed_classes:
        entry, shape = skipped[0]
        raise InputError(
            f"{entry.where}: {shape.label!r} is of the type {shape.type!r}, which outlines no area, and nor does any "
            f"other shape. {warnings.shapes.capitalize()} are read from rectangles, polygons, ellipses and masks."
        )
    for entry, shape in skipped:
        advice = f"Where its class has {warnings.shapes} too, that class counts as unknown in the image."
        advice = advice if shape.label in boxed_classes else ""
        warnings.count("shape", "Passed over {} with no area", f"{entry.where}: {shape.type} {shape.label!r}", advice)
    entries = [
        entry._replace(objects=_objects(entry, shapes, warnings), unknown=_unboxed(shapes) & boxed_classes)
        for entry, shapes in drawn
    ]
    never_boxed = {shape.label for _, shape in skipped} - boxed_classes
    return Contents(
        entries, [name for name in dict.fromkeys([*listed, *sorted(boxed_classes)]) if name not in never_boxed]
    )


def _unboxed(shapes: list[DrawnShape]) -> frozenset[str]:
    """Returns the classes with an object that has only a point or a line, and must not be learnt as background."""
    grouped = {(shape.label, shape.group) for shape in shapes if shape.edges and shape.group}
    return frozenset(
        shape.label
        for shape in shapes
        if not shape.edges and shape.type != "tag" and (shape.label, shape.group) not in grouped
    )


def _objects(entry: ImageEntry, shapes: list[DrawnShape], warnings: Warnings) -> list[ObjectEntry]:
    """Joins the shapes of one class and group into one object, unless two of them are rectangles."""
    groups: dict[object, list[tuple[DrawnShape, Edges]]] = {}
    for place, shape in enumerate(shapes):
        if shape.edges:
            groups.setdefault((shape.label, shape.group) if shape.group else place, []).append((shape, shape.edges))
    objects = []
    for group in groups.values():
        if len(group) > 1 and sum(shape.type in ("box", "rectangle") for shape, _ in group) < 2:
            warnings.count("group", "Took {} of shapes for one object each", entry.where)
            # A box that is grouped with an outline stands around it, and adds no pixels.
            outlined = [shape for shape, _ in group if not are_boxes(shape.parts)] or [shape for shape, _ in group]
            joined = group[0][0]._replace(parts=tuple(part for shape in outlined for part in shape.parts))
            group = [(joined, enclosing([each for _, edges in group for each in edges]))]
        objects += [ObjectEntry(shape.label, edges, shape.score, shape.crowd, shape.parts) for shape, edges in group]
    return objects
