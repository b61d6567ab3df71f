"""Find blank, dark, overexposed, blurred, tiny and outlying images, mostly by comparison with the rest of the set."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter, gaussian_gradient_magnitude

from rsel_backend.core.pool.geometry import nearest, normalise

# Larger images are shrunk to this first, so that blur means what one would see on a screen.
SIDE = 512
# These four are grey levels, out of 255.
BLANK_RANGE, DARK_LEVEL, ALWAYS_DARK, BRIGHT_LEVEL = 6, 50, 12, 215
# An image is blurred if its sharpest edges are this wide (a Gaussian's sigma, in pixels) and this many times the
# set's median. Beyond the third width it is blurred in any set.
BLUR_WIDTH, BLUR_RATIO, ALWAYS_BLURRED = 1.5, 2.0, 6
FINE, COARSE = 0.7, 2.0
TINY_SIDE, TINY_RATIO, ALWAYS_TINY = 64, 0.3, 8
# The outlier score skips the nearest few neighbours, since outliers often come several at a time.
N_LEFT_OUT, N_NEIGHBOURS = 5, 25
LEAST_IMAGES, MOST_COMPARED = 20, 20_000
# An outlier's similarity to its neighbours is this many deviations below the median, and less than this share of it.
LEAST_DEVIATIONS, MOST_SHARE = 3.3, 0.8


class ImageStats(NamedTuple):
    width: int
    height: int
    shadows: float  # the level that nearly all pixels are above
    highlights: float
    span: float  # of the levels, with noise smoothed away
    blur: float


def image_stats(image: Image.Image, size: tuple[int, int]) -> ImageStats:
    """`size` is the file's own, which the image may have been decoded below."""
    (small := image.copy()).thumbnail((SIDE, SIDE), Image.Resampling.BICUBIC)
    grey, colours = np.asarray(small.convert("L"), np.float32), np.asarray(small.reduce(2))
    span = np.ptp(gaussian_filter(colours.astype(np.float32), (1, 1, 0)), axis=(0, 1)).max()
    shadows, highlights = np.quantile(colours.min(axis=2), 0.002), np.quantile(colours.max(axis=2), 0.995)
    return ImageStats(*size, float(shadows), float(highlights), float(span), _edge_width(grey))


def _edge_width(grey: np.ndarray) -> float:
    """Estimate the width of the sharpest edges from how much further blurring weakens their gradients."""
    fine, coarse = (gaussian_gradient_magnitude(grey, each).ravel() for each in (FINE, COARSE))
    # Only the strongest gradients count, since the subject may be small and the rest out of focus on purpose.
    strongest = np.argpartition(fine, -(n := max(1, len(fine) // 200)))[-n:]
    ratio = max(float(fine[strongest].sum() / max(coarse[strongest].sum(), 1e-6)) ** 2, 1.01)
    return max((COARSE**2 - ratio * FINE**2) / (ratio - 1), 0) ** 0.5


def flaws(stats: Sequence[ImageStats]) -> Iterator[tuple[int, str, str]]:
    """Yield each flawed image's position, its worst flaw, and the measurement in words."""
    table = ImageStats._make(np.array(stats).T)
    sides, usual = np.sqrt(np.multiply(table.width, table.height)), ImageStats._make(np.median(stats, axis=0))
    tiny = max(min(TINY_SIDE, TINY_RATIO * np.median(sides)), ALWAYS_TINY)
    dark = max(min(DARK_LEVEL, usual.highlights / 3), ALWAYS_DARK)
    bright = max(BRIGHT_LEVEL, 255 - (255 - usual.shadows) / 3)
    blurred = min(max(BLUR_WIDTH, BLUR_RATIO * usual.blur), ALWAYS_BLURRED)
    for place, image in enumerate(stats):
        if sides[place] < tiny:
            yield place, "tiny", f"{image.width} x {image.height} pixels"
        elif image.span < BLANK_RANGE:
            yield place, "blank", "one colour"
        elif image.highlights < dark:
            yield place, "dark", f"highlights at {image.highlights:.0f} of 255"
        elif image.shadows > bright:
            yield place, "overexposed", f"shadows at {image.shadows:.0f} of 255"
        elif image.blur > blurred:
            yield place, "blurred", f"edges {image.blur:.1f} pixels wide"


def outliers(features: np.ndarray) -> dict[int, float]:
    """Map each outlier's row to its similarity to its neighbours, as a share of the median. The lowest comes first."""
    if len(features) < LEAST_IMAGES:
        return {}
    points, k = normalise(features), min(N_NEIGHBOURS, len(features) // 4)
    others = points[np.random.default_rng(0).permutation(len(points))[:MOST_COMPARED]]
    similarity = (1 - nearest(points, others, k)[1] ** 2 / 2)[:, k * N_LEFT_OUT // N_NEIGHBOURS :].mean(axis=1)
    low, usual, high = np.quantile(similarity, [0.25, 0.5, 0.75])
    limit = min(MOST_SHARE * usual, usual - LEAST_DEVIATIONS * (high - low) / 1.35)
    return {int(row): float(similarity[row] / usual) for row in np.argsort(similarity) if similarity[row] < limit}
