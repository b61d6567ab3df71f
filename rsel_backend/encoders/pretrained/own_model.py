"""A team's own ONNX model, whose first output serves as an embedding, whether that holds features or class scores."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from rsel_backend.encoders.checkpoints.download import Pretrained
from rsel_backend.encoders.presets import IMAGENET_MEAN, IMAGENET_STD
from rsel_backend.encoders.settings import PixelScale
from rsel_backend.errors import InputError, first_line

if TYPE_CHECKING:
    from rsel_backend.encoders.graphs.onnx_runtime import ParallelSession

USUAL_SIDE = 224  # for a model that takes any size
MOST_WIDTH = 30_000
_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(uint8)": np.uint8}
# The mean and the deviation of levels from 0 to 1.
_SCALES: dict[str, tuple[ArrayLike, ArrayLike]] = {
    "imagenet": (IMAGENET_MEAN, IMAGENET_STD),
    "0..1": (0, 1),
    "-1..1": (0.5, 0.5),
    "0..255": (0, 1 / 255),
}


class _Input(NamedTuple):
    size: tuple[int, int]  # width and height
    n_channels: int
    has_channels_first: bool
    number_type: type


class OwnModel(Pretrained):
    """Its name holds all that affects its output, so that a changed file is loaded and run again."""

    @classmethod
    def of(cls, file: Path, scale: PixelScale) -> Self:
        if not file.is_file():
            raise InputError(f"there is no file {file}: give an .onnx file as the model")
        # The weights can lie in a second file, such as model.onnx.data.
        parts = sorted(each for each in file.parent.iterdir() if each.name.startswith(file.name))
        stamps = [(each.stat().st_size, each.stat().st_mtime_ns) for each in parts]
        return cls(json.dumps([str(file.absolute()), scale, stamps]))

    @property
    def pinned(self) -> str:
        return self.name

    @cached_property
    def folder(self) -> Path:
        return self._file.parent

    @property
    def key(self) -> str:
        return f"own {self.version}"

    @property
    def side(self) -> int:
        return max(self._input.size)

    def prepare(self, image: Image.Image) -> np.ndarray:
        size, n_channels, has_channels_first, number_type = self._input
        resized = image.convert("RGB" if n_channels == 3 else "L").resize(size, Image.Resampling.BICUBIC)
        pixels = np.atleast_3d(np.asarray(resized))
        if number_type is not np.uint8:
            mean, deviation = (np.resize(each, n_channels) for each in _SCALES[json.loads(self.name)[1]])
            pixels = (pixels / 255 - mean) / deviation
        return np.ascontiguousarray(pixels.transpose(2, 0, 1) if has_channels_first else pixels, number_type)

    def encode(self, prepared: Sequence[np.ndarray]) -> np.ndarray:
        """A map of features, or a row of tokens, is averaged."""
        output = self._run(prepared)
        if output.ndim == 4:
            output = output.mean(axis=(2, 3) if self._input.has_channels_first else (1, 2))
        elif output.ndim == 3:
            output = output.mean(axis=1)
        output = output.reshape(len(prepared), -1)
        if not np.isfinite(output).all() or not 0 < output.shape[1] <= MOST_WIDTH:
            raise self._refusal(f"its first output must be 1 to {MOST_WIDTH:,} finite numbers for each image")
        return output

    def check(self) -> None:
        """Raise an error unless it can be run on an image."""
        self.encode([self.prepare(Image.new("RGB", self._input.size, "gray"))])

    def _run(self, prepared: Sequence[np.ndarray]) -> np.ndarray:
        session = self._session
        try:
            return np.asarray(session(prepared), np.float32)
        except Exception as error:  # ONNX Runtime's errors have no common base.
            raise self._refusal(f"it fails on an image ({first_line(error)})") from error

    @property
    def _file(self) -> Path:
        return Path(json.loads(self.name)[0])

    @cached_property
    def _session(self) -> "ParallelSession":
        from rsel_backend.encoders.graphs.onnx_runtime import ParallelSession

        try:
            return ParallelSession(self._file)
        except Exception as error:
            raise self._refusal(f"ONNX Runtime cannot load it ({first_line(error)})") from error

    @cached_property
    def _input(self) -> _Input:
        inputs = self._session.inputs
        shape = [each if isinstance(each, int) else None for each in inputs[0].shape] if len(inputs) == 1 else []
        if len(shape) != 4 or shape[0] not in (1, None) or inputs[0].type not in _TYPES:
            found = "; ".join(f"{each.type} of the shape {each.shape}" for each in inputs)
            raise self._refusal(f"it must have one input, which takes a batch of one image, but it takes {found}")
        has_channels_first = shape[1] in (1, 3) or shape[3] not in (1, 3)
        n_channels, height, width = shape[1:] if has_channels_first else (shape[3], *shape[1:3])
        if n_channels not in (1, 3, None):
            raise self._refusal(f"it takes {n_channels} channels, and images have 1 or 3")
        size = width or USUAL_SIDE, height or USUAL_SIDE
        return _Input(size, n_channels or 3, has_channels_first, _TYPES[inputs[0].type])

    def _refusal(self, reason: str) -> InputError:
        return InputError(f"cannot use the model {self._file}: {reason}.")
