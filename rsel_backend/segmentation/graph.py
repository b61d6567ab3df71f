"""The segmenter's inference, as ONNX graphs. The service and the exported model run the same one.

Training needs the heads' layers in torch too, in `network.py`, and tests keep the two alike.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load
from scipy.special import logit

from rsel_backend.core.boxes.calibration import Calibration
from rsel_backend.detection.examples import N_HEADS
from rsel_backend.detection.graph import LEAST_SCORE, Layers, decided, enlarged, standardised_pixels, where
from rsel_backend.encoders.graphs.onnx_graph import Output, Value, concat, graph_input, op, serialise
from rsel_backend.encoders.graphs.resizing import resized
from rsel_backend.encoders.pretrained.patch_graph import patch_map
from rsel_backend.encoders.pretrained.patches import PatchEncoder
from rsel_backend.labels.objects import MAX_OBJECTS
from rsel_backend.segmentation.components import connected_components, grown, renumbered, widened
from rsel_backend.segmentation.targets import CLASS_CELL, PIXELS, SHAPE_CELL

MOST_BORDER = 0.4  # A pixel that is this likely to be a border starts no object.
SCORE_POWER = 0.7  # With it, a score means about what the same score of a box does, which the calibration expects.


class _Segments(NamedTuple):
    numbers: Value  # (height, width): each pixel's object counted from 1, or 0
    rects: Value
    classes: Value
    scores: Value
    areas: Value

    def only(self, is_kept: Value) -> "_Segments":
        rows = where(is_kept)
        return _Segments(renumbered(self.numbers, is_kept), *(each[rows] for each in self[1:]))


def service_graph(weights: bytes, only_head: int | None = None) -> bytes:
    """The service's graph, from an image's patches to its objects. It can use one head alone."""
    features, pixels = graph_input("features", shape=["rows", "columns", "d"]), graph_input("pixels", np.uint8)
    heads = range(N_HEADS) if only_head is None else [only_head]
    found = _segment(features, pixels.unsqueeze(0), graph_input("sides", np.int64, [2]), weights, heads)
    outputs = {"rects": Output(found.rects), "classes": Output(found.classes, np.int64), "scores": Output(found.scores)}
    return serialise(outputs | {"numbers": Output(found.numbers, np.int32)})


def segmenter_graph(
    encoder: PatchEncoder, n_patches: int, weights: bytes, calibration: Calibration, codes: Sequence[int]
) -> bytes:
    """The exported model, from pixels to calibrated masks."""
    image = graph_input("image", np.uint8, [1, "height", "width", 3])
    features = patch_map(image, encoder, n_patches)
    pixels = resized(image, op("Shape", features)[:2] * PIXELS)
    found = _segment(features, pixels, op("Shape", image)[1:3], weights, range(N_HEADS))
    outputs, is_kept = decided(image, found.rects, found.classes, found.scores, calibration, codes)
    kept = found.only(is_kept)
    outputs["masks"] = Output(kept.numbers.unsqueeze(0), np.int32, [1, "height", "width"])
    outputs["areas"] = Output(kept.areas.unsqueeze(0), np.int64, [1, "boxes"])
    return serialise(outputs, n_classes=str(len(codes)))


def head_maps(features: Value, pixels: Value, state: Mapping[str, np.ndarray], head: int) -> tuple[Value, Value]:
    """Run a `SegmentationHead`. Returns the logits of its shapes, and the probabilities of its classes."""
    own = Layers(state, head)
    patches, by_2 = own.coarse(features), own.block(pixels.transpose(0, 3, 1, 2), "down2", stride=2)
    by_4 = own.block(own.block(by_2, "down4", stride=2), "mix4")
    split = op("DepthToSpace", own.plain(patches, "split"), blocksize=2, mode="CRD")
    by_4 = own.block(by_4 + enlarged(own.block(own.block(by_4, "down8", stride=2) + split, "up8"), 2), "up4")
    fine = own.plain(own.block(by_2 + enlarged(own.plain(by_4, "thin"), 2), "up2"), "last")
    coarse = own.plain(patches, "coarse")
    shapes = concat(fine[:, :1] + enlarged(coarse[:, :1], PIXELS // SHAPE_CELL), fine[:, 1:], axis=1)
    return shapes, op("Softmax", own.plain(by_4, "naming") + enlarged(coarse[:, 1:], PIXELS // CLASS_CELL), axis=1)


def _segment(features: Value, pixels: Value, sides: Value, weights: bytes, heads: Sequence[int]) -> _Segments:
    """Objects grow from seeds, which are the pixels that lie deep in an object and are no border."""
    state = load(weights)
    standardised = (features - state["0.mean"]) / state["0.deviation"], standardised_pixels(pixels)
    maps = [head_maps(*standardised, state, head) for head in heads]
    shapes, classes = (op("Mean", *each) for each in zip(*maps, strict=True))
    shapes = shapes - np.reshape([logit(state["0.threshold"][0]), 0, 0], (3, 1, 1))
    chances = op("Sigmoid", enlarged(shapes, SHAPE_CELL))
    inside = chances[:, :1] > 0.5
    seeds = op("And", inside, op("And", chances[:, 1:2] < MOST_BORDER, chances[:, 2:] >= state["0.least_depth"]))
    rough = widened(grown(connected_components(seeds), inside))
    # The edges are drawn at the image's own size, so that they are smooth in a large photo.
    size = concat([1, 1], sides).reshape(4)
    logits = op("Resize", shapes[:, :1], None, None, size, mode="linear")[0][0]
    numbers = op("Resize", rough.astype(np.int32), None, None, size)[0][0] * (logits > 0.0).astype(np.int32)
    n_objects = op("ReduceMax", rough, keepdims=0).astype(np.int64).reshape(1)
    pixel_share = op("Size", rough).astype(np.float32) / op("Size", numbers).astype(np.float32)
    found = _measured(numbers, n_objects, logits, classes[0], op("Div", state["0.small_areas"], pixel_share))
    least = op("TopK", concat(np.full(MAX_OBJECTS + 1, LEAST_SCORE), found.scores), [MAX_OBJECTS + 1], n_results=2)[-1]
    return found.only(found.scores > least)


def _measured(numbers: Value, n_objects: Value, logits: Value, classes: Value, small_areas: Value) -> _Segments:
    """An object's score is how sure its pixels are of it and of its class. A speck's is lower."""
    places, sides = where(numbers.reshape(-1).astype(np.bool_)), op("Shape", numbers)
    owners = numbers.reshape(-1)[places].astype(np.int64) - 1
    y, x = places / sides[1], op("Mod", places, sides[1])

    def gathered(values: Value, how: str = "add", at: Value = owners, n: Value = n_objects) -> Value:
        return op("ScatterElements", op("CastLike", op("Expand", [0], n), values), at, values, reduction=how)

    areas, lengths = gathered(op("Expand", [1], op("Shape", places))), sides[[1, 0, 1, 0]]
    reaches = sides[1] - x, sides[0] - y, x + 1, y + 1
    rects = concat(*(gathered(each, "max").unsqueeze(1) for each in reaches), axis=1).astype(np.float32)
    rects = rects / lengths.astype(np.float32) * [-1.0, -1, 1, 1] + [1.0, 1, 0, 0]
    n_classes, n_rows, n_columns = (op("Shape", classes)[axis] for axis in range(3))
    cells = y * n_rows / sides[0] * n_columns + x * n_columns / sides[1]
    likeliest, chance = (each.reshape(-1)[cells] for each in (op("ArgMax", classes), op("ReduceMax", classes, [0])))
    # Sums of millions of pixels need double precision.
    votes = gathered(chance.astype(np.float64), at=owners * n_classes + likeliest, n=n_objects * n_classes)
    votes = op("Reshape", votes, concat(n_objects, n_classes.reshape(1)), allowzero=1).astype(np.float32)
    sure = gathered(op("Tanh", logits.reshape(-1)[places] * 0.5).astype(np.float64)).astype(np.float32)
    named, n_pixels = op("ArgMax", votes, axis=1).reshape(-1), op("Max", areas, 1).astype(np.float32)
    scores = sure / (n_pixels + small_areas[named]) * op("Sqrt", op("ReduceMax", votes, [1]).reshape(-1) / n_pixels)
    return _Segments(numbers, rects, named, op("Pow", scores, SCORE_POWER), areas)
