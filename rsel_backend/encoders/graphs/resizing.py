"""Resize an image inside an ONNX graph. Runtimes disagree about the operator Resize, so this multiplies matrices."""

import numpy as np

from rsel_backend.encoders.graphs.onnx_graph import Value, concat, op


def resized(image: Value, sides: object, *, cubic: bool | Value = True) -> Value:
    """Resize (1, height, width, 3) bytes to another height and width, with the filters and the rounding of Pillow."""
    before, after = op("Shape", image)[1:3], concat(sides)
    planes = image[0].transpose(2, 0, 1).astype(np.float32)
    planes = _levels(planes @ _weights(before[1], after[1], cubic).transpose(1, 0))
    planes = _levels(_weights(before[0], after[0], cubic) @ planes)
    return planes.transpose(1, 2, 0).unsqueeze(0).astype(np.uint8)


def midpoints(n: Value) -> Value:
    return op("Range", 0, n, 1).astype(np.float32) + 0.5


def _weights(n_before: Value, n_after: Value, cubic: bool | Value) -> Value:
    """Return (n_after, n_before). The kernel widens as the image shrinks, so that every pixel counts."""
    scale = n_before.astype(np.float32) / n_after.astype(np.float32)
    gaps = op("Abs", midpoints(n_before) - (midpoints(n_after) * scale).unsqueeze(1)) / op("Max", scale, 1.0)
    linear, far = op("Relu", 1.0 - gaps), op("Relu", 2.0 - gaps)
    keys = op("Where", gaps < 1.0, (1.5 * gaps - 2.5) * gaps * gaps + 1.0, 0.5 * (far - 1.0) * far * far)  # a = -0.5
    weights = op("Where", cubic, keys, linear) if isinstance(cubic, Value) else keys if cubic else linear
    return weights / op("ReduceSum", weights, [1])


def _levels(values: Value) -> Value:
    return op("Clip", op("Floor", values + 0.5), 0.0, 255.0)
