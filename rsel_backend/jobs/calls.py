"""What runs in the workshop. Models stay loaded there from one call to the next."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rsel_backend.device import device, or_cpu
from rsel_backend.encoders.cache import FeatureCache
from rsel_backend.encoders.pretrained.frozen_layers import FrozenLayers, unpack_tokens
from rsel_backend.encoders.pretrained.image_text import ImageTextEncoder
from rsel_backend.errors import RselError, UnreadableImage
from rsel_backend.media.decoding import decode_image

if TYPE_CHECKING:
    from rsel_backend.encoders.tuning import TunedLayers, Tuner

# Gives the layers to tune, and what tunes them. It is called in the workshop alone, which spares the caller torch.
TunerFactory = Callable[[], "tuple[type[TunedLayers], type[Tuner]]"]

STEPS_PER_CALL = 5

# By device, so that it starts again on the CPU if the GPU fails.
_training: "Callable[[str], tuple[TunedLayers, Iterator[int], int]] | None" = None


@cache
def _encoder(kind: type, name: str, portable: bool) -> ImageTextEncoder | FrozenLayers:
    return kind(name, portable=portable)


def encode_files(kind: type, name: str, portable: bool, files: Sequence[bytes]) -> list[np.ndarray | None]:
    """None for a file that cannot be read."""
    encoder, prepared = _encoder(kind, name, portable), {}
    for place, data in enumerate(files):
        try:
            prepared[place] = encoder.prepare(decode_image(data, encoder.side))
        except UnreadableImage:
            continue
    vectors = dict(zip(prepared, encoder.encode(list(prepared.values())), strict=True)) if prepared else {}
    return [vectors.get(place) for place in range(len(files))]


def encode_texts(name: str, texts: Sequence[str]) -> np.ndarray:
    encoder = _encoder(ImageTextEncoder, name, True)
    assert isinstance(encoder, ImageTextEncoder)
    return encoder.encode_texts(texts)


def start_tuning(
    tuner_factory: TunerFactory, stem: str, data_dir: Path, contents: Sequence[bytes], classes: np.ndarray
) -> None:
    @lru_cache(maxsize=1)
    def training(_device: str) -> "tuple[TunedLayers, Iterator[int], int]":
        top_type, tuner_type = tuner_factory()
        top = top_type(FrozenLayers(stem).folder)
        tuner = tuner_type(top, tokens(stem, data_dir, contents, top.width), classes)
        return top, tuner.steps(), tuner.n_steps

    global _training
    _training = training


def tune_some(file: Path) -> tuple[int, int]:
    """Returns the steps done, of how many. After the last, the weights are in `file`."""

    def advance() -> tuple[int, int]:
        global _training
        if _training is None:
            raise RselError("the process that did the work has stopped.")
        top, steps, n_steps = _training(device())
        if (done := max(islice(steps, STEPS_PER_CALL))) == n_steps:
            top.save(file)
            _training = None
        return done, n_steps

    return or_cpu(advance)


def encode_tuned(
    tuner_factory: TunerFactory, stem: str, data_dir: Path, file: Path, contents: Sequence[bytes]
) -> np.ndarray:
    def encode() -> np.ndarray:
        top = _tuned(tuner_factory, stem, file, device())
        return top.encode(tokens(stem, data_dir, contents, top.width))

    return or_cpu(encode)


@lru_cache(maxsize=2)
def _tuned(tuner_factory: TunerFactory, stem: str, file: Path, _device: str) -> "TunedLayers":
    return tuner_factory()[0](FrozenLayers(stem).folder, file)


def tokens(stem: str, data_dir: Path, contents: Sequence[bytes], width: int) -> np.ndarray:
    with closing(FeatureCache(data_dir, FrozenLayers(stem).key)) as kept:
        return unpack_tokens(kept.all_of(contents), width)
