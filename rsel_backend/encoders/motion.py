"""Features of the motion within a video segment: its direction, and its place in the frame.

An image encoder cannot tell an action from its reverse. These features are a histogram of Lucas and Kanade's optical
flow on small grey frames, which costs little beside decoding them.
"""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import gaussian_filter, uniform_filter

MOTION_SIDE, GRID = 48, 3
WINDOW = 7
# This keeps the flow of a blank wall at zero. It is a squared gradient, in shares of full brightness per pixel.
LEAST_TEXTURE = 1e-4
# This is a mean speed in frame widths per second. Far slower motion is noise. Of far faster, only direction counts.
USUAL_SPEED = 0.02
MOTION_DIMENSIONS = 4 * (1 + GRID**2)


def describe_motion(frames: Sequence[np.ndarray], seconds: float) -> np.ndarray:
    """Describe square grey frames that span `seconds`. The result's norm is 0 without motion, and always below 1."""
    if len(frames) < 2:
        return np.zeros(MOTION_DIMENSIONS, np.float32)
    flow = _flow(gaussian_filter(np.stack(frames) / np.float32(255), (0, 1, 1))).sum(axis=1) / (MOTION_SIDE * seconds)
    # The flow is summed over time before it is split by direction, so that a shaking camera cancels out.
    directions = np.maximum(np.concatenate([flow, -flow]), 0)
    cells = directions.reshape(4, GRID, MOTION_SIDE // GRID, GRID, -1).mean(axis=(2, 4))
    described = np.concatenate([cells.mean(axis=(1, 2)), cells.ravel() / GRID])
    return (described / np.hypot(np.linalg.norm(described), USUAL_SPEED)).astype(np.float32)


def _flow(frames: np.ndarray) -> np.ndarray:
    """Return (2, frames - 1, side, side): how far each pixel moves right and down, from one frame to the next."""
    down, across = np.gradient((frames[1:] + frames[:-1]) / 2, axis=(1, 2))
    change = np.diff(frames, axis=0)
    change -= np.median(change, axis=(1, 2), keepdims=True)  # Flicker is not motion.
    products = np.stack([across * across, across * down, down * down, across * change, down * change])
    xx, xy, yy, xt, yt = uniform_filter(products, (1, 1, WINDOW, WINDOW))
    xx, yy = xx + LEAST_TEXTURE, yy + LEAST_TEXTURE
    return np.clip(np.stack([xy * yt - yy * xt, xy * xt - xx * yt]) / (xx * yy - xy * xy), -WINDOW / 2, WINDOW / 2)
