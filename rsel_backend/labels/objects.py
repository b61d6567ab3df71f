"""The answer that lists the objects in an image: its form as text, and how such answers are merged and scored."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import repeat
from math import log
from typing import Any, ClassVar, Self

import numpy as np

from rsel_backend.core.boxes.geometry import best_pairs, greedy_matches, ious_from, same_class
from rsel_backend.errors import InputError
from rsel_backend.labels.answer import Answer, Standard, Tally, renamed_unknown
from rsel_backend.labels.boxes import Box, PixelBox, from_pixels
from rsel_backend.labels.shapes import Instance, Shape, bounds_of

MAX_OBJECTS = 1_000  # in one image
USUAL_IOU = 0.5
# Two annotators' shapes are taken to be the same object from this IoU on.
SAME_OBJECT = 0.4
# A person would move or rename a shape whose IoU with an object is at least this, instead of drawing a new one.
FIXABLE = 0.1
# This share of a model's wrong objects are misplaced or misnamed, and so leave a true one unmatched as well.
NEAR_MISSES = 0.5


@dataclass(frozen=True, slots=True)
class Objects(Answer):
    """All the objects in an image. With no instances, it says that there are none.

    The shapes are boxes. For another shape, a subclass names it, and overrides `from_python` and `to_python`.
    """

    per_class: ClassVar[bool] = True
    is_drawn: ClassVar[bool] = True
    shape_type: ClassVar[type[Shape]] = Box
    shape_name: ClassVar[str] = "box"
    shapes_name: ClassVar[str] = "boxes"

    instances: tuple[Instance, ...] = ()  # sorted
    unknown: frozenset[str] = frozenset()  # classes that may have objects missing, because they are new or were tied
    crowds: tuple[Instance, ...] = ()  # each covers many objects that were not drawn one by one
    scores: tuple[float, ...] = field(default=(), compare=False)  # a model's score for each instance, or empty
    size: tuple[int, int] | None = field(default=None, compare=False)  # the image's width and height, if known
    iou: float | None = field(default=None, compare=False)  # the threshold that an audit has fixed, if any

    @classmethod
    def of(cls, found: Iterable[Instance | None], unknown: Iterable[str] = (), crowds: Iterable[Instance] = ()) -> Self:
        """An instance that is given twice counts once."""
        return cls(tuple(sorted(set(filter(None, found)))), frozenset(unknown), tuple(sorted(set(crowds))))

    @classmethod
    def scored(cls, found: Iterable[tuple[Instance | None, float]]) -> Self:
        """An instance that is given twice keeps its higher score."""
        best = dict(sorted((each, round(float(score), 3)) for each, score in found if each))
        return cls(tuple(best), scores=tuple(best.values()))

    @classmethod
    def from_text(cls, text: str) -> Self:
        try:
            return cls.parse(text)
        except ValueError:
            return cls((Instance("", cls.shape_type.whole()),))

    @classmethod
    def from_classes(cls, names: Sequence[str]) -> Self:
        raise InputError(f"a folder's name gives no {cls.shapes_name}: give --labels")

    @classmethod
    def from_python(cls, value: Any, name: str, image_size: Callable[[], tuple[int, int]]) -> Self:
        width, height = image_size()
        try:
            boxes = [from_pixels(each, width, height) for each in value]
        except (TypeError, ValueError, LookupError) as error:
            raise InputError(
                f"{name} needs a list of (label, left, top, right, bottom), in {width} x {height} pixels: {error}"
            ) from None
        return cls._within_limit(boxes, name, (width, height))

    @classmethod
    def _within_limit(cls, found: Sequence[tuple[Instance, float]], name: str, size: tuple[int, int]) -> Self:
        if len(found) > MAX_OBJECTS:
            raise InputError(f"{name} has {len(found):,} {cls.shapes_name}, and the limit is {MAX_OBJECTS:,}")
        return replace(cls.scored(found), size=size)

    def as_vote(self) -> Self:
        return replace(self, scores=())

    def to_python(self) -> list[PixelBox]:
        scale, scores = np.tile(self.size or (1, 1), 2), self.scores or [1.0] * len(self.instances)
        columns = self.labels, *(self.bounds * scale).round(2).T.tolist(), scores
        return list(map(PixelBox._make, zip(*columns, strict=True)))

    @classmethod
    def parse(cls, text: str) -> Self:
        """The inverse of `text`. It raises a `ValueError` for any other text."""
        try:
            found = json.loads(text)
            found = {"boxes": found} if isinstance(found, list) else found
            rows, iou = found["boxes"], found.get("iou")
            instances, scores = list(map(cls._instance, rows)), {}
            for each, row in zip(instances, rows, strict=True):
                if len(row) > (n_stored := len(each.stored)):
                    scores[each] = float(row[n_stored])
            answer = cls.of(instances, map(str, found.get("unknown", ())), map(cls._instance, found.get("crowds", ())))
            own = tuple(scores[each] for each in answer.instances) if scores else ()
            size = (int(found["size"][0]), int(found["size"][1])) if "size" in found else None
            return replace(answer, scores=own, size=size, iou=None if iou is None else float(iou))
        except (TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
            raise ValueError("not a list of objects") from error

    @classmethod
    def _instance(cls, row: list) -> Instance:
        if not isinstance(row[0], str):
            raise ValueError(f"{row!r} does not start with a class")
        return Instance(row[0], cls.shape_type.from_stored(row[1:]))

    @property
    def text(self) -> str:
        """JSON, such as `[["cat", 0.1, 0.2, 0.5, 0.9]]`. A value after those of the shape is a score."""
        rows = [[*each.stored, *self.scores[at : at + 1]] for at, each in enumerate(self.instances)]
        crowds = [each.stored for each in self.crowds]
        rest = {"unknown": sorted(self.unknown), "crowds": crowds, "size": self.size, "iou": self.iou}
        more = {name: value for name, value in rest.items() if value}
        return json.dumps({"boxes": rows} | more if more else rows, ensure_ascii=False)

    @property
    def caption(self) -> str:
        return ", ".join(f"{n} {name}" for name, n in Counter(self.labels).items()) or "no objects"

    @property
    def labels(self) -> list[str]:
        return [each.label for each in self.instances]

    @property
    def classes(self) -> Set[str]:
        return set(self.labels)

    @property
    def n_parts(self) -> int:
        return len(self.instances)

    @property
    def counts(self) -> Mapping[str, int]:
        return Counter(self.labels)

    @property
    def bounds(self) -> np.ndarray:
        return bounds_of(self.instances)

    @property
    def with_scores(self) -> list[tuple[Instance, float]]:
        """Each instance with its score, which is 1 if it has none."""
        return list(zip(self.instances, self.scores or repeat(1.0), strict=False))

    def with_instances(self, found: Iterable[tuple[Instance | None, float]]) -> Self:
        """Replaces the instances. Their scores are kept only if this answer has scores."""
        new = self.scored(found)
        return replace(self, instances=new.instances, scores=new.scores if self.scores else ())

    def renamed(self, names: Mapping[str, str]) -> Self:
        def renamed(each: Instance) -> Instance:
            return Instance(names.get(each.label, each.label), each.shape)

        crowds = tuple(sorted(set(map(renamed, self.crowds))))
        answer = replace(self, crowds=crowds, unknown=renamed_unknown(self.unknown, names))
        if names.keys().isdisjoint(self.labels):
            return answer
        return answer.with_instances((renamed(each), score) for each, score in self.with_scores)

    def ious(self, others: Sequence[Instance]) -> np.ndarray:
        """Returns the IoU of each instance with each of the others, whatever their classes."""
        return ious_from(self._intersections(others), _areas(self.instances), _areas(others))

    def _intersections(self, others: Sequence[Instance]) -> np.ndarray:
        return self.shape_type.intersections([each.shape for each in self.instances], [each.shape for each in others])

    @classmethod
    def grouped(cls, answers: Sequence[Self], least_ious: Sequence[float]) -> list[dict[int, Instance]]:
        """For each object, the version of it in each answer that has one, by that answer's place.

        Instances are paired at each of `least_ious` in turn, so that a loose pair never breaks up a close one.
        """
        objects: list[dict[int, Instance]] = []
        for at, answer in sorted(enumerate(answers), key=lambda each: each[1].instances):
            overlaps = answer.ious([next(iter(versions.values())) for versions in objects])
            left = dict(enumerate(answer.instances))
            for least in least_ious:
                rows, columns = best_pairs(overlaps, least)
                overlaps[rows], overlaps[:, columns] = 0, 0
                for row, column in zip(rows.tolist(), columns.tolist(), strict=True):
                    objects[column][at] = left.pop(row)
            objects += [{at: each} for each in left.values()]
        return objects

    @classmethod
    def merge(cls, answers: Sequence[Self]) -> Self:
        """Keep an object if half of the annotators drew it, since people miss more objects than they make up.

        If they are evenly split about its class, the object is left out, and those classes become unknown.
        """
        if len(answers) == 1:
            return answers[0]
        merged, unknown = [], set(frozenset.intersection(*(each.unknown for each in answers)))
        for versions in (each.values() for each in cls.grouped(answers, [SAME_OBJECT])):
            votes = Counter(each.label for each in versions)
            leaders = sorted(name for name, n in votes.items() if n == max(votes.values()))
            if 2 * len(versions) < sum(leaders[0] not in each.unknown for each in answers):
                continue
            if len(leaders) > 1:
                unknown.update(leaders)
            elif shape := cls.shape_type.merge([each.shape for each in versions]):
                merged.append(Instance(leaders[0], shape))
        return replace(cls.of(merged, unknown), size=next(filter(None, (each.size for each in answers)), None))

    @property
    def standard(self) -> Standard:
        return {"iou": self.iou} if self.iou else {}

    def judged_by(self, standard: Standard) -> Self:
        return self if self.iou else replace(self, iou=standard.get("iou"))

    def faults(self, truth: "Objects") -> set[str]:
        """The classes whose instances cannot all be paired with a true one."""
        matched = best_pairs(self.ious(truth.instances) * same_class(self.labels, truth.labels), self.iou or USUAL_IOU)
        both = zip((self, truth), matched, strict=True)
        return {name for each, rows in both for name in np.delete(np.array(each.labels, object), rows)}

    def matches(self, truth: "Objects") -> tuple[np.ndarray, np.ndarray]:
        """For each instance, the true one that it matches or -1, and whether it counts.

        As in COCO's evaluation, an instance with no match does not count if it lies in a crowd of its class.
        """
        scores, iou = np.array(self.scores or [1.0] * len(self.instances)), self.iou or USUAL_IOU
        hits = greedy_matches(self.ious(truth.instances) * same_class(self.labels, truth.labels), scores, iou)
        within = self._intersections(truth.crowds) * same_class(self.labels, [each.label for each in truth.crowds])
        return hits, (hits >= 0) | (within.max(axis=1, initial=0) < iou * _areas(self.instances))

    def tallies(self, truth: "Objects") -> dict[str, Tally]:
        (hits, counted), names = self.matches(truth), np.array(self.labels, object)
        n_right, n_given, n_true = Counter(names[hits >= 0]), Counter(names[counted]), Counter(truth.labels)
        return {name: Tally(n_right[name], n_given[name], n_true[name]) for name in {*n_given, *n_true} - truth.unknown}

    def n_edits(self, truth: "Objects") -> int:
        """How many objects a person would draw, move, rename or delete to make this answer agree with `truth`."""
        hits, counted = self.matches(truth)
        left = np.delete(self.ious(truth.instances)[counted & (hits < 0)], hits[hits >= 0], axis=1)
        return sum(left.shape) - len(best_pairs(left, FIXABLE)[0])

    def expected_edits(self, confidence: float) -> float:
        return sum(self._expected_mistakes(confidence))

    def expected_error(self, confidence: float) -> float:
        if not self.scores:
            return Answer.expected_error(self, confidence)
        n_wrong, n_missed = self._expected_mistakes(confidence)
        n_unmatched = n_missed + NEAR_MISSES * n_wrong
        return (n_wrong + n_unmatched) / (2 * self.n_parts - n_wrong + n_unmatched)

    def _expected_mistakes(self, confidence: float) -> tuple[float, float]:
        """The scores say how many objects are wrong. What else lowers the `confidence` is put down to missed ones."""
        explained = -sum(log(max(score, 1e-3)) for score in self.scores)
        return len(self.scores) - sum(self.scores), max(-log(max(confidence, 1e-6)) - explained, 0)


def _areas(instances: Sequence[Instance]) -> np.ndarray:
    return np.array([each.shape.area for each in instances], float)
