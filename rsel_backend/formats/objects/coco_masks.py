"""Reads and writes the `segmentation` of a COCO annotation: polygons, or runs as a list or as compressed text."""

from functools import partial
from typing import Any

from rsel_backend.core.polygons import as_one_ring
from rsel_backend.core.rle import run_lengths
from rsel_backend.errors import InputError
from rsel_backend.formats.objects.mask_parts import Part, Polygon, Raster, is_upright_box, parts_of
from rsel_backend.formats.objects.parsing import number, run_list, shown
from rsel_backend.formats.objects.runs import from_runs
from rsel_backend.labels.masks import Mask, Size


def read_segmentation(found: Any) -> tuple[Part, ...]:
    """Returns nothing for an annotation that has only a box."""
    if not found:
        return ()
    outlines = found if isinstance(found, list) else [found]
    if not isinstance(outlines[0], list | dict):  # one polygon, without the list around it
        outlines = [found]
    return tuple(_raster(each) if isinstance(each, dict) else _polygon(each) for each in outlines if each)


def as_polygons(mask: Mask) -> list[list[float]]:
    """Returns a polygon for each part. COCO's polygons have no holes, so a bridge of no width leads to each."""
    return [as_one_ring(part.rings).round(2).ravel().tolist() for part in parts_of(mask)]


def _polygon(outline: object) -> Polygon:
    if isinstance(outline, list) and all(isinstance(each, list) and len(each) == 2 for each in outline):
        outline = [value for point in outline for value in point]
    if not isinstance(outline, list) or len(outline) % 2:
        raise InputError(f'"segmentation" holds {shown(outline)}. A polygon must be a list of x, y, x, y and so on.')
    points = [number(each, 'an entry of "segmentation"') for each in outline]
    return Polygon(points, is_upright_box(points))


def _raster(rle: dict[str, Any]) -> Raster:
    size = rle.get("size")
    if not (
        isinstance(size, list) and len(size) == 2 and all(number(each, 'an entry of "size"') >= 1 for each in size)
    ):
        raise InputError(f'the "size" of "segmentation" is {shown(size)}. It must be [height, width].')
    return Raster(partial(_decoded, rle.get("counts")), (int(float(size[1])), int(float(size[0]))))


def _decoded(counts: object, size: Size) -> Mask | None:
    try:
        runs = run_lengths(counts) if isinstance(counts, str) else run_list(counts)
    except ValueError:
        raise InputError(f'the "counts" of a mask are {shown(counts)}, which is no run-length encoding.') from None
    if runs.sum() != size[0] * size[1]:
        raise InputError(
            f'the "counts" of a mask add up to {runs.sum():,} pixels, but its "size" is [{size[1]}, {size[0]}].'
        )
    return from_runs(runs, size)
