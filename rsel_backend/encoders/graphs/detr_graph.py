"""DETR on a ResNet (Carion et al., 2020) as an ONNX graph for CPUs.

Stock `transformers` needs timm and torchvision to read its checkpoint. The graph stays in floats, because its
convolutions were hardly faster in 8 bits on a CPU with AVX2.
"""

import json
from itertools import count, takewhile
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from rsel_backend.encoders.checkpoints.download import CONFIG
from rsel_backend.encoders.graphs.onnx_graph import Value, concat, op
from rsel_backend.encoders.presets import IMAGENET_MEAN, IMAGENET_STD

BACKBONE = "backbone.conv_encoder.model."
N_STAGES, EPSILON, LONGEST_WAVE = 4, 1e-5, 10_000


class Detr:
    """Tokens have the shape (tokens, d)."""

    def __init__(self, folder: Path) -> None:
        stored = load_file(folder / "model.safetensors")
        self._weights = {name.removeprefix("model.").removeprefix(BACKBONE): each for name, each in stored.items()}
        self._config = json.loads((folder / CONFIG).read_bytes())

    def queries(self, image: Value) -> Value:
        """From (1, height, width, 3) bytes to a row for each query: its centre, size and class probabilities."""
        scaled = (image.astype(np.float32) / 255.0 - IMAGENET_MEAN) / IMAGENET_STD
        projection = (self._weights[f"input_projection.{part}"] for part in ("weight", "bias"))
        planes = op("Conv", self._backbone(scaled.transpose(0, 3, 1, 2)), *projection)
        tokens, places = op("Flatten", planes, axis=2).transpose(1, 0), self._places(planes)
        for layer in (f"encoder.layers.{number}" for number in range(self._config["encoder_layers"])):
            tokens = self._attend(f"{layer}.self_attn", tokens, places, tokens, places)
            tokens = self._feed_forward(layer, tokens)
        anchors = op("Identity", self._weights["query_position_embeddings.weight"])
        found = anchors * 0.0
        for layer in (f"decoder.layers.{number}" for number in range(self._config["decoder_layers"])):
            found = self._attend(f"{layer}.self_attn", found, anchors, found, anchors)
            found = self._feed_forward(layer, self._attend(f"{layer}.encoder_attn", found, anchors, tokens, places))
        hidden = found = self._norm(found, "decoder.layernorm")
        for number in range(2):
            hidden = op("Relu", self._linear(hidden, f"bbox_predictor.layers.{number}"))
        boxes = op("Sigmoid", self._linear(hidden, "bbox_predictor.layers.2"))
        return concat(boxes, op("Softmax", self._linear(found, "class_labels_classifier")), axis=1)

    def _backbone(self, planes: Value) -> Value:
        planes = op("Relu", self._convolve(planes, "conv1", "bn1", stride=2))
        planes = op("MaxPool", planes, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for stage in range(1, N_STAGES + 1):
            blocks = (f"layer{stage}.{number}" for number in count())
            for block in takewhile(lambda name: f"{name}.conv1.weight" in self._weights, blocks):
                planes = self._bottleneck(planes, block, stride=2 if stage > 1 and block.endswith(".0") else 1)
        return planes

    def _bottleneck(self, planes: Value, name: str, stride: int) -> Value:
        inner = op("Relu", self._convolve(planes, f"{name}.conv1", f"{name}.bn1"))
        inner = op("Relu", self._convolve(inner, f"{name}.conv2", f"{name}.bn2", stride))
        if f"{name}.downsample.0.weight" in self._weights:
            planes = self._convolve(planes, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return op("Relu", self._convolve(inner, f"{name}.conv3", f"{name}.bn3") + planes)

    def _convolve(self, planes: Value, name: str, norm: str, stride: int = 1) -> Value:
        """The batch norm is folded into the kernel."""
        parts = "weight", "bias", "running_mean", "running_var"
        gain, bias, mean, variance = (self._weights[f"{norm}.{part}"] for part in parts)
        scale = gain / np.sqrt(variance + EPSILON)
        kernel = self._weights[f"{name}.weight"] * scale[:, None, None, None]
        return op("Conv", planes, kernel, bias - mean * scale, strides=[stride] * 2, pads=[kernel.shape[-1] // 2] * 4)

    def _places(self, planes: Value) -> Value:
        """Return the sines and cosines of each token's row, and then those of its column."""
        half, ones = self._config["d_model"] // 2, op("Expand", 1.0, op("Shape", planes)[2:])
        speeds = 2 * np.pi / LONGEST_WAVE ** (np.arange(half) // 2 * 2 / half)
        shares = (op("CumSum", ones, axis) / op("ReduceSum", ones, [axis]) for axis in (0, 1))
        waves = (op("Sin", each.reshape(-1, 1) * speeds + np.arange(half) % 2 * np.pi / 2) for each in shares)
        return concat(*waves, axis=1)

    def _attend(self, name: str, tokens: Value, places: Value, others: Value, other_places: Value) -> Value:
        width, n_heads = self._config["d_model"], self._config[f"{name.partition('.')[0]}_attention_heads"]
        queries, keys, values = (
            self._linear(each, f"{name}.{part}_proj").reshape(-1, n_heads, width // n_heads).transpose(1, 0, 2)
            for each, part in ((tokens + places, "q"), (others + other_places, "k"), (others, "v"))
        )
        weights = op("Softmax", queries @ keys.transpose(0, 2, 1) * (width // n_heads) ** -0.5)
        attended = self._linear((weights @ values).transpose(1, 0, 2).reshape(-1, width), f"{name}.out_proj")
        return self._norm(tokens + attended, f"{name}_layer_norm")

    def _feed_forward(self, layer: str, tokens: Value) -> Value:
        hidden = op("Relu", self._linear(tokens, f"{layer}.fc1"))
        return self._norm(tokens + self._linear(hidden, f"{layer}.fc2"), f"{layer}.final_layer_norm")

    def _linear(self, tokens: Value, name: str) -> Value:
        return op("Gemm", tokens, self._weights[f"{name}.weight"], self._weights[f"{name}.bias"], transB=1)

    def _norm(self, tokens: Value, name: str) -> Value:
        gain, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        return op("LayerNormalization", tokens, gain, bias, epsilon=EPSILON)
