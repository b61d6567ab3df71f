"""The pretrained model that turns pixels into features, by the fastest path that this machine has."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from rsel_backend.device import device, or_cpu
from rsel_backend.encoders.checkpoints.download import (
    fetch_pin,
    log_download_size,
    model_folder,
    split_name,
    version_of,
)
from rsel_backend.encoders.presets import PRESETS
from rsel_backend.errors import InputError, RselError

Prepared = Any  # an image, in the form that its encoder takes
EncoderT = TypeVar("EncoderT")


@cache
def shared_encoder(encoder_type: Callable[..., EncoderT], name: str, portable: bool, *options: int) -> EncoderT:
    """Keep an encoder loaded from one call to the next, in the worker process or on a cluster's node."""
    return encoder_type(name, *options, portable=portable)


class Encoder:
    """A preset, or a `transformers` vision model by hub id or folder. It loads on first use.

    A `portable` one stays on the CPU, so that every node of a cluster gives the same features.
    """

    def __init__(self, name: str, *, portable: bool = False) -> None:
        self.name, self._portable = name, portable
        self._preset = PRESETS.get(name.lower())
        self._lock = threading.Lock()
        self._model: Any = None
        self._loaded_on = ""

    @cached_property
    def pinned(self) -> str:
        """The name by which another process loads the same weights."""
        if self._preset:
            return self.name
        with self._explaining_failure():
            model = split_name(self.name)[0]
            if not Path(model).is_dir() and ("/" not in model or model.startswith(("/", ".", "~"))):
                meant = "".join(f" Did you mean {each}?" for each in get_close_matches(model.lower(), PRESETS, 1))
                raise InputError(f"there is no preset or folder of that name.{meant}")
            return fetch_pin(self.name)

    @cached_property
    def key(self) -> str:
        """The cache key. It names everything that affects the features, so that a cache never mixes two kinds."""
        if self._preset is None:
            return f"{version_of(self.pinned)} as published {self._number_format}"
        return f"{version_of(fetch_pin(self._preset.model))} {self._preset.side}px {self._number_format}"

    @property
    def side(self) -> int:
        return self._preset.side if self._preset else self._using(lambda model: model.side)

    def prepare(self, image: Image.Image) -> Prepared:
        """Safe to call from any thread. A preset squashes the image, because a crop could cut off what matters."""
        if self._preset is None:
            return self._using(lambda model: model.prepare(image))
        return np.asarray(image.resize((self.side, self.side), Image.Resampling.BICUBIC, reducing_gap=3))

    def encode(self, prepared: Sequence[Prepared]) -> np.ndarray:
        """Returns (n, d) float32 features."""
        return self._using(lambda model: model(prepared))

    def _using(self, work: Callable[[Any], Any]) -> Any:
        return work(self._loaded()) if self._portable else or_cpu(lambda: work(self._loaded()))

    @property
    def _device(self) -> str:
        return "cpu" if self._portable else device()

    @cached_property
    def _number_format(self) -> str:
        if self._device != "cpu":
            return "float16"
        if self._preset and self._preset.in_8_bits:
            return "int8"
        import torch

        # bfloat16 is several times faster on a CPU that has it, and slower on one that does not.
        return "bfloat16" if not self._portable and torch.cpu._is_avx512_bf16_supported() else "float32"

    def _loaded(self) -> Any:
        with self._lock:
            if self._loaded_on != (where := self._device):
                pinned = self.pinned
                with self._explaining_failure():
                    self._model, self._loaded_on = self._load(pinned, where), where
            return self._model

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            reason = str(error).partition("\n")[0]
            raise RselError(
                f"cannot load the encoder {self.name!r}: {reason} Set --encoder or RSEL_ENCODER to "
                f"{', '.join(PRESETS)}, the hub id of a vision model, or a folder that holds one."
            ) from error

    def _load(self, pinned: str, where: str) -> Any:
        # After a GPU has failed, float32 replaces float16. Their features are almost the same.
        number_format = "float32" if (where, self._number_format) == ("cpu", "float16") else self._number_format
        if self._preset is None:
            from rsel_backend.encoders.pretrained.published_model import PublishedModel

            model, revision = split_name(pinned)
            if Path(model).is_dir():
                return PublishedModel(str(model_folder(pinned)), None, where, number_format, download=False)
            try:
                return PublishedModel(model, revision, where, number_format, download=False)
            except OSError:
                log_download_size(model, revision, ["*.json", "*.safetensors"])
                return PublishedModel(model, revision, where, number_format, download=True)
        if self._number_format == "int8":
            from rsel_backend.encoders.graphs.dinov2_graph import dinov2_features

            return dinov2_features(model_folder(self._preset.model), self._preset.side).run
        from rsel_backend.encoders.checkpoints.torch_model import TorchDinov2

        return TorchDinov2(model_folder(self._preset.model), where, number_format)
