"""DINOv2 as an ONNX graph for CPUs, made from its published weights in under a second.

Its last layer computes the class token alone. Merging or dropping patches loses more accuracy than a smaller image
does at the same speed.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from rsel_backend.media.onnx_graph import Graph, Session
from rsel_backend.media.presets import IMAGENET_MEAN, IMAGENET_STD


def dinov2_session(folder: Path, side: int, n_left_out: int = 0) -> Session:
    """It gives (n, d) features; or, with the last layers left out, the (n, tokens, d) that those would take."""
    graph = Dinov2(folder)
    tokens = graph.layers(graph.embed("patches", side), range(graph.n_layers - n_left_out), class_token=not n_left_out)
    result = graph.op("Unsqueeze", tokens, [0]) if n_left_out else graph.norm(tokens, "layernorm")
    return Session(graph.finish(result, side, graph.patch_side), graph.patch_side, IMAGENET_MEAN, IMAGENET_STD)


def dinov2_layers(folder: Path, side: int, depths: Sequence[int]) -> Session:
    """It gives what `Dinov2.states` does."""
    graph = Dinov2(folder)
    whole = graph.finish(graph.states("patches", side, depths), side, graph.patch_side)
    return Session(whole, graph.patch_side, IMAGENET_MEAN, IMAGENET_STD)


class Dinov2(Graph):
    def __init__(self, folder: Path) -> None:
        self._config = config = json.loads((folder / "config.json").read_bytes())
        super().__init__(load_file(folder / "model.safetensors"), config["hidden_size"], config["num_attention_heads"])
        self.n_layers, self.patch_side = config["num_hidden_layers"], config["patch_size"]

    def layers(self, tokens: str, numbers: range, *, class_token: bool = False) -> str:
        """With `class_token`, the last computes only that."""
        for number in numbers:
            name = f"encoder.layer.{number}"
            tokens = self.feed_forward(
                self.attend(tokens, name, first_only=class_token and number == numbers[-1]), name
            )
        return tokens

    def states(self, patches: str, side: int, depths: Sequence[int]) -> str:
        """(tokens, depths * d): what comes out of so many layers, each normalised."""
        states = [self.embed(patches, side)]
        for number in range(max(depths)):
            states.append(self.layers(states[-1], range(number, number + 1)))
        return self.op("Concat", *(self.standardised(states[depth]) for depth in depths), axis=1)

    def standardised(self, tokens: str) -> str:
        return self.op("LayerNormalization", tokens, np.ones(self.width), epsilon=1e-6)

    def embed(self, patches: str, side: int) -> str:
        kernel = self.weights["embeddings.patch_embeddings.projection.weight"].reshape(self.width, -1)
        positions = self.weights["embeddings.position_embeddings"][0]
        grid = _resize(positions[1:], side // self.patch_side)
        projected = self.op("MatMul", patches, kernel.T)
        placed = self.op("Add", projected, grid + self.weights["embeddings.patch_embeddings.projection.bias"])
        return self.op("Concat", self.weights["embeddings.cls_token"][0] + positions[:1], placed, axis=0)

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
