"""How far one drawing is from another."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rsel_backend.core.boxes.geometry import ious, pairs
from rsel_backend.labels.objects import USUAL_IOU, Objects

# A box that overlaps an object this far is mended, and not deleted and drawn again.
MENDABLE = 0.1
RECALLS = np.linspace(0, 1, 101)


class MatchCounts(NamedTuple):
    n_right: int
    n_drawn: int
    n_true: int
    n_edits: int  # each moves, renames, deletes or adds one box


def tally(guess: Objects, truth: Objects, iou: float = USUAL_IOU) -> MatchCounts:
    hits, counted = guess.judged_by({"iou": iou}).matches(truth)
    overlaps = ious(guess.rects, truth.rects)[counted & (hits < 0)]
    left = np.delete(overlaps, hits[hits >= 0], axis=1)
    n_edits = sum(left.shape) - len(pairs(left, MENDABLE)[0])
    return MatchCounts(int((hits >= 0).sum()), int(counted.sum()), len(truth.boxes), n_edits)


def mean_precision(images: Iterable[tuple[Objects, Objects]], iou: float = USUAL_IOU) -> float:
    """COCO's mAP at one IoU, over the classes that have a true box. Each pair is a guess and the truth."""
    found: list[tuple[str, float, bool]] = []
    true: list[str] = []
    for guess, truth in images:
        hits, counted = guess.judged_by({"iou": iou}).matches(truth)
        found += [(guess.labels[row], guess.scores[row], hits[row] >= 0) for row in np.flatnonzero(counted)]
        true += truth.labels
    found.sort(key=lambda each: -each[1])
    means = []
    for name in set(true):
        n_right = np.cumsum([is_right for label, _, is_right in found if label == name])
        best = np.maximum.accumulate((n_right / np.arange(1, len(n_right) + 1))[::-1])[::-1]
        means.append(np.append(best, 0)[np.searchsorted(n_right / true.count(name), RECALLS)].mean())
    return float(np.mean(means)) if means else 0.0
