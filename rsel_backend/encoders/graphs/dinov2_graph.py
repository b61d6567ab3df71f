"""DINOv2 as an ONNX graph for CPUs, made from its published weights in under a second.

Its last layer computes the class token alone. Merging or dropping patches loses more accuracy than a smaller image
does at the same speed.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors.numpy import load_file

from rsel_backend.encoders.graphs.graph_check import CheckedGraph, checked
from rsel_backend.encoders.graphs.onnx_graph import Graph, Session
from rsel_backend.encoders.presets import IMAGENET_MEAN, IMAGENET_STD
from rsel_backend.encoders.pretrained.dinov2_config import WITH_REGISTERS, dinov2_config, n_registers

if TYPE_CHECKING:
    from rsel_backend.encoders.pretrained.torch_model import TorchModel


def dinov2_features(folder: Path, side: int) -> CheckedGraph:
    """It gives the (n, d) class tokens."""

    def build(in_8_bits: bool) -> Session:
        graph = Dinov2(folder, in_8_bits)
        token = graph.layers(graph.embed("patches", side), range(graph.n_layers), class_token=True)
        return graph.session(graph.norm(token, "layernorm"), side)

    return checked(folder, side, build, lambda: _stock(folder))


def dinov2_tokens(folder: Path, side: int, depth: int) -> CheckedGraph:
    """It gives the (n, tokens, d) that come out of so many layers, registers included."""

    def build(in_8_bits: bool) -> Session:
        graph = Dinov2(folder, in_8_bits)
        return graph.session(graph.op("Unsqueeze", graph.layers(graph.embed("patches", side), range(depth)), [0]), side)

    return checked(folder, side, build, lambda: partial(_stock(folder).tokens, depth=depth))


def dinov2_states(folder: Path, side: int, depths: Sequence[int]) -> CheckedGraph:
    """It gives what `Dinov2.states` does, for each image."""

    def build(in_8_bits: bool) -> Session:
        graph = Dinov2(folder, in_8_bits)
        return graph.session(graph.op("Unsqueeze", graph.states("patches", side, depths), [0]), side)

    return checked(folder, side, build, lambda: partial(_stock(folder).states, depths=depths))


def _stock(folder: Path) -> "TorchModel":
    from rsel_backend.encoders.pretrained.torch_model import TorchModel

    return TorchModel(folder, "cpu", "float32")


class Dinov2(Graph):
    """Its tokens are the class token, any registers, and then the patches."""

    def __init__(self, folder: Path, in_8_bits: bool) -> None:
        self._config = config = dinov2_config(folder)
        # A classifier's checkpoint has the model's type before each name.
        weights = {
            name.removeprefix(f"{config['model_type']}."): each.astype(np.float32, copy=False)
            for name, each in load_file(folder / "model.safetensors").items()
        }
        super().__init__(weights, config["hidden_size"], config["num_attention_heads"], in_8_bits)
        self.n_layers, self.patch_side = config["num_hidden_layers"], config["patch_size"]
        self._n_registers = n_registers(config)

    def session(self, result: str, side: int) -> Session:
        return Session(self.finish(result, side, self.patch_side), self.patch_side, IMAGENET_MEAN, IMAGENET_STD)

    def layers(self, tokens: str, numbers: range, *, class_token: bool = False) -> str:
        """With `class_token`, the last computes only that."""
        for number in numbers:
            name = f"encoder.layer.{number}"
            tokens = self.feed_forward(
                self.attend(tokens, name, first_only=class_token and number == numbers[-1]), name
            )
        return tokens

    def states(self, patches: str, side: int, depths: Sequence[int]) -> str:
        """(1 + patches, depths * d): what comes out of so many layers, each normalised."""
        states = [self.embed(patches, side)]
        for number in range(max(depths)):
            states.append(self.layers(states[-1], range(number, number + 1)))
        return self.without_registers(self.op("Concat", *(self.standardised(states[each]) for each in depths), axis=1))

    def without_registers(self, tokens: str) -> str:
        if not self._n_registers:
            return tokens
        return self.op("Concat", self.rows(tokens, 0, 1), self.rows(tokens, 1 + self._n_registers, 2**31), axis=0)

    def standardised(self, tokens: str) -> str:
        return self.op("LayerNormalization", tokens, np.ones(self.width), epsilon=1e-6)

    def embed(self, patches: str, side: int) -> str:
        kernel = self.weights["embeddings.patch_embeddings.projection.weight"].reshape(self.width, -1)
        positions = self.weights["embeddings.position_embeddings"][0]
        grid = _resize(positions[1:], side // self.patch_side, antialias=self._config["model_type"] == WITH_REGISTERS)
        projected = self.op("MatMul", patches, kernel.T)
        placed = self.op("Add", projected, grid + self.weights["embeddings.patch_embeddings.projection.bias"])
        first = self.weights["embeddings.cls_token"][0] + positions[:1]
        if self._n_registers:  # which have no position
            first = np.vstack([first, self.weights["embeddings.register_tokens"][0]])
        return self.op("Concat", first, placed, axis=0)

    def attend(self, tokens: str, layer: str, *, first_only: bool) -> str:
        parts = [self.dense(f"{layer}.attention.attention.{part}") for part in ("query", "key", "value")]
        parts[0] = parts[0] * (self.width // self.n_heads) ** -0.5
        queries, keys, values = self.heads(self._norm_and_linear(tokens, f"{layer}.norm1", np.vstack(parts)))
        if first_only:
            queries, tokens = self.op("Slice", queries, [0], [1], [1]), self.rows(tokens, 0, 1)
        output = self.dense(f"{layer}.attention.output.dense") * self.weights[f"{layer}.layer_scale1.lambda1"][:, None]
        return self.op("Add", tokens, self.linear(self.mix(queries, keys, values), output))

    def feed_forward(self, tokens: str, layer: str) -> str:
        hidden = self._norm_and_linear(tokens, f"{layer}.norm2", self.dense(f"{layer}.mlp.fc1"))
        output = self.dense(f"{layer}.mlp.fc2") * self.weights[f"{layer}.layer_scale2.lambda1"][:, None]
        return self.op("Add", tokens, self.linear(self.op("Gelu", hidden, domain="com.microsoft"), output))

    def norm(self, tokens: str, name: str) -> str:
        gain, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return self.op("LayerNormalization", tokens, gain, bias, epsilon=self._config["layer_norm_eps"])

    def _norm_and_linear(self, tokens: str, norm: str, dense: np.ndarray) -> str:
        """A channel that counts for much would be rounded coarsely, so its scale is shared between both sides."""
        matrix, bias = self.after_norm(norm, dense)
        gain = np.sqrt(np.linalg.norm(matrix, axis=0) + 1e-12)
        normed = self.op("LayerNormalization", tokens, gain, epsilon=self._config["layer_norm_eps"])
        return self.linear(normed, np.column_stack([matrix / gain, bias]))


def _resize(positions: np.ndarray, n_across: int, *, antialias: bool) -> np.ndarray:
    """Resample a square grid of position vectors as torch's bicubic interpolation does."""

    def cubic(gaps: np.ndarray, a: float) -> np.ndarray:
        near, far = ((a + 2) * gaps - (a + 3)) * gaps**2 + 1, a * (((gaps - 5) * gaps + 8) * gaps - 4)
        return np.select([gaps <= 1, gaps < 2], [near, far])

    n_before = round(len(positions) ** 0.5)
    centres = (np.arange(n_across)[:, None] + 0.5) * n_before / n_across - 0.5
    if antialias:  # The kernel then widens as the grid shrinks, has another constant, and is cut off at the edges.
        blend = cubic(np.abs(np.arange(n_before) - centres) / max(n_before / n_across, 1), -0.5)
        blend /= blend.sum(axis=1, keepdims=True)
    else:
        taps = np.floor(centres) + np.arange(-1, 3)
        sources = np.eye(n_before)[np.clip(taps, 0, n_before - 1).astype(int)]
        blend = np.einsum("it,itj->ij", cubic(np.abs(taps - centres), -0.75), sources)
    grid = np.einsum("ia,jb,abd->ijd", blend, blend, positions.reshape(n_before, n_before, -1), optimize=True)
    return grid.reshape(n_across**2, -1).astype(np.float32)
