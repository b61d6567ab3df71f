"""What `RegionEncoder` gives, within an ONNX graph."""

from pathlib import Path

import numpy as np

from rsel_backend.encoders.graphs.onnx_graph import Nodes
from rsel_backend.encoders.graphs.siglip_graph import siglip_features
from rsel_backend.encoders.pretrained.regions import N_PASSES, N_REGIONS


def siglip_regions(folder: Path, host: Nodes, image: str) -> str:
    """From (1, height, width, 3) bytes to (1 + N_REGIONS, d), of unit length."""
    return host.op("LpNormalization", siglip_features(folder, host, image, grouped), axis=1)


def grouped(graph: Nodes, tokens: str) -> str:
    """As `group_patches`, in ones and zeros."""
    points = graph.op("LpNormalization", graph.op("Sub", tokens, graph.op("ReduceMean", tokens, [0])), axis=1)
    likeness = graph.op("MatMul", points, graph.op("Transpose", points))
    seeds = [graph.op("ArgMax", graph.op("ReduceMean", likeness, [0]), axis=1, keepdims=0)]
    nearest = graph.op("Gather", likeness, seeds[0])
    while len(seeds) < N_REGIONS:
        seeds.append(graph.op("ArgMin", nearest, axis=1, keepdims=0))
        nearest = graph.op("Max", nearest, graph.op("Gather", likeness, seeds[-1]))
    members = graph.op("Gather", graph.op("EyeLike", likeness), graph.op("Concat", *seeds, axis=0))
    for _ in range(N_PASSES):
        products = graph.op("MatMul", members, likeness)
        squares = graph.op("Max", graph.op("ReduceSum", graph.op("Mul", products, members), [1]), 1e-12)
        winners = graph.op("ArgMax", graph.op("Div", products, graph.op("Sqrt", squares)), axis=0)
        members = graph.cast(graph.op("Equal", winners, np.arange(N_REGIONS)[:, None]), np.float32)
    members = graph.op("Max", members, graph.op("Sub", 1.0, graph.op("ReduceMax", members, [1])))
    return graph.op("Pad", members, [1, 0, 0, 0], 1.0)
