"""The part of DINOv2 that tuning leaves alone. Its tokens are kept, so that each new version redoes only the rest."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from rsel_backend.encoders.presets import PRESETS
from rsel_backend.encoders.pretrained.dinov2_config import dinov2_config, n_registers
from rsel_backend.encoders.pretrained.download import Pretrained, model_folder

if TYPE_CHECKING:
    from rsel_backend.encoders.graphs.graph_check import CheckedGraph

SIDE, N_TUNED_LAYERS = PRESETS["balanced"].side, 4
# A tuned tag is scored by its best patches, whose cosines are then sharpened into log odds.
N_BEST_PATCHES, TAG_SHARPNESS = 3, 12


class FrozenLayers(Pretrained):
    """It always runs on the CPU, so a tuned encoder learns on the very tokens that it will be given."""

    def __init__(self, name: str, *, portable: bool = True) -> None:
        super().__init__(name)
        self.side = SIDE

    @property
    def key(self) -> str:
        return f"{self.version} {self.side}px stem"

    @cached_property
    def folder(self) -> Path:
        return model_folder(self.pinned)

    @cached_property
    def shape(self) -> tuple[int, int]:
        """Of an image's tokens."""
        config = dinov2_config(self.folder)
        return 1 + n_registers(config) + (self.side // config["patch_size"]) ** 2, config["hidden_size"]

    def prepare(self, image: Image.Image) -> np.ndarray:
        return np.asarray(image.resize((self.side, self.side), Image.Resampling.BICUBIC, reducing_gap=3))

    def encode(self, prepared: Sequence[np.ndarray]) -> np.ndarray:
        """Each image's tokens in half precision, two to a float32, which is what the cache holds."""
        return self.graph.run(prepared).astype("<f2").reshape(len(prepared), -1).view("<f4")

    @cached_property
    def graph(self) -> "CheckedGraph":
        from rsel_backend.encoders.graphs.dinov2_graph import dinov2_tokens

        return dinov2_tokens(self.folder, self.side, dinov2_config(self.folder)["num_hidden_layers"] - N_TUNED_LAYERS)


def unpack_tokens(packed: Sequence[np.ndarray], width: int) -> np.ndarray:
    return np.stack(packed).view("<f2").reshape(len(packed), -1, width)
