"""Thumbnails, which are cached so that near-duplicates can be found without fetching the images again."""

import io

import numpy as np
from PIL import Image

SIDE = 128


def make_thumbnail(image: Image.Image) -> bytes:
    """Squash the image to a square JPEG. A small image is not enlarged."""
    side, file = min(SIDE, *image.size), io.BytesIO()
    small = image.resize((side, side), Image.Resampling.BICUBIC, reducing_gap=2)
    small.save(file, "JPEG", quality=85 if side == SIDE else 97)
    return file.getvalue()


def read_thumbnail(data: bytes) -> Image.Image:
    return Image.open(io.BytesIO(data), formats=["JPEG"])


def fingerprint(data: bytes) -> np.ndarray:
    """Return a short unit vector that a slight crop or a change of light hardly moves."""
    pixels = read_thumbnail(data)
    pixels.draft("L", (16, 16))
    grey = np.asarray(pixels.convert("L").resize((8, 8), Image.Resampling.BILINEAR), np.float32).ravel()
    grey -= grey.mean()
    return grey / max(float(np.linalg.norm(grey)), 1e-6)
