"""The detector's inference, as ONNX graphs. The service and the exported model run the same one from patches to boxes.

Training needs the heads' layers in torch too, in `network.py`, and tests keep the two alike. Exporting them from there
with `torch.onnx.export` would add about five seconds for each head to every round.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load

from rsel_backend.core.boxes.calibration import EDGE, SAME_OBJECT, WEIGHTS, Calibration
from rsel_backend.detection.examples import N_HEADS, PIXELS
from rsel_backend.encoders.graphs.onnx_graph import Output, Value, concat, graph_input, op, serialise
from rsel_backend.encoders.graphs.resizing import midpoints, resized
from rsel_backend.encoders.pretrained.patch_graph import patch_map
from rsel_backend.encoders.pretrained.patches import PatchEncoder
from rsel_backend.labels.objects import MAX_OBJECTS

DILATIONS = (1, 2)  # of the layers that gather context
CELLS = 2  # A head's maps have this many cells along each side of a patch.
LEAST_SCORE = 0.1
CORE = 0.8  # A box is classified by its middle, which spans this share of each side.
# The exported model abstains if its decisions to keep or drop each candidate are on average less sure than this.
LEAST_SURE = 0.6
NOISE = 8.0  # It is added to an image's deviation, so that a blank one's noise is not blown up.
_NORM = "weight", "bias", "running_mean", "running_var"


def service_graph(weights: bytes, only_head: int | None = None) -> bytes:
    """The service's graph, from an image's patches to the results of `_detect`. It can use one head alone."""
    heads = range(N_HEADS) if only_head is None else [only_head]
    features, pixels = graph_input("features", shape=["rows", "columns", "d"]), graph_input("pixels", np.uint8)
    rects, classes, scores = _detect(features, pixels.unsqueeze(0), weights, heads)
    return serialise({"rects": Output(rects), "classes": Output(classes, np.int64), "scores": Output(scores)})


def detector_graph(
    encoder: PatchEncoder, n_patches: int, weights: bytes, calibration: Calibration, codes: Sequence[int]
) -> bytes:
    """The exported model, from pixels to calibrated boxes. `codes` maps the detector's classes to the model's."""
    image = graph_input("image", np.uint8, [1, "height", "width", 3])
    features = patch_map(image, encoder, n_patches)
    pixels = resized(image, op("Shape", features)[:2] * PIXELS)
    rects, classes, scores = _detect(features, pixels, weights, range(N_HEADS))
    outputs, _ = decided(image, rects, classes, scores, calibration, codes)
    return serialise(outputs, n_classes=str(len(codes)))


def decided(
    image: Value, rects: Value, classes: Value, scores: Value, calibration: Calibration, codes: Sequence[int]
) -> tuple[dict[str, Output], Value]:
    """Return an exported model's outputs, and whether each candidate is among them."""
    probabilities = _calibrated(rects, classes, scores, calibration)
    is_kept = probabilities >= op("Gather", calibration.thresholds, classes)
    # The leading one keeps the product and the mean defined when there are no candidates.
    sureness = concat([1.0], op("Where", is_kept, probabilities, 1.0 - probabilities))
    bias, slope = calibration.image_weights
    confidence = op("Sigmoid", _logit(op("ReduceProd", sureness), 1e-4, 0.98) * slope + bias)
    kept, in_pixels = where(is_kept), rects * op("Shape", image)[[2, 1, 2, 1]].astype(np.float32)
    outputs = {
        "boxes": Output(in_pixels[kept].unsqueeze(0), shape=[1, "boxes", 4]),
        "classes": Output(op("Gather", list(codes), classes[kept]).unsqueeze(0), np.int64, [1, "boxes"]),
        "probabilities": Output(probabilities[kept].unsqueeze(0), shape=[1, "boxes"]),
        "confidence": Output(confidence, shape=[1]),
        "abstain": Output(op("ReduceMean", sureness) < LEAST_SURE, np.bool_, [1]),
    }
    return outputs, is_kept


def _detect(features: Value, pixels: Value, weights: bytes, heads: Sequence[int]) -> tuple[Value, Value, Value]:
    """Return each object's rectangle as shares of the image, its class and its uncalibrated score, the best first."""
    state = load(weights)
    standardised, pixels = (features - state["0.mean"]) / state["0.deviation"], standardised_pixels(pixels)
    maps = [head_maps(standardised, pixels, state, head) for head in heads]
    centres, distances, classes = (op("Mean", *each) for each in zip(*maps, strict=True))
    window: dict = {"kernel_shape": [3, 3], "pads": [1] * 4}
    peaks = where(op("And", op("Equal", op("MaxPool", centres, **window), centres), centres > LEAST_SCORE).reshape(-1))

    def at_peaks(planes: Value) -> Value:
        return op("Flatten", planes, axis=2).transpose(1, 0)[peaks]

    def around_peaks(planes: Value) -> Value:
        """Average the cells around each peak, weighted by how near each is to a centre."""
        votes = op("Pow", centres, 3.0)
        return at_peaks(op("AveragePool", planes * votes, **window)) / at_peaks(op("AveragePool", votes, **window))

    shape = op("Shape", centres)
    x, y = op("Expand", midpoints(shape[3]), shape), op("Expand", midpoints(shape[2]).unsqueeze(1), shape)
    edges = concat(x, y, x, y, axis=1) + distances * (CELLS * np.reshape([-1.0, -1, 1, 1], (4, 1, 1)))
    rects = op("Clip", around_peaks(edges) / shape[[3, 2, 3, 2]].astype(np.float32), 0.0, 1.0)
    directions = np.mean([state[f"{head}.directions"] for head in heads], axis=0)
    offsets = np.mean([state[f"{head}.offsets"] for head in heads], axis=0)
    discriminant = mean_within(standardised @ directions + offsets, rects)
    probabilities = op("Softmax", op("Log", around_peaks(classes) + 1e-9) + discriminant, axis=1)
    scores = (at_peaks(centres) * op("Sqrt", op("ReduceMax", probabilities, [1]))).reshape(-1)
    kept = op("NonMaxSuppression", rects.unsqueeze(0), scores.unsqueeze(0, 1), [MAX_OBJECTS], [SAME_OBJECT])[:, 2]
    return rects[kept], op("ArgMax", probabilities, axis=1).reshape(-1)[kept], scores[kept]


class Layers(NamedTuple):
    """Applies one head's layers, which are named as in torch."""

    state: Mapping[str, np.ndarray]
    head: int

    def plain(self, planes: Value, name: str) -> Value:
        return op("Conv", planes, self.state[f"{self.head}.{name}.weight"], self.state[f"{self.head}.{name}.bias"])

    def block(self, planes: Value, name: str, dilation: int = 1, stride: int = 1) -> Value:
        kernel = self.state[f"{self.head}.{name}.0.weight"]
        pads = [(kernel.shape[-1] - 1) // 2 * dilation] * 4
        mixed = op("Conv", planes, kernel, pads=pads, dilations=[dilation] * 2, strides=[stride] * 2)
        norm = (self.state[f"{self.head}.{name}.1.{each}"] for each in _NORM)
        return op("Relu", op("BatchNormalization", mixed, *norm))

    def coarse(self, standardised: Value) -> Value:
        """Narrow the (rows, columns, d) features, and let each patch see those around it."""
        planes = self.block(standardised.transpose(2, 0, 1).unsqueeze(0), "narrow")
        for number, dilation in enumerate(DILATIONS):
            planes = planes + self.block(planes, f"context.{number}", dilation)
        return planes


def enlarged(planes: Value, factor: int) -> Value:
    return op("Resize", planes, None, [1.0, 1.0, factor, factor], mode="linear")


def standardised_pixels(pixels: Value) -> Value:
    centred = pixels.astype(np.float32) - op("ReduceMean", pixels.astype(np.float32), [1, 2])
    return centred / (op("ReduceMean", op("Sqrt", op("ReduceMean", centred * centred, [1, 2]))) + NOISE)


def head_maps(features: Value, pixels: Value, state: Mapping[str, np.ndarray], head: int) -> tuple[Value, Value, Value]:
    """Run a `DetectionHead`. Returns each cell's nearness to a centre, distances to edges, and class probabilities."""
    own = Layers(state, head)
    coarse, details = own.coarse(features), pixels.transpose(0, 3, 1, 2)
    for number, stride in enumerate([2, 1, 2, 1]):
        details = own.block(details, f"down.{number}", stride=stride)
    split = op("DepthToSpace", own.plain(coarse, "split"), blocksize=CELLS, mode="CRD")
    fine = own.plain(own.block(own.block(split + details, "fine.0"), "fine.1"), "last")
    logits = fine[:, 5:] + enlarged(own.plain(coarse, "naming"), CELLS)
    return op("Sigmoid", fine[:, :1]), op("Exp", op("Min", fine[:, 1:5], 5.0)), op("Softmax", logits, axis=1)


def mean_within(planes: Value, rects: Value) -> Value:
    """Average (rows, columns, d) planes over the core of each rectangle, which is at least a patch wide."""

    def weights(axis: int) -> Value:
        n = op("Shape", planes)[1 - axis]
        start, end = (rects[:, edge : edge + 1] * n.astype(np.float32) for edge in (axis, axis + 2))
        half = op("Max", (end - start) * (CORE / 2), 0.5)
        covered = op("Clip", half + 0.5 - op("Abs", midpoints(n) - op("Mean", start, end)), 0.0, 1.0)
        return covered / op("ReduceSum", covered, [1])

    return op("ReduceSum", (weights(0) @ planes).transpose(1, 0, 2) * weights(1).unsqueeze(2), [1], keepdims=0)


def _calibrated(rects: Value, classes: Value, scores: Value, calibration: Calibration) -> Value:
    """Return each box's probability of being right, as `Calibration` does when no other model suggests boxes."""
    weights = calibration.weights
    logits = op("Gather", weights[0] + weights[len(WEIGHTS) :], classes) + _logit(scores, 0.05, 0.95) * weights[1]
    if len(calibration.usual_context):
        for values, usual, weight in zip(_context(rects, scores), calibration.usual_context, weights[4:7], strict=True):
            logits = logits + (values - usual) * weight
    return op("Sigmoid", logits)


def _context(rects: Value, scores: Value) -> list[Value]:
    """Return how crowded the image is, whether each box is at its edge, and how much the other boxes cover each."""
    starts, ends = rects[:, :2], rects[:, 2:]
    sides, gaps = ends - starts, op("Min", starts, 1.0 - ends)
    shared = op("Relu", op("Min", ends.unsqueeze(1), ends) - op("Max", starts.unsqueeze(1), starts))
    overlaps = op("ReduceSum", shared[..., 0] * shared[..., 1] * scores, [1], keepdims=0)
    return [
        op("Log", op("ReduceSum", concat([1.0], scores))),
        (op("Min", gaps[:, 0], gaps[:, 1]) < EDGE).astype(np.float32),
        op("Clip", overlaps / op("Max", sides[:, 0] * sides[:, 1], 1e-12) - scores, 0.0, 1.0),
    ]


def _logit(probabilities: Value, least: float, most: float) -> Value:
    clipped = op("Clip", probabilities, least, most)
    return op("Log", clipped / (1.0 - clipped))


def where(flags: Value) -> Value:
    return op("Squeeze", op("NonZero", flags), [0])
