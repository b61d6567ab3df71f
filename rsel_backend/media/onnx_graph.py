"""Write a transformer as an ONNX graph with 8-bit matrix products, and run it on a CPU.

A graph takes one image, because activations are scaled by their own range, and an image's features must not depend
on the rest of its batch.
"""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from joblib import cpu_count
from onnx import TensorProto, helper, numpy_helper

# It calls its maker as it is imported, which is too soon for `disable_telemetry_events`.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

onnxruntime.disable_telemetry_events()

# Seven bits: with eight, sums saturate on x86 CPUs that lack VNNI.
WEIGHT_RANGE = 63


class Graph:
    """Methods add nodes and return the names of their results. The input is `patches`, and tokens are (tokens, d)."""

    def __init__(self, weights: Mapping[str, np.ndarray], width: int, n_heads: int) -> None:
        self.weights, self.width, self.n_heads = weights, width, n_heads
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def op(self, operator: str, *inputs: object, **attributes: Any) -> str:
        """An input is a result's name, or a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self._nodes.append(helper.make_node(operator, names, [f"result{len(self._nodes)}"], **attributes))
        return self._nodes[-1].output[0]

    def dense(self, name: str) -> np.ndarray:
        """A layer's (outputs, inputs) weights, with its bias as one more column."""
        return np.column_stack([self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]])

    def after_norm(self, norm: str, dense: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The matrix and the bias of `dense`, with the gain and the bias of the norm before it folded in."""
        matrix = dense[:, :-1]
        return matrix * self.weights[f"{norm}.weight"], dense[:, -1] + matrix @ self.weights[f"{norm}.bias"]

    def linear(self, inputs: str, dense: np.ndarray) -> str:
        matrix, bias = dense[:, :-1].T, dense[:, -1]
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
        return self.op("Slice", values, [start], [stop], [0])

    def finish(self, result: str, side: int, patch_side: int) -> bytes:
        shape = (side // patch_side) ** 2, 3 * patch_side**2
        whole = helper.make_graph(
            self._nodes,
            "encoder",
            [helper.make_tensor_value_info("patches", TensorProto.FLOAT, shape)],
            [helper.make_tensor_value_info(result, TensorProto.FLOAT, None)],
            self._constants,
        )
        opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(whole, opset_imports=opsets, ir_version=9).SerializeToString()

    def _constant(self, value: object) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
        self._constants.append(numpy_helper.from_array(array, f"constant{len(self._constants)}"))
        return self._constants[-1].name


class Session:
    """Each core takes an image of its own, which keeps it busier than a share of one would."""

    def __init__(self, graph: bytes, patch_side: int, mean: Sequence[float], deviation: Sequence[float]) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self._patch_side = patch_side
        self._mean, self._deviation = np.array(mean, np.float32), np.array(deviation, np.float32)
        self._n_cores = cpu_count()  # heeds a container's quota

    def __call__(self, pixels: Sequence[np.ndarray]) -> np.ndarray:
        """From (side, side, 3) bytes to the graph's results, one after another."""
        with ThreadPoolExecutor(self._n_cores, "rsel-encode") as pool:
            return np.concatenate(list(pool.map(self.run, pixels)))

    def run(self, pixels: np.ndarray) -> np.ndarray:
        scaled, side = (pixels / np.float32(255) - self._mean) / self._deviation, self._patch_side
        # A row for each patch, in the order of the weights: channel, row, column.
        patches = scaled.reshape(-1, side, len(pixels) // side, side, 3).transpose(0, 2, 4, 1, 3)
        return self._session.run(None, {"patches": patches.reshape(-1, 3 * side**2)})[0]
