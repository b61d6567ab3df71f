"""SigLIP's image tower as an ONNX graph for CPUs.

Rounding it as we do DINOv2 turns its features by 20 degrees, because a few channels and a few tokens are huge. So each
norm's channels are centred and scaled by how they vary on two sample photos, as in SmoothQuant (Xiao et al., 2023),
and each token is scaled by its own range before the second half of a feed-forward layer.

A smaller image, or merging alike tokens, would be faster still, but costs points where classes differ in fine detail.
"""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from safetensors import safe_open
from sklearn.datasets import load_sample_images

from rsel_backend.encoders.graphs.graph_check import CheckedGraph, Run, checked
from rsel_backend.encoders.graphs.onnx_graph import Graph, Nodes, Session, cut, resized

# A config leaves out what is as in the base model.
_BASE = {
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "image_size": 224,
    "patch_size": 16,
    "layer_norm_eps": 1e-6,
}
_HALF = (0.5, 0.5, 0.5)
# From (tokens, d) to (groups, tokens), with a one where a token is in a group.
Grouping = Callable[[Nodes, str], str]


def vision_config(folder: Path) -> dict[str, Any]:
    return _BASE | json.loads((folder / "config.json").read_bytes()).get("vision_config", {})


def squashed(image: Image.Image, side: int) -> np.ndarray:
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR, reducing_gap=3))


def siglip_tower(folder: Path, *, pooled: bool = True) -> CheckedGraph:
    """It gives (n, d) features; or, unless they are `pooled`, the (n, tokens, d) that the head would take."""

    def build(in_8_bits: bool) -> Session:
        graph = _siglip(folder, in_8_bits)
        tokens = graph.layers("patches")
        return graph.session(graph.pool(tokens) if pooled else graph.unpooled(tokens))

    def load_stock() -> Run:
        from rsel_backend.encoders.pretrained.torch_model import SiglipTower

        return SiglipTower(folder, "cpu", pooled=pooled)

    return checked(folder, vision_config(folder)["image_size"], build, load_stock)


def siglip_features(folder: Path, host: Nodes, image: str, grouping: Grouping | None = None) -> str:
    """From (1, height, width, 3) bytes to (1, d), or to (groups, d), within another graph."""
    graph = _siglip(folder, siglip_tower(folder, pooled=grouping is None).exports_in_8_bits()).within(host)
    planes = resized(host, image, [graph.side] * 2, cubic=False)
    n_across = graph.side // graph.patch_side  # 384 pixels hold 27 patches of 14, and the rest is left out
    planes = host.op("Slice", planes, [0, 0], [n_across * graph.patch_side] * 2, [2, 3])
    patches = cut(host, planes, [n_across] * 2, graph.patch_side, _HALF, _HALF)
    return graph.pool(graph.layers(patches), grouping)


def _siglip(folder: Path, in_8_bits: bool) -> "_Siglip":
    config, prefix = vision_config(folder), "vision_model."
    with safe_open(folder / "model.safetensors", "np") as file:
        names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118  (it is no dict)
        weights = {name.removeprefix(prefix): file.get_tensor(name).astype(np.float32, copy=False) for name in names}
    first = _Siglip(config, weights, in_8_bits, None)
    if not in_8_bits:
        return first
    first.layers("patches")
    samples = [squashed(Image.fromarray(each), first.side) for each in load_sample_images().images]
    return _Siglip(config, weights, in_8_bits, first.session(first.all_normed())(samples))


class _Siglip(Graph):
    def __init__(
        self, config: Mapping[str, Any], weights: Mapping[str, np.ndarray], in_8_bits: bool, normed: np.ndarray | None
    ) -> None:
        """`normed` is (tokens, norms, d): what a first graph, made without it, saw of the sample photos."""
        super().__init__(weights, len(weights["post_layernorm.weight"]), config["num_attention_heads"], in_8_bits)
        self._epsilon, self._normed = config["layer_norm_eps"], normed
        self.side, self.patch_side = config["image_size"], config["patch_size"]
        self._n_layers = config["num_hidden_layers"]
        self._norm_inputs: list[str] = []

    def session(self, result: str) -> Session:
        return Session(self.finish(result, self.side, self.patch_side), self.patch_side, _HALF, _HALF)

    def layers(self, patches: str) -> str:
        tokens = self.embed(patches)
        for layer in range(self._n_layers):
            tokens = self.layer(tokens, f"encoder.layers.{layer}")
        return tokens

    def embed(self, patches: str) -> str:
        kernel = self.weights["embeddings.patch_embedding.weight"].reshape(self.width, -1)
        places = self.weights["embeddings.position_embedding.weight"] + self.weights["embeddings.patch_embedding.bias"]
        return self.op("Add", self.op("MatMul", patches, kernel.T), places)

    def layer(self, tokens: str, name: str) -> str:
        parts = [self.dense(f"{name}.self_attn.{part}_proj") for part in "qkv"]
        parts[0] = parts[0] * (self.width // self.n_heads) ** -0.5
        joined = self._norm_and_linear(tokens, f"{name}.layer_norm1", np.vstack(parts))
        mixed = self.mix(*self.heads(joined))
        tokens = self.op("Add", tokens, self.linear(mixed, self.dense(f"{name}.self_attn.out_proj")))
        hidden = self._gelu(self._norm_and_linear(tokens, f"{name}.layer_norm2", self.dense(f"{name}.mlp.fc1")))
        scale = self.op("Max", self.op("ReduceMax", hidden, [1]), 0.2)  # a GELU is never below -0.17
        output = self.dense(f"{name}.mlp.fc2")
        bias, output[:, -1] = output[:, -1].copy(), 0
        scaled = self.op("Mul", self.linear(self.op("Div", hidden, scale), output), scale)
        return self.op("Add", tokens, self.op("Add", scaled, bias))

    def pool(self, tokens: str, grouping: Grouping | None = None) -> str:
        """The attention head. It has one fixed query, so keys and values need not be made for each token."""
        weights, width, n_heads = self.weights, self.width, self.n_heads
        tokens = self._norm(tokens, "post_layernorm")
        matrices = weights["head.attention.in_proj_weight"].reshape(3, n_heads, -1, width)
        biases = weights["head.attention.in_proj_bias"].reshape(3, n_heads, -1)
        query = (matrices[0] @ weights["head.probe"][0, 0] + biases[0]) * (width // n_heads) ** -0.5
        scores = self.op("Transpose", self.op("MatMul", tokens, np.einsum("hk,hkd->dh", query, matrices[1])))
        if grouping:
            barred = self.op("Mul", self.op("Sub", grouping(self, tokens), 1.0), 1e4)
            scores = self.op("Add", self.op("Unsqueeze", scores, [1]), barred)
        seen = self.op("Reshape", self.op("MatMul", self.op("Softmax", scores), tokens), [n_heads, -1, width])
        by_head = self.op("MatMul", seen, matrices[2].transpose(0, 2, 1))
        values = self.op("Reshape", self.op("Transpose", by_head, perm=(1, 0, 2)), [-1, width])
        pooled = self._exact(self.op("Add", values, biases[2].ravel()), "head.attention.out_proj")
        hidden = self._gelu(self._exact(self._norm(pooled, "head.layernorm"), "head.mlp.fc1"))
        return self.op("Add", pooled, self._exact(hidden, "head.mlp.fc2"))

    def unpooled(self, tokens: str) -> str:
        return self.op("Unsqueeze", self._norm(tokens, "post_layernorm"), [0])

    def all_normed(self) -> str:
        stacked = self.op("Concat", *(self.op("Unsqueeze", each, [1]) for each in self._norm_inputs), axis=1)
        return self.op("LayerNormalization", stacked, np.ones(self.width), epsilon=self._epsilon)

    def _norm_and_linear(self, tokens: str, norm: str, dense: np.ndarray) -> str:
        matrix, bias = self.after_norm(norm, dense)
        lengths = np.maximum(np.linalg.norm(matrix, axis=0), 1e-6)
        centre, spread = np.zeros_like(lengths), 1 / lengths
        if self._normed is not None:
            seen = self._normed[:, len(self._norm_inputs)]
            centre, spread = seen.mean(axis=0), np.maximum(seen.std(axis=0), 1e-6)
        self._norm_inputs.append(tokens)
        scale = np.sqrt(spread / lengths)
        normed = self.op("LayerNormalization", tokens, 1 / scale, -centre / scale, epsilon=self._epsilon)
        return self.linear(normed, np.column_stack([matrix * scale, bias + matrix @ centre]))

    def _norm(self, tokens: str, name: str) -> str:
        gain, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return self.op("LayerNormalization", tokens, gain, bias, epsilon=self._epsilon)

    def _exact(self, inputs: str, name: str) -> str:
        return self.op("Gemm", inputs, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"], transB=1)

    def _gelu(self, values: str) -> str:
        return self.op("FastGelu", values, domain="com.microsoft")
