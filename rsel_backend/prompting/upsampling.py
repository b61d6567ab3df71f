"""From the model's coarse logits to a clean mask at the image's own size, enlarging only around the object."""

import numpy as np
from PIL import Image

from rsel_backend.labels.masks import Mask, Size
from rsel_backend.prompting.prompt import Prompt

# A mask may pass its box by this share of the box's side, since boxes are drawn by eye.
MARGIN = 0.03
# A part or a hole is noise if its area is below this share of the largest part's.
SPECK, PINHOLE = 0.05, 0.02


def to_mask(logits: np.ndarray, size: Size, prompt: Prompt) -> Mask | None:
    """`logits` is a square of cells that covers the whole image."""
    n, pixels = len(logits), np.array(size)
    start, stop = _limits(prompt, size)
    first, last = _widened(start * n // pixels, -(-stop * n // pixels), n)
    window = _cleaned(logits[first[1] : last[1], first[0] : last[0]], _clicked_cells(prompt, n, first, last))
    if not len(rows := np.flatnonzero((window > 0).any(axis=1))):
        return None
    columns = np.flatnonzero((window > 0).any(axis=0))
    low, high = np.array([columns[0], rows[0]]) + first, np.array([columns[-1], rows[-1]]) + first + 1
    # Interpolation can carry an edge as far as the middle of the next cell.
    start = np.maximum(start, np.floor((low - 0.5) * pixels / n).astype(int))
    stop = np.minimum(stop, np.ceil((high + 0.5) * pixels / n).astype(int))
    if (stop <= start).any():
        return None
    (left, top), (right, bottom) = (each * n / pixels - first for each in (start, stop))
    width, height = (stop - start).tolist()
    # Run lengths go down the columns, so enlarging the transpose saves reordering millions of pixels.
    across = Image.fromarray(np.ascontiguousarray(window.T))
    enlarged = across.resize((height, width), Image.Resampling.BILINEAR, (top, left, bottom, right))
    return Mask.of(np.asarray(enlarged).T > 0, size, (start[0], start[1]))


def _limits(prompt: Prompt, size: Size) -> tuple[np.ndarray, np.ndarray]:
    """The corners, in pixels, of the rectangle that the mask must keep within."""
    if prompt.box is None:
        return np.zeros(2, int), np.array(size)
    inside = np.array([prompt.box[:2], prompt.box[2:], *(each[:2] for each in prompt.points if each[2])]) * size
    low, high = inside.min(axis=0), inside.max(axis=0)
    margin = np.maximum(MARGIN * (high - low), 1)
    start, stop = (np.rint(each).clip(0, size).astype(int) for each in (low - margin, high + margin))
    return start, stop


def _widened(first: np.ndarray, last: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Interpolation needs one more cell on each side."""
    return np.maximum(first - 1, 0), np.minimum(last + 1, n)


def _clicked_cells(prompt: Prompt, n: int, first: np.ndarray, last: np.ndarray) -> list[tuple[int, int, bool]]:
    """The row, column and sign of each click that lies in the window from `first` to `last`."""
    cells = (((np.array([x, y]) * n).astype(int).clip(0, n - 1), sign) for x, y, sign in prompt.points)
    return [(at[1] - first[1], at[0] - first[0], sign) for at, sign in cells if ((first <= at) & (at < last)).all()]


def _cleaned(logits: np.ndarray, clicks: list[tuple[int, int, bool]]) -> np.ndarray:
    """Turn over the logits of specks and pinholes. A part or a hole that a person clicked for is kept."""
    from scipy.ndimage import label

    parts, n_parts = label(logits > 0, np.ones((3, 3)))
    if not n_parts:
        return logits
    areas = np.bincount(parts.ravel())
    largest = areas[1:].max()
    is_speck = areas < SPECK * largest
    is_speck[[0, *(parts[row, column] for row, column, is_positive in clicks if is_positive)]] = False
    logits = np.where(is_speck[parts], -logits, logits)

    holes, _ = label(logits <= 0)
    is_pinhole = np.bincount(holes.ravel()) < PINHOLE * largest
    is_pinhole[np.concatenate([[0], holes[0], holes[-1], holes[:, 0], holes[:, -1]])] = False
    is_pinhole[[holes[row, column] for row, column, is_positive in clicks if not is_positive]] = False
    return np.where(is_pinhole[holes], 1 - logits, logits)
