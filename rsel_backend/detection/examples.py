"""The detector's training examples, and the augmentations that they come in."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL.Image import Transpose

from rsel_backend.labels.masks import Mask

PIXELS = 8  # The detector sees this many pixels along the side of a patch.
N_HEADS = 2  # Each head holds out other images, so that the detector can be scored on them.


class Augmentation(NamedTuple):
    """A flip or a rotation. The image's area changes too, so that objects fall differently on the patches."""

    transpose: Transpose | None
    area: float
    swaps_axes: bool
    mirrors: tuple[bool, bool]  # whether x and y are mirrored, after any swap

    def apply(self, rects: np.ndarray) -> np.ndarray:
        corners = rects.reshape(-1, 2, 2)[..., :: -1 if self.swaps_axes else 1]
        return np.sort(np.where(self.mirrors, 1 - corners, corners), axis=1).reshape(-1, 4)

    @property
    def is_upright(self) -> bool:
        return not self.swaps_axes and not self.mirrors[1]


AUGMENTATIONS = (
    Augmentation(None, 1, False, (False, False)),
    Augmentation(Transpose.FLIP_LEFT_RIGHT, 0.82, False, (True, False)),
    Augmentation(Transpose.ROTATE_90, 0.74, True, (False, True)),
    Augmentation(Transpose.TRANSVERSE, 1, True, (True, True)),
    Augmentation(Transpose.ROTATE_180, 0.78, False, (True, True)),
    Augmentation(Transpose.TRANSPOSE, 0.82, True, (False, False)),
    Augmentation(Transpose.FLIP_TOP_BOTTOM, 1, False, (False, True)),
    Augmentation(Transpose.ROTATE_270, 0.78, True, (True, False)),
)


class Example(NamedTuple):
    """The label of one augmented image. Rectangles are in shares of that image."""

    rects: np.ndarray
    classes: np.ndarray
    ignored: np.ndarray  # rectangles that are neither one object nor background
    unknown: np.ndarray  # for each class, whether it may have boxes missing
    held_out: int | None  # the head that must not train on it
    augmentation: int = 0  # its place in `AUGMENTATIONS`
    # If only some spots of the image were judged, these are the ones that hold no object, and the rest is ignored.
    empty: np.ndarray | None = None
    # If the objects are masks, these have one for each of `rects`, `ignored` and `empty`. They are not augmented.
    masks: Sequence[Mask] = ()
    ignored_masks: Sequence[Mask] = ()
    empty_masks: Sequence[Mask] = ()
