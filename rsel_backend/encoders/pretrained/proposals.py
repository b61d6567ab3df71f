"""The boxes that a pretrained detector finds in one image, in its own classes."""

from typing import NamedTuple, Self

import numpy as np

from rsel_backend.core.boxes.geometry import non_max_suppression

MOST_SEARCHED, MOST_KEPT, LEAST_OBJECTNESS = 3_000, 300, 0.01
DUPLICATE_IOU = 0.7
_N_COLUMNS = 7


class Proposals(NamedTuple):
    rects: np.ndarray
    classes: np.ndarray
    scores: np.ndarray  # the probability of that class
    objectness: np.ndarray  # the probability of any class, highest first

    @classmethod
    def of(cls, rects: np.ndarray, classes: np.ndarray, scores: np.ndarray, objectness: np.ndarray) -> Self:
        """Keep the best box of each object, within the image."""
        rects = rects.clip(0, 1)
        usable = np.flatnonzero((objectness >= LEAST_OBJECTNESS) & (rects[:, 2:] > rects[:, :2]).all(axis=1))
        rows = usable[np.argsort(-objectness[usable], kind="stable")[:MOST_SEARCHED]]
        rows = rows[non_max_suppression(rects[rows], objectness[rows], DUPLICATE_IOU)[:MOST_KEPT]]
        return cls(rects[rows], classes[rows].astype(int), scores[rows], objectness[rows])

    @classmethod
    def unpack(cls, packed: np.ndarray) -> Self:
        table = packed.reshape(-1, _N_COLUMNS)[1:]
        return cls(table[:, :4], table[:, 4].astype(int), table[:, 5], table[:, 6])

    def pack(self) -> np.ndarray:
        """A row of zeros comes first, so that the vector is never empty."""
        return np.append(np.zeros(_N_COLUMNS), np.column_stack(self)).astype(np.float32)


def corners(boxes: np.ndarray) -> np.ndarray:
    """Turn each centre and size into a rect."""
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
