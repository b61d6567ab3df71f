"""Blank, dark, overexposed, blurred and tiny images. Most are judged beside the rest of their set."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter, gaussian_gradient_magnitude

# Larger images are shrunk to this first, so that blur means what one would see on a screen.
SIDE = 512
# In levels of 255.
BLANK_RANGE, DARK_LEVEL, ALWAYS_DARK, BRIGHT_LEVEL = 6, 50, 12, 215
# The width of the sharpest edges, as a Gaussian's deviation in pixels: at least, and over the set's usual.
BLUR_WIDTH, BLUR_RATIO, ALWAYS_BLURRED = 1.5, 2.0, 6
FINE, COARSE = 0.7, 2.0
TINY_SIDE, TINY_RATIO, ALWAYS_TINY = 64, 0.3, 8


class ImageStats(NamedTuple):
    width: int
    height: int
    shadows: float  # the level that nearly all pixels are above
    highlights: float
    span: float  # of the levels, with noise smoothed away
    blur: float


def look_at(image: Image.Image, size: tuple[int, int]) -> ImageStats:
    """`size` is the file's own, which the image may have been decoded below."""
    (small := image.copy()).thumbnail((SIDE, SIDE), Image.Resampling.BICUBIC)
    grey, colours = np.asarray(small.convert("L"), np.float32), np.asarray(small.reduce(2))
    span = np.ptp(gaussian_filter(colours.astype(np.float32), (1, 1, 0)), axis=(0, 1)).max()
    shadows, highlights = np.quantile(colours.min(axis=2), 0.002), np.quantile(colours.max(axis=2), 0.995)
    return ImageStats(*size, float(shadows), float(highlights), float(span), _edge_width(grey))


def _edge_width(grey: np.ndarray) -> float:
    """More blur flattens a sharp edge much, and a soft one little."""
    fine, coarse = (gaussian_gradient_magnitude(grey, each).ravel() for each in (FINE, COARSE))
    # A few hundred pixels, since the subject may be small and the rest out of focus on purpose.
    strongest = np.argpartition(fine, -(n := max(1, len(fine) // 200)))[-n:]
    ratio = max(float(fine[strongest].sum() / max(coarse[strongest].sum(), 1e-6)) ** 2, 1.01)
    return max((COARSE**2 - ratio * FINE**2) / (ratio - 1), 0) ** 0.5


def flaws(looks: Sequence[ImageStats]) -> Iterator[tuple[int, str, str]]:
    """Each flawed image's place, its worst flaw, and what was measured."""
    table = ImageStats._make(np.array(looks).T)
    sides, usual = np.sqrt(np.multiply(table.width, table.height)), ImageStats._make(np.median(looks, axis=0))
    tiny = max(min(TINY_SIDE, TINY_RATIO * np.median(sides)), ALWAYS_TINY)
    dark = max(min(DARK_LEVEL, usual.highlights / 3), ALWAYS_DARK)
    bright = max(BRIGHT_LEVEL, 255 - (255 - usual.shadows) / 3)
    blurred = min(max(BLUR_WIDTH, BLUR_RATIO * usual.blur), ALWAYS_BLURRED)
    for place, look in enumerate(looks):
        if sides[place] < tiny:
            yield place, "tiny", f"{look.width} x {look.height} pixels"
        elif look.span < BLANK_RANGE:
            yield place, "blank", "one colour"
        elif look.highlights < dark:
            yield place, "dark", f"highlights at {look.highlights:.0f} of 255"
        elif look.shadows > bright:
            yield place, "overexposed", f"shadows at {look.shadows:.0f} of 255"
        elif look.blur > blurred:
            yield place, "blurred", f"edges {look.blur:.1f} pixels wide"
