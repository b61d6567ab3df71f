"""The functions that an embedding job runs in the worker process. Models stay loaded from one call to the next."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rsel_backend.device import device, or_cpu
from rsel_backend.encoders.cache import FeatureCache
from rsel_backend.encoders.encoder import shared_encoder
from rsel_backend.encoders.pretrained.frozen_layers import FrozenLayers
from rsel_backend.encoders.pretrained.image_text import ImageTextEncoder, RegionEncoder
from rsel_backend.errors import UnreadableImage
from rsel_backend.jobs.training import TrainingState
from rsel_backend.media.decoding import decode_image

if TYPE_CHECKING:
    from rsel_backend.encoders.tuning import TunedLayers, Tuner

# It returns the classes of the layers and of their tuner. Only the worker calls it, so the caller never loads torch.
TunerFactory = Callable[[], "tuple[type[TunedLayers], type[Tuner]]"]

STEPS_PER_CALL = 5


def encode_files(encoder_type: type, name: str, portable: bool, files: Sequence[bytes]) -> list[np.ndarray | None]:
    """A file that cannot be read gets None."""
    encoder, prepared = shared_encoder(encoder_type, name, portable), {}
    for place, data in enumerate(files):
        with suppress(UnreadableImage):
            prepared[place] = encoder.prepare(decode_image(data, encoder.side))
    vectors = dict(zip(prepared, encoder.encode(list(prepared.values())), strict=True)) if prepared else {}
    return [vectors.get(place) for place in range(len(files))]


def encode_boxes(name: str, files: Sequence[tuple[bytes, np.ndarray]]) -> list[np.ndarray]:
    """Each file comes with its rects, and is known to be readable."""
    encoder = shared_encoder(RegionEncoder, name, False)
    prepared = [encoder.prepare(decode_image(data, encoder.side)) for data, _ in files]
    return encoder.encode_boxes(prepared, [rects for _, rects in files]) if files else []


def encode_texts(name: str, texts: Sequence[str]) -> np.ndarray:
    return shared_encoder(ImageTextEncoder, name, True).encode_texts(texts)


def tune(
    factory: TunerFactory, model: str, tokens: Callable[[], np.ndarray], targets: np.ndarray, n_seen: int | None = None
) -> Iterator[TrainingState]:
    """Fine-tune the last layers of `model`, on as many of the `tokens` as there are `targets`."""
    layers_type, tuner_type = factory()
    tuner = tuner_type(layers_type(FrozenLayers(model).folder), tokens()[: len(targets)], targets, n_seen=n_seen)
    for n_done in tuner.steps():
        if n_done % STEPS_PER_CALL == 0:
            yield TrainingState(n_done, tuner.n_steps)
    yield TrainingState(tuner.n_steps, tuner.n_steps, tuner.layers.weights())


def encode_tuned(factory: TunerFactory, model: str, file: Path, data_dir: Path, images: Sequence[bytes]) -> np.ndarray:
    tokens = cached_tokens(model, data_dir, images)
    return or_cpu(lambda: _tuned_layers(factory, model, file, device()).encode(tokens))


def cached_tokens(model: str, data_dir: Path, contents: Sequence[bytes]) -> np.ndarray:
    frozen = FrozenLayers(model)
    with FeatureCache(data_dir, frozen.key) as cache:
        return frozen.unpack(np.stack(cache.all_of(contents)))


@lru_cache(maxsize=2)
def _tuned_layers(factory: TunerFactory, model: str, file: Path, _device: str) -> "TunedLayers":
    return factory()[0](FrozenLayers(model).folder, file.read_bytes())
