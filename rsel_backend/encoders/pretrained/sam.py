"""SAM 2, which outlines whatever a click or a box points at. Its encoder is slow, and its decoder is quick."""

import json
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from rsel_backend.device import device, or_cpu
from rsel_backend.encoders.checkpoints.download import CONFIG, Pretrained, model_folder
from rsel_backend.encoders.pretrained.patches import PatchMap
from rsel_backend.errors import InputError
from rsel_backend.media.decoding import decode_with_size

if TYPE_CHECKING:
    from rsel_backend.encoders.graphs.graph_check import Run
    from rsel_backend.encoders.pretrained.torch_sam import TorchSam

# What each point of a prompt is, in SAM's numbers. A box is given as two corners, which come first.
NEGATIVE, POSITIVE, TOP_LEFT, BOTTOM_RIGHT = range(4)
CELLS = 4  # logits along the side of a patch
# On each side of a box, the decoder sees as many patches as the box spans, and at least this many.
LEAST_CONTEXT = 4
_PATCHES_AT_ONCE = 1024  # Larger batches fall out of the processor's cache.
_OUTSIDE = -20.0  # the logit of a cell that the decoder did not see

Tokens = Sequence[tuple[float, float, int]]  # the x, y and role of each point of a prompt, in fractions of the image


class SamModel(Pretrained):
    """Several threads may use it at once. It is loaded when it is first run."""

    def __init__(self, name: str, sides: Sequence[int]) -> None:
        """An image is encoded as a square, at whichever of `sides` is nearest to its own longer side."""
        super().__init__(name)
        self.sides = sides
        self._lock, self._loaded = threading.Lock(), dict[str, "TorchSam"]()
        self._graph_lock, self._graphs = threading.Lock(), dict[int, "Run"]()

    @property
    def key(self) -> str:
        return f"{self.version} prompts {self.sides}"

    def load(self) -> None:
        or_cpu(self._stock)

    def encode(self, data: bytes) -> PatchMap:
        image, size = decode_with_size(data, max(self.sides))
        side = min(self.sides, key=lambda each: abs(each - max(size)))
        pixels = np.asarray(image.resize((side, side), Image.Resampling.BILINEAR, reducing_gap=3))
        return PatchMap.of(or_cpu(lambda: self._encoder(side)([pixels]))[0], size)

    def decode(self, patches: PatchMap, prompts: Sequence[Tokens]) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield each prompt's place, its (answers, cells, cells) logits, and the IoU that is expected of each answer.

        A lone click is ambiguous, and gets three answers. Any other prompt gets one. They come in no set order.
        """
        n, alike = len(patches.codes), defaultdict(list)
        for at, tokens in enumerate(prompts):
            corner, span = _window(tokens, n)
            alike[len(tokens), span].append((at, corner))
        for (_, span), group in alike.items():
            n_at_once = max(_PATCHES_AT_ONCE // span**2, 1)
            for start in range(0, len(group), n_at_once):
                places, corners = zip(*group[start : start + n_at_once], strict=True)
                logits, ious = self._run_decoder(
                    patches, np.array([prompts[at] for at in places]), np.array(corners), span
                )
                for at, (x, y), own, expected in zip(places, np.array(corners) * CELLS, logits, ious, strict=True):
                    whole = np.full((len(own), n * CELLS, n * CELLS), _OUTSIDE, np.float32)
                    whole[:, y : y + span * CELLS, x : x + span * CELLS] = own
                    yield at, whole, expected

    def _run_decoder(
        self, patches: PatchMap, tokens: np.ndarray, corners: np.ndarray, span: int
    ) -> tuple[np.ndarray, np.ndarray]:
        return or_cpu(lambda: self._stock().decode(patches, tokens, corners, span))

    def _encoder(self, side: int) -> "Run":
        stock = self._stock()
        if device() != "cpu":
            return stock.encode
        from rsel_backend.encoders.graphs.hiera_graph import checked_encoder

        with self._graph_lock:
            if side not in self._graphs:
                self._graphs[side] = checked_encoder(self.folder, side, stock.encode)
            return self._graphs[side]

    def _stock(self) -> "TorchSam":
        from rsel_backend.encoders.pretrained.torch_sam import TorchSam

        with self._lock:
            if (where := device()) not in self._loaded:
                config = json.loads((model_folder(self.pinned, [CONFIG]) / CONFIG).read_bytes())
                if config.get("model_type") not in ("sam2", "sam2_video"):
                    raise InputError(f"{self.name} is no SAM 2 or SAM 2.1: change RSEL_PROMPT_MODEL.")
                self._loaded = {where: TorchSam(self.folder, where)}
            return self._loaded[where]


def _window(tokens: Tokens, n: int) -> tuple[np.ndarray, int]:
    """The first column and row, and the side, of the square of patches that a prompt is decoded from.

    A box says how far its object reaches, so the patches around it are enough. A click needs the whole image.
    """
    if tokens[0][2] != TOP_LEFT:
        return np.zeros(2, int), n
    points = np.array(tokens)[:, :2].clip(0, 1) * n
    low, high = np.floor(points.min(axis=0)), np.ceil(points.max(axis=0))
    extent = int((high - low).max() + 1) // 2 * 2  # Even sides make fewer, larger batches.
    span = min(extent + 2 * max(extent, LEAST_CONTEXT), n)
    return ((low + high - span) // 2).clip(0, n - span).astype(int), span
