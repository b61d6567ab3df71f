"""A SigLIP model, which embeds images, regions of images, and texts in one space."""

import json
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from math import isqrt
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image
from safetensors import safe_open

from rsel_backend.device import device, or_cpu
from rsel_backend.encoders.cache import OF_TEXTS
from rsel_backend.encoders.checkpoints.download import CONFIG, WEIGHTS, Pretrained, model_folder
from rsel_backend.encoders.checkpoints.siglip_config import (
    MOST_ENLARGEMENT,
    N_REGIONS,
    letterboxed,
    squashed,
    vision_config,
)
from rsel_backend.errors import InputError

if TYPE_CHECKING:
    from rsel_backend.encoders.graphs.graph_check import CheckedGraph, Run

TEXT_TOKENS = 64


class ImageTextEncoder(Pretrained):
    """All but tiny images are squashed to a square, as in the model's training. Each tower loads on first use."""

    _pooled = True  # If false, the image tower gives the tokens that its head would take.

    def __init__(self, name: str, *, portable: bool = False) -> None:
        super().__init__(name, portable=portable)
        self._on_cpu = portable or device() == "cpu"

    @property
    def key(self) -> str:
        return f"{self.model_key} enlarged {MOST_ENLARGEMENT}x at most"

    @property
    def model_key(self) -> str:
        return f"{self.version} {'int8' if self._on_cpu else 'float16'}"

    @property
    def text_key(self) -> str:
        return self.pinned + OF_TEXTS

    @cached_property
    def folder(self) -> Path:
        model_type = json.loads((model_folder(self.pinned, [CONFIG]) / CONFIG).read_bytes()).get("model_type")
        if model_type != "siglip":
            raise InputError(f"it is a {model_type}, and only a SigLIP of fixed resolution will do.")
        return model_folder(self.pinned, (*WEIGHTS, "tokenizer.json"))

    @cached_property
    def side(self) -> int:
        return vision_config(self.folder)["image_size"]

    @cached_property
    def sharpness(self) -> float:
        """The factor that turns a cosine into a logit."""
        with safe_open(self.folder / "model.safetensors", "np") as weights:
            return float(np.exp(weights.get_tensor("logit_scale").item()))

    def prepare(self, image: Image.Image) -> np.ndarray:
        return letterboxed(image, self.side)

    def encode(self, prepared: Sequence[np.ndarray]) -> np.ndarray:
        if self._on_cpu:
            return self._graph.run(prepared)
        return or_cpu(lambda: _torch_tower(self.folder, device(), self._pooled)(prepared))

    def encode_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Load the text tower for this call alone. Its vocabulary is large, and is paged in only where it is read."""
        import torch

        from rsel_backend.encoders.checkpoints.torch_model import load_stock

        # The model was trained on lower case, and reads the last position, so the padding is part of the text.
        ids = torch.tensor([each.ids for each in self._tokenizer.encode_batch([text.lower() for text in texts])])
        tower = load_stock("SiglipTextModel", self.folder)
        with torch.inference_mode():
            return torch.cat([tower(input_ids=part).pooler_output for part in ids.split(16)]).float().numpy()

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        tokenizer.enable_truncation(TEXT_TOKENS)
        padding = tokenizer.token_to_id("</s>") or 0  # The first SigLIP pads with its end mark.
        tokenizer.enable_padding(length=TEXT_TOKENS, pad_id=0 if tokenizer.token_to_id("<eos>") else padding)
        return tokenizer

    @cached_property
    def _graph(self) -> "CheckedGraph":
        from rsel_backend.encoders.graphs.siglip_graph import siglip_tower

        return siglip_tower(self.folder, pooled=self._pooled)


class RegionEncoder(ImageTextEncoder):
    """Embeds the whole image and each of its regions, packed as `unpack_regions` reads them.

    A region is a cluster of similar patches, so a small thing that stands out gets one of its own. The model's own
    attention head pools each region, which costs next to nothing beside the layers below it.
    """

    _pooled = False

    @property
    def key(self) -> str:
        return f"{self.model_key} {N_REGIONS} regions"

    def prepare(self, image: Image.Image) -> np.ndarray:
        """Even a small image fills the square, so that each patch is a part of it."""
        return squashed(image, self.side)

    def encode(self, prepared: Sequence[np.ndarray]) -> np.ndarray:
        tokens = super().encode(prepared)
        return pack_regions(np.stack(list(map(self._pooled_groups, tokens, self._group(tokens) > 0))))

    def encode_boxes(self, prepared: Sequence[np.ndarray], rects: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Embed each image's rects, packed in the same way. One pass of the tower serves all of them."""
        tokens = super().encode(prepared)
        members = (patches_within(each, isqrt(tokens.shape[1])) for each in rects)
        return [pack_regions(each[None])[0] for each in map(self._pooled_groups, tokens, members)]

    def _pooled_groups(self, tokens: np.ndarray, members: np.ndarray) -> np.ndarray:
        groups = self._pool(tokens, members)
        return groups / np.maximum(np.linalg.norm(groups, axis=1, keepdims=True), 1e-12)

    @cached_property
    def _pool(self) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        from rsel_backend.encoders.graphs.siglip_graph import group_pooler

        return group_pooler(self.folder)

    @cached_property
    def _group(self) -> "Run":
        from rsel_backend.encoders.graphs.siglip_graph import patch_grouper

        return patch_grouper()


def patches_within(rects: np.ndarray, n_across: int) -> np.ndarray:
    """Return a (rects, patches) mask of the patches whose centres lie in each rect, or else of the nearest one."""
    centres, halves = (rects[:, :2] + rects[:, 2:]) / 2, np.maximum((rects[:, 2:] - rects[:, :2]) / 2, 0.501 / n_across)
    is_near = np.abs((np.arange(n_across) + 0.5) / n_across - centres[..., None]) <= halves[..., None]
    return (is_near[:, 1, :, None] & is_near[:, 0, None]).reshape(len(rects), -1)


def pack_regions(regions: np.ndarray) -> np.ndarray:
    """Round to half precision, and pack the numbers in pairs into the float32s that the cache holds."""
    return regions.astype("<f2").reshape(len(regions), -1).view("<f4")


def unpack_regions(packed: Sequence[np.ndarray]) -> np.ndarray:
    """Return (n, 1 + N_REGIONS, d), with the whole image first."""
    return np.stack(packed).view("<f2").reshape(len(packed), 1 + N_REGIONS, -1).astype(np.float32)


@lru_cache(maxsize=2)
def _torch_tower(folder: Path, where: str, pooled: bool) -> "Run":
    from rsel_backend.encoders.checkpoints.torch_model import TorchSiglip

    return TorchSiglip(folder, where, pooled=pooled)
