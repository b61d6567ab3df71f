"""DINOv2's features of every patch of an image, at any size. By tiles, so the cost grows with the area."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from rsel_backend.device import device, or_cpu
from rsel_backend.encoders.pretrained.dinov2_config import dinov2_config
from rsel_backend.encoders.pretrained.download import Pretrained, model_folder

if TYPE_CHECKING:
    from rsel_backend.encoders.graphs.graph_check import CheckedGraph
    from rsel_backend.encoders.pretrained.torch_model import TorchModel

TILE = 16  # patches along a side. Neighbouring tiles share at least one.
# The layers that are read, as shares of the model's depth: they know edges, parts, and what things are called.
DEPTHS = (1 / 3, 3 / 4, 1)
MOST_ENLARGED = 1.0
TILES_PER_BATCH = 64
# What each patch along a tile's side counts for. One at the edge has seen less of its surroundings.
RAMP = np.minimum(np.minimum(np.arange(TILE), np.arange(TILE)[::-1]) + 0.5, 3).astype(np.float32)


class PatchMap(NamedTuple):
    """In 8 bits: a feature is `middles + steps * codes`."""

    codes: np.ndarray  # (rows, columns, d)
    middles: np.ndarray  # (d,)
    steps: np.ndarray  # (d,)
    size: np.ndarray  # the image's width and height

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
        """Without the first layer's features, which say more of where a patch lies in its tile than of what it is."""
        kept = slice(len(self.steps) // len(DEPTHS), None)
        return self.middles[kept] + self.steps[kept] * self.codes[..., kept]

    @property
    def n_patches(self) -> int:
        return self.codes.shape[0] * self.codes.shape[1]


class PatchEncoder(Pretrained):
    """A `portable` one stays on the CPU, as a cluster needs."""

    def __init__(self, name: str, *, portable: bool = False) -> None:
        super().__init__(name)
        self._portable = portable
        self._torch_models: dict[str, TorchModel] = {}  # by device

    @property
    def key(self) -> str:
        """A GPU's features differ from the CPU's by rounding alone, so they share it."""
        return f"{self.version} patches {TILE} {DEPTHS} {MOST_ENLARGED}"

    @cached_property
    def folder(self) -> Path:
        return model_folder(self.pinned)

    def load(self) -> object:
        """Now, so that threads do not each do it."""
        return self.graph if self._portable or device() == "cpu" else or_cpu(lambda: self._torch_model(device()))

    def encode(self, image: Image.Image, n_patches: int, share: float = 1) -> PatchMap:
        """Into about that many, or fewer if the image is small; or into a `share` of those."""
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

    def _tokens(self, tiles: list[np.ndarray]) -> Any:
        def work() -> Any:
            if self._portable or device() == "cpu":  # One at a time, since callers run an image on each core.
                return (self.graph.run([tile])[0] for tile in tiles)
            return self.tokens_by_torch(tiles, device())

        return work() if self._portable else or_cpu(work)

    def tokens_by_torch(self, tiles: list[np.ndarray], where: str) -> np.ndarray:
        return self._torch_model(where).states(tiles, self.depths)

    @cached_property
    def _config(self) -> dict[str, Any]:
        return dinov2_config(self.folder)

    @property
    def depths(self) -> list[int]:
        return [max(1, round(share * self._config["num_hidden_layers"])) for share in DEPTHS]

    @cached_property
    def graph(self) -> "CheckedGraph":
        from rsel_backend.encoders.graphs.dinov2_graph import dinov2_states

        return dinov2_states(self.folder, TILE * self._config["patch_size"], self.depths)

    def _torch_model(self, where: str) -> "TorchModel":
        from rsel_backend.encoders.pretrained.torch_model import TorchModel

        if where not in self._torch_models:
            self._torch_models[where] = TorchModel(self.folder, where, "float32")
        return self._torch_models[where]


def grid_for(size: tuple[int, int], n_patches: float, patch_side: float) -> tuple[int, int]:
    """Columns and rows. A side that would only just need another tile shrinks instead."""
    scale = min((n_patches / size[0] / size[1]) ** 0.5, MOST_ENLARGED / patch_side)
    columns, rows = (max(TILE, min(round(scale * side), int(n_patches / TILE))) for side in size)
    return _snapped(columns), _snapped(rows)


def _snapped(n: int) -> int:
    over = (n - 1) % (TILE - 1)
    return n - over if over <= TILE // 4 else n


def _starts(n: int) -> list[int]:
    return np.linspace(0, n - TILE, -((1 - n) // (TILE - 1))).round().astype(int).tolist()
