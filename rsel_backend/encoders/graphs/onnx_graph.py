"""Write a transformer as an ONNX graph with 8-bit or float matrix products, and run it on a CPU.

A graph takes one image, because activations are scaled by their own range, and an image's features must not depend
on the rest of its batch.
"""

import hashlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import numpy as np
from joblib import cpu_count
from onnx import GraphProto, helper, numpy_helper

from rsel_backend.encoders.graphs.onnx_runtime import one_core_session

# Seven bits: with eight, sums saturate on x86 CPUs that lack VNNI.
WEIGHT_RANGE = 63


class Port(NamedTuple):
    """An input or an output of a graph."""

    name: str
    type: type = np.float32
    shape: Sequence[int | str] | None = None


class Nodes:
    """Methods add nodes and return the names of their results."""

    def __init__(self, prefix: str = "") -> None:
        """The names in a graph that lies within another take a `prefix`."""
        self._prefix = prefix
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def within(self, host: "Nodes") -> Self:
        """From now on, add to that graph."""
        self._prefix, self._nodes, self._constants = host._prefix, host._nodes, host._constants
        return self

    def op(self, operator: str, *inputs: object, **attributes: Any) -> str:
        """An input is a result's name, or a constant."""
        return self.ops(operator, 1, *inputs, **attributes)[0]

    def ops(self, operator: str, n_results: int, *inputs: object, **attributes: Any) -> list[str]:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        results = [f"{self._prefix}result{len(self._nodes)}.{place}" for place in range(n_results)]
        self._nodes.append(helper.make_node(operator, names, results, results[0], **attributes))
        return results

    def cast(self, values: str, to: type) -> str:
        return self.op("Cast", values, to=helper.np_dtype_to_tensor_dtype(np.dtype(to)))

    def part(self, values: str, axis: int, start: int, stop: int) -> str:
        return self.op("Slice", values, [start], [stop], [axis])

    def for_each(self, values: str, body: "Nodes", given: Port, results: Sequence[Port]) -> list[str]:
        """Run `body` on each entry of the first axis, and stack its results."""
        return self.ops("Scan", len(results), values, body=body._graph([given], results), num_scan_inputs=1)

    def model(self, given: Port, results: Mapping[str, Port], **facts: str) -> bytes:
        """`results` are by the name that they get."""
        self._nodes += [helper.make_node("Identity", [port.name], [name], name) for name, port in results.items()]
        whole = self._graph([given], [port._replace(name=name) for name, port in results.items()])
        opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
        helper.set_model_props(model := helper.make_model(whole, opset_imports=opsets, ir_version=9), facts)
        return model.SerializeToString()

    def _graph(self, *sides: Sequence[Port]) -> GraphProto:
        inputs, outputs = (
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(to)), shape)
                for name, to, shape in side
            ]
            for side in sides
        )
        return helper.make_graph(self._nodes, f"{self._prefix}graph", inputs, outputs, self._constants)

    def _constant(self, value: object) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
        self._constants.append(numpy_helper.from_array(array, f"{self._prefix}constant{len(self._constants)}"))
        return self._constants[-1].name


class Graph(Nodes):
    """A transformer. Its input is `patches`, and tokens are (tokens, d)."""

    def __init__(self, weights: Mapping[str, np.ndarray], width: int, n_heads: int, in_8_bits: bool) -> None:
        super().__init__()
        self._in_8_bits = in_8_bits
        self.weights, self.width, self.n_heads = dict(weights), width, n_heads

    def dense(self, name: str) -> np.ndarray:
        """A layer's (outputs, inputs) weights, with its bias as one more column."""
        return np.column_stack([self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]])

    def after_norm(self, norm: str, dense: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The matrix and the bias of `dense`, with the gain and the bias of the norm before it folded in."""
        matrix = dense[:, :-1]
        return matrix * self.weights[f"{norm}.weight"], dense[:, -1] + matrix @ self.weights[f"{norm}.bias"]

    def linear(self, inputs: str, dense: np.ndarray) -> str:
        matrix, bias = dense[:, :-1].T, dense[:, -1]
        if not self._in_8_bits:
            return self.op("Add", self.op("MatMul", inputs, matrix), bias)
        steps = np.maximum(np.abs(matrix).max(axis=0), 1e-12) / WEIGHT_RANGE
        rounded = np.rint(matrix / steps).astype(np.int8)
        return self.op("DynamicQuantizeMatMul", inputs, rounded, steps, "", bias, domain="com.microsoft")

    def heads(self, joined: str) -> list[str]:
        """From (tokens, 3 * d) to queries, keys and values of (heads, tokens, d / heads)."""
        n = self.n_heads
        heads = self.op("Transpose", self.op("Reshape", joined, [-1, 3 * n, self.width // n]), perm=(1, 0, 2))
        return [self.rows(heads, part * n, (part + 1) * n) for part in range(3)]

    def mix(self, queries: str, keys: str, values: str) -> str:
        """Attention, with the queries already scaled."""
        scores = self.op("MatMul", queries, self.op("Transpose", keys, perm=(0, 2, 1)))
        attention = self.op("Softmax", scores)
        mixed = self.op("Transpose", self.op("MatMul", attention, values), perm=(1, 0, 2))
        return self.op("Reshape", mixed, [-1, self.width])

    def rows(self, values: str, start: int, stop: int) -> str:
        return self.part(values, 0, start, stop)

    def finish(self, result: str, side: int, patch_side: int) -> bytes:
        shape = (side // patch_side) ** 2, 3 * patch_side**2
        return self.model(Port("patches", shape=shape), {"features": Port(result)})


class Session:
    """Each core takes an image of its own, which keeps it busier than a share of one would."""

    def __init__(self, graph: bytes, patch_side: int, mean: Sequence[float], deviation: Sequence[float]) -> None:
        self._session, self._patch_side = one_core_session(graph), patch_side
        self.digest = hashlib.sha256(graph).hexdigest()
        self._mean, self._deviation = np.array(mean, np.float32), np.array(deviation, np.float32)
        self._n_cores = cpu_count()  # heeds a container's quota

    def __call__(self, pixels: Sequence[np.ndarray]) -> np.ndarray:
        """From (side, side, 3) bytes to the graph's results, one after another."""
        if len(pixels) == 1:
            return self._run(pixels[0])
        with ThreadPoolExecutor(self._n_cores, "rsel-encode") as pool:
            return np.concatenate(list(pool.map(self._run, pixels)))

    def _run(self, pixels: np.ndarray) -> np.ndarray:
        side = self._patch_side
        covered = len(pixels) // side * side  # A convolution leaves out an edge that fills no whole patch.
        scaled = (pixels[:covered, :covered] / np.float32(255) - self._mean) / self._deviation
        # A row for each patch, in the order of the weights: channel, row, column.
        patches = scaled.reshape(-1, side, len(pixels) // side, side, 3).transpose(0, 2, 4, 1, 3)
        return self._session.run(None, {"patches": patches.reshape(-1, 3 * side**2)})[0]


def resized(graph: Nodes, image: str, sides: object, *, cubic: bool = True) -> str:
    """From (1, height, width, 3) bytes to (1, 3, *sides) numbers, as Pillow does it."""
    how = {"mode": "cubic" if cubic else "linear", "antialias": 1, "cubic_coeff_a": -0.5, "exclude_outside": 1}
    # ONNX Runtime 1.20 refuses a computed shape whose length it cannot infer.
    shape = graph.op("Reshape", graph.op("Concat", [1], sides, [3], axis=0), [4])
    small = graph.op("Resize", image, "", "", shape, **how)
    return graph.cast(graph.op("Transpose", small, perm=(0, 3, 1, 2)), np.float32)


def cut(graph: Nodes, planes: str, grid: object, side: int, mean: Sequence[float], deviation: Sequence[float]) -> str:
    """What `Session` makes of pixels. `grid` has the number of rows, and of columns."""
    centred = graph.op("Sub", graph.op("Div", planes, 255.0), np.reshape(mean, (3, 1, 1)))
    rows, columns = graph.ops("Split", 2, grid, [1, 1])
    shape = graph.op("Concat", [3], rows, [side], columns, [side], axis=0)
    patches = graph.op("Reshape", graph.op("Div", centred, np.reshape(deviation, (3, 1, 1))), shape)
    return graph.op("Reshape", graph.op("Transpose", patches, perm=(1, 3, 0, 2, 4)), [-1, 3 * side**2])
