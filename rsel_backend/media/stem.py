"""The part of DINOv2 that tuning leaves alone. Its tokens are kept, so that each new version redoes only the rest."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from rsel_backend.media.download import model_folder
from rsel_backend.media.encoder import identity
from rsel_backend.media.presets import PRESETS

N_TUNED_LAYERS = 4


class Stem:
    """It runs on the CPU in 8 bits, so a tuned encoder learns on the very tokens that it will be given."""

    def __init__(self, name: str, *, portable: bool = True) -> None:
        self.name, self.side = name, PRESETS["balanced"].side

    @property
    def key(self) -> str:
        return f"{identity(self.name)} {self.side}px int8 stem"

    @cached_property
    def folder(self) -> Path:
        return model_folder(self.name)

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
