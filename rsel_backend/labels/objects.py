"""The answer for boxes, and its form as text."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from rsel_backend.core.boxes.geometry import alike, areas, claimed, intersections, ious, pairs
from rsel_backend.core.checks import as_label
from rsel_backend.errors import InputError
from rsel_backend.labels.answer import Answer, Standard, Tally, renamed_unknown

MAX_BOXES = 1_000  # in one image
DIGITS = 5
USUAL_IOU = 0.5
# Two annotators' boxes are taken to be around the same object from this IoU on.
SAME_OBJECT = 0.4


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


class PixelBox(NamedTuple):
    """A box as Python callers see it, in pixels of the upright image."""

    label: str
    left: float
    top: float
    right: float
    bottom: float
    score: float  # the probability that it is right; 1 for a person's


@dataclass(frozen=True, slots=True)
class Objects(Answer):
    """All the objects in an image. With no boxes, it says that there are none."""

    per_class: ClassVar[bool] = True

    boxes: tuple[Box, ...] = ()  # sorted
    unknown: frozenset[str] = frozenset()  # classes that may have boxes missing: added later, or tied
    crowds: tuple[Box, ...] = ()  # each around many objects that were not drawn one by one
    scores: tuple[float, ...] = field(default=(), compare=False)  # a model's, for each of `boxes`
    size: tuple[int, int] | None = field(default=None, compare=False)  # the image's width and height, if known
    iou: float | None = field(default=None, compare=False)  # that an audit has frozen it with

    @classmethod
    def of(cls, boxes: Iterable[Box | None], unknown: Iterable[str] = (), crowds: Iterable[Box] = ()) -> Self:
        """A box that is given twice counts once."""
        return cls(tuple(sorted(set(filter(None, boxes)))), frozenset(unknown), tuple(sorted(set(crowds))))

    @classmethod
    def scored(cls, boxes: Iterable[tuple[Box | None, float]]) -> Self:
        best = dict(sorted((box, round(float(score), 3)) for box, score in boxes if box))
        return cls(tuple(best), scores=tuple(best.values()))

    @classmethod
    def from_text(cls, text: str) -> Self:
        try:
            return cls.parse(text)
        except ValueError:
            return cls((Box("", 0, 0, 1, 1),))

    @classmethod
    def from_classes(cls, names: Sequence[str]) -> Self:
        raise InputError("a folder's name gives no boxes: give --labels")

    @classmethod
    def from_python(cls, value: Any, name: str, image_size: Callable[[], tuple[int, int]]) -> Self:
        width, height = image_size()
        try:
            boxes = [_scored_box(each, width, height) for each in value]
        except (TypeError, ValueError, LookupError) as error:
            raise InputError(
                f"{name} needs a list of (label, left, top, right, bottom), in {width} x {height} pixels: {error}"
            ) from None
        if len(boxes) > MAX_BOXES:
            raise InputError(f"{name} has {len(boxes):,} boxes, and the limit is {MAX_BOXES:,}")
        return replace(cls.scored(boxes), size=(width, height))

    def as_vote(self) -> Self:
        return replace(self, scores=())

    def to_python(self) -> list[PixelBox]:
        scale, scores = np.tile(self.size or (1, 1), 2), self.scores or [1.0] * len(self.boxes)
        columns = self.labels, *(self.rects * scale).round(2).T.tolist(), scores
        return list(map(PixelBox._make, zip(*columns, strict=True)))

    @classmethod
    def parse(cls, text: str) -> Self:
        """The inverse of `text`. It raises a `ValueError` for any other text."""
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

    @property
    def classes(self) -> Set[str]:
        return set(self.labels)

    def renamed(self, names: Mapping[str, str]) -> Self:
        crowds = sorted({box._replace(label=names.get(box.label, box.label)) for box in self.crowds})
        answer = replace(self, crowds=tuple(crowds), unknown=renamed_unknown(self.unknown, names))
        if names.keys().isdisjoint(self.labels):
            return answer
        boxes = [box._replace(label=names.get(box.label, box.label)) for box in self.boxes]
        new = self.scored(zip(boxes, self.scores, strict=True)) if self.scores else self.of(boxes)
        return replace(answer, boxes=new.boxes, scores=new.scores)

    @classmethod
    def merge(cls, answers: Sequence[Self]) -> Self:
        """Keep an object if half of the annotators drew it, since people miss more objects than they make up.

        If they are evenly split about its class, the object is left out, and those classes become unknown.
        """
        if len(answers) == 1:
            return answers[0]
        objects: list[list[Box]] = []
        for answer in sorted(answers, key=lambda each: each.boxes):
            rows, columns = pairs(ious(answer.rects, rects_of([own[0] for own in objects])), SAME_OBJECT)
            for row, column in zip(rows.tolist(), columns.tolist(), strict=True):
                objects[column].append(answer.boxes[row])
            objects += [[answer.boxes[row]] for row in np.setdiff1d(np.arange(len(answer.boxes)), rows)]
        boxes, unknown = [], set(frozenset.intersection(*(each.unknown for each in answers)))
        for own in objects:
            votes = Counter(box.label for box in own)
            leaders = sorted(name for name, n in votes.items() if n == max(votes.values()))
            if 2 * len(own) < sum(leaders[0] not in each.unknown for each in answers):
                continue
            if len(leaders) > 1:
                unknown.update(leaders)
            else:
                boxes.append(Box.within(leaders[0], *np.median(rects_of(own), axis=0)))
        return replace(cls.of(boxes, unknown), size=next(filter(None, (each.size for each in answers)), None))

    @property
    def standard(self) -> Standard:
        return {"iou": self.iou} if self.iou else {}

    def judged_by(self, standard: Standard) -> Self:
        return self if self.iou else replace(self, iou=standard["iou"])

    def faults(self, truth: "Objects") -> set[str]:
        """The classes whose boxes cannot all be paired with a true one."""
        matched = pairs(ious(self.rects, truth.rects) * alike(self.labels, truth.labels), self.iou or USUAL_IOU)
        both = zip((self, truth), matched, strict=True)
        return {name for each, rows in both for name in np.delete(np.array(each.labels, object), rows)}

    def matches(self, truth: "Objects") -> tuple[np.ndarray, np.ndarray]:
        """For each box, the true box that it matches or -1; and whether it counts. A stray box in a crowd does not."""
        scores, iou = np.array(self.scores or [1.0] * len(self.boxes)), self.iou or USUAL_IOU
        hits = claimed(ious(self.rects, truth.rects) * alike(self.labels, truth.labels), scores, iou)
        same_class = alike(self.labels, [box.label for box in truth.crowds])
        within = intersections(self.rects, rects_of(truth.crowds)) * same_class
        return hits, (hits >= 0) | (within.max(axis=1, initial=0) < iou * areas(self.rects))

    def tallies(self, truth: "Objects") -> dict[str, Tally]:
        (hits, counted), names = self.matches(truth), np.array(self.labels, object)
        n_right, n_given, n_true = Counter(names[hits >= 0]), Counter(names[counted]), Counter(truth.labels)
        return {name: Tally(n_right[name], n_given[name], n_true[name]) for name in {*n_given, *n_true} - truth.unknown}


def rects_of(boxes: Collection[Box]) -> np.ndarray:
    return np.array([box.rect for box in boxes], float).reshape(len(boxes), 4)


def _box(row: list) -> Box:
    if not (isinstance(row[0], str) and (box := Box.within(row[0], *map(float, row[1:5])))):
        raise ValueError(f"{row!r} is no box")
    return box


def _scored_box(given: Sequence, width: int, height: int) -> tuple[Box, float]:
    if isinstance(given, str) or len(given) not in (5, 6):
        raise ValueError(f"it has {given!r} in place of a box")
    label, left, top, right, bottom, score = given if len(given) == 6 else (*given, 1)
    box = Box.within(as_label(label, "label"), left / width, top / height, right / width, bottom / height)
    if box is None:
        raise ValueError(f"{given!r} has no area within the image")
    if max(right, bottom) <= 1:
        raise ValueError(f"{given!r} looks like shares of the image")
    if not 0 <= score <= 1:
        raise ValueError(f"the score of {given!r} is not from 0 to 1")
    return box, score
