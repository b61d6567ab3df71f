"""What a detection job keeps of an image. It takes a few kilobytes, where the image's patches take a megabyte."""

import zlib
from collections.abc import Mapping
from dataclasses import replace
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from rsel_backend.core.boxes.regions import DIMENSIONS
from rsel_backend.core.intervals import ClassScore
from rsel_backend.labels.boxes import boxed
from rsel_backend.labels.objects import Objects
from rsel_backend.labels.shapes import Instance

MOST_VECTORS = 48  # Only this many regions of an image keep a feature vector.
NO_CONFIDENCE = -1.0


class Role(IntEnum):
    LABELLED = 0
    UNNAMED = 1  # It is salient, or another model gave it a class that the project lacks.
    PREDICTED = 2
    UNCERTAIN = 3  # Its probability is below its class's threshold.


REGION = np.dtype([("rect", "<f4", 4), ("label", "<u4"), ("probability", "<f4"), ("role", "<u4")])
_HEADER = np.dtype([("stamps", "<u4", 2), ("size", "<u4", 2), ("n_regions", "<u4"), ("confidence", "<f4")])


def checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


class Detections(NamedTuple):
    detector: int  # the checksum of the detector's key and calibration
    given: int  # the checksum of the image's label and of another model's boxes
    size: tuple[int, int]
    confidence: float  # the probability that the predicted boxes are wholly right, or NO_CONFIDENCE with no model
    regions: np.ndarray  # of `REGION`, with each class as the checksum of its name
    vectors: np.ndarray  # of the first few regions, which are those that matter to picks

    @classmethod
    def unpack(cls, packed: np.ndarray) -> "Detections":
        stamps, size, n_regions, confidence = np.frombuffer(packed, _HEADER, 1)[0]
        regions = np.frombuffer(packed, REGION, n_regions, _HEADER.itemsize)
        vectors = np.frombuffer(packed, "<f2", offset=_HEADER.itemsize + regions.nbytes).reshape(-1, DIMENSIONS)
        return cls(int(stamps[0]), int(stamps[1]), (int(size[0]), int(size[1])), float(confidence), regions, vectors)

    def pack(self) -> np.ndarray:
        """Pack the bytes into float32s, which is what the cache holds."""
        header = np.array([((self.detector, self.given), self.size, len(self.regions), self.confidence)], _HEADER)
        return np.frombuffer(header.tobytes() + self.regions.tobytes() + self.vectors.astype("<f2").tobytes(), "<f4")

    @property
    def described(self) -> np.ndarray:
        """The regions that have a vector."""
        return self.regions[: len(self.vectors)]

    def boxes(self, names: Mapping[int, str], *roles: Role) -> list[tuple[Instance, float]]:
        """Return the boxes that have these roles and a class in `names`, each with its probability."""
        own = self.regions[np.isin(self.regions["role"], roles)]
        columns = (own[field].tolist() for field in ("rect", "label", "probability"))
        return [
            (box, probability)
            for rect, code, probability in zip(*columns, strict=True)
            if code in names and (box := boxed(names[code], *rect))
        ]

    def objects(self, names: Mapping[int, str]) -> Objects:
        return replace(Objects.scored(self.boxes(names, Role.PREDICTED)), size=self.size)


class DetectionResult(NamedTuple):
    """What a detection job has found so far."""

    key: str
    used: list[str]
    detections: Mapping[Any, Detections]  # by content, or by row once `by_row` has been called
    newest: int  # the `detector` of those that are up to date
    class_scores: Mapping[str, ClassScore]

    @property
    def n_images(self) -> int:
        return len(self.detections)

    def by_row(self, contents: Mapping[int, bytes]) -> "DetectionResult":
        found = self.detections
        return self._replace(detections={row: found[content] for row, content in contents.items() if content in found})
