"""Weigh what was seen in an image, beside its label and another model's boxes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rsel_backend.core.boxes.calibration import Calibration, Candidates, Truth, joined, right
from rsel_backend.core.boxes.geometry import alike, areas, intersections, ious
from rsel_backend.core.intervals import ClassScore
from rsel_backend.detection.calls import RawDetections
from rsel_backend.detection.detections import MOST_VECTORS, NO_CONFIDENCE, REGION, Detections, Role, checksum
from rsel_backend.labels.objects import MAX_BOXES, Objects, rects_of

# A detector must have been tried on this many held-out images before it can overrule another model.
LEAST_TRIED = 5
LEAST_CHANCE = 0.1
NOTHING = Objects()


class GivenObjects(NamedTuple):
    """Of one image."""

    label: Objects | None
    suggested: Objects | None

    @property
    def rects(self) -> np.ndarray:
        return np.concatenate([(each or NOTHING).rects for each in self])

    @property
    def code(self) -> int:
        label, suggested = self.label or NOTHING, self.suggested or NOTHING
        return checksum(ascii([label.boxes, suggested.boxes, suggested.scores]))


class Postprocessor(NamedTuple):
    """Classes are numbered by their place in `classes`, where the detector's come first."""

    classes: Sequence[str]
    has_detector: bool
    calibration: Calibration
    their_edges: bool  # another model's lie closer to people's than ours do
    n_tried: int  # held-out images

    @classmethod
    def fit(
        cls, classes: Sequence[str], has_detector: bool, cases: Sequence[tuple[RawDetections, GivenObjects]], iou: float
    ) -> "Postprocessor":
        judge = cls(classes, has_detector, Calibration.fit([], [], len(classes), iou), True, len(cases))
        truths = [judge._truth(known.label or NOTHING) for _, known in cases]

        def closeness(each: Postprocessor) -> float:
            found = zip((each._answerable(*case) for case in cases), truths, strict=True)
            return sum(
                (ious(own.rects, truth.rects) * alike(own.classes, truth.classes)).max(axis=1, initial=0).sum()
                for own, truth in found
            )

        judge = max(judge, judge._replace(their_edges=False), key=closeness)
        found = [judge._answerable(*case) for case in cases]
        return judge._replace(calibration=Calibration.fit(found, truths, len(classes), iou))

    @property
    def skills(self) -> Mapping[str, ClassScore]:
        thresholds = self.calibration.thresholds.tolist()
        return {
            name: ClassScore(*self.calibration.measured(at), thresholds[at]) for at, name in enumerate(self.classes)
        }

    def sighting(
        self, look: RawDetections, known: GivenObjects, detector: int, unbiased: Detections | None = None
    ) -> Detections:
        """A detector repeats the slips of an image that it learnt from, so the boxes of an `unbiased` look stay."""
        found, chances, drawn = self.calibration.decide(self._candidates(look, known))
        drawn[np.flatnonzero(drawn)[MAX_BOXES:]] = False
        can_draw = self.has_detector or len(found.rects)
        confidence = self.calibration.confidence(chances, drawn) if can_draw else NO_CONFIDENCE
        label, suggested, n_plain = known.label or NOTHING, known.suggested or NOTHING, len(look.strengths)
        rows = [(box.rect, checksum(box.label), 1.0, Role.LABELLED) for box in label.boxes]
        plain = zip(look.rects[len(look.rects) - n_plain :], look.strengths, strict=True)
        rows += [(rect, 0, strength, Role.UNNAMED) for rect, strength in plain]
        scored = zip(suggested.boxes, suggested.scores, strict=True)
        rows += [(box.rect, 0, score, Role.UNNAMED) for box, score in scored if box.label not in self.classes]
        rows += [
            (
                found.rects[row],
                checksum(self.classes[found.classes[row]]),
                chances[row],
                Role.PREDICTED if drawn[row] else Role.UNCERTAIN,
            )
            for row in np.argsort(np.abs(chances - 0.5), kind="stable")
            if chances[row] >= LEAST_CHANCE
        ]
        regions = np.array(rows, REGION)
        if unbiased and unbiased.confidence != NO_CONFIDENCE:
            earlier = unbiased.regions[unbiased.regions["role"] == Role.PREDICTED]
            regions = np.concatenate([regions[regions["role"] < Role.PREDICTED], earlier])
        first = regions["rect"][:MOST_VECTORS]
        vectors = look.vectors[ious(first, look.rects).argmax(axis=1)] if len(first) else look.vectors[:0]
        return Detections(detector, known.code, look.size, confidence, regions, vectors.astype(np.float16))

    def _candidates(self, look: RawDetections, known: GivenObjects) -> Candidates:
        n_found, suggested = len(look.scores), known.suggested or NOTHING
        ours = Candidates(look.rects[:n_found], look.classes, look.scores, np.zeros(n_found))
        scores = np.array(
            [score for box, score in zip(suggested.boxes, suggested.scores, strict=True) if box.label in self.classes]
        )
        theirs = Candidates(*self._truth(suggested), scores, np.maximum(scores, 1e-3))
        is_tried = self.n_tried >= LEAST_TRIED
        return joined(ours if self.has_detector else None, theirs, their_edges=self.their_edges, is_tried=is_tried)

    def _answerable(self, look: RawDetections, known: GivenObjects) -> Candidates:
        """Without those that the label neither bears out nor speaks against."""
        found, label = self._candidates(look, known), known.label or NOTHING
        ignored = rects_of([*label.crowds, *(box for box in label.boxes if box.label not in self.classes)])
        within = intersections(found.rects, ignored).max(axis=1, initial=0) > areas(found.rects) / 2
        unasked = np.array([name in label.unknown for name in self.classes])[found.classes]
        return found.part(~(within | unasked) | right(found, found.ours, self._truth(label), 0.5))

    def _truth(self, drawing: Objects) -> Truth:
        listed = [box for box in drawing.boxes if box.label in self.classes]
        return Truth(rects_of(listed), np.array([self.classes.index(box.label) for box in listed], int))
