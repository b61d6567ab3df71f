"""Parts of an image, told from its patches: those that stand out, and a short vector for any."""

from functools import cache

import numpy as np
from scipy import ndimage

from rsel_backend.core.boxes.geometry import areas
from rsel_backend.core.pool.geometry import nearest

DIMENSIONS = 64
N_GROUPS, N_PASSES, MOST_SALIENT = 6, 4, 6
LARGEST = 0.6  # of the image; more is its background


def shortened(features: np.ndarray) -> np.ndarray:
    """From (rows, columns, d), by one random projection for all images."""
    return features @ _projection(features.shape[-1])


def pooled(short: np.ndarray, rects: np.ndarray) -> np.ndarray:
    """The mean of each rect's patches, and of one at least."""
    sides = np.array(short.shape[1::-1])
    sums = np.pad(short.cumsum(axis=0, dtype=float).cumsum(axis=1), ((1, 0), (1, 0), (0, 0)))
    starts = np.minimum(np.rint(rects[:, :2] * sides).astype(int), sides - 1)
    (left, top), (right, bottom) = starts.T, np.maximum(np.rint(rects[:, 2:] * sides).astype(int), starts + 1).T
    total = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
    return total / ((right - left) * (bottom - top))[:, None]


def salient(short: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rects of alike patches that lie together, and how far each stands out from the image, from 0 to 1."""
    points = short.reshape(-1, short.shape[-1])
    points = points - np.median(points, axis=0)
    lengths = np.linalg.norm(points, axis=1)
    # The first group is the image's usual patch, and each next starts far from those before.
    centres = np.zeros((1, points.shape[1]), points.dtype)
    while len(centres) < N_GROUPS:
        gaps = nearest(points, centres, 1)[1][:, 0]
        centres = np.vstack([centres, points[np.argsort(gaps, kind="stable")[int(0.98 * len(gaps))]]])
    for _ in range(N_PASSES):
        members = nearest(points, centres, 1)[0] == np.arange(N_GROUPS)
        centres = (members.T @ points / np.maximum(members.sum(axis=0), 1)[:, None]).astype(points.dtype)
    rects, strengths = [], []
    for group in members.T:
        parts = ndimage.label(group.reshape(short.shape[:2]))[0]
        sizes, sums = np.bincount(parts.ravel())[1:], np.bincount(parts.ravel(), lengths)[1:]
        for (down, across), size, total in zip(ndimage.find_objects(parts), sizes, sums, strict=True):
            if size > 1:
                rects.append((across.start, down.start, across.stop, down.stop))
                filled = size / ((across.stop - across.start) * (down.stop - down.start))
                strengths.append(filled**0.5 * total / (total + (size + 1) * lengths.mean() + 1e-9))
    found, strength = np.reshape(rects, (-1, 4)) / (short.shape[1::-1] * 2), np.array(strengths)
    best = [row for row in np.argsort(-strength, kind="stable") if areas(found[row]) <= LARGEST][:MOST_SALIENT]
    return found[best], strength[best]


@cache
def _projection(n_features: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((n_features, DIMENSIONS), np.float32) / np.float32(n_features**0.5)
