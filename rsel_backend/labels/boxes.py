"""The shape that is an upright box, and its form in the Python interface."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rsel_backend.core.boxes import geometry
from rsel_backend.core.checks import as_label
from rsel_backend.labels.shapes import Instance, Rect

DIGITS = 5


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def within(cls, *edges: float) -> "Box | None":
        """Rounds a box and cuts it to the image. Returns None if no area is left, or if an edge is NaN."""
        left, top, right, bottom = (round(float(min(max(each, 0), 1)), DIGITS) + 0.0 for each in edges)
        return cls(left, top, right, bottom) if left < right and top < bottom else None

    @classmethod
    def from_stored(cls, values: Sequence[Any]) -> "Box":
        if not (box := cls.within(*map(float, values[:4]))):
            raise ValueError(f"{values!r} is no box")
        return box

    @classmethod
    def whole(cls) -> "Box":
        return cls(0, 0, 1, 1)

    @property
    def stored(self) -> Rect:
        return self

    @property
    def bounds(self) -> Rect:
        return self.left, self.top, self.right, self.bottom

    @property
    def outline(self) -> str:
        return f"M{self.left} {self.top}H{self.right}V{self.bottom}H{self.left}Z"

    @property
    def area(self) -> float:
        return (self.right - self.left) * (self.bottom - self.top)

    def moved(self, across: float, down: float) -> "Box | None":
        return self.within(self.left + across, self.top + down, self.right + across, self.bottom + down)

    @classmethod
    def intersections(cls, first: Sequence["Box"], second: Sequence["Box"]) -> np.ndarray:
        return geometry.intersections(_rects(first), _rects(second))

    @classmethod
    def merge(cls, versions: Sequence["Box"]) -> "Box | None":
        return cls.within(*np.median(_rects(versions), axis=0))


def boxed(label: str, *edges: float) -> Instance | None:
    """Returns the object whose box is `Box.within` these edges, or None if there is no such box."""
    return Instance(label, box) if (box := Box.within(*edges)) else None


def _rects(boxes: Sequence[Box]) -> np.ndarray:
    return np.array([box.bounds for box in boxes], float).reshape(len(boxes), 4)


class PixelBox(NamedTuple):
    """A box as Python callers see it, in pixels of the upright image."""

    label: str
    left: float
    top: float
    right: float
    bottom: float
    score: float  # the probability that it is right; 1 for a person's


def from_pixels(given: Sequence, width: int, height: int) -> tuple[Instance, float]:
    """Checks a caller's `PixelBox`, or a tuple like it that may lack the score. Returns the object and its score."""
    if isinstance(given, str) or len(given) not in (5, 6):
        raise ValueError(f"it has {given!r} in place of a box")
    label, left, top, right, bottom, score = given if len(given) == 6 else (*given, 1)
    box = boxed(as_label(label, "label"), left / width, top / height, right / width, bottom / height)
    if box is None:
        raise ValueError(f"{given!r} has no area within the image")
    if max(right, bottom) <= 1:
        raise ValueError(f"{given!r} looks like fractions of the image")
    if not 0 <= score <= 1:
        raise ValueError(f"the score of {given!r} is not from 0 to 1")
    return box, score
