"""The parts of fine-tuning that run in the worker process, on tokens from the feature cache."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rsel_backend.device import device, or_cpu
from rsel_backend.encoders.cache import FeatureCache
from rsel_backend.encoders.encoder import shared_encoder
from rsel_backend.encoders.graphs.graph_check import INT8, STOCK, CheckedGraph, Run, checked, session_for
from rsel_backend.encoders.graphs.onnx_graph import Value, concat, graph_input
from rsel_backend.encoders.pretrained.frozen_layers import WHOLE, FrozenLayers
from rsel_backend.encoders.tuned_graph import FROZEN, PATCH_SCORES, TUNED, TunedDinov2
from rsel_backend.jobs.training import TrainingState

if TYPE_CHECKING:
    from rsel_backend.encoders.tuning import TunedLayers, Tuner

# It returns the classes of the layers and of their tuner. Only the worker calls it, so the caller never loads torch.
TunerFactory = Callable[[], "tuple[type[TunedLayers], type[Tuner]]"]

STEPS_PER_CALL = 5


class Crop(NamedTuple):
    content: bytes
    number: int = WHOLE


class Schedule(NamedTuple):
    n_epochs: float = 8
    learning_rate: float = 1e-4


class Backbone(NamedTuple):
    """The model whose last layers are tuned, as the worker needs to know it."""

    factory: TunerFactory
    model: str  # its pinned name
    resolution: int
    data_dir: Path
    portable: bool  # as in `FrozenLayers`

    def frozen(self, crop: int = WHOLE) -> FrozenLayers:
        return shared_encoder(FrozenLayers, self.model, self.portable, self.resolution, crop)

    def graph(self, in_8_bits: bool, tuned: bytes) -> TunedDinov2:
        return TunedDinov2(self.frozen().folder, in_8_bits, tuned, self.resolution)


@dataclass(frozen=True)
class CachedTokens:
    backbone: Backbone
    crops: Sequence[Crop]

    def __len__(self) -> int:
        return len(self.crops)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        wanted, found = [self.crops[row] for row in rows], dict[Crop, np.ndarray]()
        for number in {crop.number for crop in wanted}:
            own = [crop for crop in wanted if crop.number == number]
            with FeatureCache(self.backbone.data_dir, self.backbone.frozen(number).key) as cache:
                found |= zip(own, cache.all_of([crop.content for crop in own]), strict=True)
        return self.backbone.frozen().unpack(np.stack([found[crop] for crop in wanted]))

    def all(self) -> np.ndarray:
        return self[np.arange(len(self))]


def tune(tokens: CachedTokens, targets: np.ndarray, schedule: Schedule) -> Iterator[TrainingState]:
    layers_type, tuner_type = tokens.backbone.factory()
    tuner = tuner_type(layers_type(tokens.backbone.frozen().folder), tokens, targets, *schedule)
    for n_done in tuner.steps():
        if n_done % STEPS_PER_CALL == 0:
            yield TrainingState(n_done, tuner.n_steps)
    yield TrainingState(tuner.n_steps, tuner.n_steps, tuner.layers.weights())


def encode_tuned(backbone: Backbone, packed: np.ndarray, weights: Path | None) -> np.ndarray:
    """`packed` has the frozen layers' results. With no `weights`, the last layers are the pretrained ones."""
    tokens = backbone.frozen().unpack(packed)
    return or_cpu(lambda: _tuned_encoder(backbone, weights, device())(tokens))


def exports_in_8_bits(backbone: Backbone, tuned: bytes) -> bool:
    """Whether the tuned encoder survives rounding to 8 bits. It refuses a model that cannot be exported."""
    return backbone.frozen().graph.exports_in_8_bits() and _checked(backbone, tuned).exports_in_8_bits()


def exported_features(tokens: CachedTokens, tuned: bytes, in_8_bits: bool) -> dict[str, np.ndarray]:
    """Compute the features that an exported model's classifier takes, with the very layers that it will have."""
    batch = tokens.all()
    joined, width = _exported_layers(tokens.backbone, in_8_bits, tuned)(batch), 2 * batch.shape[2]
    parts = zip((FROZEN, TUNED, PATCH_SCORES), np.split(joined, [width, 2 * width], axis=1), strict=True)
    return {name: part for name, part in parts if part.size}


@lru_cache(maxsize=2)
def _tuned_encoder(backbone: Backbone, weights: Path | None, where: str) -> Run:
    tuned = weights.read_bytes() if weights else b""
    if where == "cpu" and (form := _checked(backbone, tuned).form) != STOCK:
        return session_for(backbone.graph(form == INT8, tuned).embedding(_token_input()))
    return backbone.factory()[0](backbone.frozen().folder, tuned).encode


@lru_cache(maxsize=1)
def _exported_layers(backbone: Backbone, in_8_bits: bool, tuned: bytes) -> Run:
    return session_for(concat(*backbone.graph(in_8_bits, tuned).of_tokens(_token_input()).values(), axis=1))


def _token_input() -> Value:
    return graph_input("tokens", np.float16).astype(np.float32)[0]


def _checked(backbone: Backbone, tuned: bytes) -> CheckedGraph:
    """Check the graph of the whole tuned encoder against torch."""
    frozen = backbone.frozen()

    def build(image: Value, in_8_bits: bool) -> Value:
        return backbone.graph(in_8_bits, tuned).of_image(image)[TUNED]

    def load_stock() -> Run:
        import torch

        from rsel_backend.encoders.checkpoints.torch_model import TorchDinov2

        model = TorchDinov2(frozen.folder, "cpu", "float32")
        layers = backbone.factory()[0](frozen.folder, tuned, exact=True)
        return torch.no_grad()(lambda pixels: layers.pooled(torch.tensor(model.tokens(pixels, frozen.depth))).numpy())

    return checked(frozen.folder, backbone.resolution, build, load_stock)
