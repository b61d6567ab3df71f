"""The polygons and pixels that a file gives for an object, and how they become its mask on the upright image."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rsel_backend.errors import InputError
from rsel_backend.formats.objects.edges import Edges, Frame, enclosing, same_aspect
from rsel_backend.labels.masks import MAX_PIXELS, Mask, Size, numbered_masks

ELLIPSE_CORNERS = 90
# Pixels are decoded before they are scaled down, so a small file could otherwise cost minutes.
MAX_ENLARGEMENT = 256


class Polygon(NamedTuple):
    points: Sequence[float]  # x, y, x, y and so on, in the file's units
    is_box: bool = False  # whether it only stands around the object

    @property
    def edges(self) -> Edges:
        return enclosing(self.points)


class Raster(NamedTuple):
    """Pixels that are decoded only for an image that we have, and only once their size is known to fit it."""

    decode: Callable[[Size], Mask | None]
    size: Size | None = None  # None for a patch that lies on an image of the size that the file states

    @classmethod
    def of(cls, mask: Mask) -> "Raster":
        return cls(lambda _: mask, mask.size)


Part = Polygon | Raster


def box_polygon(edges: Edges, degrees: float = 0) -> Polygon:
    return Polygon(_around(edges, np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]), degrees), is_box=True)


def ellipse_polygon(edges: Edges, degrees: float = 0) -> Polygon:
    angles = np.linspace(0, 2 * np.pi, ELLIPSE_CORNERS, endpoint=False)
    return Polygon(_around(edges, np.column_stack([np.cos(angles), np.sin(angles)]), degrees))


def _around(edges: Edges, unit: np.ndarray, degrees: float) -> list[float]:
    """Stretches points from -1 to 1 over a rectangle, and turns them clockwise about its centre."""
    start, end = np.reshape(edges, (2, 2))
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return ((unit * (end - start) / 2) @ [[cos, sin], [-sin, cos]] + (start + end) / 2).ravel().tolist()


def is_upright_box(points: Sequence[float]) -> bool:
    """Many tools fill in the outline of a box with its four corners."""
    corners = set(zip(points[::2], points[1::2], strict=True)) if len(points) <= 10 else ()
    return len(corners) == 4 and len(set(points[::2])) == len(set(points[1::2])) == 2


def are_boxes(parts: Sequence[Part]) -> bool:
    return all(isinstance(each, Polygon) and each.is_box for each in parts)


def drawn_mask(parts: Sequence[Part], frame: Frame, upright: Size) -> Mask | None:
    """Returns the union of the parts, or None if they cover no pixel of the image."""
    size = upright[::-1] if frame.orientation >= 5 else upright
    scale = np.divide(size, frame[:2])
    polygons = [np.reshape(each.points, (-1, 2)) * scale for each in parts if isinstance(each, Polygon)]
    masks = [Mask.of_polygons(polygons, size)] if polygons else []
    masks += [_decoded(each, frame, size) for each in parts if isinstance(each, Raster)]
    mask = _union(list(filter(None, masks)))
    return mask and _upright(mask, frame.orientation)


def parts_of(mask: Mask) -> Iterator[Mask]:
    """Pixels that touch at a corner are connected, which keeps a thin diagonal line whole."""
    from scipy.ndimage import label

    return (part for _, part in numbered_masks(label(mask.crop, np.ones((3, 3)))[0], mask.size, (mask.left, mask.top)))


def _decoded(raster: Raster, frame: Frame, size: Size) -> Mask | None:
    width, height = raster.size or (round(frame.width), round(frame.height))
    if not same_aspect(width, height, *size) or width * height > min(MAX_PIXELS, MAX_ENLARGEMENT * math.prod(size)):
        raise InputError(
            f"a mask is {width} x {height}, but its image is {size[0]} x {size[1]}. Use the image that it was drawn on."
        )
    mask = raster.decode((width, height))
    return mask and mask.resized(size)


def _union(masks: list[Mask]) -> Mask | None:
    if len(masks) < 2:
        return next(iter(masks), None)
    left, top = min(each.left for each in masks), min(each.top for each in masks)
    pixels = masks[0].within(left, top, max(each.right for each in masks), max(each.bottom for each in masks))
    for each in masks[1:]:
        pixels[each.top - top : each.bottom - top, each.left - left : each.right - left] |= each.crop
    return Mask.of(pixels, masks[0].size, (left, top))


def _upright(mask: Mask, orientation: int) -> Mask | None:
    if orientation == 1:
        return mask
    crop, left, top, (width, height) = mask.crop, mask.left, mask.top, mask.size
    if orientation >= 5:
        crop, left, top, width, height = crop.T, top, left, height, width
    if orientation in (2, 3, 6, 7):
        crop, left = crop[:, ::-1], width - left - crop.shape[1]
    if orientation in (3, 4, 7, 8):
        crop, top = crop[::-1], height - top - crop.shape[0]
    return Mask.of(crop, (width, height), (left, top))
