"""The detector as one ONNX graph, from pixels to boxes.

It follows `PatchEncoder.encode`, `Detector.detect` and `Calibration.decide` step by step, and tests hold it to them.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from safetensors.numpy import load

from rsel_backend.core.boxes.calibration import EDGE, SAME_OBJECT, WEIGHTS, Calibration
from rsel_backend.detection.network_shape import CELLS, CORE, DILATIONS, LEAST_SCORE, N_HEADS
from rsel_backend.encoders.graphs.onnx_graph import Nodes, Port
from rsel_backend.encoders.graphs.patch_graph import patch_map
from rsel_backend.encoders.pretrained.patches import PatchEncoder
from rsel_backend.labels.objects import MAX_BOXES

# It abstains where its boxes and its near misses are on average less sure than this, one way or the other.
LEAST_SURE = 0.6


def detector_graph(
    encoder: PatchEncoder, n_patches: int, weights: bytes, calibration: Calibration, codes: Sequence[int]
) -> bytes:
    """`codes` has the place of each of the detector's classes among the model's."""
    graph, state = Nodes(), load(weights)
    features, shape = patch_map(graph, "image", encoder, n_patches)
    standardised = graph.op("Div", graph.op("Sub", features, state["0.mean"]), state["0.deviation"])
    planes = graph.op("Unsqueeze", graph.op("Transpose", standardised, perm=(2, 0, 1)), [0])
    maps = zip(*(_Head(graph, state, number)(planes) for number in range(N_HEADS)), strict=True)
    centres, reaches, classes = (graph.op("Mean", *each) for each in maps)
    directions, offsets = (
        np.mean([state[f"{number}.{name}"] for number in range(N_HEADS)], axis=0) for name in ("directions", "offsets")
    )
    named = graph.op("Add", graph.op("MatMul", standardised, directions), offsets)
    rects, classes, scores = _detections(graph, centres, reaches, classes, named)
    chances = _chances(graph, rects, classes, scores, calibration)
    drawn = graph.op("GreaterOrEqual", chances, graph.op("Gather", calibration.thresholds, classes))
    sure = graph.op("Where", drawn, chances, graph.op("Sub", 1.0, chances))
    # With a one before them, since there may be none.
    whole = _logit(graph, graph.op("ReduceProd", padded := graph.op("Concat", [1.0], sure, axis=0)), 1e-4, 0.98)
    confidence = graph.op("Add", graph.op("Mul", whole, calibration.image_weights[1]), calibration.image_weights[0])
    sides = graph.cast(graph.op("Gather", shape, [2, 1, 2, 1]), np.float32)

    def given(values: str) -> str:
        return graph.op("Unsqueeze", graph.op("Gather", values, _where(graph, drawn)), [0])

    outputs = {
        "boxes": Port(given(graph.op("Mul", rects, sides)), shape=[1, "boxes", 4]),
        "classes": Port(given(graph.op("Gather", list(codes), classes)), np.int64, [1, "boxes"]),
        "probabilities": Port(given(chances), shape=[1, "boxes"]),
        "confidence": Port(graph.op("Sigmoid", confidence), shape=[1]),
        "abstain": Port(graph.op("Less", graph.op("ReduceMean", padded), LEAST_SURE), np.bool_, [1]),
    }
    return graph.model(Port("image", np.uint8, [1, "height", "width", 3]), outputs, n_classes=str(len(codes)))


class _Head:
    def __init__(self, graph: Nodes, state: Mapping[str, np.ndarray], number: int) -> None:
        self._graph = graph
        self._state = {name.partition(".")[2]: each for name, each in state.items() if name.startswith(f"{number}.")}

    def __call__(self, planes: str) -> tuple[str, str, str]:
        """The nearness to a centre, the reaches, and the classes' chances."""
        graph, coarse = self._graph, self._block(planes, "narrow")
        for number, dilation in enumerate(DILATIONS):
            coarse = graph.op("Add", coarse, self._block(coarse, f"context.{number}", dilation))
        split = graph.op("DepthToSpace", self._layer(coarse, "split"), blocksize=CELLS, mode="CRD")
        fine = self._layer(self._block(self._block(split, "fine.0"), "fine.1"), "last")
        named = graph.op("Resize", self._layer(coarse, "naming"), "", [1.0, 1.0, CELLS, CELLS], mode="linear")
        return (
            graph.op("Sigmoid", graph.part(fine, 1, 0, 1)),
            graph.op("Exp", graph.op("Min", graph.part(fine, 1, 1, 5), 5.0)),
            graph.op("Softmax", graph.op("Add", graph.part(fine, 1, 5, 2**31), named), axis=1),
        )

    def _layer(self, planes: str, name: str) -> str:
        return self._graph.op("Conv", planes, self._state[f"{name}.weight"], self._state[f"{name}.bias"])

    def _block(self, planes: str, name: str, dilation: int = 1) -> str:
        graph, kernel = self._graph, self._state[f"{name}.0.weight"]
        mixed = graph.op("Conv", planes, kernel, pads=[kernel.shape[-1] // 2 * dilation] * 4, dilations=[dilation] * 2)
        norm = (self._state[f"{name}.1.{part}"] for part in ("weight", "bias", "running_mean", "running_var"))
        return graph.op("Relu", graph.op("BatchNormalization", mixed, *norm))


def _detections(graph: Nodes, centres: str, reaches: str, classes: str, named: str) -> tuple[str, str, str]:
    """Rects as shares of the image, classes and scores: one for each object, the best first."""
    window = {"kernel_shape": [3, 3], "pads": [1] * 4}
    is_top = graph.op("Equal", graph.op("MaxPool", centres, **window), centres)
    peaks = _where(graph, graph.op("Reshape", graph.op("And", is_top, graph.op("Greater", centres, LEAST_SCORE)), [-1]))
    n_rows, n_columns = graph.ops("Split", 2, graph.op("Shape", centres, start=2), [1, 1])

    def middles(n: str, shape: list[int]) -> str:
        steps = graph.cast(graph.op("Range", 0, graph.op("Squeeze", n), 1), np.float32)
        return graph.op("Add", graph.op("Reshape", graph.op("Add", steps, 0.5), shape), graph.op("Mul", centres, 0.0))

    def picked(planes: str) -> str:
        return graph.op("Gather", graph.op("Transpose", graph.op("Flatten", planes, axis=2)), peaks)

    def at_peaks(planes: str) -> str:
        weights = graph.op("Pow", centres, 3.0)
        sums, total = (graph.op("AveragePool", each, **window) for each in (graph.op("Mul", planes, weights), weights))
        return graph.op("Div", picked(sums), picked(total))

    places = graph.op("Concat", *[middles(n_columns, [-1]), middles(n_rows, [-1, 1])] * 2, axis=1)
    edges = graph.op("Add", places, graph.op("Mul", reaches, CELLS * np.reshape([-1.0, -1, 1, 1], (4, 1, 1))))
    sides = graph.cast(graph.op("Concat", *[n_columns, n_rows] * 2, axis=0), np.float32)
    rects, chances = graph.op("Clip", graph.op("Div", at_peaks(edges), sides), 0.0, 1.0), at_peaks(classes)
    own = graph.op("Log", graph.op("Add", chances, 1e-9))
    chances = graph.op("Softmax", graph.op("Add", own, _within(graph, named, rects)), axis=1)
    likeliest = graph.op("Sqrt", graph.op("ReduceMax", chances, [1]))
    scores = graph.op("Reshape", graph.op("Mul", picked(centres), likeliest), [-1])
    batch = graph.op("Unsqueeze", rects, [0]), graph.op("Unsqueeze", scores, [0, 1])
    kept = graph.op("Gather", graph.op("NonMaxSuppression", *batch, [MAX_BOXES], [SAME_OBJECT]), 2, axis=1)
    codes = graph.op("Reshape", graph.op("ArgMax", chances, axis=1), [-1])
    return graph.op("Gather", rects, kept), graph.op("Gather", codes, kept), graph.op("Gather", scores, kept)


def _within(graph: Nodes, planes: str, rects: str) -> str:
    def shares(axis: int) -> str:
        n = graph.op("Gather", graph.op("Shape", planes), 1 - axis)
        start, end = (
            graph.op("Mul", graph.part(rects, 1, each, each + 1), graph.cast(n, np.float32))
            for each in (axis, axis + 2)
        )
        half = graph.op("Max", graph.op("Mul", graph.op("Sub", end, start), CORE / 2), 0.5)
        places = graph.op("Add", graph.cast(graph.op("Range", 0, n, 1), np.float32), 0.5)
        gaps = graph.op("Abs", graph.op("Sub", places, graph.op("Mean", start, end)))
        covered = graph.op("Clip", graph.op("Sub", graph.op("Add", half, 0.5), gaps), 0.0, 1.0)
        return graph.op("Div", covered, graph.op("ReduceSum", covered, [1]))

    across = graph.op("Transpose", graph.op("MatMul", shares(0), planes), perm=(1, 0, 2))
    return graph.op("ReduceSum", graph.op("Mul", across, graph.op("Unsqueeze", shares(1), [2])), [1], keepdims=0)


def _chances(graph: Nodes, rects: str, classes: str, scores: str, calibration: Calibration) -> str:
    weights = calibration.weights
    terms = [
        graph.op("Gather", weights[0] + weights[len(WEIGHTS) :], classes),
        graph.op("Mul", _logit(graph, scores, 0.05, 0.95), weights[1]),
    ]
    if len(calibration.usual_context):
        context = zip(_context(graph, rects, scores), calibration.usual_context, weights[4:7], strict=True)
        terms += [graph.op("Mul", graph.op("Sub", values, usual), weight) for values, usual, weight in context]
    return graph.op("Sigmoid", graph.op("Sum", *terms))


def _context(graph: Nodes, rects: str, scores: str) -> list[str]:
    def area(sides: str) -> str:
        return graph.op("Mul", *(graph.op("Gather", sides, side, axis=-1) for side in range(2)))

    starts, ends = graph.part(rects, 1, 0, 2), graph.part(rects, 1, 2, 4)
    near, far = (
        graph.op(name, graph.op("Unsqueeze", each, [1]), each) for name, each in (("Max", starts), ("Min", ends))
    )
    shared = graph.op("Mul", area(graph.op("Relu", graph.op("Sub", far, near))), scores)
    own = graph.op("Max", area(graph.op("Sub", ends, starts)), 1e-12)
    covered = graph.op("Sub", graph.op("Div", graph.op("ReduceSum", shared, [1], keepdims=0), own), scores)
    gaps = graph.op("Min", starts, graph.op("Sub", 1.0, ends))
    gap = graph.op("Min", *(graph.op("Gather", gaps, side, axis=1) for side in range(2)))
    return [
        graph.op("Log", graph.op("ReduceSum", graph.op("Concat", [1.0], scores, axis=0))),
        graph.cast(graph.op("Less", gap, EDGE), np.float32),
        graph.op("Clip", covered, 0.0, 1.0),
    ]


def _logit(graph: Nodes, chances: str, least: float, most: float) -> str:
    clipped = graph.op("Clip", chances, least, most)
    return graph.op("Log", graph.op("Div", clipped, graph.op("Sub", 1.0, clipped)))


def _where(graph: Nodes, flags: str) -> str:
    return graph.op("Squeeze", graph.op("NonZero", flags), [0])
