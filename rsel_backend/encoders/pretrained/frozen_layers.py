"""The layers of DINOv2 that tuning leaves alone. Their output is cached, so each tuning redoes only the rest."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from rsel_backend.encoders.checkpoints.dinov2_config import dinov2_config, n_registers
from rsel_backend.encoders.checkpoints.download import Pretrained
from rsel_backend.encoders.presets import PRESETS

if TYPE_CHECKING:
    from rsel_backend.encoders.graphs.graph_check import CheckedGraph

SIDE, N_TUNED_LAYERS = PRESETS["balanced"].side, 4
# A tuned tag is scored by the cosines of its best few patches, which are then scaled up into log odds.
N_BEST_PATCHES, TAG_SHARPNESS = 3, 12


class FrozenLayers(Pretrained):
    """They always run on the CPU, so that the tuned layers are trained on the very tokens that they get later."""

    side = SIDE

    @property
    def key(self) -> str:
        return f"{self.version} {SIDE}px stem"

    def prepare(self, image: Image.Image) -> np.ndarray:
        return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BICUBIC, reducing_gap=3))

    def encode(self, prepared: Sequence[np.ndarray]) -> np.ndarray:
        """Return each image's tokens in half precision, packed in pairs into the float32s that the cache holds."""
        return self.graph.run(prepared).astype("<f2").reshape(len(prepared), -1).view("<f4")

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        """From the results of `encode` to (n, tokens, d)."""
        config = dinov2_config(self.folder)
        n_tokens = 1 + n_registers(config) + (SIDE // config["patch_size"]) ** 2
        return packed.view("<f2").reshape(-1, n_tokens, config["hidden_size"])

    @property
    def depth(self) -> int:
        return dinov2_config(self.folder)["num_hidden_layers"] - N_TUNED_LAYERS

    @cached_property
    def graph(self) -> "CheckedGraph":
        from rsel_backend.encoders.graphs.dinov2_graph import checked_dinov2

        return checked_dinov2(
            self.folder,
            SIDE,
            lambda model, tokens: model.layers(tokens, range(self.depth)).unsqueeze(0),
            lambda stock: partial(stock.tokens, depth=self.depth),
        )
