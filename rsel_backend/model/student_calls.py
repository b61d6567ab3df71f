"""The slow parts of training a student model, which run in the worker process."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from rsel_backend.encoders.encoder import shared_encoder
from rsel_backend.encoders.graphs.graph_check import Run, checked, session_for
from rsel_backend.encoders.graphs.onnx_graph import Value, concat, graph_input
from rsel_backend.encoders.pretrained.frozen_layers import SIDE, FrozenLayers
from rsel_backend.errors import UnreadableImage
from rsel_backend.jobs.calls import TunerFactory
from rsel_backend.media.decoding import decode_image
from rsel_backend.model.classifier import FROZEN, PATCH_SCORES, TUNED
from rsel_backend.model.student_graph import TunedDinov2

# A crop keeps at least about this share of each side. Nothing is mirrored, since a class may depend on its direction.
LEAST_CROP = 0.65


class TokenFile(NamedTuple):
    """The frozen layers' tokens for each training crop. They are kept in a file, so that memory stays small."""

    model: str
    file: Path

    @property
    def frozen(self) -> FrozenLayers:
        return shared_encoder(FrozenLayers, self.model, True)

    def read(self) -> np.ndarray:
        return self.frozen.unpack(np.memmap(self.file, "<f4", "c"))

    def append(self, files: Sequence[bytes | None], n_crops: int) -> list[int]:
        """Add `n_crops` of each image, the first of which is the whole. Returns the places of those that were read."""
        self.frozen.graph.exports_in_8_bits()  # This refuses a model that cannot be exported, before the slow work.
        read, crops = [], []
        for place, data in enumerate(files):
            with suppress(UnreadableImage):
                image, rng = decode_image(data or b"", 2 * SIDE), np.random.default_rng(zlib.crc32(data or b""))
                crops += [self.frozen.prepare(_crop(image, rng) if number else image) for number in range(n_crops)]
                read.append(place)
        with self.file.open("ab") as file:
            file.write(self.frozen.encode(crops).tobytes() if crops else b"")
        return read


def exports_in_8_bits(tokens: TokenFile, factory: TunerFactory, tuned: bytes) -> bool:
    """Check the graph of the tuned encoder against torch. Returns whether it survives rounding to 8 bits."""
    frozen = tokens.frozen

    def build(image: Value, in_8_bits: bool) -> Value:
        return TunedDinov2(frozen.folder, in_8_bits, tuned).of_image(image)[TUNED]

    def load_stock() -> Run:
        import torch

        from rsel_backend.encoders.checkpoints.torch_model import TorchDinov2

        model, layers = TorchDinov2(frozen.folder, "cpu", "float32"), factory()[0](frozen.folder, tuned, exact=True)
        return torch.no_grad()(lambda pixels: layers.pooled(torch.tensor(model.tokens(pixels, frozen.depth))).numpy())

    return checked(frozen.folder, SIDE, build, load_stock).exports_in_8_bits() and frozen.graph.exports_in_8_bits()


def features_of(tokens: TokenFile, tuned: bytes, in_8_bits: bool, rows: Sequence[int]) -> dict[str, np.ndarray]:
    """Compute the features of some crops, with the very layers that the exported model will have."""
    batch = tokens.read()[list(rows)]
    joined, width = _tuned_session(tokens.frozen.folder, in_8_bits, tuned)(batch), 2 * batch.shape[2]
    parts = zip((FROZEN, TUNED, PATCH_SCORES), np.split(joined, [width, 2 * width], axis=1), strict=True)
    return {name: part for name, part in parts if part.size}


@lru_cache(maxsize=1)
def _tuned_session(folder: Path, in_8_bits: bool, tuned: bytes) -> Run:
    features = TunedDinov2(folder, in_8_bits, tuned).of_tokens(graph_input("tokens", np.float16).astype(np.float32)[0])
    return session_for(concat(*features.values(), axis=1))


def _crop(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    sides = np.clip(rng.uniform(LEAST_CROP, 0.95) * rng.uniform(0.9, 1.1, 2), 0, 1) * image.size
    corner = rng.random(2) * (image.size - sides)
    return image.crop((*np.floor(corner).tolist(), *np.ceil(corner + sides).tolist()))
