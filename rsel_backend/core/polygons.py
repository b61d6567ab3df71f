"""Turn pixels into polygons, and polygons into pixels. A pixel's middle lies at its index plus one half."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from pycocotools import mask as coco

from rsel_backend.core.rle import decoded

# A simplified outline strays from the true one by at most this share of the shape's area over its perimeter, which
# loses a few percent of the area. It may always stray enough to smooth the pixels' steps, unless the shape is thin.
TOLERANCE, STEP = 0.05, 0.6
# An outline with more points than a person would edit is simplified further, while it keeps this IoU with the shape.
MOST_POINTS, LEAST_IOU = 60, 0.75
# An outline that is only shown has at most so many parts, as many holes, and about so many points.
MOST_PIECES, POINT_LIMIT = 12, 1_000
SPECKS = 0.02  # The smallest parts and holes are specks, as long as they add up to at most this share of the area.


def traced(pixels: np.ndarray, looseness: float = 1) -> list[np.ndarray]:
    """Returns the simplified outline of each part and of each hole, as (points, 2) of x and y. Holes wind backwards."""
    from skimage.measure import approximate_polygon, find_contours

    rings = [each[:, ::-1] - 0.5 for each in find_contours(np.pad(pixels, 1), 0.5, fully_connected="high")]
    half_width = np.count_nonzero(pixels) / sum(np.linalg.norm(np.diff(each, axis=0), axis=1).sum() for each in rings)
    tolerance = looseness * max(TOLERANCE * half_width, min(STEP, half_width / 3))
    simple = (approximate_polygon(each, tolerance) for each in rings)
    return [(few if len(few) > 4 else ring)[:-1] for ring, few in zip(rings, simple, strict=True)]


def as_one_ring(rings: Sequence[np.ndarray]) -> np.ndarray:
    """Join parts and holes by bridges of no width, for formats in which an object is one ring."""
    from scipy.spatial import KDTree

    rings = sorted(rings, key=len, reverse=True)
    starts = np.cumsum([0, *map(len, rings)])
    points, bridges, n_joined = np.vstack(rings), defaultdict(list), 1
    # Each round doubles the rings that are joined, so only a few search trees are built.
    while n_joined < len(rings):
        tree = KDTree(points[: starts[n_joined]])
        for number, ring in enumerate(rings[n_joined : 2 * n_joined], n_joined):
            distances, nearest = tree.query(ring)
            start = int(distances.argmin())
            bridges[int(nearest[start])].append((number, start))
        n_joined *= 2

    def around(number: int, start: int) -> Iterator[int]:
        for at in np.roll(np.arange(starts[number], starts[number + 1]), -start).tolist():
            yield at
            for other, entry in bridges.get(at, ()):
                yield from around(other, entry)
                yield from (starts[other] + entry, at)

    return points[list(around(0, 0))]


def main_rings(pixels: np.ndarray, looseness: float = 1) -> list[np.ndarray]:
    """Like `traced`, but with only the largest parts and holes, and about `POINT_LIMIT` points at most."""
    from scipy.ndimage import label

    parts, n_parts = label(np.pad(pixels, 1), np.ones((3, 3)))
    kept = _largest(parts, MOST_PIECES) if n_parts > MOST_PIECES else parts > 0
    holes, n_holes = label(~kept)
    if n_holes > MOST_PIECES + 1:  # The first is all that lies outside.
        kept = ~((holes == 1) | _largest(np.maximum(holes - 1, 0), MOST_PIECES))
    rings = traced(kept[1:-1, 1:-1], looseness)
    step = math.ceil(sum(map(len, rings)) / POINT_LIMIT)
    return [each[:: min(step, len(each) // 3)] for each in rings]


def _largest(numbers: np.ndarray, n_pieces: int) -> np.ndarray:
    """Whether each pixel is in one of the largest pieces, which are numbered from 1."""
    return np.isin(numbers, 1 + np.argsort(-np.bincount(numbers.ravel())[1:], kind="stable")[:n_pieces])


def editable_ring(pixels: np.ndarray) -> np.ndarray:
    """Returns one outline of the main parts and holes, with few points unless that would lose the shape."""
    pixels = _without_specks(pixels)  # Each would be a detour that nobody could edit by hand.
    ring = as_one_ring(main_rings(pixels))
    for looseness in (2, 4):
        if len(ring) <= MOST_POINTS:
            break
        simpler = as_one_ring(main_rings(pixels, looseness))
        inside, (left, top) = filled([simpler], (pixels.shape[1], pixels.shape[0]))
        n_shared = np.count_nonzero(inside & pixels[top : top + inside.shape[0], left : left + inside.shape[1]])
        if n_shared < LEAST_IOU * (np.count_nonzero(inside) + np.count_nonzero(pixels) - n_shared):
            break
        ring = min(ring, simpler, key=len)
    return ring


def _without_specks(pixels: np.ndarray) -> np.ndarray:
    """Drop the smallest parts and fill the smallest holes."""
    from scipy.ndimage import label

    # The padding joins all that lies outside into the first hole, which is never filled.
    padded = np.zeros(np.add(pixels.shape, 2), bool)
    padded[1:-1, 1:-1] = pixels
    (parts, n_parts), (holes, n_holes) = label(padded, np.ones((3, 3))), label(~padded)
    if n_parts + n_holes <= 2:
        return pixels
    pieces = np.where(padded, parts + n_holes, holes)[1:-1, 1:-1]
    areas = np.bincount(pieces.ravel())
    order = 2 + np.argsort(areas[2:], kind="stable")
    specks = order[areas[order].cumsum() <= SPECKS * np.count_nonzero(pixels)]
    return pixels ^ np.isin(pieces, specks) if len(specks) else pixels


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
