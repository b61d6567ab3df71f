"""The ONNX graph of a model for classes or tags. Each image is run alone, so its batch cannot change its result."""

from collections.abc import Callable, Mapping

import numpy as np

from rsel_backend.encoders.graphs.onnx_graph import Output, Value, for_each, graph_input, op, serialise
from rsel_backend.model.classifier import Classifier, HeadType

# The model abstains if any one of its decisions is less likely than this to be right.
LEAST_PROBABILITY = 0.6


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
