"""Groups of regions that are like no labelled box."""

import numpy as np

from rsel_backend.core.pool.geometry import nearest

GROUP_COSINE, LEAST_GROUP, MOST_GROUPS, MOST_REGIONS = 0.7, 4, 8, 3_000
LEAST_STRENGTH = 0.2  # about the middle of what `salient` gives for things that are no object


def novel_groups(points: np.ndarray, strengths: np.ndarray, boxes: np.ndarray) -> list[np.ndarray]:
    """Rows of `points`, the most typical first. Groups that stand out most in their images come first."""
    far = np.flatnonzero(1 - nearest(points, boxes, 1)[1][:, 0] ** 2 / 2 < GROUP_COSINE)
    far = far[strengths[far] >= LEAST_STRENGTH]
    rows = far[np.argsort(-strengths[far], kind="stable")[:MOST_REGIONS]]
    cosines, free, groups = points[rows] @ points[rows].T, np.ones(len(rows), bool), list[np.ndarray]()
    close = cosines >= GROUP_COSINE
    while len(groups) < MOST_GROUPS and free.any():
        seed = int((close[:, free].sum(axis=1) * free).argmax())
        if len(members := np.flatnonzero(close[seed] & free)) < LEAST_GROUP:
            break
        groups.append(rows[members[np.argsort(-cosines[seed, members], kind="stable")]])
        # Its fringe would only make a second group of the same thing.
        free &= close[members].mean(axis=0) < 0.1
        free[members] = False
    return sorted(groups, key=lambda group: -strengths[group].mean())
