"""Choose on held-out images how the segmenter's maps are cut into objects."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

import numpy as np

from rsel_backend.core.boxes.calibration import Candidates, Truth, right
from rsel_backend.core.boxes.geometry import same_class
from rsel_backend.detection.architecture import Found
from rsel_backend.detection.examples import Example
from rsel_backend.encoders.pretrained.patches import PatchMap
from rsel_backend.labels.masks import Mask
from rsel_backend.labels.objects import USUAL_IOU

MOST_TRIED = 16  # images
# Seeds that lie deep part touching objects, but break up long or hollow ones.
LEAST_DEPTHS = (0, 0.45)
# The threshold that maximises Dice's coefficient is half of that coefficient, so faint objects get a lower one. Ours is
# a little higher, because the loss already leans that way.
THRESHOLD_PER_DICE, LEAST_THRESHOLD = 0.6, 0.15

Find = Callable[[bytes, int | None, PatchMap], Found]
Tried = Iterator[tuple[Candidates, Truth]]


def tuned(weights: Callable[[float, float], bytes], held_out: Sequence[tuple[PatchMap, Example]], find: Find) -> bytes:
    """`weights` gives the segmenter with a least depth for seeds, and a threshold for a pixel's probability."""

    def tried(own: bytes) -> Tried:
        for patches, example in held_out[:MOST_TRIED]:
            rects, classes, scores, masks = find(own, example.held_out, patches)
            yield (
                Candidates.of(rects, classes, scores, masks=masks),
                Truth(example.rects, example.classes, example.masks),
            )

    threshold = float(np.clip(THRESHOLD_PER_DICE * _dice(tried(weights(0, 0.5))), LEAST_THRESHOLD, 0.5))
    return max((weights(depth, threshold) for depth in LEAST_DEPTHS), key=lambda own: _f1(tried(own)))


def _dice(tried: Tried) -> float:
    """Dice's coefficient of each class's pixels, averaged over the classes that the images have. It is 1 with none."""
    shared, both, present = defaultdict[int, float](float), defaultdict[int, float](float), set()
    for found, truth in tried:
        areas = Mask.intersections(found.masks.tolist(), truth.masks) * same_class(found.classes, truth.classes)
        for code, mask, area in zip(found.classes.tolist(), found.masks, areas.sum(axis=1), strict=True):
            shared[code] += min(area, mask.area)
            both[code] += mask.area
        for code, mask in zip(truth.classes.tolist(), truth.masks, strict=True):
            both[code] += mask.area
            present.add(code)
    return fmean([2 * shared[code] / both[code] for code in present] or [1])


def _f1(tried: Tried) -> float:
    n_right = n_all = 0
    for found, truth in tried:
        sure = found.part(found.ours >= 0.5)
        n_right += right(sure, sure.ours, truth, USUAL_IOU).sum()
        n_all += len(sure.rects) + len(truth.rects)
    return 2 * n_right / max(n_all, 1)
