"""DINOv2 as an ONNX graph for CPUs, made from its published weights in under a second.

To save time, its last layer computes the class token alone. We do not merge or drop patches, because that loses more
accuracy than a smaller image does at the same speed.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors.numpy import load_file

from rsel_backend.encoders.checkpoints.dinov2_config import WITH_REGISTERS, dinov2_config, n_registers
from rsel_backend.encoders.graphs.graph_check import CheckedGraph, Run, checked
from rsel_backend.encoders.graphs.onnx_graph import Value, concat, op
from rsel_backend.encoders.graphs.transformer import Transformer
from rsel_backend.encoders.presets import IMAGENET_MEAN, IMAGENET_STD

if TYPE_CHECKING:
    from rsel_backend.encoders.checkpoints.torch_model import TorchDinov2


class Dinov2(Transformer):
    """Its tokens are the class token, any registers, and then the patches."""

    def __init__(self, folder: Path, in_8_bits: bool) -> None:
        config = dinov2_config(folder)
        # A classifier's checkpoint has the model's type before each name.
        weights = {
            name.removeprefix(f"{config['model_type']}."): each.astype(np.float32, copy=False)
            for name, each in load_file(folder / "model.safetensors").items()
        }
        super().__init__(weights, config, IMAGENET_MEAN, IMAGENET_STD, in_8_bits)

    def embed(self, patches: Value, side: int) -> Value:
        """Return the first layer's input, for a square image of `side` pixels."""
        kernel = self.weights["embeddings.patch_embeddings.projection.weight"].reshape(self.width, -1)
        positions = self.weights["embeddings.position_embeddings"][0]
        grid = _resize(positions[1:], side // self.patch_side, antialias=self.config["model_type"] == WITH_REGISTERS)
        first = self.weights["embeddings.cls_token"][0] + positions[:1]
        if n_registers(self.config):  # Registers have no position.
            first = np.vstack([first, self.weights["embeddings.register_tokens"][0]])
        return concat(first, patches @ kernel.T + (grid + self.weights["embeddings.patch_embeddings.projection.bias"]))

    def layers(self, tokens: Value, numbers: Sequence[int], *, class_token: bool = False) -> Value:
        """With `class_token`, the last of the layers computes only that token."""
        for number in numbers:
            tokens = self._layer(tokens, f"encoder.layer.{number}", first_only=class_token and number == numbers[-1])
        return tokens

    def class_token(self, tokens: Value) -> Value:
        return self.norm(self.layers(tokens, range(self.n_layers), class_token=True), "layernorm")

    def states(self, tokens: Value, depths: Sequence[int]) -> Value:
        """Return (1 + patches, depths * d): the tokens after each of `depths` layers, normalised and side by side."""
        states = [tokens]
        for number in range(max(depths)):
            states.append(self.layers(states[-1], [number]))
        return self.without_registers(concat(*(self.standardised(states[depth]) for depth in depths), axis=1))

    def without_registers(self, tokens: Value) -> Value:
        n = n_registers(self.config)
        return concat(tokens[:1], tokens[1 + n :]) if n else tokens

    def standardised(self, tokens: Value) -> Value:
        return op("LayerNormalization", tokens, np.ones(self.width), epsilon=1e-6)

    def _layer(self, tokens: Value, name: str, *, first_only: bool) -> Value:
        def add_branch(residual: Value, branch: Value, dense: str, scale: str) -> Value:
            scaled = self.dense(f"{name}.{dense}") * self.weights[f"{name}.{scale}.lambda1"][:, None]
            return residual + self.linear(branch, scaled)

        joined = self.joined_projections(*(f"{name}.attention.attention.{part}" for part in ("query", "key", "value")))
        attended = self.attention(self._norm_and_linear(tokens, f"{name}.norm1", joined), first_only=first_only)
        tokens = add_branch(tokens[:1] if first_only else tokens, attended, "attention.output.dense", "layer_scale1")
        hidden = self._norm_and_linear(tokens, f"{name}.norm2", self.dense(f"{name}.mlp.fc1"))
        return add_branch(tokens, op("Gelu", hidden), "mlp.fc2", "layer_scale2")

    def _norm_and_linear(self, tokens: Value, norm: str, dense: np.ndarray) -> Value:
        """A channel with large weights would be rounded coarsely, so the activations take half of its scale."""
        matrix, bias = self.fold_norm(norm, dense)
        gain = np.sqrt(np.linalg.norm(matrix, axis=0) + 1e-12)
        return self.linear(self.layer_norm(tokens, gain), np.column_stack([matrix / gain, bias]))


def dinov2_features(folder: Path, side: int) -> CheckedGraph:
    """The graph gives the (n, d) class tokens."""
    return checked_dinov2(folder, side, Dinov2.class_token, lambda stock: stock)


def checked_dinov2(
    folder: Path, side: int, ours: Callable[[Dinov2, Value], Value], theirs: Callable[["TorchDinov2"], Run]
) -> CheckedGraph:
    """`ours` takes one image's embedded tokens to its result. `theirs` gives the stock model's way to that result."""

    def build(image: Value, in_8_bits: bool) -> Value:
        model = Dinov2(folder, in_8_bits)
        return ours(model, model.embed(model.square_patches(image, side), side))

    return checked(folder, side, build, lambda: theirs(_stock(folder)))


def _stock(folder: Path) -> "TorchDinov2":
    from rsel_backend.encoders.checkpoints.torch_model import TorchDinov2

    return TorchDinov2(folder, "cpu", "float32")


def _resize(positions: np.ndarray, n_across: int, *, antialias: bool) -> np.ndarray:
    """Resample a square grid of position vectors as torch's bicubic interpolation does."""

    def cubic(gaps: np.ndarray, a: float) -> np.ndarray:
        near, far = ((a + 2) * gaps - (a + 3)) * gaps**2 + 1, a * (((gaps - 5) * gaps + 8) * gaps - 4)
        return np.select([gaps <= 1, gaps < 2], [near, far])

    n_before = round(len(positions) ** 0.5)
    centres = (np.arange(n_across)[:, None] + 0.5) * n_before / n_across - 0.5
    if antialias:  # The kernel then widens as the grid shrinks, has another constant, and is cut off at the edges.
        weights = cubic(np.abs(np.arange(n_before) - centres) / max(n_before / n_across, 1), -0.5)
        weights /= weights.sum(axis=1, keepdims=True)
    else:
        taps = np.floor(centres) + np.arange(-1, 3)
        sources = np.eye(n_before)[np.clip(taps, 0, n_before - 1).astype(int)]
        weights = np.einsum("it,itj->ij", cubic(np.abs(taps - centres), -0.75), sources)
    grid = np.einsum("ia,jb,abd->ijd", weights, weights, positions.reshape(n_before, n_before, -1), optimize=True)
    return grid.reshape(n_across**2, -1).astype(np.float32)
