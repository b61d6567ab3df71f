"""A small picture of an image, kept so that copies can be told without fetching it again."""

import io

import numpy as np
from PIL import Image

SIDE = 128


def make_thumbnail(image: Image.Image) -> bytes:
    """Squashed to a square, of SIDE or of the image's shorter side."""
    side, file = min(SIDE, *image.size), io.BytesIO()
    small = image.resize((side, side), Image.Resampling.BICUBIC, reducing_gap=2)
    small.save(file, "JPEG", quality=85 if side == SIDE else 97)
    return file.getvalue()


def read_thumbnail(data: bytes) -> Image.Image:
    return Image.open(io.BytesIO(data), formats=["JPEG"])


def fingerprint(data: bytes) -> np.ndarray:
    """A few numbers, of unit length, that a slight crop or a change of light hardly moves."""
    pixels = read_thumbnail(data)
    pixels.draft("L", (16, 16))
    grey = np.asarray(pixels.convert("L").resize((8, 8), Image.Resampling.BILINEAR), np.float32).ravel()
    grey -= grey.mean()
    return grey / max(float(np.linalg.norm(grey)), 1e-6)
