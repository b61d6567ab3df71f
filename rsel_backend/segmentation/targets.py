"""What the segmenter should predict for a labelled image."""

from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from rsel_backend.detection.examples import AUGMENTATIONS, Example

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
    numbers = _numbered(example, n_rows * PIXELS, n_columns * PIXELS)
    others = np.where(numbers, numbers, len(example.masks) + 1)
    borders = ndimage.maximum_filter(numbers, BORDER) > ndimage.minimum_filter(others, BORDER)
    depths, spots = np.zeros(numbers.shape, np.float32), []
    for number, at in enumerate(ndimage.find_objects(numbers), 1):
        if at:
            own = numbers[at] == number
            depth = ndimage.distance_transform_edt(np.pad(own, 1))[1:-1, 1:-1][own]
            depths[at][own] = depth / depth.max()
            inside = np.argwhere(own)[np.linspace(0, len(depth) - 1, MOST_SPOTS + 2).astype(int)[1:-1]]
            spots.append((inside + np.array([at[0].start, at[1].start])) / PIXELS)
    if example.empty is not None:
        spots += list(example.empty.reshape(-1, 1, 2, 2).mean(axis=2)[..., ::-1] * (n_rows, n_columns))
    planes = np.stack([numbers > 0, borders, depths, _counted(example, numbers)])
    cells = planes.reshape(4, -1, SHAPE_CELL, numbers.shape[1] // SHAPE_CELL, SHAPE_CELL).mean(axis=(2, 4))
    nearby = numbers.reshape(-1, CLASS_CELL, numbers.shape[1] // CLASS_CELL, CLASS_CELL).max(axis=(1, 3))
    areas = np.bincount(numbers.ravel(), minlength=len(example.masks) + 1)[1:]
    classes = np.r_[-1, example.classes].astype(np.int16)[nearby]
    return Targets(np.rint(FULL * cells).astype(np.uint8), classes, spots, areas)


def _numbered(example: Example, height: int, width: int) -> np.ndarray:
    """Each pixel's object, counted from 1. Where masks overlap, the smaller one lies on top."""
    augmentation = AUGMENTATIONS[example.augmentation]
    size = (height, width) if augmentation.swaps_axes else (width, height)
    numbers = np.zeros(size[::-1], np.int32)
    for number, drawn in sorted(enumerate(example.masks, 1), key=lambda each: -each[1].area):
        if mask := drawn.resized(size):
            numbers[mask.top : mask.bottom, mask.left : mask.right][mask.crop] = number
    if augmentation.transpose is None:
        return numbers
    return np.asarray(Image.fromarray(numbers).transpose(augmentation.transpose))


def _counted(example: Example, numbers: np.ndarray) -> np.ndarray:
    """A crowd does not count. Of an image that has only verdicts, nothing counts but what they were about."""
    is_whole = example.empty is None
    counted = np.full(numbers.shape, is_whole)
    rects = example.ignored if example.empty is None else example.empty
    for left, top, right, bottom in np.rint(rects * (numbers.shape[::-1] * 2)).astype(int):
        counted[top:bottom, left:right] = not is_whole
    return counted | (numbers > 0)
