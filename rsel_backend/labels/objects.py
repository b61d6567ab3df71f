"""The answer for boxes, and its form as text."""

import json
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from rsel_backend.labels.answer import Answer

MAX_BOXES = 1_000  # in one image
DIGITS = 5


class Box(NamedTuple):
    """Its edges are shares of the upright image's width and height, from the top left."""

    label: str
    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def within(cls, label: str, *edges: float) -> "Box | None":
        """Cut to the image. None if nothing is left of it, or if an edge is no number."""
        if any(each != each for each in edges):
            return None
        left, top, right, bottom = (round(float(min(max(each, 0), 1)), DIGITS) + 0.0 for each in edges)
        return cls(label, left, top, right, bottom) if left < right and top < bottom else None

    @property
    def rect(self) -> tuple[float, float, float, float]:
        return self.left, self.top, self.right, self.bottom


@dataclass(frozen=True, slots=True)
class Objects(Answer):
    """All the objects in an image. With no boxes, it says that there are none."""

    boxes: tuple[Box, ...] = ()  # sorted
    unknown: frozenset[str] = frozenset()  # classes that may have boxes missing: added later, or tied
    crowds: tuple[Box, ...] = ()  # each around many objects that were not drawn one by one
    scores: tuple[float, ...] = field(default=(), compare=False)  # a model's, for each of `boxes`
    size: tuple[int, int] | None = field(default=None, compare=False)  # the image's width and height, if known
    iou: float | None = field(default=None, compare=False)  # that an audit has frozen it with

    @classmethod
    def of(cls, boxes: Iterable[Box | None], unknown: Iterable[str] = (), crowds: Iterable[Box] = ()) -> "Objects":
        """A box that is given twice counts once."""
        return cls(tuple(sorted(set(filter(None, boxes)))), frozenset(unknown), tuple(sorted(set(crowds))))

    @classmethod
    def scored(cls, boxes: Iterable[tuple[Box | None, float]]) -> "Objects":
        best = dict(sorted((box, round(float(score), 3)) for box, score in boxes if box))
        return cls(tuple(best), scores=tuple(best.values()))

    @classmethod
    def from_text(cls, text: str) -> "Objects":
        """Raises a `ValueError` for any other text than `text` gives."""
        try:
            found = json.loads(text)
            found = {"boxes": found} if isinstance(found, list) else found
            rows, iou = found["boxes"], found.get("iou")
            drawing = cls.of(map(_box, rows), map(str, found.get("unknown", ())), map(_box, found.get("crowds", ())))
            scores = {_box(row): float(row[5]) for row in rows if len(row) > 5}
            own = tuple(scores[box] for box in drawing.boxes) if scores else ()
            size = (int(found["size"][0]), int(found["size"][1])) if "size" in found else None
            return replace(drawing, scores=own, size=size, iou=None if iou is None else float(iou))
        except (TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
            raise ValueError("not a list of boxes") from error

    @property
    def text(self) -> str:
        """JSON, such as `[["cat", 0.1, 0.2, 0.5, 0.9]]`. A sixth entry is a score."""
        rows = [[*box, *self.scores[at : at + 1]] for at, box in enumerate(self.boxes)]
        rest = {"unknown": sorted(self.unknown), "crowds": self.crowds, "size": self.size, "iou": self.iou}
        more = {name: value for name, value in rest.items() if value}
        return json.dumps({"boxes": rows} | more if more else rows, ensure_ascii=False)

    @property
    def caption(self) -> str:
        return ", ".join(f"{n} {name}" for name, n in Counter(self.labels).items()) or "no objects"

    @property
    def labels(self) -> list[str]:
        return [box.label for box in self.boxes]

    @property
    def rects(self) -> np.ndarray:
        return rects_of(self.boxes)


def rects_of(boxes: Collection[Box]) -> np.ndarray:
    return np.array([box.rect for box in boxes], float).reshape(len(boxes), 4)


def _box(row: list) -> Box:
    if not (isinstance(row[0], str) and (box := Box.within(row[0], *map(float, row[1:5])))):
        raise ValueError(f"{row!r} is no box")
    return box
