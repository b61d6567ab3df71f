"""What the reader of each format gives: boxes as they are written, before any is laid on an image."""

import os
import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from rsel_backend.formats.path_finder import Name

Edges = tuple[float, float, float, float]  # left, top, right, bottom
Tool = Literal["", "Label Studio", "CVAT"]


class ObjectEntry(NamedTuple):
    label: str
    edges: Edges
    score: float | None = None
    crowd: bool = False


class ImageEntry(NamedTuple):
    """One image of a data set."""

    file: Path
    where: str  # for messages
    names: tuple[Name, ...]  # the most trusted first
    marks: list[ObjectEntry]
    in_pixels: bool = True  # or else in shares
    stated: tuple[float, float] | None = None  # the width and height that the file gives
    tool: Tool = ""  # that exported it. Both list images that nobody has labelled.
    origin: str = ""  # this and the confidence are in our own exports alone
    confidence: float | None = None
    unknown: frozenset[str] = frozenset()


class Contents(NamedTuple):
    entries: list[ImageEntry]
    classes: list[str]
    numbers: Mapping[int, str] = {}  # what a YOLO model that was trained on them would call each, if they tell


def around(points: list[float]) -> Edges:
    """The box that encloses x, y, x, y and so on. It also puts swapped corners right."""
    return min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])


def names_of_pair(file: Path, top: Path, written: str | None) -> tuple[Name, ...]:
    """For a file that is about one image, whose name is `written` in it.

    The file's own name comes first: people rename a pair of files, and what is written stays as it was.
    """
    stem, root = os.path.relpath(file.with_suffix(""), top), file.absolute().parent.parent
    homes = tuple(folder / file.stem for folder in (file.parent, root / "JPEGImages", root / "images"))
    own = Name(stem, True, homes)
    if not written:
        return (own,)
    inner, suffix = posixpath.splitext(posixpath.basename(written.replace("\\", "/")))
    if inner == file.stem and suffix:  # it tells a.jpg from a.png
        return Name(stem + suffix, False, tuple(home.parent / (inner + suffix) for home in homes)), own
    return own, Name(written, bare=not suffix)
