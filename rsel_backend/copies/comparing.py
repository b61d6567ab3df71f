"""Decide whether two thumbnails show the same picture, by aligning them and looking for any spot that differs.

Embeddings cannot decide this, because JPEG noise moves them further than a pinhole in a circuit board does.
"""

import numpy as np
from numba import njit
from PIL import Image
from scipy.ndimage import gaussian_filter, maximum_filter

LEVELS = (24, 48)  # alignment runs at these sizes in pixels, and then at the thumbnail's own
# The alignment allows for a slight crop or a shaky hand, up to this share of half the image's width.
MOST_MOVE = 0.2
MOST_GAIN = 1.35  # the largest ratio between the two images' contrasts
LEAST_CORRELATION = 0.97
# The worst spot may differ by this share of the image's contrast, and in colour by this many levels of 255.
MOST_SPOT, MOST_TINT = 0.38, 24
SLACK = 0.5  # an edge may lie this many pixels off
LEAST_CONTRAST = 8
DAMPING = 0.005


def are_copies(first: Image.Image, second: Image.Image) -> bool:
    side, warp = min(first.width, second.width), np.zeros(6)
    greys = first.convert("L"), second.convert("L")
    for level in [each for each in LEVELS if each < side] + [side]:
        fixed, moving = (_pixels(each, level) for each in greys)
        if _align(fixed, moving, warp, 12 if level <= 32 else 3) < 0.9 or np.abs(warp).max() > MOST_MOVE:
            return False
    moved = _warped(moving, warp)
    seen = np.isfinite(moved)
    seen[[0, -1]] = seen[:, [0, -1]] = False  # resizing treats the rim differently
    gain = fixed[seen].std() / max(moved[seen].std(), 1e-6)
    if not 1 / MOST_GAIN < gain < MOST_GAIN:
        return False
    moved = np.where(seen, (moved - moved[seen].mean()) * gain + fixed[seen].mean(), fixed)
    fixed, moved = gaussian_filter(fixed, 0.7), gaussian_filter(moved, 0.7)
    slope = np.minimum(*(maximum_filter(np.hypot(*np.gradient(each)), 3) for each in (fixed, moved)))
    spot = (np.abs(fixed - moved) - SLACK * slope)[seen].max() / max(fixed[seen].std(), LEAST_CONTRAST)
    correlation = np.corrcoef(fixed[seen], moved[seen])[0, 1]
    return bool(correlation >= LEAST_CORRELATION and spot <= MOST_SPOT and _tint(first, second, warp) <= MOST_TINT)


def _tint(first: Image.Image, second: Image.Image, warp: np.ndarray) -> float:
    """Return the largest difference in colour, measured at a low resolution because JPEG subsamples colour."""
    side = min(32, first.width // 3, second.width // 3)
    planes = zip(*(each.convert("YCbCr").split()[1:] for each in (first, second)), strict=True)
    gaps = [_pixels(fixed, side) - _warped(_pixels(moving, side), warp) for fixed, moving in planes]
    return float(np.nan_to_num(np.abs(gaps)).max())


def _pixels(plane: Image.Image, side: int) -> np.ndarray:
    return np.asarray(plane.resize((max(side, 1),) * 2, Image.Resampling.BILINEAR), np.float64)


@njit(cache=True, nogil=True)
def _warped(image: np.ndarray, warp: np.ndarray) -> np.ndarray:
    """`warp` is an affine map minus the identity, on a square from -1 to 1. Pixels from outside the image are NaN."""
    side = len(image)
    half, result = side / 2, np.full((side, side), np.nan)
    for row in range(side):
        for column in range(side):
            x, y = (column + 0.5) / half - 1, (row + 0.5) / half - 1
            across = column + half * (warp[0] * x + warp[1] * y + warp[2])
            down = row + half * (warp[3] * x + warp[4] * y + warp[5])
            if 0 <= across < side - 1 and 0 <= down < side - 1:
                left, top = int(across), int(down)
                upper = image[top, left] + (across - left) * (image[top, left + 1] - image[top, left])
                lower = image[top + 1, left] + (across - left) * (image[top + 1, left + 1] - image[top + 1, left])
                result[row, column] = upper + (down - top) * (lower - upper)
    return result


def _align(fixed: np.ndarray, moving: np.ndarray, warp: np.ndarray, n_steps: int) -> float:
    """Improve `warp` in place by Gauss-Newton steps (Lucas and Kanade, 1981), and return the correlation."""
    correlation = 0.0
    for _ in range(n_steps):
        sums = _moments(fixed, _warped(moving, warp))
        if sums[7, 7] < 0.5 * (len(fixed) - 2) ** 2 or len(fixed) < 4:
            return 0.0
        spreads = sums[6::2, 6::2] - np.outer(sums[6::2, 7], sums[6::2, 7]) / sums[7, 7]
        correlation = spreads[0, 1] / np.sqrt(max(spreads[0, 0] * spreads[1, 1], 1e-6))
        # Stripes, or a lone edge, leave some directions free. The damping keeps the warp from drifting along them.
        damping = np.append(np.full(6, DAMPING * np.trace(sums[:6, :6]) / 6), [0, 0]) + 1e-3
        step = np.linalg.solve(sums[:8, :8] + np.diag(damping), sums[:8, 8])[:6]
        warp += step
        if np.abs(step).max() < 0.05 / len(fixed):
            break
    return correlation


@njit(cache=True, nogil=True)
def _moments(fixed: np.ndarray, moved: np.ndarray) -> np.ndarray:
    """Return the Gram matrix of nine terms: the gradients along a warp's six parameters, `moved`, 1 and `fixed`."""
    side = len(fixed)
    half, sums, terms = side / 2, np.zeros((9, 9)), np.ones(9)
    for row in range(1, side - 1):
        for column in range(1, side - 1):
            if np.isfinite(moved[row, column]):
                x, y = (column + 0.5) / half - 1, (row + 0.5) / half - 1
                across = (fixed[row, column + 1] - fixed[row, column - 1]) * half / 2
                down = (fixed[row + 1, column] - fixed[row - 1, column]) * half / 2
                terms[0], terms[1], terms[2] = across * x, across * y, across
                terms[3], terms[4], terms[5] = down * x, down * y, down
                terms[6], terms[8] = moved[row, column], fixed[row, column]
                for first in range(9):
                    for second in range(9):
                        sums[first, second] += terms[first] * terms[second]
    return sums
