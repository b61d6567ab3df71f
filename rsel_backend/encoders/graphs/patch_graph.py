"""What `PatchEncoder` does, as part of an ONNX graph that takes an image of any size."""

import numpy as np

from rsel_backend.encoders.graphs.dinov2_graph import Dinov2
from rsel_backend.encoders.graphs.onnx_graph import Nodes, Port, cut, resized
from rsel_backend.encoders.presets import IMAGENET_MEAN, IMAGENET_STD
from rsel_backend.encoders.pretrained.patches import MOST_ENLARGED, RAMP, TILE, PatchEncoder


def patch_map(graph: Nodes, image: str, encoder: PatchEncoder, n_patches: int) -> tuple[str, str]:
    """The (rows, columns, d) features of a batch of one image, and that batch's shape."""
    inner = Nodes("tile.")
    model = Dinov2(encoder.folder, encoder.graph.exports_in_8_bits()).within(inner)
    shape = graph.op("Shape", image)
    side, width = model.patch_side, model.width * len(encoder.depths)
    grid = _grid(graph, graph.part(shape, 0, 1, 3), n_patches, side)
    patches = cut(graph, resized(graph, image, graph.op("Mul", grid, side)), grid, side, IMAGENET_MEAN, IMAGENET_STD)
    n_rows, n_columns = (graph.op("Gather", grid, axis) for axis in range(2))
    rows, columns = _covered(graph, n_rows), _covered(graph, n_columns)
    places = graph.op(
        "Add", graph.op("Unsqueeze", graph.op("Mul", rows, n_columns), [1, 3]), graph.op("Unsqueeze", columns, [1])
    )
    tiles = graph.op("Gather", patches, graph.op("Reshape", places, [-1, TILE**2]))
    result = Port(model.rows(model.states("tile", TILE * side, encoder.depths), 1, 2**31), shape=[TILE**2, width])
    [tokens] = graph.for_each(tiles, inner, Port("tile", shape=[TILE**2, 3 * side**2]), [result])
    laid = graph.op("Reshape", tokens, graph.op("Concat", graph.op("Shape", places), [width], axis=0))
    strips = graph.op("Flatten", graph.op("Transpose", laid, perm=(0, 2, 1, 3, 4)), axis=2)
    down = graph.op("Reshape", graph.op("MatMul", _blend(graph, rows, n_rows), strips), [0, -1, width])
    return graph.op("MatMul", _blend(graph, columns, n_columns), down), shape


def _grid(graph: Nodes, sides: str, n_patches: int, patch_side: int) -> str:
    """As `grid_for`, in the same double precision, so that both round alike."""

    def exact(numerator: int, denominator: int = 1) -> str:
        return graph.op(
            "Div", *(graph.cast(graph.op("Identity", each), np.float64) for each in (numerator, denominator))
        )

    sides = graph.cast(sides, np.float64)
    each = graph.op(
        "Div", graph.op("Div", exact(n_patches), graph.op("Gather", sides, 1)), graph.op("Gather", sides, 0)
    )
    scale = graph.op("Min", graph.op("Sqrt", each), exact(round(1000 * MOST_ENLARGED), 1000 * patch_side))
    wanted = graph.cast(graph.op("Round", graph.op("Mul", sides, scale)), np.int64)
    bounded = graph.op("Max", graph.op("Min", wanted, n_patches // TILE), TILE)
    over = graph.op("Mod", graph.op("Sub", bounded, 1), TILE - 1)
    return graph.op("Where", graph.op("LessOrEqual", over, TILE // 4), graph.op("Sub", bounded, over), bounded)


def _covered(graph: Nodes, n: str) -> str:
    """(tiles, TILE): the patches along one side that each tile holds."""
    n_tiles = graph.op("Div", graph.op("Add", n, TILE - 3), TILE - 1)
    numbers, room, n_gaps = (
        graph.cast(each, np.float64)
        for each in (
            graph.op("Range", 0, n_tiles, 1),
            graph.op("Sub", n, TILE),
            graph.op("Max", graph.op("Sub", n_tiles, 1), 1),
        )
    )
    starts = graph.cast(graph.op("Round", graph.op("Mul", numbers, graph.op("Div", room, n_gaps))), np.int64)
    return graph.op("Add", graph.op("Unsqueeze", starts, [1]), np.arange(TILE))


def _blend(graph: Nodes, covered: str, n: str) -> str:
    """(n, tiles * TILE): what each patch takes from each tile. The weights are a product of the two sides' ones."""
    hits = graph.op("Equal", graph.op("Reshape", graph.op("Range", 0, n, 1), [-1, 1, 1]), covered)
    weights = graph.op("Flatten", graph.op("Mul", graph.cast(hits, np.float32), RAMP))
    return graph.op("LpNormalization", weights, axis=1, p=1)
