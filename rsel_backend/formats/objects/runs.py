"""Converts between a mask and COCO's runs over its whole image, and touches only the pixels of the mask's rectangle."""

import numpy as np
from pycocotools import mask as coco

from rsel_backend.core.rle import expanded
from rsel_backend.labels.masks import Mask, Size


def from_runs(runs: np.ndarray, size: Size) -> Mask | None:
    """`runs` go down each column in turn, start with unset pixels, and add up to the image's size."""
    if not len(changes := _without_pairs(np.append(runs, 0).cumsum()[: len(runs) // 2 * 2])):
        return None
    changes[1::2] -= 1  # Each run is now its first pixel and its last.
    columns, rows = np.divmod(changes, size[1])
    wraps = (columns[::2] != columns[1::2]).any()
    top, bottom = (0, size[1]) if wraps else (rows.min(), rows.max() + 1)
    within = (columns - columns[0]) * (bottom - top) + rows - top
    within[1::2] += 1
    lengths = np.diff(within, prepend=0, append=(columns[-1] + 1 - columns[0]) * (bottom - top))
    crop = expanded(lengths).reshape(-1, bottom - top).T
    return Mask.of(crop, size, (columns[0], top))


def as_rle(mask: Mask) -> dict[str, object]:
    """Returns what pycocotools would encode from the whole image, with `counts` as text."""
    columns, rows = np.diff(mask.crop.T, axis=1, prepend=False, append=False).nonzero()
    changes = _without_pairs((columns + mask.left) * mask.height + rows + mask.top)
    runs = np.trim_zeros(np.diff(changes, prepend=0, append=mask.width * mask.height), "b")
    size = [mask.height, mask.width]
    return {"size": size, "counts": coco.frPyObjects({"size": size, "counts": runs.tolist()}, *size)["counts"].decode()}


def _without_pairs(changes: np.ndarray) -> np.ndarray:
    """Two changes at one pixel cancel out."""
    places, n_changes = np.unique(changes, return_counts=True)
    return places[n_changes % 2 == 1]
