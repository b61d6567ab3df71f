"""SigLIP's image tower as an ONNX graph for CPUs.

Quantising it as we do DINOv2 turns its features by 20 degrees, because a few channels and a few tokens are huge. So
each norm's channels are centred and scaled by how they vary on two sample photos, as in SmoothQuant (Xiao et al.,
2023), and each token is scaled by its own range before the second half of a feed-forward layer.

A smaller image, or merging or dropping tokens, would be faster, but loses accuracy where classes differ in detail.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors import safe_open
from sklearn.datasets import load_sample_images

from rsel_backend.encoders.checkpoints.siglip_config import GREY, MOST_ENLARGEMENT, N_REGIONS, squashed, vision_config
from rsel_backend.encoders.graphs.graph_check import CheckedGraph, Run, checked, session_for
from rsel_backend.encoders.graphs.onnx_graph import Value, concat, graph_input, op, unit_rows
from rsel_backend.encoders.graphs.resizing import resized
from rsel_backend.encoders.graphs.transformer import Transformer

N_KMEANS_PASSES = 5


class Siglip(Transformer):
    def __init__(self, folder: Path, in_8_bits: bool, only: str = "") -> None:
        """It loads the weights whose names start with `only`."""
        prefix = "vision_model."
        with safe_open(folder / "model.safetensors", "np") as file:
            names = [name for name in file.keys() if name.startswith(prefix + only)]  # noqa: SIM118  (it is no dict)
            weights = {name.removeprefix(prefix): file.get_tensor(name).astype("f4", copy=False) for name in names}
        super().__init__(weights, vision_config(folder), [0.5] * 3, [0.5] * 3, in_8_bits)
        self.side = self.config["image_size"]
        self._norm_inputs: dict[str, Value] = {}  # by the norm's name, for the graph that was built last
        self._sampled: dict[str, np.ndarray] = {}  # their normalised values on the sample photos
        if in_8_bits:
            self.tokens(graph_input("image", np.uint8))
            stacked = concat(*(each.unsqueeze(1) for each in self._norm_inputs.values()), axis=1)
            samples = [squashed(Image.fromarray(each), self.side) for each in load_sample_images().images]
            normed = session_for(self.layer_norm(stacked, np.ones(self.width)))(samples)
            self._sampled = {name: normed[:, place] for place, name in enumerate(self._norm_inputs)}

    def tokens(self, image: Value) -> Value:
        """From (1, side, side, 3) bytes to the (tokens, d) that the attention head takes."""
        kernel = self.weights["embeddings.patch_embedding.weight"].reshape(self.width, -1)
        places = self.weights["embeddings.position_embedding.weight"] + self.weights["embeddings.patch_embedding.bias"]
        tokens = self.square_patches(image, self.side) @ kernel.T + places
        for number in range(self.n_layers):
            tokens = self._layer(tokens, f"encoder.layers.{number}")
        return self.norm(tokens, "post_layernorm")

    def pool(self, tokens: Value, members: Value | None = None) -> Value:
        """Apply the attention head to all tokens, giving (1, d), or to each group in `members`, giving (groups, d).

        The head has one fixed query, so keys and values need not be made for each token.
        """

        def float_linear(inputs: Value, name: str) -> Value:
            return op("Gemm", inputs, self.weights[f"head.{name}.weight"], self.weights[f"head.{name}.bias"], transB=1)

        matrices = self.weights["head.attention.in_proj_weight"].reshape(3, self.n_heads, -1, self.width)
        biases = self.weights["head.attention.in_proj_bias"].reshape(3, self.n_heads, -1)
        query = (matrices[0] @ self.weights["head.probe"][0, 0] + biases[0]) * (self.width // self.n_heads) ** -0.5
        scores = (tokens @ np.einsum("hk,hkd->dh", query, matrices[1])).transpose(1, 0)
        if members is not None:
            scores = scores.unsqueeze(1) + (members - 1.0) * 1e4
        means = (op("Softmax", scores) @ tokens).reshape(self.n_heads, -1, self.width)
        values = (means @ matrices[2].transpose(0, 2, 1)).transpose(1, 0, 2).reshape(-1, self.width)
        pooled = float_linear(values + biases[2].ravel(), "attention.out_proj")
        return pooled + float_linear(_gelu(float_linear(self.norm(pooled, "head.layernorm"), "mlp.fc1")), "mlp.fc2")

    def _layer(self, tokens: Value, name: str) -> Value:
        joined = self.joined_projections(*(f"{name}.self_attn.{part}_proj" for part in "qkv"))
        attended = self.attention(self._norm_and_linear(tokens, f"{name}.layer_norm1", joined))
        tokens = tokens + self.linear(attended, self.dense(f"{name}.self_attn.out_proj"))
        hidden = _gelu(self._norm_and_linear(tokens, f"{name}.layer_norm2", self.dense(f"{name}.mlp.fc1")))
        scale = op("Max", op("ReduceMax", hidden, [1]), 0.2)  # A GELU is never below -0.17.
        output = self.dense(f"{name}.mlp.fc2")
        bias, output[:, -1] = output[:, -1].copy(), 0
        return tokens + (self.linear(hidden / scale, output) * scale + bias)

    def _norm_and_linear(self, tokens: Value, norm: str, dense: np.ndarray) -> Value:
        self._norm_inputs[norm] = tokens
        matrix, bias = self.fold_norm(norm, dense)
        lengths = np.maximum(np.linalg.norm(matrix, axis=0), 1e-6)
        centre, spread = np.zeros_like(lengths), 1 / lengths
        if norm in self._sampled:
            centre, spread = self._sampled[norm].mean(axis=0), np.maximum(self._sampled[norm].std(axis=0), 1e-6)
        scale = np.sqrt(spread / lengths)
        normed = self.layer_norm(tokens, 1 / scale, -centre / scale)
        return self.linear(normed, np.column_stack([matrix * scale, bias + matrix @ centre]))


def siglip_tower(folder: Path, *, pooled: bool = True) -> CheckedGraph:
    """The graph gives (n, d) features if they are `pooled`, or else the (n, tokens, d) that the head would take."""

    def build(image: Value, in_8_bits: bool) -> Value:
        model = Siglip(folder, in_8_bits)
        return model.pool(model.tokens(image)) if pooled else model.tokens(image).unsqueeze(0)

    def load_stock() -> Run:
        from rsel_backend.encoders.checkpoints.torch_model import TorchSiglip

        return TorchSiglip(folder, "cpu", pooled=pooled)

    return checked(folder, vision_config(folder)["image_size"], build, load_stock)


def siglip_features(folder: Path, image: Value, *, by_region: bool = False) -> Value:
    """For an exported model: from (1, height, width, 3) bytes to (1, d), or `by_region` to (1 + N_REGIONS, d)."""
    model = Siglip(folder, siglip_tower(folder, pooled=not by_region).exports_in_8_bits())
    if not by_region:
        return model.pool(model.tokens(_letterboxed(image, model.side)))
    tokens = model.tokens(resized(image, [model.side] * 2, cubic=False))
    return unit_rows(model.pool(tokens, group_patches(tokens)))


def _letterboxed(image: Value, side: int) -> Value:
    sides = op("Min", op("Shape", image)[1:3] * MOST_ENLARGEMENT, side)
    before = (side - sides) / 2
    pads = concat([0], before, [0, 0], side - sides - before, [0])
    is_small = op("ReduceMin", sides.astype(np.float32)) < float(side)
    inner = resized(image, sides, cubic=is_small).astype(np.float32)
    return op("Pad", inner, pads, float(GREY)).reshape(1, side, side, 3)


def group_pooler(folder: Path) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """Return a function from an image's (tokens, d) and a (groups, tokens) mask to the groups' (groups, d) features."""
    config = vision_config(folder)
    if config["hidden_act"] != "gelu_pytorch_tanh":  # Our head has no other activation.
        from rsel_backend.encoders.checkpoints.torch_model import TorchSiglip

        return TorchSiglip(folder, "cpu", pooled=False).pool
    both, width = graph_input("tokens")[0], config["hidden_size"]
    run = session_for(Siglip(folder, False, only="head.").pool(both[:, :width], both[:, width:].transpose(1, 0)))
    return lambda tokens, members: run([np.hstack([tokens, members.T], dtype=np.float32)])


def patch_grouper() -> Run:
    """Return `group_patches` as a function of the tower's (n, tokens, d)."""
    return session_for(group_patches(graph_input("tokens")[0]).unsqueeze(0))


def group_patches(tokens: Value) -> Value:
    """Cluster the patches by spherical k-means, from seeds that lie far apart.

    Returns (1 + N_REGIONS, patches), with a one where a patch is in a group. The first group is the whole image.
    """
    points = unit_rows(tokens - op("ReduceMean", tokens, [0]))
    similarity = points @ points.transpose(1, 0)
    seeds = [op("ArgMax", op("ReduceMean", similarity, [0]), axis=1, keepdims=0)]
    nearest = similarity[seeds[0]]
    while len(seeds) < N_REGIONS:
        seeds.append(op("ArgMin", nearest, axis=1, keepdims=0))
        nearest = op("Max", nearest, similarity[seeds[-1]])
    members = op("EyeLike", similarity)[concat(*seeds)]
    for _ in range(N_KMEANS_PASSES):
        products = members @ similarity
        lengths = op("Sqrt", op("Max", op("ReduceSum", products * members, [1]), 1e-12))
        winners = op("ArgMax", products / lengths, axis=0)
        members = op("Equal", winners, np.arange(N_REGIONS)[:, None]).astype(np.float32)
    members = op("Max", members, 1.0 - op("ReduceMax", members, [1]))  # An empty group takes every patch.
    return op("Pad", members, [1, 0, 0, 0], 1.0)


def _gelu(values: Value) -> Value:
    return op("Gelu", values, approximate="tanh")
