"""Calibrate an image's raw detections, and combine them with its label and with another model's boxes."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import NamedTuple, Self

import numpy as np

from rsel_backend.core.boxes.calibration import Calibration, Candidates, Truth, fits, joined, recall_by_class, right
from rsel_backend.core.boxes.geometry import areas, intersections, ious
from rsel_backend.core.intervals import ClassScore
from rsel_backend.detection.calls import RawDetections
from rsel_backend.detection.detections import MOST_VECTORS, NO_CONFIDENCE, REGION, Detections, Role, checksum
from rsel_backend.labels.masks import Mask, masks_of
from rsel_backend.labels.objects import MAX_OBJECTS, Objects
from rsel_backend.labels.shapes import bounds_of

LEAST_PROBABILITY = 0.1  # Less likely candidates are not kept.
NOTHING = Objects()


class GivenObjects(NamedTuple):
    """The objects that people and another model have given for one image."""

    label: Objects | None
    suggested: Objects | None
    presence: Mapping[str, float] = {}  # how much likelier than usual each class is, by embeddings of the whole image

    @property
    def rects(self) -> np.ndarray:
        return np.concatenate([(each or NOTHING).bounds for each in (self.label, self.suggested)])

    @property
    def checksum(self) -> int:
        label, suggested = self.label or NOTHING, self.suggested or NOTHING
        return checksum(ascii([label.instances, suggested.instances, suggested.scores]))


HeldOutImage = tuple[RawDetections, GivenObjects]


class Postprocessor(NamedTuple):
    """Classes are numbered by their place in `classes`, where the detector's come first."""

    classes: Sequence[str]
    has_detector: bool
    calibration: Calibration
    their_edges: bool  # whether another model's edges lie closer to people's than ours do
    recalls: np.ndarray  # (2, classes): those of our detector and of the other models, on the held-out images

    @classmethod
    def fit(cls, classes: Sequence[str], has_detector: bool, held_out: Sequence[HeldOutImage], iou: float) -> Self:
        usual = cls(classes, has_detector, Calibration.fit([], [], len(classes), iou), True, np.empty(0))
        truths = [usual._truth(given.label or NOTHING) for _, given in held_out]
        shown = [(given.suggested, true) for (_, given), true in zip(held_out, truths, strict=True) if given.suggested]
        recalls = (
            recall_by_class([_ours(raw) for raw, _ in held_out], truths, len(classes)),
            recall_by_class([usual._theirs(each) for each, _ in shown], [true for _, true in shown], len(classes)),
        )
        usual = usual._replace(recalls=np.stack(recalls))

        def closeness(option: Postprocessor) -> float:
            pairs = zip((option._scorable(*image) for image in held_out), truths, strict=True)
            return sum(fits(own, true).max(axis=1, initial=0).sum() for own, true in pairs)

        best = max(usual, usual._replace(their_edges=False), key=closeness)
        found = [best._scorable(*image) for image in held_out]
        return best._replace(calibration=Calibration.fit(found, truths, len(classes), iou))

    @property
    def f1(self) -> dict[str, float]:
        """The held-out F1 of each class that the held-out images have."""
        pairs = zip(self.classes, self.calibration.tallies.T.tolist(), strict=True)
        return {name: 2 * n_right / (n_drawn + n_true) for name, (n_right, n_drawn, n_true) in pairs if n_true}

    @property
    def class_scores(self) -> Mapping[str, ClassScore]:
        measured, thresholds = self.calibration.measured, self.calibration.thresholds.tolist()
        return {name: ClassScore(*measured(at), thresholds[at]) for at, name in enumerate(self.classes)}

    def apply(
        self, raw: RawDetections, given: GivenObjects, stamps: tuple[int, int], unbiased: Detections | None
    ) -> Detections:
        """A detector repeats the mistakes of a label that it trained on, so earlier, `unbiased` predictions stay."""
        found, probabilities, is_predicted = self.calibration.decide(self._candidates(raw, given))
        is_predicted[np.flatnonzero(is_predicted)[MAX_OBJECTS:]] = False
        can_predict = self.has_detector or len(found.rects)
        confidence = self.calibration.confidence(probabilities, is_predicted) if can_predict else NO_CONFIDENCE
        label, suggested = given.label or NOTHING, given.suggested or NOTHING
        rows = [(box.shape.bounds, checksum(box.label), 1.0, Role.LABELLED) for box in label.instances]
        salient = zip(raw.rects[len(raw.rects) - len(raw.saliences) :], raw.saliences, strict=True)
        rows += [(rect, 0, salience, Role.UNNAMED) for rect, salience in salient]
        scored = zip(suggested.instances, suggested.scores, strict=True)
        rows += [(box.shape.bounds, 0, score, Role.UNNAMED) for box, score in scored if box.label not in self.classes]
        masks: list[Mask | None] = [None] * len(rows)
        for row in np.argsort(np.abs(probabilities - 0.5), kind="stable"):
            if probabilities[row] >= LEAST_PROBABILITY:
                role = Role.PREDICTED if is_predicted[row] else Role.UNCERTAIN
                rows.append((found.rects[row], checksum(self.classes[found.classes[row]]), probabilities[row], role))
                masks.append(found.masks[row])
        regions = np.array(rows, REGION)
        if unbiased and unbiased.confidence != NO_CONFIDENCE:
            stays, earlier = regions["role"] < Role.PREDICTED, unbiased.regions["role"] == Role.PREDICTED
            regions = np.concatenate([regions[stays], unbiased.regions[earlier]])
            masks = [*compress(masks, stays), *compress(unbiased.masks, earlier)]
        first = regions["rect"][:MOST_VECTORS]
        vectors = raw.vectors[ious(first, raw.rects).argmax(axis=1)] if len(first) else raw.vectors[:0]
        masks = masks if any(masks) else []
        return Detections(*stamps, raw.size, confidence, regions, vectors.astype(np.float16), masks)

    def _candidates(self, raw: RawDetections, given: GivenObjects) -> Candidates:
        theirs = self._theirs(given.suggested) if given.suggested else None
        found = joined(_ours(raw), theirs, self.recalls, their_edges=self.their_edges)
        found.hints[:, 1] = [given.presence.get(self.classes[code], 0) for code in found.classes.tolist()]
        return found

    def _theirs(self, suggested: Objects) -> Candidates:
        scores = np.array(suggested.scores)[[box.label in self.classes for box in suggested.instances]]
        rects, classes, masks = self._truth(suggested)
        return Candidates.of(rects, classes, theirs=np.maximum(scores, 1e-3), masks=masks)

    def _scorable(self, raw: RawDetections, given: GivenObjects) -> Candidates:
        """Return the candidates that the label shows to be either right or wrong."""
        found, label = self._candidates(raw, given), given.label or NOTHING
        ignored = bounds_of([*label.crowds, *(box for box in label.instances if box.label not in self.classes)])
        within = intersections(found.rects, ignored).max(axis=1, initial=0) > areas(found.rects) / 2
        unasked = np.array([name in label.unknown for name in self.classes])[found.classes]
        return found.part(~(within | unasked) | right(found, found.ours, self._truth(label), 0.5))

    def _truth(self, objects: Objects) -> Truth:
        listed = [box for box in objects.instances if box.label in self.classes]
        codes = np.array([self.classes.index(box.label) for box in listed], int)
        return Truth(bounds_of(listed), codes, masks_of(listed))


def _ours(raw: RawDetections) -> Candidates:
    return Candidates.of(raw.rects[: len(raw.scores)], raw.classes, raw.scores, masks=raw.masks)
