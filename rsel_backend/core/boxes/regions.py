"""Finds the salient regions of an image from its patch features, and gives any region a short embedding."""

from functools import cache

import numpy as np
from scipy import ndimage

from rsel_backend.core.boxes.geometry import areas

DIMENSIONS = 64
# Regions grow from the patches that are least like their image, after a blur whose radius is in patches.
N_SEEDS, N_PASSES, MAX_SALIENT, BLUR, MIN_COSINE = 14, 3, 6, 0.7, 0.5
# A region of this many patches has half the strength, and it loses more for each edge of the image that cuts it.
SMALL_REGION, CUT_WEIGHT = 3, 0.8
MAX_AREA = 0.6  # a region that covers more of the image than this is its background


def shortened(features: np.ndarray) -> np.ndarray:
    """Reduces features of shape (rows, columns, d) with a random projection that is the same for all images."""
    return features @ _projection(features.shape[-1])


def pooled(short: np.ndarray, rects: np.ndarray) -> np.ndarray:
    """Returns the mean of the patches in each rect. A rect smaller than a patch gets the nearest one."""
    sides = np.array(short.shape[1::-1])
    sums = np.pad(short.cumsum(axis=0, dtype=float).cumsum(axis=1), ((1, 0), (1, 0), (0, 0)))
    starts = np.minimum(np.rint(rects[:, :2] * sides).astype(int), sides - 1)
    (left, top), (right, bottom) = starts.T, np.maximum(np.rint(rects[:, 2:] * sides).astype(int), starts + 1).T
    total = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
    return total / ((right - left) * (bottom - top))[:, None]


def salient(short: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rects around connected, similar patches, and how object-like each is, from 0 to 1."""
    points = ndimage.gaussian_filter(short - short.mean(axis=(0, 1)), (BLUR, BLUR, 0))
    lengths = np.linalg.norm(points, axis=2)
    rects, strengths, free, usual = [], [], lengths.copy(), np.square(lengths).mean()
    for _ in range(N_SEEDS):
        if not free.any():
            break
        region = _grown(points, lengths, np.unravel_index(free.argmax(), free.shape))
        if (size := region.sum()) > 1 and np.count_nonzero(free[region]) > size / 2:
            [(down, across)] = ndimage.find_objects(region.astype(np.int8))
            rects.append(rect := np.divide((across.start, down.start, across.stop, down.stop), free.shape[::-1] * 2))
            apart, n_cut = np.square(points[region].mean(axis=0)).sum(), np.count_nonzero(rect == (0, 0, 1, 1))
            shape = region[down, across].mean() * size / (size + SMALL_REGION) * CUT_WEIGHT**n_cut
            strengths.append(shape * apart / (apart + usual))
        free[region] = 0
    found, strength = np.reshape(rects, (-1, 4)), np.array(strengths)
    best = [row for row in np.argsort(-strength, kind="stable") if areas(found[row]) <= MAX_AREA][:MAX_SALIENT]
    return found[best], strength[best]


def _grown(points: np.ndarray, lengths: np.ndarray, seed: tuple) -> np.ndarray:
    """Returns a mask of the patches that are connected to the seed and similar to the region's mean."""
    mean = points[seed]
    for _ in range(N_PASSES):
        length = np.linalg.norm(mean)  # a faint patch that points the same way is only an effect of the blur
        similar = points @ mean > MIN_COSINE * length * np.maximum(lengths, length)
        similar[seed] = True
        parts = ndimage.label(similar)[0]
        mean = points[region := parts == parts[seed]].mean(axis=0)
    return region


@cache
def _projection(n_features: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((n_features, DIMENSIONS), np.float32) / np.float32(n_features**0.5)
