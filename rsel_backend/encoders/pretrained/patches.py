"""DINOv2's features of every patch of an image. It works on tiles, so the cost is linear in the image's area."""

from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from rsel_backend.device import device, or_cpu
from rsel_backend.encoders.checkpoints.dinov2_config import dinov2_config
from rsel_backend.encoders.checkpoints.download import Pretrained

if TYPE_CHECKING:
    from rsel_backend.encoders.checkpoints.torch_model import TorchDinov2
    from rsel_backend.encoders.graphs.graph_check import CheckedGraph

TILE = 16  # A tile has this many patches along a side. Neighbouring tiles share at least one.
# These layers are read, as shares of the model's depth. They respond to edges, to parts and to whole objects.
DEPTHS = (1 / 3, 3 / 4, 1)
TILES_PER_BATCH = 64
# Where tiles overlap, a patch near a tile's edge has less weight, because it has seen less of its surroundings.
RAMP = np.minimum(np.minimum(np.arange(TILE), np.arange(TILE)[::-1]) + 0.5, 3).astype(np.float32)


class PatchMap(NamedTuple):
    """An image's patch features, quantised to 8 bits. A feature is `middles + steps * codes`."""

    codes: np.ndarray  # (rows, columns, d)
    middles: np.ndarray  # (d,)
    steps: np.ndarray  # (d,)
    size: np.ndarray  # the image's width and height
    pixels: np.ndarray = np.empty(0, np.uint8)  # the image on the same grid, which the detection job adds

    @classmethod
    def of(cls, features: np.ndarray, size: tuple[int, int]) -> "PatchMap":
        low, high = features.min(axis=(0, 1)), features.max(axis=(0, 1))
        middles, steps = (low + high) / 2, np.maximum(high - low, 1e-6) / 254
        return cls(np.rint((features - middles) / steps).astype(np.int8), middles, steps, np.array(size))

    @property
    def features(self) -> np.ndarray:
        return self.middles + self.steps * self.codes

    @property
    def deep(self) -> np.ndarray:
        """The features without those of the first layer read, which mostly say where a patch lies in its tile."""
        kept = slice(len(self.steps) // len(DEPTHS), None)
        return self.middles[kept] + self.steps[kept] * self.codes[..., kept]

    @property
    def n_patches(self) -> int:
        return self.codes.shape[0] * self.codes.shape[1]

    @property
    def n_bytes(self) -> int:
        return self.codes.nbytes + self.pixels.nbytes


class PatchEncoder(Pretrained):
    @property
    def key(self) -> str:
        """A GPU's features differ from the CPU's by rounding alone, so both have one key."""
        return f"{self.version} patches {TILE} {DEPTHS} 1.0"

    def load(self) -> object:
        """Load the model now, so that several threads do not each load it."""
        return self.graph if self._on_cpu else or_cpu(self._in_torch)

    def encode(self, image: Image.Image, n_patches: int, share: float = 1) -> PatchMap:
        """Cut the image into about `n_patches`, or fewer if it is small. `share` reduces either number."""
        side = self._config["patch_size"]
        columns, rows = grid_for(image.size, share * n_patches, side / share**0.5)
        pixels = np.asarray(image.resize((columns * side, rows * side), Image.Resampling.BICUBIC, reducing_gap=3))
        corners = [(y, x) for y in _starts(rows) for x in _starts(columns)]
        tiles = [pixels[y * side : (y + TILE) * side, x * side : (x + TILE) * side] for y, x in corners]
        weight, width = (RAMP[:, None] * RAMP)[..., None], len(DEPTHS) * self._config["hidden_size"]
        sums, weights = np.zeros((rows, columns, width), np.float32), np.zeros((rows, columns, 1), np.float32)
        for start in range(0, len(tiles), TILES_PER_BATCH):
            found = self._tokens(tiles[start : start + TILES_PER_BATCH])
            for (y, x), tokens in zip(corners[start:], found, strict=False):
                sums[y : y + TILE, x : x + TILE] += weight * tokens[1:].reshape(TILE, TILE, width)
                weights[y : y + TILE, x : x + TILE] += weight
        return PatchMap.of(sums / weights, image.size)

    @property
    def _on_cpu(self) -> bool:
        return self.portable or device() == "cpu"

    def _tokens(self, tiles: list[np.ndarray]) -> Any:
        if self._on_cpu:  # The tiles run one at a time, because callers give each core an image.
            return (self.graph.run([tile])[0] for tile in tiles)
        return or_cpu(lambda: self._in_torch().states(tiles, self.depths))

    def _in_torch(self) -> "TorchDinov2":
        from rsel_backend.encoders.checkpoints.torch_model import shared_dinov2

        return shared_dinov2(self.folder, device(), "float32")

    @cached_property
    def _config(self) -> dict[str, Any]:
        return dinov2_config(self.folder)

    @property
    def depths(self) -> list[int]:
        return [max(1, round(share * self._config["num_hidden_layers"])) for share in DEPTHS]

    @cached_property
    def graph(self) -> "CheckedGraph":
        from rsel_backend.encoders.graphs.dinov2_graph import checked_dinov2

        return checked_dinov2(
            self.folder,
            TILE * self._config["patch_size"],
            lambda model, tokens: model.states(tokens, self.depths).unsqueeze(0),
            lambda stock: partial(stock.states, depths=self.depths),
        )


def grid_for(size: tuple[int, int], n_patches: float, patch_side: float) -> tuple[int, int]:
    """Return the columns and rows of patches. A side that would only just need another tile shrinks instead."""
    scale = min((n_patches / size[0] / size[1]) ** 0.5, 1 / patch_side)
    columns, rows = (max(TILE, min(round(scale * side), int(n_patches / TILE))) for side in size)
    return _snapped(columns), _snapped(rows)


def _snapped(n: int) -> int:
    over = (n - 1) % (TILE - 1)
    return n - over if over <= TILE // 4 else n


def _starts(n: int) -> list[int]:
    return np.linspace(0, n - TILE, -((1 - n) // (TILE - 1))).round().astype(int).tolist()
