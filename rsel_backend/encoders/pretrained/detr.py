"""A DETR that has learnt everyday objects, and so can propose boxes before a project has any label."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from rsel_backend.encoders.checkpoints.download import CONFIG, Pretrained, model_folder
from rsel_backend.encoders.pretrained.proposals import Proposals, corners
from rsel_backend.errors import InputError

if TYPE_CHECKING:
    from rsel_backend.encoders.graphs.onnx_runtime import ParallelSession

LEAST_SIDE = 32  # in pixels, which is one token
# COCO numbers these classes, and has no box of them.
_UNUSED_IN_COCO = {
    "N/A",
    "blender",
    "desk",
    "door",
    "eye glasses",
    "hat",
    "mirror",
    "plate",
    "shoe",
    "street sign",
    "window",
}


class DetrModel(Pretrained):
    side = 640  # An image's longer side is scaled to this many pixels.
    overconfidence = 2.6  # The log odds of its objectness exceed those of a right box by this much.

    @property
    def key(self) -> str:
        return f"{self.version} proposals {self.side}"

    @cached_property
    def folder(self) -> Path:
        config = self._config
        if (config.get("model_type"), config.get("dilation")) != ("detr", False) or "resnet" not in str(
            config.get("backbone")
        ):
            raise InputError("only a DETR on timm's ResNet, without dilation, can propose boxes.")
        return model_folder(self.pinned)

    @cached_property
    def classes(self) -> dict[int, str]:
        """The names of the classes that it has learnt, by their numbers."""
        names = {int(number): name for number, name in self._config["id2label"].items()}
        unused = _UNUSED_IN_COCO if _UNUSED_IN_COCO.issubset(names.values()) else ()
        return {number: name for number, name in names.items() if name not in unused}

    def prepare(self, image: Image.Image) -> np.ndarray:
        width, height = (max(round(each * self.side / max(image.size)), LEAST_SIDE) for each in image.size)
        return np.asarray(image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3))

    def encode(self, prepared: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return each image's packed `Proposals`. A query's last probability is that of no object."""
        found = ((corners(each[:, :4]), each[:, 4:-1]) for each in self._session(prepared))
        return [Proposals.of(rects, p.argmax(axis=1), p.max(axis=1), p.sum(axis=1)).pack() for rects, p in found]

    @cached_property
    def _config(self) -> dict[str, Any]:
        return json.loads((model_folder(self.pinned, [CONFIG]) / CONFIG).read_bytes())

    @cached_property
    def _session(self) -> "ParallelSession":
        from rsel_backend.encoders.graphs.detr_graph import Detr
        from rsel_backend.encoders.graphs.graph_check import session_for
        from rsel_backend.encoders.graphs.onnx_graph import graph_input

        image = graph_input("image", np.uint8, [1, "height", "width", 3])
        return session_for(Detr(self.folder).queries(image).unsqueeze(0))
