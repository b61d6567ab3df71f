"""Picks the images to label next: those whose regions add most to the labelled ones, per unit of labelling work."""

from typing import NamedTuple

import numpy as np

from rsel_backend.core.pool.geometry import distances, nearest
from rsel_backend.core.select.selectors import Selector

# Larger inputs are sampled down to these sizes, which bounds time and memory.
MAX_REGIONS, MAX_CLIENTS, MAX_OPENED, MAX_CELLS = 20_000, 5_000, 10_000, 20_000_000
# The selector finds this many regions for each pick, and at most this many more regions than picks.
REGIONS_PER_PICK, MAX_SPARE = 5, 150


class Target(NamedTuple):
    """The regions of the images that may be picked. Each image has at least one."""

    points: np.ndarray  # each region's embedding, of unit length
    images: np.ndarray  # each region's image, numbered from 0
    weights: np.ndarray


def pick_images(
    target: Target, work: np.ndarray, opened: np.ndarray, k: int, rng: np.random.Generator, selector: Selector
) -> np.ndarray:
    """Returns `k` images, best first. `work` is what each costs to label, and `opened` are the source's regions."""
    opened, weights = opened[rng.permutation(len(opened))[:MAX_OPENED]], target.weights / target.weights.max()
    rows = rng.permutation(len(weights))[:MAX_REGIONS]
    points, n_regions = target.points[rows], min(REGIONS_PER_PICK * k, k + MAX_SPARE, len(rows))
    # IPM starts afresh once the opened regions span the space, so it is given only a few.
    known = opened[: points.shape[1] // 2] if selector.name == "ipm" else opened
    chosen = selector.pick_points(points, weights[rows], known, n_regions, rng)
    listed = np.unique(target.images[rows[chosen]])
    others = np.argsort(-np.bincount(target.images, weights) / work, kind="stable")
    listed = np.append(listed, others[~np.isin(others, listed)][: max(0, k - len(listed))])
    clients = rows[: min(MAX_CLIENTS, MAX_CELLS // len(listed))]
    return _best_first(target, listed, work[listed], clients, opened, k)


def _best_first(
    target: Target, listed: np.ndarray, work: np.ndarray, clients: np.ndarray, opened: np.ndarray, k: int
) -> np.ndarray:
    """Orders the listed images by lazy greedy facility location, in which an image opens all its regions at once."""
    points, weights = target.points[clients], target.weights[clients]
    table = np.stack([distances(target.points[target.images == image], points).min(axis=0) for image in listed])
    served, gains, order = np.minimum(nearest(points, opened, 1)[1][:, 0], 2), np.full(len(listed), np.inf), list[int]()
    while len(order) < k:
        # Gains only fall as images are added, so a stale one is an upper bound.
        best = int(gains.argmax())
        gains[best] = np.maximum(served - table[best], 0) @ weights / work[best]
        if gains.argmax() == best:
            order.append(best)
            served, gains[best] = np.minimum(served, table[best]), -np.inf
    return listed[order]
