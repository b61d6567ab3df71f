"""An object in an image is a class name and a shape. This is all that shared code knows about a shape."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

Rect = tuple[float, float, float, float]  # left, top, right and bottom


class Shape(Protocol):
    """A region of an image. Its coordinates are fractions of the upright image, from the top left.

    Shapes are sorted and put in sets, so a `NamedTuple` is the simplest way to write one.
    """

    @property
    def stored(self) -> Sequence[Any]:
        """The JSON values that follow the class name in an answer's text."""

    @classmethod
    def from_stored(cls, values: Sequence[Any]) -> Self:
        """Reads a shape from the start of `values`, or raises a `ValueError`."""

    @classmethod
    def whole(cls) -> Self:
        """The shape that covers an image."""

    @property
    def bounds(self) -> Rect:
        """The upright rectangle around the shape, which a close-up shows."""

    @property
    def outline(self) -> str:
        """The SVG path that is drawn on a thumbnail."""

    @property
    def area(self) -> float:
        """The fraction of the image that the shape covers."""

    def moved(self, across: float, down: float) -> Self | None:
        """The same shape at another place, or None if no area is left in the image."""

    @classmethod
    def intersections(cls, first: Sequence[Self], second: Sequence[Self]) -> np.ndarray:
        """Returns the area that each pair shares, of shape (first, second). Either may be empty."""

    @classmethod
    def merge(cls, versions: Sequence[Self]) -> Self | None:
        """Combines what several annotators drew for one object. Returns None if no area is left."""


class Instance(NamedTuple):
    """One object in an image."""

    label: str
    shape: Shape

    @property
    def stored(self) -> list[Any]:
        return [self.label, *self.shape.stored]

    def __repr__(self) -> str:
        """Stored detectors and detections are keyed by a hash of this text, so changing it would retrain them."""
        return repr(self.shape).replace("(", f"(label={self.label!r}, ", 1)


def bounds_of(instances: Collection[Instance]) -> np.ndarray:
    """Returns the rectangles around the instances, of shape (n, 4)."""
    return np.array([each.shape.bounds for each in instances], float).reshape(len(instances), 4)
