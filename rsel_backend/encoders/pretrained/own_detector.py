"""A team's own detector, in an ONNX file as Ultralytics exports it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import yaml
from PIL import Image, ImageOps

from rsel_backend.encoders.pretrained.own_model import OwnModel
from rsel_backend.encoders.pretrained.proposals import Proposals, corners

PADDING = (114, 114, 114)


class OwnDetector(OwnModel):
    overconfidence = 0.0  # Its scores are taken as they are, until labels say more.

    @property
    def key(self) -> str:
        return f"{super().key} proposals"

    @property
    def finds_boxes(self) -> bool:
        """Whether the file says that it is a detector. YOLOv5's files name their classes, and no task."""
        metadata = self._session.metadata
        return "names" in metadata and metadata.get("task", "detect") == "detect"

    @cached_property
    def classes(self) -> dict[int, str]:
        try:
            names = yaml.load(self._session.metadata["names"], yaml.BaseLoader)
            return {int(at): str(name) for at, name in (enumerate(names) if type(names) is list else names.items())}
        except (yaml.YAMLError, AttributeError, ValueError):
            raise self._refusal("the `names` in its metadata must be like {0: 'cat', 1: 'dog'}") from None

    def prepare(self, image: Image.Image) -> Any:
        """Return the image padded to the input's shape, as in training, and the rect that it takes up there."""
        fitted, padded = ImageOps.contain(image, self._input.size), Image.new("RGB", self._input.size, PADDING)
        corner = (padded.width - fitted.width) // 2, (padded.height - fitted.height) // 2
        padded.paste(fitted, corner)
        return super().prepare(padded), corner, fitted.size

    def encode(self, prepared: Sequence[Any]) -> Any:
        """Return each image's packed `Proposals`."""
        pixels, starts, sizes = zip(*prepared, strict=True)
        found = zip(map(self._read, self._run(pixels)), starts, sizes, strict=True)
        return [
            Proposals.of((rects - start * 2) / (size * 2), classes, scores, scores).pack()
            for (rects, classes, scores), start, size in found
        ]

    def _read(self, output: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the rects in pixels, the classes and the scores."""
        n_classes = len(self.classes)
        if output.ndim == 2 and output.shape[0] == 4 + n_classes:  # YOLOv8 and later
            boxes, table = output[:4].T, output[4:].T
        elif output.ndim == 2 and output.shape[1] == 6 and (n_classes > 1 or "task" in self._session.metadata):
            return output[:, :4], output[:, 5], output[:, 4]  # It was exported with its own suppression.
        elif output.ndim == 2 and output.shape[1] == 5 + n_classes:  # YOLOv5
            boxes, table = output[:, :4], output[:, 5:] * output[:, 4:5]
        else:
            raise self._refusal(f"its output of the shape {output.shape} is not that of a YOLO of {n_classes} classes")
        return corners(boxes), table.argmax(axis=1), table.max(axis=1)
