"""The estimator for boxes and masks. It turns the result of the detection job into picks and pre-labels."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, reduce
from heapq import nlargest

import numpy as np

from rsel_backend.copies.sharing import SHARED_CONFIDENCE
from rsel_backend.core.boxes.picking import Target, pick_images
from rsel_backend.core.estimator import Dataset, Fit, Prelabels, SpaceCache, Spot, Suspect
from rsel_backend.core.intervals import ClassScore
from rsel_backend.core.pool.geometry import normalise
from rsel_backend.core.select.selectors import Selector
from rsel_backend.detection.detections import NO_CONFIDENCE, DetectionResult, Detections, Role, checksum
from rsel_backend.kinds.objects.claims import all_drawn, object_claim, read_claim, with_verdict
from rsel_backend.kinds.objects.review import suspect_boxes, unknown_objects
from rsel_backend.labels.objects import Objects
from rsel_backend.labels.shapes import Instance

# In picks, a detected box has the weight of its probability, and up to twice that where it is uncertain. More weight
# would seek out the images that people label worst. The weight is divided by its class's size to this power.
RARITY = 0.4
PLAIN_WEIGHT = 0.05  # for a region that stands out, but that the detector gives no class
# Opening an image and looking it over takes as long as drawing this many boxes.
WORK_TO_LOOK = 20
LEAST_CHOICE = 2  # candidate images for each pick
# Sheets get this many boxes of each class, and only those with at least this probability of an error.
MOST_UNCERTAIN, LEAST_ERROR = 500, 0.02
# The confidence of a whole image is fitted on few images, so its log odds may be this far off.
SPREAD = 1.5


class BoxEstimator:
    def __init__(self, answer: type[Objects] = Objects) -> None:
        self._answer, self._spaces = answer, SpaceCache()

    def fit(self, data: Dataset[Objects], selector: Selector) -> "BoxFit":
        return BoxFit(data, self._spaces.of(data.features), self._answer)


class BoxFit(Fit[Objects]):
    """The features are those of whole images. They serve for picks until a job has found regions."""

    def __init__(self, data: Dataset[Objects], space: np.ndarray, answer: type[Objects]) -> None:
        super().__init__(data)
        self.space, self._answer = space, answer
        self._result: DetectionResult | None = data.context.job_result
        self._found: Mapping[int, Detections] = self._result.detections if self._result else {}
        self._names = {checksum(name): name for name in data.context.classes}

    @cached_property
    def prelabels(self) -> Prelabels:
        data, result = self.data, Prelabels.blank(self.data.n_rows)
        listed = {"", *data.context.classes}  # a verdict with no class says that a box holds no object
        # Identical files share one `Detections`, and have the very same boxes.
        twins = {id(self._found[row]): label for row, label in data.labels.items() if row in self._found}
        for row, found in self._found.items():
            if (label := twins.get(id(found))) and not label.unknown:
                shared = self._answer.scored((box, 1) for box in label.instances if box.label in listed)
                result.labels[row], result.confidence[row] = replace(shared, size=found.size), SHARED_CONFIDENCE
            elif found.confidence != NO_CONFIDENCE:
                said = (read_claim(each, self._answer) for each in data.context.claims.get(row, ()))
                verdicts = [box for box in said if box and box.label in listed]
                result.labels[row] = reduce(with_verdict, verdicts, found.objects(self._names, self._answer))
                result.confidence[row] = found.confidence
        for row, label in data.labels.items():
            result.labels[row], result.confidence[row] = label, 1
        result.novelty[data.rows] = self.distance_to_labels()
        return result

    @property
    def spread(self) -> float:
        return SPREAD

    def pick(self, selector: Selector, targets: np.ndarray, queued: np.ndarray, k: int) -> np.ndarray:
        opened, rng = [*self.data.labels, *queued.tolist()], self.data.picking_rng()
        if len(among := self._candidates(targets, k)):
            return among[pick_images(*self._by_region(among, opened), k, rng, selector)]
        points, source = (self.space[self.data.positions(each)] for each in (targets, opened))
        ones = np.ones(len(targets), np.float32)
        return targets[pick_images(Target(points, np.arange(len(targets)), ones), ones, source, k, rng, selector)]

    @cached_property
    def suspects(self) -> list[Suspect]:
        return suspect_boxes(self.data.labels, self._found, self._names)

    @cached_property
    def novel_groups(self) -> list[list[tuple[int, Spot | None]]]:
        return unknown_objects(self._found)

    @property
    def class_scores(self) -> Mapping[str, ClassScore]:
        return self._result.class_scores if self._result else {}

    @property
    def uncertain_claims(self) -> dict[str, list[tuple[int, float]]]:
        """The least certain boxes of each class, and each class that a label may have left without its boxes."""
        by_class: defaultdict[str, list[tuple[float, int, Instance]]] = defaultdict(list)
        for row in self._found:
            if (prelabel := self.prelabels.labels[row]) and row not in self.data.skipped:
                for box, score in zip(prelabel.instances, prelabel.scores, strict=False):
                    if 1 - score >= LEAST_ERROR:
                        by_class[box.label].append((1 - score, row, box))
        by_claim = defaultdict(list)
        for error, row, box in (each for own in by_class.values() for each in nlargest(MOST_UNCERTAIN, own)):
            by_claim[object_claim(box)].append((row, error))
        for row, label in self.data.labels.items():
            for name in label.unknown.intersection(self.data.context.classes):
                by_claim[all_drawn(name, self._answer)].append((row, LEAST_ERROR))
        return dict(by_claim)

    def _candidates(self, free: np.ndarray, k: int) -> np.ndarray:
        """The rows whose regions are picked among: if there are enough, those that the newest detector has seen."""
        seen = [row for row in free.tolist() if row in self._found and len(self._found[row].vectors)]
        newest = [row for row in seen if self._result and self._found[row].detector == self._result.newest]
        enough = max(k, min(LEAST_CHOICE * k, len(free) // 2))
        return np.array(next((each for each in (newest, seen) if len(each) >= enough), []), np.intp)

    def _by_region(self, among: np.ndarray, opened: list[int]) -> tuple[Target, np.ndarray, np.ndarray]:
        own = [self._found[row] for row in among.tolist()]
        vectors, regions = (
            np.concatenate([each.vectors for each in own]).astype(np.float32),
            np.concatenate([each.described for each in own]),
        )
        source = np.concatenate([vectors[:0], *(self._found[row].vectors for row in opened if row in self._found)])
        sizes = Counter(checksum(name) for each in self.data.labels.values() for name in each.labels)
        codes, places = np.unique(regions["label"], return_inverse=True)
        rarity = (
            np.array([(1 + sizes[code]) / (1 + max(sizes.values(), default=0)) for code in codes.tolist()]) ** -RARITY
        )
        chances, is_plain = regions["probability"], regions["role"] == Role.UNNAMED
        uncertainty = chances * np.maximum(2 * (1 - chances), 1) * rarity[places]
        weights = np.where(is_plain, PLAIN_WEIGHT * chances, uncertainty).astype(np.float32) + 1e-6
        images, middle = np.repeat(np.arange(len(own)), [len(each.vectors) for each in own]), vectors.mean(axis=0)
        work = WORK_TO_LOOK + np.array([_edits(each.regions) for each in own])
        return Target(normalise(vectors - middle), images, weights), work, normalise(source - middle)


def _edits(regions: np.ndarray) -> float:
    """How many boxes a person can expect to correct or add."""
    chances, roles = regions["probability"], regions["role"]
    return float((1 - chances[roles == Role.PREDICTED]).sum() + chances[roles == Role.UNCERTAIN].sum())
