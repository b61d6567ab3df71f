"""The job for masks. It is the detector's, with the segmenter as its network and the promptable model to help."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property
from heapq import nlargest
from typing import cast

import numpy as np
from scipy.ndimage import maximum_filter

from rsel_backend.core.boxes.calibration import SAME_OBJECT
from rsel_backend.detection.calls import RawDetections
from rsel_backend.detection.job import DetectionJob, Raw
from rsel_backend.detection.other_models import OtherModels
from rsel_backend.detection.proposer import Proposer
from rsel_backend.detection.trained import TrainedDetector
from rsel_backend.detection.training_set import LEAST_PATCHES, USUAL_PATCHES
from rsel_backend.labels.masks import Mask, MaskedObjects, masked
from rsel_backend.labels.objects import Objects
from rsel_backend.labels.shapes import Instance
from rsel_backend.segmentation.architecture import Segmenter
from rsel_backend.segmentation.outlining import Outliner
from rsel_backend.segmentation.targets import PIXELS

# The segmenter should see the thinner objects of each class this many pixels thick, within a limit on the patches.
THICKNESS, THIN_QUANTILE, MOST_PATCHES = 10, 0.25, 4_096
# Only this many of an image's objects are outlined or sharpened, and only those with such a score.
MOST_OUTLINED, LEAST_OUTLINED = 50, 0.2
# Sharpening is tried on these many held-out images and objects in each. It is slow, so it must clearly gain IoU.
TRIED_IMAGES, TRIED_OBJECTS, LEAST_TRIED, LEAST_GAIN = 12, 8, 4, 0.02
MOST_GROWTH = 0.04  # A sharpened mask's edge moves outwards by at most this share of its width.


class OutlinedModels(OtherModels):
    """Another detector's boxes become masks, so everyday objects are drawn before the first label."""

    @cached_property
    def outliner(self) -> Outliner:
        return Outliner(self._encoders, self._input.files, self._warnings)

    @property
    def key(self) -> list[object]:
        return [*super().key, self._encoders.settings.prompt_model]

    def is_pretrained_useful(self, own_f1: Mapping[str, float]) -> bool:
        return self.outliner.is_on and super().is_pretrained_useful(own_f1)

    def _proposed(self, proposer: Proposer, contents: Collection[bytes]) -> Mapping[bytes, Objects]:
        likely = {content: _likeliest(each) for content, each in proposer.boxes(contents).items()}
        outlines = self.outliner.outline_once({at: [box.shape.bounds for box, _ in own] for at, own in likely.items()})
        return {
            content: MaskedObjects.scored(
                (masked(box.label, mask), score) for (box, score), mask in zip(own, outlines[content], strict=True)
            )
            for content, own in likely.items()
        }


class SegmentationJob(DetectionJob):
    architecture = Segmenter()
    other_models = OutlinedModels
    cache_name = "masks"
    _others: OutlinedModels

    def _n_patches(self) -> int:
        """It is a power of two, so it seldom changes as labels arrive."""
        by_class = defaultdict(list)
        for label, mask in (each for own in self._labels.values() for each in own.instances):
            left, top, right, bottom = mask.bounds
            by_class[label].append(mask.area / max(right - left, bottom - top))
        thinnest = min((np.quantile(by_class[name], THIN_QUANTILE) for name in self._classes), default=None)
        if thinnest is None:
            return USUAL_PATCHES
        return int(np.clip(2 ** np.round(2 * np.log2(THICKNESS / PIXELS / thinnest)), LEAST_PATCHES, MOST_PATCHES))

    def _with_refinement(self, detector: TrainedDetector, held_out: Raw) -> TrainedDetector:
        """A class is sharpened if the promptable model, given our masks' boxes, comes nearer to people's masks."""
        matched = {content: self._matched(content, raw) for content, raw in held_out.items() if raw}
        tried = dict([(content, own) for content, own in matched.items() if own][:TRIED_IMAGES])
        if sum(map(len, tried.values())) < LEAST_TRIED:
            return detector.model_copy(update={"sharpened": []})
        gains, rects = defaultdict(list), {at: [ours.shape.bounds for ours, _ in own] for at, own in tried.items()}
        for n_done, (content, masks) in enumerate(self._others.outliner.outline(rects).items(), 1):
            self._report("Trying the promptable model", n_done, len(tried))
            for (ours, true), mask in zip(tried[content], masks, strict=True):
                sharp = ours._replace(shape=_sharpened(cast(Mask, ours.shape), mask))
                before, after = MaskedObjects((true,)).ious([ours, sharp])[0]
                gains[self._classes.index(ours.label)].append(after - before)
        return detector.model_copy(update={"sharpened": sorted(code for code, own in gains.items() if _is_clear(own))})

    def _matched(self, content: bytes, raw: RawDetections) -> list[tuple[Instance, Instance]]:
        """Some of the segmenter's objects, each with the person's that it stands for."""
        label, rows = self._labels[content], np.flatnonzero(raw.scores >= LEAST_OUTLINED)
        ours = [Instance(self._classes[raw.classes[row]], raw.masks[row]) for row in rows]
        overlaps = label.ious(ours)
        pairs = [(ours[at], label.instances[row]) for row, at in np.argwhere(overlaps >= SAME_OBJECT / 2)]
        pairs = [pair for pair in pairs if pair[0].label == pair[1].label]
        return pairs[:: 1 + len(pairs) // (TRIED_OBJECTS + 1)]

    def _refined(self, detector: TrainedDetector, found: Raw) -> Raw:
        raws = {content: raw for content, raw in found.items() if raw}
        rows = {content: _to_sharpen(raw, detector.sharpened) for content, raw in raws.items()}
        rects = {content: [raws[content].masks[row].bounds for row in own] for content, own in rows.items()}
        for content, masks in self._others.outliner.outline(rects).items():
            outlined = dict(zip(rows[content].tolist(), masks, strict=True))
            sharp = [_sharpened(ours, outlined.get(row)) for row, ours in enumerate(raws[content].masks)]
            raws[content] = raws[content]._replace(masks=sharp)
        return {**found, **raws}


def _likeliest(boxes: Objects) -> list[tuple[Instance, float]]:
    return nlargest(MOST_OUTLINED, (box for box in boxes.with_scores if box[1] >= LEAST_OUTLINED), lambda box: box[1])


def _to_sharpen(raw: RawDetections, classes: list[int]) -> np.ndarray:
    rows = np.flatnonzero(np.isin(raw.classes, classes) & (raw.scores >= LEAST_OUTLINED))
    return rows[np.argsort(-raw.scores[rows], kind="stable")[:MOST_OUTLINED]]


def _sharpened(ours: Mask, outlined: Mask | None) -> Mask:
    """The promptable model knows only our box, and may fill its corners. So it may grow our mask just a little."""
    if outlined is None:
        return ours
    reach = round(MOST_GROWTH * ours.n_pixels**0.5) + 1
    left, top = ours.left - reach, ours.top - reach
    near = maximum_filter(np.pad(ours.crop, reach), 2 * reach + 1)
    kept = near & outlined.within(left, top, ours.right + reach, ours.bottom + reach)
    return Mask.of(kept, ours.size, (left, top)) or ours


def _is_clear(gains: list[float]) -> bool:
    mean, error = np.mean(gains), np.std(gains) / np.sqrt(len(gains))
    return len(gains) >= LEAST_TRIED and bool(mean >= max(LEAST_GAIN, error))
