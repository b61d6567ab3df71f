"""The ONNX graph of a model for classes or tags. Each image is run alone, so its batch cannot change its result."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from joblib import cpu_count

from rsel_backend.encoders.graphs.dinov2_graph import Dinov2
from rsel_backend.encoders.graphs.onnx_graph import Nodes, Port, Session, cut, resized
from rsel_backend.encoders.graphs.onnx_runtime import one_core_session
from rsel_backend.encoders.presets import IMAGENET_MEAN, IMAGENET_STD
from rsel_backend.encoders.pretrained.frozen_layers import N_BEST_PATCHES, N_TUNED_LAYERS, SIDE
from rsel_backend.errors import RselError
from rsel_backend.model.classifier import Classifier, HeadType, Probe, StudentFeatures
from rsel_backend.model.image_text_branch import ImageTextBranch

# It abstains where any one of its choices is less likely than this.
LEAST_CHANCE = 0.6
# Later releases of transformers rename these as they load them.
_PUBLISHED = {
    "q_proj": "attention.query",
    "k_proj": "attention.key",
    "v_proj": "attention.value",
    "o_proj": "output.dense",
}


class Backbone(NamedTuple):
    """From an image to its `StudentFeatures`."""

    pretrained: Path
    tuned: Mapping[str, np.ndarray]  # as `Top` saves them
    second: ImageTextBranch | None
    in_8_bits: bool = True

    def from_tokens(self) -> Callable[[np.ndarray], np.ndarray]:
        """The first encoder's sights, side by side, from what `Stem` gives."""
        graph = self._encoder()
        joined = graph.op("Concat", *filter(None, self._top(graph, "tokens")), axis=1)
        session = one_core_session(graph.model(Port("tokens"), {"sights": Port(joined)}))

        def run(tokens: np.ndarray) -> np.ndarray:
            with ThreadPoolExecutor(cpu_count(), "rsel-encode") as pool:
                found = pool.map(lambda each: session.run(None, {"tokens": each.astype(np.float32)})[0], tokens)
                return np.concatenate(list(found))

        return run

    def session(self) -> Session:
        """From pixels to the tuned encoder's features, by the same layers as `of_image`."""
        graph = self._encoder()
        return graph.session(self._sights(graph, "patches").tuned, SIDE)

    def split(self, joined: np.ndarray) -> StudentFeatures[np.ndarray]:
        width = 2 * len(self.tuned["norm.weight"])
        plain, tuned, spotted = np.split(joined, [width, 2 * width], axis=1)
        return StudentFeatures(plain, tuned, spotted if spotted.size else None)

    def of_image(self, host: Nodes, image: str) -> StudentFeatures[str]:
        """Each of shape (1, d)."""
        graph = self._encoder().within(host)
        grid = [SIDE // graph.patch_side] * 2
        patches = cut(host, resized(host, image, [SIDE] * 2), grid, graph.patch_side, IMAGENET_MEAN, IMAGENET_STD)
        sights = self._sights(graph, patches)
        return sights._replace(**self.second.in_graph(host, image)) if self.second else sights

    def _encoder(self) -> Dinov2:
        graph = Dinov2(self.pretrained, self.in_8_bits)
        for name, value in self.tuned.items():
            match name.split("."):
                case ["layers", number, *parts]:
                    layer = graph.n_layers - N_TUNED_LAYERS + int(number)
                    published = ".".join(["encoder.layer", str(layer), *(_PUBLISHED.get(each, each) for each in parts)])
                case ["norm", part]:
                    published = f"layernorm.{part}"
                case _:
                    continue
            if published not in graph.weights:
                raise RselError(f"this transformers calls a weight {name}, which we do not know: upgrade rsel-backend")
            graph.weights[published] = value
        return graph

    def _sights(self, graph: Dinov2, patches: str) -> StudentFeatures[str]:
        return self._top(graph, graph.layers(graph.embed(patches, SIDE), range(graph.n_layers - N_TUNED_LAYERS)))

    def _top(self, graph: Dinov2, tokens: str) -> StudentFeatures[str]:
        def pooled(values: str) -> str:
            mean = graph.op("ReduceMean", graph.rows(values, 1, 2**31), [0])
            return graph.op("Concat", graph.rows(values, 0, 1), mean, axis=1)

        last = graph.without_registers(graph.layers(tokens, range(graph.n_layers)[-N_TUNED_LAYERS:]))
        last = graph.norm(last, "layernorm")
        spotted = None
        if "directions" in self.tuned:  # as `TagTop.logits`
            directions = self.tuned["directions"]
            cosines = graph.op("MatMul", _unit(graph, last, self.tuned["centre"]), directions[:, :-1].T)
            best = graph.op("ReduceMean", graph.ops("TopK", 2, cosines, [N_BEST_PATCHES], axis=0)[0], [0])
            spotted = graph.op("Add", best, directions[:, -1])
        return StudentFeatures(pooled(graph.standardised(graph.without_registers(tokens))), pooled(last), spotted)


def student_graph(body: Backbone, decider: HeadType, decision: Classifier) -> bytes:
    graph, inner, n_classes = Nodes(), Nodes("each."), len(decision.bias)
    sights = body.of_image(inner, inner.op("Unsqueeze", "one", [0]))
    logits = inner.op("Sum", decision.bias[None], *(_voice(inner, sights, each) for each in decision.probes))
    for name, weight in decision.score_weights.items():
        logits = inner.op("Add", logits, inner.op("Mul", getattr(sights, name), weight))
    likeness = _voice(inner, sights, decision.known)
    results = [
        Port(inner.op("Squeeze", logits, [0]), shape=[n_classes]),
        Port(inner.op("ReduceMax", likeness, keepdims=0), shape=[]),
    ]
    logits, nearest = graph.for_each("image", inner, Port("one", np.uint8, ["height", "width", 3]), results)
    novelty = graph.op(
        "Sigmoid", graph.op("Mul", graph.op("Sub", decision.least_likeness, nearest), decision.steepness)
    )
    probabilities, chosen, confidence, weakest = decider.decide(graph, logits, decision)
    abstain = graph.op("Or", graph.op("Less", weakest, LEAST_CHANCE), graph.op("Greater", novelty, 0.5))
    outputs = {
        "probabilities": Port(probabilities, shape=["n", n_classes]),
        "chosen": Port(chosen, np.bool_, ["n", n_classes]),
        "confidence": Port(confidence, shape=["n"]),
        "novelty": Port(novelty, shape=["n"]),
        "abstain": Port(abstain, np.bool_, ["n"]),
    }
    return graph.model(Port("image", np.uint8, ["n", "height", "width", 3]), outputs, n_classes=str(n_classes))


def _voice(graph: Nodes, sights: StudentFeatures[str], probe: Probe) -> str:
    return graph.op("MatMul", _joined(graph, sights, probe.centres), probe.directions)


def _joined(graph: Nodes, sights: StudentFeatures[str], centres: Mapping[str, np.ndarray]) -> str:
    return graph.op("Concat", *(_unit(graph, getattr(sights, name), each) for name, each in centres.items()), axis=1)


def _unit(graph: Nodes, values: str, centre: np.ndarray) -> str:
    return graph.op("LpNormalization", graph.op("Sub", values, centre), axis=1)
