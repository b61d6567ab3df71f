"""What a detection job keeps of an image. It is about a hundredth of the size of the image's patches."""

import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from rsel_backend.core.boxes.regions import DIMENSIONS
from rsel_backend.core.intervals import ClassScore
from rsel_backend.labels.boxes import boxed
from rsel_backend.labels.masks import Mask, masked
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


def json_as_floats(value: object) -> np.ndarray:
    """The cache holds float32s, so the text is padded to a multiple of four bytes."""
    text = json.dumps(value).encode()
    return np.frombuffer(text + b" " * (-len(text) % 4), "<f4")


class Detections(NamedTuple):
    detector: int  # the checksum of the detector's key and calibration
    given: int  # the checksum of the image's label and of another model's boxes
    size: tuple[int, int]
    confidence: float  # the probability that the predicted boxes are wholly right, or NO_CONFIDENCE with no model
    regions: np.ndarray  # of `REGION`, with each class as the checksum of its name
    vectors: np.ndarray  # of the first few regions, which are those that matter to picks
    masks: Sequence[Mask | None] = ()  # for each region, if the objects are masks. Only candidates have one.

    @classmethod
    def unpack(cls, packed: np.ndarray) -> "Detections":
        stamps, size, n_regions, confidence = np.frombuffer(packed, _HEADER, 1)[0]
        regions = np.frombuffer(packed, REGION, n_regions, _HEADER.itemsize)
        start = _HEADER.itemsize + regions.nbytes
        vectors = np.frombuffer(packed, "<f2", min(n_regions, MOST_VECTORS) * DIMENSIONS, start).reshape(-1, DIMENSIONS)
        masks = [each and Mask(*each) for each in json.loads(packed.tobytes()[start + vectors.nbytes :] or "[]")]
        width, height = size.tolist()
        return cls(int(stamps[0]), int(stamps[1]), (width, height), float(confidence), regions, vectors, masks)

    def pack(self) -> np.ndarray:
        """Pack the bytes into float32s, which is what the cache holds."""
        header = np.array([((self.detector, self.given), self.size, len(self.regions), self.confidence)], _HEADER)
        arrays = header.tobytes() + self.regions.tobytes() + self.vectors.astype("<f2").tobytes()
        return np.frombuffer(arrays + (json_as_floats(self.masks).tobytes() if self.masks else b""), "<f4")

    @property
    def described(self) -> np.ndarray:
        """The regions that have a vector."""
        return self.regions[: len(self.vectors)]

    def instances(self, names: Mapping[int, str], *roles: Role) -> list[tuple[Instance, float]]:
        """Return the objects that have these roles and a class in `names`, each with its probability."""
        rows = np.flatnonzero(np.isin(self.regions["role"], roles))
        columns = (self.regions[field][rows].tolist() for field in ("rect", "label", "probability"))
        found = (
            (masked(names[code], self.masks[row]) if self.masks else boxed(names[code], *rect), probability)
            for row, rect, code, probability in zip(rows, *columns, strict=True)
            if code in names
        )
        return [(each, probability) for each, probability in found if each]

    def objects(self, names: Mapping[int, str], answer: type[Objects] = Objects) -> Objects:
        return replace(answer.scored(self.instances(names, Role.PREDICTED)), size=self.size)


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
