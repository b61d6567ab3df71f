"""What `PatchEncoder` does, as part of an exported graph that takes an image of any size.

The service cannot use this graph, because it sends the tiles to a GPU where it has one. Tests keep the two alike.
"""

import numpy as np

from rsel_backend.encoders.graphs.dinov2_graph import Dinov2
from rsel_backend.encoders.graphs.onnx_graph import Output, Value, concat, for_each, graph_input, op
from rsel_backend.encoders.graphs.resizing import resized
from rsel_backend.encoders.pretrained.patches import RAMP, TILE, PatchEncoder


def patch_map(image: Value, encoder: PatchEncoder, n_patches: int) -> Value:
    """From (1, height, width, 3) bytes to (rows, columns, d) features."""
    model = Dinov2(encoder.folder, encoder.graph.exports_in_8_bits())
    side, width = model.patch_side, model.width * len(encoder.depths)
    grid = _grid(op("Shape", image)[1:3], n_patches, side)
    patches = model.patches(resized(image, grid * side), grid[:1], grid[1:])
    rows, columns = _tiles(grid[0]), _tiles(grid[1])
    places = (rows * grid[1]).unsqueeze(1, 3) + columns.unsqueeze(1)
    tile = graph_input("tile", shape=[TILE**2, 3 * side**2])
    states = model.states(model.embed(tile, TILE * side), encoder.depths)[1:]
    [tokens] = for_each(patches[places.reshape(-1, TILE**2)], [Output(states, shape=[TILE**2, width])])
    laid_out = op("Reshape", tokens, concat(op("Shape", places), [width])).transpose(0, 2, 1, 3, 4)
    merged_rows = (_overlap_weights(rows, grid[0]) @ op("Flatten", laid_out, axis=2)).reshape(0, -1, width)
    return _overlap_weights(columns, grid[1]) @ merged_rows


def _grid(sides: Value, n_patches: int, patch_side: int) -> Value:
    """Return the rows and columns that `grid_for` does. It uses double precision too, so that both round alike."""
    sides = sides.astype(np.float64)
    n, one, side = (op("Identity", each).astype(np.float64) for each in (n_patches, 1, patch_side))
    scale = op("Min", op("Sqrt", n / sides[1] / sides[0]), one / side)
    bounded = op("Max", op("Min", op("Round", sides * scale).astype(np.int64), n_patches // TILE), TILE)
    over = op("Mod", bounded - 1, TILE - 1)
    return op("Where", over > TILE // 4, bounded, bounded - over)


def _tiles(n: Value) -> Value:
    """Return (tiles, TILE): which of the `n` patches along one side each tile holds."""
    n_tiles = (n + (TILE - 3)) / (TILE - 1)  # ONNX rounds the quotient of integers down.
    stride = (n - TILE).astype(np.float64) / op("Max", n_tiles - 1, 1).astype(np.float64)
    starts = op("Round", op("Range", 0, n_tiles, 1).astype(np.float64) * stride).astype(np.int64)
    return starts.unsqueeze(1) + np.arange(TILE)


def _overlap_weights(tiles: Value, n: Value) -> Value:
    """Return (n, tiles * TILE): how much each patch along one side takes from each place in each tile."""
    is_there = op("Equal", op("Range", 0, n, 1).reshape(-1, 1, 1), tiles)
    return op("LpNormalization", op("Flatten", is_there.astype(np.float32) * RAMP), axis=1, p=1)
