"""Finds groups of regions that resemble each other but no labelled box, and so may be a new class."""

import numpy as np

from rsel_backend.core.pool.geometry import nearest

GROUP_COSINE, MIN_GROUP_SIZE, MAX_GROUPS, MAX_REGIONS = 0.7, 4, 8, 3_000
MIN_STRENGTH = 0.2  # about the median strength that `salient` gives to background


def novel_groups(points: np.ndarray, strengths: np.ndarray, boxes: np.ndarray) -> list[np.ndarray]:
    """Returns groups of rows of `points`, the most salient group first and each with its most typical row first."""
    far = np.flatnonzero(1 - nearest(points, boxes, 1)[1][:, 0] ** 2 / 2 < GROUP_COSINE)
    far = far[strengths[far] >= MIN_STRENGTH]
    rows = far[np.argsort(-strengths[far], kind="stable")[:MAX_REGIONS]]
    cosines, free, groups = points[rows] @ points[rows].T, np.ones(len(rows), bool), list[np.ndarray]()
    close = cosines >= GROUP_COSINE
    while len(groups) < MAX_GROUPS and free.any():
        seed = int((close[:, free].sum(axis=1) * free).argmax())
        if len(members := np.flatnonzero(close[seed] & free)) < MIN_GROUP_SIZE:
            break
        groups.append(rows[members[np.argsort(-cosines[seed, members], kind="stable")]])
        # The regions near this group would only form a second group of the same thing.
        free &= close[members].mean(axis=0) < 0.1
        free[members] = False
    return sorted(groups, key=lambda group: -strengths[group].mean())
