"""DINOv2 as an ONNX graph for CPUs, made from its published weights in under a second.

Its matrix products are in 8 bits, and its last layer computes the class token alone. It takes one image, because
activations are scaled by their own range, and an image's features must not depend on the rest of its batch.
Merging or dropping patches loses more accuracy than a smaller image does at the same speed.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

# Seven bits: with eight, sums saturate on x86 CPUs that lack VNNI.
WEIGHT_RANGE = 63


def build_graph(config: Mapping[str, Any], weights: Mapping[str, np.ndarray], side: int) -> bytes:
    """Maps `patches`, as `cut_patches` gives them, to (1, d) `features`."""
    graph = _Graph(config, weights)
    n_patches, patch_size = (side // config["patch_size"]) ** 2, 3 * config["patch_size"] ** 2
    tokens = graph.embed("patches", side)
    for layer in range(config["num_hidden_layers"]):
        name = f"encoder.layer.{layer}"
        tokens = graph.attend(tokens, name, first_only=layer == config["num_hidden_layers"] - 1)
        tokens = graph.feed_forward(tokens, name)
    graph.nodes.append(helper.make_node("Identity", [graph.norm(tokens, "layernorm")], ["features"]))
    whole = helper.make_graph(
        graph.nodes,
        "dinov2",
        [helper.make_tensor_value_info("patches", TensorProto.FLOAT, (n_patches, patch_size))],
        [helper.make_tensor_value_info("features", TensorProto.FLOAT, (1, config["hidden_size"]))],
        graph.constants,
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(whole, opset_imports=opsets, ir_version=9).SerializeToString()


def cut_patches(pixels: np.ndarray, patch_side: int) -> np.ndarray:
    """From (side, side, 3) to a row for each patch, in the order of the weights: channel, row, column."""
    grid = pixels.reshape(-1, patch_side, len(pixels) // patch_side, patch_side, 3)
    return grid.transpose(0, 2, 4, 1, 3).reshape(-1, 3 * patch_side**2)


class _Graph:
    """Methods add nodes and return the names of their results. Tokens have the shape (tokens, d)."""

    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, np.ndarray]) -> None:
        self._config, self._weights = config, weights
        self._width, self._n_heads = config["hidden_size"], config["num_attention_heads"]
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, value: object) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def embed(self, patches: str, side: int) -> str:
        kernel = self._weights["embeddings.patch_embeddings.projection.weight"].reshape(self._width, -1)
        positions = self._weights["embeddings.position_embeddings"][0]
        grid = _resize(positions[1:], side // self._config["patch_size"])
        projected = self._op("MatMul", patches, kernel.T)
        placed = self._op("Add", projected, grid + self._weights["embeddings.patch_embeddings.projection.bias"])
        return self._op("Concat", self._weights["embeddings.cls_token"][0] + positions[:1], placed, axis=0)

    def attend(self, tokens: str, layer: str, *, first_only: bool) -> str:
        head_width = self._width // self._n_heads
        parts = [self._dense(f"{layer}.attention.attention.{part}") for part in ("query", "key", "value")]
        parts[0] = parts[0] * head_width**-0.5
        joined = self._norm_and_linear(tokens, f"{layer}.norm1", np.vstack(parts))
        heads = self._op("Transpose", self._op("Reshape", joined, [-1, 3 * self._n_heads, head_width]), perm=(1, 0, 2))
        queries, keys, values = (
            self._rows(heads, part * self._n_heads, (part + 1) * self._n_heads) for part in range(3)
        )
        if first_only:
            queries, tokens = self._op("Slice", queries, [0], [1], [1]), self._rows(tokens, 0, 1)
        attention = self._op("Softmax", self._op("MatMul", queries, self._op("Transpose", keys, perm=(0, 2, 1))))
        mixed = self._op("Transpose", self._op("MatMul", attention, values), perm=(1, 0, 2))
        output = (
            self._dense(f"{layer}.attention.output.dense") * self._weights[f"{layer}.layer_scale1.lambda1"][:, None]
        )
        return self._op("Add", tokens, self._linear(self._op("Reshape", mixed, [-1, self._width]), output))

    def feed_forward(self, tokens: str, layer: str) -> str:
        hidden = self._norm_and_linear(tokens, f"{layer}.norm2", self._dense(f"{layer}.mlp.fc1"))
        output = self._dense(f"{layer}.mlp.fc2") * self._weights[f"{layer}.layer_scale2.lambda1"][:, None]
        return self._op("Add", tokens, self._linear(self._op("Gelu", hidden, domain="com.microsoft"), output))

    def norm(self, tokens: str, name: str) -> str:
        gain, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        return self._op("LayerNormalization", tokens, gain, bias, epsilon=self._config["layer_norm_eps"])

    def _dense(self, name: str) -> np.ndarray:
        """A layer's (outputs, inputs) weights, with its bias as one more column."""
        return np.column_stack([self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]])

    def _norm_and_linear(self, tokens: str, norm: str, dense: np.ndarray) -> str:
        """A channel that counts for much would be rounded coarsely, so its scale is shared between both sides."""
        matrix = dense[:, :-1] * self._weights[f"{norm}.weight"]
        bias = dense[:, -1] + dense[:, :-1] @ self._weights[f"{norm}.bias"]
        gain = np.sqrt(np.linalg.norm(matrix, axis=0) + 1e-12)
        normed = self._op("LayerNormalization", tokens, gain, epsilon=self._config["layer_norm_eps"])
        return self._linear(normed, np.column_stack([matrix / gain, bias]))

    def _linear(self, inputs: str, dense: np.ndarray) -> str:
        matrix, bias = dense[:, :-1].T, dense[:, -1]
        steps = np.maximum(np.abs(matrix).max(axis=0), 1e-12) / WEIGHT_RANGE
        rounded = np.rint(matrix / steps).astype(np.int8)
        return self._op("DynamicQuantizeMatMul", inputs, rounded, steps, "", bias, domain="com.microsoft")

    def _rows(self, values: str, start: int, stop: int) -> str:
        return self._op("Slice", values, [start], [stop], [0])

    def _op(self, operator: str, *inputs: object, **attributes: Any) -> str:
        """An input is a result's name, or a constant."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(operator, names, [f"result{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]


def _resize(positions: np.ndarray, n_across: int) -> np.ndarray:
    """Resample a square grid of position vectors as torch's bicubic interpolation does, which Pillow's does not."""
    n_before = round(len(positions) ** 0.5)
    centres = (np.arange(n_across) + 0.5) * n_before / n_across - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    gaps, a = np.abs(taps - centres[:, None]), -0.75
    cubic = np.where(gaps <= 1, ((a + 2) * gaps - (a + 3)) * gaps**2 + 1, a * (((gaps - 5) * gaps + 8) * gaps - 4))
    blend = np.einsum("it,itj->ij", cubic, np.eye(n_before)[np.clip(taps, 0, n_before - 1).astype(int)])
    grid = np.einsum("ia,jb,abd->ijd", blend, blend, positions.reshape(n_before, n_before, -1), optimize=True)
    return grid.reshape(n_across**2, -1).astype(np.float32)
