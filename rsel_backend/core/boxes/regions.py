"""Parts of an image, told from its patches: those that stand out, and a short vector for any."""

from functools import cache

import numpy as np
from scipy import ndimage

from rsel_backend.core.boxes.geometry import areas

DIMENSIONS = 64
# Regions grow from the patches that are least like their image, after a blur of so many patches.
N_SEEDS, N_PASSES, MOST_SALIENT, BLUR, LEAST_COSINE = 14, 3, 6, 0.7, 0.5
# A region counts half at this many patches, and less for each edge of the image that cuts it.
SPECK, CUT_WEIGHT = 3, 0.8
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
    """The rects of alike patches that lie together, and how much each is like an object, from 0 to 1."""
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
            shape = region[down, across].mean() * size / (size + SPECK) * CUT_WEIGHT**n_cut
            strengths.append(shape * apart / (apart + usual))
        free[region] = 0
    found, strength = np.reshape(rects, (-1, 4)), np.array(strengths)
    best = [row for row in np.argsort(-strength, kind="stable") if areas(found[row]) <= LARGEST][:MOST_SALIENT]
    return found[best], strength[best]


def _grown(points: np.ndarray, lengths: np.ndarray, seed: tuple) -> np.ndarray:
    """The patches that are joined to the seed, and like the mean of them all."""
    mean = points[seed]
    for _ in range(N_PASSES):
        length = np.linalg.norm(mean)  # a faint patch that points the same way is only the blur
        alike = points @ mean > LEAST_COSINE * length * np.maximum(lengths, length)
        alike[seed] = True
        parts = ndimage.label(alike)[0]
        mean = points[region := parts == parts[seed]].mean(axis=0)
    return region


@cache
def _projection(n_features: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((n_features, DIMENSIONS), np.float32) / np.float32(n_features**0.5)
