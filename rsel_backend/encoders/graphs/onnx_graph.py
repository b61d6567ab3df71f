"""Write an ONNX graph as array expressions, such as `op("Relu", features @ weights + bias)`."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from onnx import GraphProto, ValueInfoProto, helper, numpy_helper

OPSET = 20
ORT_DOMAIN = "com.microsoft"  # of the operators that only ONNX Runtime has
_INPUT = "input"


@dataclass(eq=False)
class _Node:
    operator: str
    inputs: Sequence[Any]  # Each is a value, a constant, or None for an optional input that is left out.
    attributes: Mapping[str, Any]
    n_results: int = 1
    # A node is created after its inputs, so these numbers give an order in which the nodes can run.
    serial: int = field(default_factory=itertools.count().__next__)


def _infix(operator: str, *, reflected: bool = False) -> Callable[["Value", object], "Value"]:
    return lambda own, other: op(operator, other, own) if reflected else op(operator, own, other)


@dataclass(frozen=True)
class Value:
    """A tensor that the graph computes. Its operators and methods mean what NumPy's do."""

    node: _Node
    place: int = 0  # among the node's results

    __array_ufunc__ = __iter__ = None  # NumPy then leaves `array + value` to us.
    __add__, __sub__, __mul__, __truediv__ = _infix("Add"), _infix("Sub"), _infix("Mul"), _infix("Div")
    __rsub__, __rmul__ = _infix("Sub", reflected=True), _infix("Mul", reflected=True)
    __lt__, __gt__, __ge__, __matmul__ = _infix("Less"), _infix("Greater"), _infix("GreaterOrEqual"), _infix("MatMul")

    def __getitem__(self, index: Any) -> "Value":
        """Index a single axis, as in `x[1:]`, `x[rows]`, `x[:, :2]` or `x[..., 0]`."""
        *skipped, last = index if isinstance(index, tuple) else [index]
        axis = -1 if skipped == [...] else len(skipped)
        if isinstance(last, slice):
            return op("Slice", self, [last.start or 0], [last.stop or 2**31], [axis])
        return op("Gather", self, last, axis=axis)

    def astype(self, dtype: type) -> "Value":
        return op("Cast", self, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, *shape: int) -> "Value":
        return op("Reshape", self, shape)

    def transpose(self, *axes: int) -> "Value":
        return op("Transpose", self, perm=axes)

    def unsqueeze(self, *axes: int) -> "Value":
        return op("Unsqueeze", self, axes)


class Output(NamedTuple):
    value: Value
    dtype: type = np.float32
    shape: Sequence[int | str] | None = None


def graph_input(name: str, dtype: type = np.float32, shape: Sequence[int | str] | None = None) -> Value:
    return Value(_Node(_INPUT, [], {"declaration": _declare(name, dtype, shape)}))


def op(operator: str, *inputs: object, n_results: int = 1, **attributes: Any) -> Value:
    """Apply an ONNX operator, and return its first result. Constants that are floats become float32."""
    return Value(_Node(operator, inputs, attributes, n_results))


def concat(*parts: object, axis: int = 0) -> Value:
    return op("Concat", *parts, axis=axis)


def unit_rows(rows: Value) -> Value:
    return op("LpNormalization", rows, axis=1)


def for_each(batch: Value, results: Sequence[Output]) -> list[Value]:
    """Compute `results` for each entry of `batch`, and stack them. Their one graph input stands for the entry."""
    body = _graph({f"each.{place}": result for place, result in enumerate(results)})
    node = _Node("Scan", [batch], {"body": body, "num_scan_inputs": 1}, len(results))
    return [Value(node, place) for place in range(len(results))]


def repeat_while(name: str, step: Callable[..., Sequence[Value]], state: Sequence[Value]) -> list[Value]:
    """`step` takes the state, which is floats, and returns whether to go on and then the next state."""
    inputs = [graph_input(name, np.int64, []), graph_input(f"{name}.goes_on", np.bool_, [])]
    inputs += [graph_input(f"{name}.state{place}") for place in range(len(state))]
    goes_on, *after = step(*inputs[2:])
    results = [Output(goes_on, np.bool_, []), *map(Output, after)]
    body = _graph({f"{name}.next{place}": result for place, result in enumerate(results)}, inputs)
    node = _Node("Loop", [None, True, *state], {"body": body}, len(state))
    return [Value(node, place) for place in range(len(state))]


def serialise(outputs: Mapping[str, Output], **metadata: str) -> bytes:
    """Return an ONNX model that computes `outputs` from their graph inputs. ONNX Runtime 1.20 can run it."""
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(ORT_DOMAIN, 1)]
    model = helper.make_model(_graph(outputs), opset_imports=opsets, ir_version=9)
    helper.set_model_props(model, metadata)
    return model.SerializeToString()


def _graph(outputs: Mapping[str, Output], inputs: Sequence[Value] = ()) -> GraphProto:
    """The `inputs` are declared even if no output needs them."""
    needed = _nodes_behind([*inputs, *(each.value for each in outputs.values())])
    sources = {node: node.attributes["declaration"] for node in needed if node.operator == _INPUT}
    names, nodes, constants = {Value(node): each.name for node, each in sources.items()}, [], list[Any]()
    # Every name starts with that of the first input, so that the names in a loop's body differ from those around it.
    prefix = next(iter(names.values()))

    def name_of(given: object) -> str:
        if isinstance(given, Value):
            return names[given]
        if given is None:
            return ""
        array = np.asarray(given)
        array = array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
        constants.append(numpy_helper.from_array(array, f"{prefix}.constant{len(constants)}"))
        return constants[-1].name

    for number, node in enumerate(each for each in needed if each not in sources):
        results = [f"{prefix}.result{number}.{place}" for place in range(node.n_results)]
        names |= {Value(node, place): name for place, name in enumerate(results)}
        operands = list(map(name_of, node.inputs))
        nodes.append(helper.make_node(node.operator, operands, results, results[0], **node.attributes))
    nodes += [helper.make_node("Identity", [names[each.value]], [name], name) for name, each in outputs.items()]
    declared = [_declare(name, each.dtype, each.shape) for name, each in outputs.items()]
    return helper.make_graph(nodes, f"{prefix}.graph", list(sources.values()), declared, constants)


def _nodes_behind(values: Sequence[Value]) -> list[_Node]:
    found, waiting = set(), [each.node for each in values]
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += [each.node for each in node.inputs if isinstance(each, Value)]
    return sorted(found, key=lambda node: node.serial)


def _declare(name: str, dtype: type, shape: Sequence[int | str] | None) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
