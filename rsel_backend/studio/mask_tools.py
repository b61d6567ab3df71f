"""How each of Label Studio's three tools holds a mask in a result item. All three give it back pixel for pixel."""

import base64
import hashlib
import io
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from rsel_backend.core.polygons import editable_ring
from rsel_backend.labels.masks import MAX_PIXELS, Mask, Size
from rsel_backend.studio import brush

# A polygon only approximates a mask. This key in `meta` holds the digest of the points that we wrote, and then the mask
# itself, which is what the polygon means until somebody moves a point.
EXACT_MASK = "rsel-mask"
DIGITS = 3  # of a percentage
# A polygon that was written through the API may lack its image's size, and is then filled at this one.
ASSUMED_SIZE = (1_024, 1_024)
_PNG = "data:image/png;base64,"

Item = dict[str, Any]


def read_mask(item: Item, size: Size | None) -> Mask | None:
    """Returns None if the item has no mask, or one with no pixel. Raises a `ValueError` if its mask is broken."""
    value = item["value"]
    if size and size[0] * size[1] > MAX_PIXELS:
        raise ValueError("the image is too large")
    try:
        if "rle" in value:
            return brush.decode(bytes(iter(value["rle"])), size)
        if "imageDataURL" in value:
            return _from_png(value["imageDataURL"]) if value["imageDataURL"] else None
        return _from_polygon(value["points"], item.get("meta"), size or ASSUMED_SIZE) if value.get("points") else None
    except (TypeError, AttributeError, OverflowError, OSError, SyntaxError) as error:  # Pillow raises the last two.
        raise ValueError("not a mask") from error


def _as_polygon(mask: Mask | None) -> Item:
    if mask is None:
        return {"value": {"points": [[0, 0]] * 3, "closed": True}}
    points = _points(mask)
    return {"value": {"points": points.tolist(), "closed": True}, "meta": {EXACT_MASK: [_digest(points), *mask.stored]}}


def _as_brush(mask: Mask | None) -> Item:
    # Label Studio's own export fails on a brush that has no size.
    sides = {} if mask else {"original_width": 1, "original_height": 1}
    return {"value": {"format": "rle", "rle": brush.encode(mask)}} | sides


def _as_bitmask(mask: Mask | None) -> Item:
    image, file = Image.new("P", mask.size if mask else (1, 1)), io.BytesIO()
    image.putpalette([0] * 6)
    if mask:
        image.paste(1, mask[:4], Image.fromarray(np.ascontiguousarray(mask.crop)))
    image.save(file, "PNG", transparency=0, bits=1)
    return {"value": {"imageDataURL": _PNG + base64.b64encode(file.getvalue()).decode()}}


WRITERS: dict[str, Callable[[Mask | None], Item]] = {"polygon": _as_polygon, "brush": _as_brush, "bitmask": _as_bitmask}
"""For each tool, the part of a result item that holds a mask. With no mask, it is a region that has no pixel."""


@lru_cache(maxsize=2**14)
def _points(mask: Mask) -> np.ndarray:
    return ((editable_ring(mask.crop) + mask[:2]) * 100 / mask.size).clip(0, 100).round(DIGITS)


def _digest(points: np.ndarray) -> str:
    return hashlib.sha256((points.round(DIGITS) + 0.0).astype("<f8").tobytes()).hexdigest()[:12]


def _from_polygon(given: object, meta: object, size: Size) -> Mask | None:
    if (points := np.array(given, float)).shape[1:] != (2,) or not (np.abs(points) < 1e9).all():
        raise ValueError("not a list of points")
    match meta.get(EXACT_MASK) if isinstance(meta, dict) else None:
        case [digest, *stored] if digest == _digest(points):
            with suppress(ValueError, TypeError):
                return Mask.from_stored(stored)
    return Mask.of_polygons([points * size / 100], size)


@lru_cache(maxsize=512)  # A large photo takes a fifth of a second, and a project is read again every few minutes.
def _from_png(url: str) -> Mask | None:
    if not url.startswith(_PNG):
        raise ValueError("not a PNG file")
    with PngImagePlugin.PngImageFile(io.BytesIO(base64.b64decode(url.removeprefix(_PNG)))) as image:
        if image.width * image.height > MAX_PIXELS:
            raise ValueError("the image is too large")
        # The editor shows only the opacity. A file that has none, from another tool, is taken for white on black.
        opacity = image.convert("RGBA").getchannel("A") if image.has_transparency_data else image.convert("L")
    box = opacity.getbbox()
    return Mask.of(brush.is_painted(np.asarray(opacity.crop(box))), opacity.size, box[:2]) if box else None
