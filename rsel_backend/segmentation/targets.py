"""What the segmenter should predict for a labelled image."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from rsel_backend.detection.examples import AUGMENTATIONS, Augmentation, Example
from rsel_backend.labels.masks import Mask, painted

# The segmenter sees this many pixels along a patch's side. It predicts shapes for cells of two, and classes for four.
PIXELS, SHAPE_CELL, CLASS_CELL = 16, 2, 4
BORDER = 5  # Two objects have a border where a square of this side reaches both.
MOST_SPOTS = 16  # Training windows are placed on this many pixels of each object.
FULL = 255


class Targets(NamedTuple):
    # (4, rows, columns) of cells, from 0 to `FULL`: the share that objects cover, the share that is a border between
    # two, the depth within an object over its greatest depth, and the weight in the loss
    shapes: np.ndarray
    classes: np.ndarray  # for each of the larger cells, or -1 where there is no object
    spots: list[np.ndarray]  # for each object and each place that was judged empty, some (y, x) in patches
    areas: np.ndarray  # of each object, in pixels


def targets_of(example: Example, n_rows: int, n_columns: int) -> Targets:
    numbers, ignored, empty = (
        _numbered(masks, AUGMENTATIONS[example.augmentation], n_rows * PIXELS, n_columns * PIXELS)
        for masks in (example.masks, example.ignored_masks, example.empty_masks)
    )
    others = np.where(numbers, numbers, len(example.masks) + 1)
    borders = ndimage.maximum_filter(numbers, BORDER) > ndimage.minimum_filter(others, BORDER)
    # A crowd does not count. Of an image that has only verdicts, nothing counts but what they were about.
    counted = (numbers > 0) | (ignored == 0 if example.empty is None else empty > 0)
    planes = np.stack([numbers > 0, borders, _depths(numbers), counted])
    cells = planes.reshape(4, -1, SHAPE_CELL, numbers.shape[1] // SHAPE_CELL, SHAPE_CELL).mean(axis=(2, 4))
    nearby = numbers.reshape(-1, CLASS_CELL, numbers.shape[1] // CLASS_CELL, CLASS_CELL).max(axis=(1, 3))
    areas = np.bincount(numbers.ravel(), minlength=len(example.masks) + 1)[1:]
    classes = np.r_[-1, example.classes].astype(np.int16)[nearby]
    return Targets(np.rint(FULL * cells).astype(np.uint8), classes, [*_spots(numbers), *_spots(empty)], areas)


def _numbered(masks: Sequence[Mask], augmentation: Augmentation, height: int, width: int) -> np.ndarray:
    """Each pixel's object, counted from 1. Where masks overlap, the smaller one lies on top."""
    size = (height, width) if augmentation.swaps_axes else (width, height)
    largest_first = sorted(enumerate(masks, 1), key=lambda each: -each[1].area)
    resized = ((number, mask) for number, drawn in largest_first if (mask := drawn.resized(size)))
    numbers = painted(resized, size).astype(np.int32)
    if augmentation.transpose is None:
        return numbers
    return np.asarray(Image.fromarray(numbers).transpose(augmentation.transpose))


def _objects(numbers: np.ndarray) -> Iterator[tuple[tuple[slice, slice], np.ndarray]]:
    """Yield the rectangle around each object, and its pixels there."""
    return ((at, numbers[at] == number) for number, at in enumerate(ndimage.find_objects(numbers), 1) if at)


def _depths(numbers: np.ndarray) -> np.ndarray:
    depths = np.zeros(numbers.shape, np.float32)
    for at, own in _objects(numbers):
        depth = ndimage.distance_transform_edt(np.pad(own, 1))[1:-1, 1:-1][own]
        depths[at][own] = depth / depth.max()
    return depths


def _spots(numbers: np.ndarray) -> Iterator[np.ndarray]:
    for (rows, columns), own in _objects(numbers):
        inside = np.argwhere(own) + np.array([rows.start, columns.start])
        yield inside[np.linspace(0, len(inside) - 1, MOST_SPOTS + 2).astype(int)[1:-1]] / PIXELS
