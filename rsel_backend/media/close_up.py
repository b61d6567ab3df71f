"""Show a part of an image, outlined, with some of its surroundings."""

import base64
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

SURROUNDINGS, LEAST_SIDE = 1.8, 64
COLOUR = "#ff2d55"
# A packed outline has a byte for each coordinate, and the one value that is left parts its rings.
_STEPS, _BREAK = 254, b"\xff"


def packed_outline(rings: Sequence[np.ndarray]) -> str:
    """Returns text that is short enough for an address. Each ring is (points, 2), in shares of the spot."""
    packed = ((ring.clip(0, 1) * _STEPS).round().astype(np.uint8).tobytes() for ring in rings)
    return base64.urlsafe_b64encode(_BREAK.join(packed)).decode().rstrip("=")


def _unpacked(outline: str) -> list[np.ndarray]:
    """The text may come from any address, so what is not a whole point is dropped."""
    packed = base64.urlsafe_b64decode(outline + "A" * (len(outline) % 4 == 1) + "==").split(_BREAK)
    return [np.frombuffer(each, np.uint8, len(each) // 2 * 2).reshape(-1, 2) / _STEPS for each in packed if each[1:]]


def close_up(
    image: Image.Image, spot: tuple[float, float, float, float], side: int, outline: str | None = None
) -> Image.Image:
    """`spot` is in shares of the image, and a packed `outline` replaces its rectangle. The longer side is `side`."""
    (left, right), (top, bottom) = (
        sorted(each * size for each in spot[axis::2]) for axis, size in enumerate(image.size)
    )
    extent = max(SURROUNDINGS * max(right - left, bottom - top), LEAST_SIDE)
    width, height = (min(extent, size) for size in image.size)
    x = min(max((left + right - width) / 2, 0), image.width - width)
    y = min(max((top + bottom - height) / 2, 0), image.height - height)
    scale = side / max(width, height)
    size = max(1, round(scale * width)), max(1, round(scale * height))
    part = image.resize(size, box=(x, y, min(x + width, image.width), min(y + height, image.height)))
    edges = [scale * each for each in (left - x, top - y, right - x, bottom - y)]
    pen, thickness = ImageDraw.Draw(part), max(2, side // 100)
    if not outline:
        pen.rectangle(edges, outline=COLOUR, width=thickness)
    for ring in _unpacked(outline or ""):
        points = edges[:2] + np.vstack([ring, ring[:1]]) * np.subtract(edges[2:], edges[:2])
        pen.line(points.ravel().tolist(), COLOUR, thickness, "curve")
    return part
