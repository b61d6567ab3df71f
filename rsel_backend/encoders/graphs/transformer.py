"""The parts that the graphs of DINOv2 and SigLIP share, with matrix products in 8 bits or in floats.

A graph takes one image at a time. Activations are quantised by their own range, so in a batch an image's features
would depend on the other images.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rsel_backend.encoders.graphs.onnx_graph import ORT_DOMAIN, Value, concat, op

# Weights get seven bits. With eight, sums saturate on x86 CPUs that lack VNNI.
WEIGHT_RANGE = 63


@dataclass
class Transformer:
    """Tokens have the shape (tokens, d). A dense layer is (outputs, inputs) weights with the bias as a last column."""

    weights: dict[str, np.ndarray]
    config: dict
    pixel_mean: Sequence[float]
    pixel_deviation: Sequence[float]
    in_8_bits: bool

    def __post_init__(self) -> None:
        self.width, self.n_heads = self.config["hidden_size"], self.config["num_attention_heads"]
        self.n_layers, self.patch_side = self.config["num_hidden_layers"], self.config["patch_size"]

    def patches(self, image: Value, n_rows: object, n_columns: object) -> Value:
        """Cut (1, height, width, 3) bytes into a row of normalised pixels for each patch. Each count has shape (1,)."""
        side = self.patch_side
        scaled = (image.astype(np.float32) / 255.0 - self.pixel_mean) / self.pixel_deviation
        grid = op("Reshape", scaled, concat(n_rows, [side], n_columns, [side], [3]))
        return grid.transpose(0, 2, 4, 1, 3).reshape(-1, 3 * side**2)

    def square_patches(self, image: Value, side: int) -> Value:
        """Like the stock model's convolution, this leaves out an edge that fills no whole patch."""
        n_across = side // self.patch_side
        covered = op("Slice", image, [0, 0], [n_across * self.patch_side] * 2, [1, 2])
        return self.patches(covered, [n_across], [n_across])

    def dense(self, name: str) -> np.ndarray:
        return np.column_stack([self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]])

    def joined_projections(self, query: str, key: str, value: str) -> np.ndarray:
        """Return one dense layer that makes the queries, already scaled, the keys and the values."""
        return np.vstack([self.dense(query) * (self.width // self.n_heads) ** -0.5, self.dense(key), self.dense(value)])

    def fold_norm(self, norm: str, dense: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the matrix and the bias of `dense`, with the gain and the bias of the norm before it folded in."""
        matrix = dense[:, :-1]
        return matrix * self.weights[f"{norm}.weight"], dense[:, -1] + matrix @ self.weights[f"{norm}.bias"]

    def norm(self, tokens: Value, name: str) -> Value:
        return self.layer_norm(tokens, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def layer_norm(self, tokens: Value, *gain_and_bias: np.ndarray) -> Value:
        return op("LayerNormalization", tokens, *gain_and_bias, epsilon=self.config["layer_norm_eps"])

    def linear(self, inputs: Value, dense: np.ndarray) -> Value:
        matrix, bias = dense[:, :-1].T, dense[:, -1]
        if not self.in_8_bits:
            return inputs @ matrix + bias
        steps = np.maximum(np.abs(matrix).max(axis=0), 1e-12) / WEIGHT_RANGE
        rounded = np.rint(matrix / steps).astype(np.int8)
        return op("DynamicQuantizeMatMul", inputs, rounded, steps, None, bias, domain=ORT_DOMAIN)

    def attention(self, projected: Value, *, first_only: bool = False) -> Value:
        """`projected` is the (tokens, 3 * d) result of `joined_projections`. With `first_only`, one token attends."""
        n = self.n_heads
        heads = projected.reshape(-1, 3 * n, self.width // n).transpose(1, 0, 2)
        queries, keys, values = heads[:n], heads[n : 2 * n], heads[2 * n :]
        scores = (queries[:, :1] if first_only else queries) @ keys.transpose(0, 2, 1)
        return (op("Softmax", scores) @ values).transpose(1, 0, 2).reshape(-1, self.width)
