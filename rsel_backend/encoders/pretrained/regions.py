"""SigLIP's features of an image and of its regions, all in the space of its texts.

A region is a group of alike patches, so a small thing that stands out gets one of its own. The model's own attention
head pools each, which costs next to nothing beside the layers below.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from safetensors import safe_open

from rsel_backend.encoders.pretrained.image_text import ImageTextEncoder

N_REGIONS, N_PASSES = 20, 5
_ACTIVATION = "gelu_pytorch_tanh"  # the only one that `_AttentionPool` has


class RegionEncoder(ImageTextEncoder):
    """It gives (1 + N_REGIONS, d) for each image, the whole first: in half precision, as `unpack_regions` reads."""

    _pooled = False

    @property
    def key(self) -> str:
        return f"{super().key} {N_REGIONS} regions"

    def encode(self, prepared: Sequence[np.ndarray]) -> np.ndarray:
        found = np.stack([self._head(tokens, group_patches(tokens)) for tokens in super().encode(prepared)])
        found /= np.maximum(np.linalg.norm(found, axis=2, keepdims=True), 1e-12)
        return pack_regions(found)

    @cached_property
    def _head(self) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        from rsel_backend.encoders.graphs.siglip_graph import vision_config

        if vision_config(self.folder).get("hidden_act", _ACTIVATION) != _ACTIVATION:
            from rsel_backend.encoders.pretrained.torch_model import SiglipTower

            return SiglipTower(self.folder, "cpu", pooled=False).pool
        prefix = "vision_model.head."
        with safe_open(self.folder / "model.safetensors", "np") as file:
            names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118  (it is no dict)
            weights = {name.removeprefix(prefix): file.get_tensor(name).astype(np.float32) for name in names}
        return _AttentionPool(weights, vision_config(self.folder))


def pack_regions(regions: np.ndarray) -> np.ndarray:
    """Two numbers to a float32, which is what the cache holds."""
    return regions.astype("<f2").reshape(len(regions), -1).view("<f4")


def unpack_regions(packed: Sequence[np.ndarray]) -> np.ndarray:
    return np.stack(packed).view("<f2").reshape(len(packed), 1 + N_REGIONS, -1).astype(np.float32)


def group_patches(tokens: np.ndarray) -> np.ndarray:
    """(1 + N_REGIONS, patches): whether each is in the whole, and in each region. By k-means, from far-apart seeds."""
    points = tokens - tokens.mean(axis=0)
    points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-12)
    likeness = points @ points.T
    seeds = [int(likeness.mean(axis=1).argmax())]
    while len(seeds) < N_REGIONS:
        seeds.append(int(likeness[seeds].max(axis=0).argmin()))
    members = np.eye(len(tokens), dtype=bool)[seeds]
    for _ in range(N_PASSES):
        products = members @ likeness
        lengths = np.sqrt(np.maximum((products * members).sum(axis=1, keepdims=True), 1e-12))
        members = (products / lengths).argmax(axis=0) == np.arange(N_REGIONS)[:, None]
    whole = np.ones((1, len(tokens)), bool)
    return np.vstack([whole, members | ~members.any(axis=1, keepdims=True)])


class _AttentionPool:
    def __init__(self, weights: dict[str, np.ndarray], config: dict[str, Any]) -> None:
        self._weights, self._epsilon, width = weights, config["layer_norm_eps"], weights["probe"].shape[-1]
        matrices = weights["attention.in_proj_weight"].reshape(3, config["num_attention_heads"], -1, width)
        biases = weights["attention.in_proj_bias"].reshape(matrices.shape[:3])
        query = (matrices[0] @ weights["probe"][0, 0] + biases[0]) * matrices.shape[2] ** -0.5
        self._keys, self._values, self._bias = np.einsum("hk,hkd->hd", query, matrices[1]), matrices[2], biases[2]

    def __call__(self, tokens: np.ndarray, members: np.ndarray) -> np.ndarray:
        """(groups, d)"""
        scores = np.where(members, (self._keys @ tokens.T)[:, None], np.float32(-1e4))
        attention = np.exp(np.maximum(scores - scores.max(axis=2, keepdims=True), -40))
        seen = (attention / attention.sum(axis=2, keepdims=True)) @ tokens
        values = seen @ self._values.transpose(0, 2, 1) + self._bias[:, None]
        pooled = self._dense(values.transpose(1, 0, 2).reshape(len(members), -1), "attention.out_proj")
        normed = (pooled - pooled.mean(axis=1, keepdims=True)) / np.sqrt(
            pooled.var(axis=1, keepdims=True) + self._epsilon
        )
        hidden = self._dense(normed * self._weights["layernorm.weight"] + self._weights["layernorm.bias"], "mlp.fc1")
        return pooled + self._dense(
            hidden * (1 + np.tanh(0.7978846 * hidden * (1 + 0.044715 * hidden * hidden))) / 2, "mlp.fc2"
        )

    def _dense(self, inputs: np.ndarray, name: str) -> np.ndarray:
        return inputs @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]
