"""Turn pixels into polygons, and polygons into pixels. A pixel's middle lies at its index plus one half."""

from collections.abc import Sequence

import numpy as np
from pycocotools import mask as coco

from rsel_backend.core.rle import decoded

# A simplified outline strays from the true one by at most this share of the shape's area over its perimeter, which
# loses a few percent of the area. It may always stray enough to smooth the pixels' steps, unless the shape is thin.
TOLERANCE, STEP = 0.05, 0.6


def traced(pixels: np.ndarray) -> list[np.ndarray]:
    """Returns the simplified outline of each part and of each hole, as (points, 2) of x and y. Holes wind backwards."""
    from skimage.measure import approximate_polygon, find_contours

    rings = [each[:, ::-1] - 0.5 for each in find_contours(np.pad(pixels, 1), 0.5, fully_connected="high")]
    half_width = np.count_nonzero(pixels) / sum(np.linalg.norm(np.diff(each, axis=0), axis=1).sum() for each in rings)
    tolerance = max(TOLERANCE * half_width, min(STEP, half_width / 3))
    simple = (approximate_polygon(each, tolerance) for each in rings)
    return [(few if len(few) > 4 else ring)[:-1] for ring, few in zip(rings, simple, strict=True)]


def as_one_ring(rings: Sequence[np.ndarray]) -> np.ndarray:
    """Join parts and holes by bridges of no width, for formats in which an object is one ring."""
    from scipy.spatial import KDTree

    joined, *others = sorted(rings, key=len, reverse=True)
    for ring in others:
        distances, nearest = KDTree(joined).query(ring)
        start = int(distances.argmin())
        at = nearest[start]
        joined = np.vstack([joined[: at + 1], ring[start:], ring[: start + 1], joined[at:]])
    return joined


def filled(polygons: Sequence[np.ndarray], size: tuple[int, int]) -> tuple[np.ndarray, tuple[int, int]]:
    """Returns the pixels of their union in the part of the image that they reach, and that part's left and top."""
    # pycocotools walks along every edge, so a point far outside the image would take it minutes.
    near = [np.clip(each, np.negative(size), np.multiply(size, 2)) for each in polygons if len(each) >= 3]
    points = np.vstack([np.empty((0, 2)), *near])
    if not (len(points) and np.isfinite(points).all()):
        return np.zeros((0, 0), bool), (0, 0)
    start, end = (np.clip(each, 0, size).astype(int) for each in (points.min(axis=0), points.max(axis=0) + 1))
    if (start >= end).any():
        return np.zeros((0, 0), bool), (0, 0)
    width, height = (end - start).tolist()
    encoded = coco.frPyObjects([(each - start).ravel().tolist() for each in near], height, width)
    return decoded(coco.merge(encoded)["counts"].decode(), height), (int(start[0]), int(start[1]))
