"""Rewrite one of our graphs in standard ONNX operators, which any runtime can load."""

import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper

from rsel_backend.encoders.graphs.onnx_graph import ORT_DOMAIN


def portable(graph: bytes) -> bytes:
    """The weights stay in 8 bits, so the file is no larger. A runtime turns them into floats as it loads them.

    The activations are no longer rounded, which is what makes the answers of two runtimes differ.
    """
    model = onnx.load_from_string(graph)
    _rewrite(model.graph)
    model.opset_import.remove(next(each for each in model.opset_import if each.domain == ORT_DOMAIN))
    return model.SerializeToString()


def _rewrite(graph: GraphProto) -> None:
    for body in (each.g for node in graph.node for each in node.attribute if each.HasField("g")):
        _rewrite(body)
    nodes = [each for node in graph.node for each in (_in_floats(node) if node.domain == ORT_DOMAIN else [node])]
    del graph.node[:]
    graph.node.extend(nodes)


def _in_floats(node: NodeProto) -> list[NodeProto]:
    assert node.op_type == "DynamicQuantizeMatMul", f"we have no standard form of {node.op_type}"
    (inputs, codes, steps, _, bias), [result] = node.input, node.output
    return [
        helper.make_node("Cast", [codes], [f"{result}.codes"], to=TensorProto.FLOAT),
        helper.make_node("Mul", [f"{result}.codes", steps], [f"{result}.matrix"]),
        helper.make_node("MatMul", [inputs, f"{result}.matrix"], [f"{result}.product"]),
        helper.make_node("Add", [f"{result}.product", bias], [result]),
    ]
