"""How boxes overlap, and which of them are the same object."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

# Edges are rounded, so an overlap of exactly one half must not fall short by a hair.
SLACK = 1e-9


def areas(rects: np.ndarray) -> np.ndarray:
    return (rects[..., 2:] - rects[..., :2]).prod(axis=-1)


def intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the area that each pair shares, of shape (first, second)."""
    widths = np.minimum(first[:, None, 2], second[:, 2]) - np.maximum(first[:, None, 0], second[:, 0])
    heights = np.minimum(first[:, None, 3], second[:, 3]) - np.maximum(first[:, None, 1], second[:, 1])
    return np.maximum(widths, 0) * np.maximum(heights, 0)


def ious(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the intersection over union, of shape (first, second). Stretching the image does not change it."""
    return ious_from(intersections(first, second), areas(first), areas(second))


def ious_from(shared: np.ndarray, first_areas: np.ndarray, second_areas: np.ndarray) -> np.ndarray:
    """Returns the IoUs of regions of any shape, given their areas and the area that each pair shares."""
    return shared / np.maximum(first_areas[:, None] + second_areas - shared, 1e-18)


def same_class(first: Sequence[object] | np.ndarray, second: Sequence[object] | np.ndarray) -> np.ndarray:
    """Returns whether each pair has the same class, of shape (first, second)."""
    return np.array(first, object)[:, None] == np.array(second, object)


def best_pairs(overlaps: np.ndarray, min_iou: float) -> tuple[np.ndarray, np.ndarray]:
    """Matches as many rows as possible to columns that they overlap by `min_iou`, and then maximises the overlap."""
    allowed = overlaps >= min_iou - SLACK
    rows, columns = linear_sum_assignment(allowed * (overlaps + len(overlaps)), maximize=True)
    kept = allowed[rows, columns]
    return rows[kept], columns[kept]


def greedy_matches(overlaps: np.ndarray, scores: np.ndarray, min_iou: float) -> np.ndarray:
    """Returns each row's column, or -1. As in COCO's evaluation, rows choose in the order of their scores."""
    left, taken = np.where(overlaps >= min_iou - SLACK, overlaps, 0), np.full(len(overlaps), -1)
    order = np.argsort(-scores, kind="stable")
    for row in order[left[order].any(axis=1)]:
        if left[row].any():
            taken[row] = left[row].argmax()
            left[:, taken[row]] = 0
    return taken


def non_max_suppression(rects: np.ndarray, scores: np.ndarray, max_iou: float) -> np.ndarray:
    """Returns the rows, best first, whose IoU with each better row that was kept is at most `max_iou`."""
    return unsuppressed(ious(rects, rects), scores, max_iou)


def unsuppressed(overlaps: np.ndarray, scores: np.ndarray, max_iou: float) -> np.ndarray:
    """Non-maximum suppression for regions of any shape, given the IoU of each pair."""
    order = np.argsort(-scores, kind="stable")
    clashes, kept = overlaps[np.ix_(order, order)] > max_iou, np.ones(len(order), bool)
    for row in range(len(order)):
        if kept[row]:
            kept[row + 1 :] &= ~clashes[row, row + 1 :]
    return order[kept]
