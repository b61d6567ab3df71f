"""How far one drawing is from another."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rsel_backend.core.boxes.geometry import alike, areas, claimed, intersections, ious, pairs
from rsel_backend.labels.objects import Objects, rects_of

USUAL_IOU = 0.5
# A box that overlaps an object this far is mended, and not deleted and drawn again.
MENDABLE = 0.1
RECALLS = np.linspace(0, 1, 101)


class MatchCounts(NamedTuple):
    n_right: int
    n_drawn: int
    n_true: int
    n_edits: int  # each moves, renames, deletes or adds one box


def faults(guess: Objects, truth: Objects, iou: float) -> set[str]:
    """The classes whose boxes cannot all be paired."""
    matched = pairs(ious(guess.rects, truth.rects) * alike(guess.labels, truth.labels), iou)
    both = zip((guess, truth), matched, strict=True)
    return {name for each, rows in both for name in np.delete(np.array(each.labels, object), rows)}


def tally(guess: Objects, truth: Objects, iou: float = USUAL_IOU) -> MatchCounts:
    hits, counted = judged(guess, truth, iou)
    overlaps = ious(guess.rects, truth.rects)[counted & (hits < 0)]
    left = np.delete(overlaps, hits[hits >= 0], axis=1)
    n_edits = sum(left.shape) - len(pairs(left, MENDABLE)[0])
    return MatchCounts(int((hits >= 0).sum()), int(counted.sum()), len(truth.boxes), n_edits)


def mean_precision(images: Iterable[tuple[Objects, Objects]], iou: float = USUAL_IOU) -> float:
    """COCO's mAP at one IoU, over the classes that have a true box. Each pair is a guess and the truth."""
    found: list[tuple[str, float, bool]] = []
    true: list[str] = []
    for guess, truth in images:
        hits, counted = judged(guess, truth, iou)
        found += [(guess.labels[row], guess.scores[row], hits[row] >= 0) for row in np.flatnonzero(counted)]
        true += truth.labels
    found.sort(key=lambda each: -each[1])
    means = []
    for name in set(true):
        n_right = np.cumsum([is_right for label, _, is_right in found if label == name])
        best = np.maximum.accumulate((n_right / np.arange(1, len(n_right) + 1))[::-1])[::-1]
        means.append(np.append(best, 0)[np.searchsorted(n_right / true.count(name), RECALLS)].mean())
    return float(np.mean(means)) if means else 0.0


def judged(guess: Objects, truth: Objects, iou: float) -> tuple[np.ndarray, np.ndarray]:
    """The true box that each guess takes, or -1; and whether it counts, which a stray in a crowd does not."""
    scores = np.array(guess.scores or [1.0] * len(guess.boxes))
    hits = claimed(ious(guess.rects, truth.rects) * alike(guess.labels, truth.labels), scores, iou)
    within = intersections(guess.rects, rects_of(truth.crowds)) * alike(
        guess.labels, [box.label for box in truth.crowds]
    )
    return hits, (hits >= 0) | (within.max(axis=1, initial=0) < iou * areas(guess.rects))
