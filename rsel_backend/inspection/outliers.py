"""Images that are like no others of their set."""

import numpy as np

from rsel_backend.core.pool.geometry import normalise
from rsel_backend.core.pool.neighbours import Neighbours

# The nearest few are left out, since strays often come several at a time.
NEIGHBOURS = slice(2, 10)
LEAST_IMAGES = 20
# An outlier has less than this share of the usual likeness to its neighbours, and is this many deviations below it.
MOST_SHARE, LEAST_DEVIATIONS = 0.5, 3.0


def outliers(features: np.ndarray) -> dict[int, float]:
    """By row, each with its share of the usual likeness; the strangest first."""
    if len(features) < LEAST_IMAGES:
        return {}
    points = normalise(features)
    near = Neighbours.of(points).rows[:, NEIGHBOURS]
    likeness = np.mean([(points * points[column]).sum(axis=1) for column in near.T], axis=0)
    low, usual, high = np.quantile(likeness, [0.25, 0.5, 0.75])
    limit = min(MOST_SHARE * usual, usual - LEAST_DEVIATIONS * (high - low) / 1.35)
    return {int(row): float(likeness[row] / usual) for row in np.argsort(likeness) if likeness[row] < limit}
