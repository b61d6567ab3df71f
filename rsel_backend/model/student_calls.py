"""The slow parts of teaching, which run in the workshop. Tokens are kept in a file, so memory stays small."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image
from safetensors.numpy import load_file

from rsel_backend.device import device, or_cpu
from rsel_backend.encoders.graphs.graph_check import Run, checked
from rsel_backend.encoders.graphs.onnx_graph import Session
from rsel_backend.encoders.pretrained.dinov2_config import dinov2_config
from rsel_backend.encoders.pretrained.frozen_layers import N_TUNED_LAYERS, SIDE, FrozenLayers
from rsel_backend.errors import UnreadableImage
from rsel_backend.jobs.calls import STEPS_PER_CALL, TunerFactory
from rsel_backend.media.decoding import decode_image
from rsel_backend.model.student_graph import Backbone

if TYPE_CHECKING:
    from rsel_backend.encoders.tuning import TunedLayers

VIEWS_PER_CALL = 128
# Of each side. Nothing is mirrored: a class may be told by the way that it faces.
LEAST_CROP = 0.65


class Workspace(NamedTuple):
    pretrained: Path
    folder: Path
    tuner_factory: TunerFactory

    @property
    def tokens(self) -> np.ndarray:
        shape = _stem(self.pretrained).shape
        return np.memmap(self.folder / "tokens", "<f2", "c").reshape(-1, *shape)


def take_views(desk: Workspace, files: Sequence[bytes | None], n_views: int) -> list[bool]:
    """The first of each is the whole image. Returns which could be read."""
    stem, read, prepared = _stem(desk.pretrained), [], []
    stem.graph.exports_in_8_bits()  # which refuses, before the slow work, a model that cannot be exported
    for data in files:
        try:
            image = decode_image(data or b"", 2 * stem.side)
        except UnreadableImage:
            read.append(False)
            continue
        rng = np.random.default_rng(zlib.crc32(data or b""))
        prepared += [stem.prepare(_crop(image, rng) if view else image) for view in range(n_views)]
        read.append(True)
    with (desk.folder / "tokens").open("ab") as file:
        file.write(stem.encode(prepared).tobytes() if prepared else b"")
    return read


def start(desk: Workspace, lessons: np.ndarray, n_seen: int) -> int:
    """On the first views, one for each of `lessons`. Returns how many steps it will take."""
    np.savez(desk.folder / "lessons.npz", lessons=lessons, n_seen=n_seen)
    return or_cpu(lambda: _training(desk, device())[2])


def advance(desk: Workspace) -> int:
    def work() -> int:
        top, steps, n_steps = _training(desk, device())
        if (done := max(islice(steps, STEPS_PER_CALL))) == n_steps:
            top.save(desk.folder / "tuned.safetensors")
            _training.cache_clear()
        return done

    return or_cpu(work)


def tuned_weights(desk: Workspace) -> dict[str, np.ndarray]:
    return {name: each.astype(np.float32) for name, each in load_file(desk.folder / "tuned.safetensors").items()}


def exports_in_8_bits(desk: Workspace) -> bool:
    """Check the graph of the tuned encoder against torch. Returns whether it bears rounding."""
    weights, may_round = tuned_weights(desk), _stem(desk.pretrained).graph.exports_in_8_bits()

    def load_stock() -> Run:
        import torch

        from rsel_backend.encoders.pretrained.torch_model import TorchModel

        model = TorchModel(desk.pretrained, "cpu", "float32")
        top = desk.tuner_factory()[0](desk.pretrained, desk.folder / "tuned.safetensors", exact=True)
        depth = dinov2_config(desk.pretrained)["num_hidden_layers"] - N_TUNED_LAYERS
        return torch.no_grad()(lambda pixels: top.pooled(torch.from_numpy(model.tokens(pixels, depth))).numpy())

    def build(in_8_bits: bool) -> Session:
        return Backbone(desk.pretrained, weights, None, in_8_bits).session()

    return checked(desk.pretrained, SIDE, build, load_stock).exports_in_8_bits() and may_round


def describe(desk: Workspace, first: int, in_8_bits: bool) -> np.ndarray:
    """Some views, by the very layers that the model will have."""
    return _top(desk, in_8_bits)(desk.tokens[first : first + VIEWS_PER_CALL])


@lru_cache(maxsize=1)  # by device, so that it starts again on the CPU if the GPU fails
def _training(desk: Workspace, _device: str) -> "tuple[TunedLayers, Iterator[int], int]":
    (top_type, tuner_type), kept = desk.tuner_factory(), np.load(desk.folder / "lessons.npz")
    top, lessons = top_type(desk.pretrained), kept["lessons"]
    tuner = tuner_type(top, desk.tokens[: len(lessons)], lessons, n_seen=int(kept["n_seen"]))
    return top, tuner.steps(), tuner.n_steps


@lru_cache(maxsize=1)
def _top(desk: Workspace, in_8_bits: bool) -> Callable[[np.ndarray], np.ndarray]:
    return Backbone(desk.pretrained, tuned_weights(desk), None, in_8_bits).from_tokens()


@lru_cache(maxsize=1)
def _stem(pretrained: Path) -> FrozenLayers:
    return FrozenLayers(str(pretrained))


def _crop(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    sides = np.clip(rng.uniform(LEAST_CROP, 0.95) * rng.uniform(0.9, 1.1, 2), 0, 1) * image.size
    corner = rng.random(2) * (image.size - sides)
    return image.crop((*np.floor(corner).tolist(), *np.ceil(corner + sides).tolist()))
