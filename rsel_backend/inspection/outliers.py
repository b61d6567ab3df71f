"""Images that are like no others of their set."""

import numpy as np

from rsel_backend.core.pool.geometry import nearest, normalise

# The nearest few are left out, since strays often come several at a time. Both are fewer in a small set.
N_LEFT_OUT, N_NEIGHBOURS = 5, 25
LEAST_IMAGES, MOST_COMPARED = 20, 20_000
# An outlier is this many deviations below the usual likeness to its neighbours, and has less than this share of it.
LEAST_DEVIATIONS, MOST_SHARE = 3.3, 0.8


def outliers(features: np.ndarray) -> dict[int, float]:
    """By row, each with its share of the usual likeness; the strangest first."""
    if len(features) < LEAST_IMAGES:
        return {}
    points, k = normalise(features), min(N_NEIGHBOURS, len(features) // 4)
    others = points[np.random.default_rng(0).permutation(len(points))[:MOST_COMPARED]]
    likeness = (1 - nearest(points, others, k)[1] ** 2 / 2)[:, k * N_LEFT_OUT // N_NEIGHBOURS :].mean(axis=1)
    low, usual, high = np.quantile(likeness, [0.25, 0.5, 0.75])
    limit = min(MOST_SHARE * usual, usual - LEAST_DEVIATIONS * (high - low) / 1.35)
    return {int(row): float(likeness[row] / usual) for row in np.argsort(likeness) if likeness[row] < limit}
