"""What the reader of each format gives: boxes as they are written, before any is laid on an image."""

from pathlib import Path
from typing import NamedTuple

from rsel_backend.media.path_finder import Name

Edges = tuple[float, float, float, float]  # left, top, right, bottom


class Mark(NamedTuple):
    label: str
    edges: Edges
    score: float | None = None
    crowd: bool = False


class Entry(NamedTuple):
    """One image of a data set."""

    file: Path
    where: str  # for messages
    names: tuple[Name, ...]  # the most trusted first
    marks: list[Mark]
    in_pixels: bool = True  # or else in shares
    stated: tuple[float, float] | None = None  # the width and height that the file gives
    from_studio: bool = False  # Label Studio exported it
    origin: str = ""  # this and the rest are in our own exports alone
    confidence: float | None = None
    unknown: frozenset[str] = frozenset()


class Contents(NamedTuple):
    entries: list[Entry]
    classes: list[str]


def around(points: list[float]) -> Edges:
    """The box that encloses x, y, x, y and so on. It also puts swapped corners right."""
    return min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])
