"""What every reader returns: the objects as the file states them, before they are matched to images and scaled."""

import os
import posixpath
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from rsel_backend.formats.objects.edges import Edges
from rsel_backend.formats.objects.mask_parts import Part
from rsel_backend.formats.path_finder import Name
from rsel_backend.labels.shapes import Shape

Tool = Literal["", "Label Studio", "CVAT"]


class ObjectEntry(NamedTuple):
    label: str
    edges: Edges
    score: float | None = None
    crowd: bool = False
    parts: tuple[Part, ...] = ()  # what its mask is made of; nothing if the file gives only a box
    shape: Shape | None = None  # set once it is placed on its image


class ImageEntry(NamedTuple):
    """What a label file says about one image."""

    file: Path
    where: str  # locates the entry in messages
    names: tuple[Name, ...]  # what the file calls the image, the most trusted name first
    objects: list[ObjectEntry]
    in_pixels: bool = True  # if not, edges are fractions of the image's width and height
    stated: tuple[float, float] | None = None  # the width and height that the file gives
    tool: Tool = ""  # the exporter, if it is one that also lists images that nobody has labelled
    origin: str = ""  # only our own exports have an origin and a confidence
    confidence: float | None = None
    is_settled: bool = False
    unknown: frozenset[str] = frozenset()  # classes whose objects may not all be listed


class Contents(NamedTuple):
    entries: list[ImageEntry]
    classes: list[str]
    numbers: Mapping[int, str] = {}  # the class numbers that a YOLO model trained on these files would use, if known


class Warnings:
    """Collects what a reader skipped or assumed, so that the user is told of each thing once."""

    def __init__(self, shapes: str = "boxes") -> None:
        self.shapes = shapes  # what messages call the objects that are being read
        self._single: dict[str, None] = {}
        self._counts: Counter[tuple[str, str, str]] = Counter()
        self._first: dict[tuple[str, str, str], object] = {}

    def add(self, text: str) -> None:
        self._single[text] = None

    def count(self, noun: str, what: str, where: object, advice: str = "") -> None:
        """Counts one more occurrence. `what` has `{}` where the count and its noun will go."""
        self._counts[noun, what, advice] += 1
        self._first.setdefault((noun, what, advice), where)

    @property
    def lines(self) -> list[str]:
        lines = list(self._single)
        for (noun, what, advice), where in self._first.items():
            if (number := self._counts[noun, what, advice]) > 1:
                noun, where = noun + ("es" if noun.endswith("x") else "s"), f"first: {where}"
            lines.append(f"{what.format(f'{number:,} {noun}')} ({where}). {advice}".strip())
        return lines


def is_set(flag: object) -> bool:
    return str(flag).strip().casefold() in ("1", "1.0", "true")


def says_crowd(attributes: Mapping[str, object]) -> bool:
    """Whether a person has ticked an attribute that marks the shape as a crowd."""
    return any(is_set(attributes.get(name)) for name in ("is_crowd", "iscrowd", "crowd"))


def image_names(file: Path, top: Path, written: str | None) -> tuple[Name, ...]:
    """Returns the possible names of the one image that `file` describes, given the name `written` inside it.

    The label file's own name comes first, because people rename both files and leave the name inside unchanged.
    """
    stem, root = os.path.relpath(file.with_suffix(""), top), file.absolute().parent.parent
    homes = tuple(folder / file.stem for folder in (file.parent, root / "JPEGImages", root / "images"))
    own = Name(stem, True, homes)
    if not written:
        return (own,)
    inner, suffix = posixpath.splitext(posixpath.basename(written.replace("\\", "/")))
    if inner == file.stem and suffix:  # the written suffix tells a.jpg from a.png
        return Name(stem + suffix, False, tuple(home.parent / (inner + suffix) for home in homes)), own
    return own, Name(written, bare=not suffix)
