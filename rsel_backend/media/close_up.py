"""Show a part of an image, outlined, with some of its surroundings."""

from PIL import Image, ImageDraw

SURROUNDINGS, LEAST_SIDE = 1.8, 64
COLOUR = "#ff2d55"


def close_up(image: Image.Image, spot: tuple[float, float, float, float], side: int) -> Image.Image:
    """`spot` is in shares of the image. The result's longer side is `side`."""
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
    ImageDraw.Draw(part).rectangle(edges, outline=COLOUR, width=max(2, side // 100))
    return part
