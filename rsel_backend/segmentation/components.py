"""Part a mask into numbered objects inside an ONNX graph, so that an exported model needs no other library.

Every map has the shape (1, 1, rows, columns). Numbers are floats, which ONNX can pool, and are exact up to 16 million.
"""

from collections.abc import Sequence

import numpy as np

from rsel_backend.encoders.graphs.onnx_graph import Value, concat, op, repeat_while


def connected_components(flags: Value) -> Value:
    """Number the parts from 1, in which pixels are joined at their sides or corners. The rest is 0.

    Each pixel points to the last one that it is known to be joined to. As in Shiloach and Vishkin's algorithm, it
    hands what it learns from its neighbours to that pixel and follows its pointer, so a long line takes few steps.
    """

    def step(pointers: Value) -> Sequence[Value]:
        learnt = _spread(pointers) * op("Sign", pointers)
        flat, nearby = (concat([0.0], each.reshape(-1)) for each in (pointers, learnt))
        hooked = op("ScatterElements", nearby, flat.astype(np.int64), nearby, reduction="max")
        followed = hooked[hooked[pointers.astype(np.int64)].astype(np.int64)]
        return _has_risen(pointers, followed), followed

    own = op("Reshape", op("Range", 1, op("Size", flags) + 1, 1), op("Shape", flags)).astype(np.float32)
    [roots] = repeat_while("joining", step, [own * flags.astype(np.float32)])
    return renumbered(roots.astype(np.int64), op("Equal", roots, own).reshape(-1)).astype(np.float32)


def grown(numbers: Value, within: Value) -> Value:
    """Let the numbered parts grow at one pace, until they fill what they can reach of `within`."""

    def step(before: Value, allowed: Value) -> Sequence[Value]:
        after = widened(before) * allowed
        return _has_risen(before, after), after, allowed

    return repeat_while("growing", step, [numbers, within.astype(np.float32)])[0]


def widened(numbers: Value) -> Value:
    """Give each pixel that has no number that of a neighbour."""
    return op("Where", numbers > 0.0, numbers, _spread(numbers))


def renumbered(numbers: Value, is_kept: Value) -> Value:
    """`is_kept` has an entry for each number from 1 on. The others become 0, and the gaps are closed."""
    kept = concat([False], is_kept).astype(np.int32)
    return (op("CumSum", kept, 0) * kept)[numbers]


def _spread(numbers: Value) -> Value:
    return op("MaxPool", numbers, kernel_shape=[3, 3], pads=[1] * 4)


def _has_risen(before: Value, after: Value) -> Value:
    return op("ReduceMax", after - before, keepdims=0) > 0.0
