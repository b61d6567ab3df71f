"""A fine-tuned DINOv2 as an ONNX graph. It embeds the pool on a CPU, and is the backbone of an exported model."""

from pathlib import Path

import numpy as np
from safetensors.numpy import load

from rsel_backend.encoders.graphs.dinov2_graph import Dinov2
from rsel_backend.encoders.graphs.onnx_graph import Value, concat, op
from rsel_backend.encoders.graphs.resizing import resized
from rsel_backend.encoders.pretrained.frozen_layers import N_BEST_PATCHES, N_TUNED_LAYERS, SIDE, TAG_SHARPNESS
from rsel_backend.errors import RselError

FROZEN, TUNED, PATCH_SCORES = "frozen", "tuned", "patches"
# Later releases of transformers rename these weights as they load them.
_PUBLISHED_NAMES = {
    "q_proj": "attention.query",
    "k_proj": "attention.key",
    "v_proj": "attention.value",
    "o_proj": "output.dense",
}


class TunedDinov2(Dinov2):
    """`of_image` and `of_tokens` give each of an image's features by name, in the shape (1, d)."""

    def __init__(self, folder: Path, in_8_bits: bool, tuned: bytes, resolution: int = SIDE) -> None:
        """`tuned` holds the weights of `TunedLayers`, or is empty for the pretrained ones."""
        super().__init__(folder, in_8_bits)
        self.resolution, self._n_frozen = resolution, self.n_layers - N_TUNED_LAYERS
        self._tuned = {name: each.astype(np.float32) for name, each in load(tuned).items()} if tuned else {}
        for name, value in self._tuned.items():
            match name.split("."):
                case ["layers", number, *parts]:
                    within_layer = ".".join(_PUBLISHED_NAMES.get(each, each) for each in parts)
                    published = f"encoder.layer.{self._n_frozen + int(number)}.{within_layer}"
                case ["norm", part]:
                    published = f"layernorm.{part}"
                case _:
                    continue
            if published not in self.weights:
                raise RselError(f"this transformers calls a weight {name}, which we do not know: upgrade rsel-backend")
            self.weights[published] = value

    def of_image(self, image: Value) -> dict[str, Value]:
        side = self.resolution
        tokens = self.embed(self.square_patches(resized(image, [side] * 2), side), side)
        return self.of_tokens(self.layers(tokens, range(self._n_frozen)))

    def of_tokens(self, tokens: Value) -> dict[str, Value]:
        """The tokens are those of `FrozenLayers`."""

        def pooled(values: Value) -> Value:
            return concat(values[:1], op("ReduceMean", values[1:], [0]), axis=1)

        last = self.norm(self.without_registers(self.layers(tokens, range(self._n_frozen, self.n_layers))), "layernorm")
        features = {FROZEN: pooled(self.standardised(self.without_registers(tokens))), TUNED: pooled(last)}
        if (directions := self._tuned.get("directions")) is not None:  # This follows `TunedTagLayers.logits`.
            cosines = op("LpNormalization", last - self._tuned["centre"], axis=1) @ directions[:, :-1].T
            best = op("TopK", cosines, [N_BEST_PATCHES], n_results=2, axis=0)
            features[PATCH_SCORES] = op("ReduceMean", best, [0]) + directions[:, -1]
        return features

    def embedding(self, tokens: Value) -> Value:
        """Return what `TunedLayers` makes of the tokens of `FrozenLayers`: the class token, or each tag's score."""
        if "directions" in self._tuned:
            return op("Sigmoid", self.of_tokens(tokens)[PATCH_SCORES] * (TAG_SHARPNESS / 2))
        return self.norm(self.layers(tokens, range(self._n_frozen, self.n_layers), class_token=True), "layernorm")
