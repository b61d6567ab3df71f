"""The layers of DINOv2 that tuning leaves alone. Their output is cached, so each tuning redoes only the rest."""

import zlib
from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from rsel_backend.device import device, or_cpu
from rsel_backend.encoders.checkpoints.dinov2_config import dinov2_config, n_registers
from rsel_backend.encoders.checkpoints.download import Pretrained
from rsel_backend.encoders.presets import PRESETS

if TYPE_CHECKING:
    from rsel_backend.encoders.graphs.graph_check import CheckedGraph

SIDE, N_TUNED_LAYERS = PRESETS["balanced"].side, 4
# A tuned tag is scored by the cosines of its best few patches, which are then scaled up into log odds.
N_BEST_PATCHES, TAG_SHARPNESS = 3, 12
# A crop keeps at least about this share of each side. Nothing is mirrored, since a class may depend on its direction.
LEAST_CROP = 0.65
LARGEST_HALF = float(np.finfo(np.float16).max)
WHOLE = 0  # the crop number of the whole image


class FrozenLayers(Pretrained):
    """`portable` ones run as the graph that an exported model has. Any others run in torch, for a GPU.

    The caller says which, since a job and its worker must use one key, even if the worker's GPU has failed.
    """

    def __init__(self, name: str, resolution: int = SIDE, crop: int = WHOLE, *, portable: bool = False) -> None:
        """`crop` numbers an image's random crops from 1. It is squashed to `resolution` pixels a side."""
        super().__init__(name, portable=portable)
        self.resolution, self.crop, self.options = resolution, crop, (resolution, crop)
        # An image is decoded at no less than this. For a whole one, it is what `rsel predict` decodes at.
        self.side = 2 * (resolution if crop > WHOLE else SIDE)

    @property
    def key(self) -> str:
        crop = f" crop {self.crop}" if self.crop else ""
        number_format = "" if self.portable else " float16"
        return f"{self.version} {self.resolution}px stem{crop}{number_format}"

    def prepare(self, image: Image.Image) -> np.ndarray:
        if self.crop > WHOLE:
            rng = np.random.default_rng([self.crop, zlib.crc32(image.tobytes())])
            sides = np.clip(rng.uniform(LEAST_CROP, 0.95) * rng.uniform(0.9, 1.1, 2), 0, 1) * image.size
            corner = rng.random(2) * (image.size - sides)
            image = image.crop((*np.floor(corner).tolist(), *np.ceil(corner + sides).tolist()))
        return np.asarray(image.resize((self.resolution,) * 2, Image.Resampling.BICUBIC, reducing_gap=3))

    def encode(self, prepared: Sequence[np.ndarray]) -> np.ndarray:
        """Return each image's tokens in half precision, packed in pairs into the float32s that the cache holds."""
        tokens = self.graph.run(prepared) if self.portable else or_cpu(lambda: self._in_torch(prepared))
        return tokens.clip(-LARGEST_HALF, LARGEST_HALF).astype("<f2").reshape(len(prepared), -1).view("<f4")

    def _in_torch(self, prepared: Sequence[np.ndarray]) -> np.ndarray:
        from rsel_backend.encoders.checkpoints.torch_model import shared_dinov2

        number_format = "float32" if (where := device()) == "cpu" else "float16"
        return shared_dinov2(self.folder, where, number_format).tokens(prepared, self.depth)

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        """From the results of `encode` to (n, tokens, d)."""
        config = dinov2_config(self.folder)
        n_tokens = 1 + n_registers(config) + (self.resolution // config["patch_size"]) ** 2
        return packed.view("<f2").reshape(-1, n_tokens, config["hidden_size"])

    @property
    def depth(self) -> int:
        return dinov2_config(self.folder)["num_hidden_layers"] - N_TUNED_LAYERS

    @cached_property
    def graph(self) -> "CheckedGraph":
        from rsel_backend.encoders.graphs.dinov2_graph import checked_dinov2

        return checked_dinov2(
            self.folder,
            self.resolution,
            lambda model, tokens: model.layers(tokens, range(self.depth)).unsqueeze(0),
            lambda stock: partial(stock.tokens, depth=self.depth),
        )
