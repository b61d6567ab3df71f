"""Where a person would click on an object."""

import numpy as np

from rsel_backend.labels.masks import Mask
from rsel_backend.prompting.prompt import Prompt

_MOST_SIDE = 128  # A larger object is searched in coarser steps.


def simulated_click(mask: Mask, rng: np.random.Generator) -> Prompt:
    """People aim for the middle, so the point lies at least half as far from the edge as any does."""
    from scipy.ndimage import distance_transform_edt

    crop = mask.crop
    step = -(-max(crop.shape) // _MOST_SIDE)
    if not crop[::step, ::step].any():
        step = 1
    depths = distance_transform_edt(np.pad(crop[::step, ::step], 1))[1:-1, 1:-1]
    row, column = rng.choice(np.argwhere(depths >= depths.max() / 2)) * step
    return Prompt([(float(mask.left + column + 0.5) / mask.width, float(mask.top + row + 0.5) / mask.height, True)])
