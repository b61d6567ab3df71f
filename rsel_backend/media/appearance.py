"""Measure what a camera does to every picture: its exposure, contrast, colour and focus.

The encoders were trained to ignore most of this, so their features hardly show that a camera has changed.
"""

import numpy as np

from rsel_backend.media.thumbnails import read_thumbnail

# What an image is called when each measure is unusually low, and when it is unusually high.
WORDS = (
    ("darker", "brighter"),  # the mean level
    ("darker", "brighter"),  # the highlights, which depend less on what is in the picture
    ("lower in contrast", "higher in contrast"),
    ("less colourful", "more colourful"),
    ("bluer", "redder"),
    ("more purple", "greener"),
    ("more blurred", "sharper or noisier"),
)


def appearance(thumbnail: bytes) -> np.ndarray:
    """Return a measure for each entry of `WORDS`. They are logarithms, so a change of gain shifts all images alike."""
    # The added level keeps the ratios finite in a black image.
    colours = np.asarray(read_thumbnail(thumbnail).convert("RGB"), np.float32).transpose(2, 0, 1).copy() + 1
    grey, (red, green, blue) = colours.mean(axis=0), colours.mean(axis=(1, 2))
    level, deviation = grey.mean(), grey.std() + 1
    saturation = (np.ptp(colours, axis=0).mean() + 1) / level
    detail = np.abs(np.diff(grey, 2, axis=0)).sum() + np.abs(np.diff(grey, 2, axis=1)).sum()
    tints = red / blue, green / np.sqrt(red * blue)
    sharpness = (detail / grey.size + 0.1) / deviation
    return np.log([level, np.quantile(grey, 0.98), deviation / level, saturation, *tints, sharpness])
