"""The ONNX graph of a model for classes or tags. Each image is run alone, so its batch cannot change its result."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from safetensors.numpy import load

from rsel_backend.encoders.graphs.dinov2_graph import Dinov2
from rsel_backend.encoders.graphs.onnx_graph import Output, Value, concat, for_each, graph_input, op, serialise
from rsel_backend.encoders.graphs.resizing import resized
from rsel_backend.encoders.pretrained.frozen_layers import N_BEST_PATCHES, N_TUNED_LAYERS, SIDE
from rsel_backend.errors import RselError
from rsel_backend.model.classifier import FROZEN, PATCH_SCORES, TUNED, Classifier, HeadType

# The model abstains if any one of its decisions is less likely than this to be right.
LEAST_PROBABILITY = 0.6
# Later releases of transformers rename these weights as they load them.
_PUBLISHED_NAMES = {
    "q_proj": "attention.query",
    "k_proj": "attention.key",
    "v_proj": "attention.value",
    "o_proj": "output.dense",
}


class TunedDinov2(Dinov2):
    """The student's backbone. Its methods give each of an image's features by name, in the shape (1, d)."""

    def __init__(self, folder: Path, in_8_bits: bool, tuned: bytes) -> None:
        """`tuned` holds the weights of `TunedLayers`."""
        super().__init__(folder, in_8_bits)
        self._n_frozen = self.n_layers - N_TUNED_LAYERS
        self._tuned = {name: each.astype(np.float32) for name, each in load(tuned).items()}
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
        tokens = self.embed(self.square_patches(resized(image, [SIDE] * 2), SIDE), SIDE)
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


def student_graph(features_of: Callable[[Value], Mapping[str, Value]], head: HeadType, classifier: Classifier) -> bytes:
    """`features_of` takes (1, height, width, 3) bytes."""
    features = features_of(graph_input("one", np.uint8, ["height", "width", 3]).unsqueeze(0))
    terms = [probe.in_graph(features) for probe in classifier.probes]
    terms += [features[name] * weight for name, weight in classifier.score_weights.items()]
    n_classes, similarities = len(classifier.bias), classifier.similarity.in_graph(features)
    per_image = [
        Output(op("Sum", classifier.bias[None], *terms)[0], shape=[n_classes]),
        Output(op("ReduceMax", similarities, keepdims=0), shape=[]),
    ]
    logits, nearest = for_each(graph_input("image", np.uint8, ["n", "height", "width", 3]), per_image)
    novelty = op("Sigmoid", (classifier.least_similarity - nearest) * classifier.steepness)
    probabilities, chosen, sureness = head.decide(logits, classifier.threshold)
    is_unsure = op("ReduceMin", sureness, [1], keepdims=0) < LEAST_PROBABILITY
    outputs = {
        "probabilities": Output(probabilities, shape=["n", n_classes]),
        "chosen": Output(chosen, np.bool_, ["n", n_classes]),
        "confidence": Output(op("ReduceProd", sureness, [1], keepdims=0), shape=["n"]),
        "novelty": Output(novelty, shape=["n"]),
        "abstain": Output(op("Or", is_unsure, novelty > 0.5), np.bool_, ["n"]),
    }
    return serialise(outputs, n_classes=str(n_classes))
