"""How boxes overlap, and which of them are the same object."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

# Edges are rounded, so an overlap of exactly one half must not fall short by a hair.
SLACK = 1e-9


def areas(rects: np.ndarray) -> np.ndarray:
    return (rects[..., 2:] - rects[..., :2]).prod(axis=-1)


def intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Their areas, of shape (first, second)."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    return np.maximum(sides, 0).prod(axis=-1)


def ious(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union, of shape (first, second). Stretching the image does not change it."""
    inner = intersections(first, second)
    return inner / np.maximum(areas(first)[:, None] + areas(second) - inner, 1e-18)


def alike(first: Sequence[object] | np.ndarray, second: Sequence[object] | np.ndarray) -> np.ndarray:
    """Whether each pair has one class."""
    return np.array(first, object)[:, None] == np.array(second, object)


def pairs(overlaps: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of as many pairs as there can be, and among such the closest."""
    allowed = overlaps >= least - SLACK
    rows, columns = linear_sum_assignment(allowed * (overlaps + len(overlaps)), maximize=True)
    kept = allowed[rows, columns]
    return rows[kept], columns[kept]


def claimed(overlaps: np.ndarray, scores: np.ndarray, least: float) -> np.ndarray:
    """The column that each row takes, or -1, as COCO does it: the best score chooses first."""
    left, taken = np.where(overlaps >= least - SLACK, overlaps, 0), np.full(len(overlaps), -1)
    order = np.argsort(-scores, kind="stable")
    for row in order[left[order].any(axis=1)]:
        if left[row].any():
            taken[row] = left[row].argmax()
            left[:, taken[row]] = 0
    return taken


def distinct(rects: np.ndarray, scores: np.ndarray, most: float) -> np.ndarray:
    """The rows, best first, that overlap no better one of them by more than `most`."""
    order = np.argsort(-scores, kind="stable")
    clashes, kept = ious(rects[order], rects[order]) > most, np.ones(len(order), bool)
    for row in range(len(order)):
        if kept[row]:
            kept[row + 1 :] &= ~clashes[row, row + 1 :]
    return order[kept]
