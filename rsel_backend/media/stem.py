"""The part of DINOv2 that tuning leaves alone. Its tokens are kept, so that each new version redoes only the rest."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from rsel_backend.media.download import Pretrained, model_folder
from rsel_backend.media.presets import PRESETS

SIDE, N_TUNED_LAYERS = PRESETS["balanced"].side, 4
# A tuned tag is scored by its best patches, whose cosines are then sharpened into log odds.
N_BEST_PATCHES, TAG_SHARPNESS = 3, 12


class Stem(Pretrained):
    """It runs on the CPU in 8 bits, so a tuned encoder learns on the very tokens that it will be given."""

    def __init__(self, name: str, *, portable: bool = True) -> None:
        super().__init__(name)
        self.side = SIDE

    @property
    def key(self) -> str:
        return f"{self.version} {self.side}px int8 stem"

    @cached_property
    def folder(self) -> Path:
        return model_folder(self.pinned)

    @cached_property
    def shape(self) -> tuple[int, int]:
        """Of an image's tokens."""
        config = json.loads((self.folder / "config.json").read_bytes())
        return 1 + (self.side // config["patch_size"]) ** 2, config["hidden_size"]

    def prepare(self, image: Image.Image) -> np.ndarray:
        return np.asarray(image.resize((self.side, self.side), Image.Resampling.BICUBIC, reducing_gap=3))

    def encode(self, prepared: Sequence[np.ndarray]) -> np.ndarray:
        """Each image's tokens in half precision, two to a float32, which is what the cache holds."""
        return self._session(prepared).astype("<f2").reshape(len(prepared), -1).view("<f4")

    @cached_property
    def _session(self) -> Any:
        from rsel_backend.media.dinov2_graph import dinov2_session

        return dinov2_session(self.folder, self.side, N_TUNED_LAYERS)


def unpack_tokens(packed: Sequence[np.ndarray], width: int) -> np.ndarray:
    return np.stack(packed).view("<f2").reshape(len(packed), -1, width)
