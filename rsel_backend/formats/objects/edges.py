"""The edges of the upright box around the shapes that label files describe."""

import math
from collections.abc import Sequence
from typing import NamedTuple

Edges = tuple[float, float, float, float]  # left, top, right, bottom


class Frame(NamedTuple):
    """The image as a file's coordinates have it."""

    width: float  # in the file's units
    height: float
    orientation: int = 1  # the EXIF turn that makes it upright


def same_aspect(width: float, height: float, other_width: int, other_height: int) -> bool:
    """Whether the two sizes have one aspect ratio, to within a pixel of the smaller."""
    return abs(width * other_height - height * other_width) <= max(width, height, other_width, other_height)


def enclosing(points: Sequence[float]) -> Edges:
    """Returns the box around the points x, y, x, y and so on. It also corrects swapped corners."""
    return min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])


def centred(x: float, y: float, width: float, height: float) -> Edges:
    return enclosing([x - width / 2, y - height / 2, x + width / 2, y + height / 2])


def rotated(edges: Edges, degrees: float, *, ellipse: bool = False) -> Edges:
    """Returns the upright box around a rectangle, or the ellipse within it, after a rotation about its centre."""
    if not degrees:
        return edges
    left, top, right, bottom = edges
    width, height = right - left, bottom - top
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    extents = (width * cos, height * sin), (width * sin, height * cos)
    width, height = (math.hypot(*each) if ellipse else sum(each) for each in extents)
    return centred((left + right) / 2, (top + bottom) / 2, width, height)
