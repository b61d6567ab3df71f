"""The three kinds of training triplet in section 3.3.2 of Wang et al.

All take and return rows of one array that holds both the source and the target.
"""

from typing import NamedTuple

import numpy as np

from rsel_backend.core.pool.geometry import distances

# Each kind has at most this many anchors, which keeps an epoch's cost the same for any size of pool.
MAX_ANCHORS = 2_000
NEAR_SHARE = 0.5


class Triplets(NamedTuple):
    """Three arrays of rows, of equal length."""

    anchors: np.ndarray
    positives: np.ndarray
    negatives: np.ndarray


NO_TRIPLETS = Triplets(*np.empty((3, 0), np.intp))


def source_triplets(space: np.ndarray, rows: np.ndarray, classes: np.ndarray, rng: np.random.Generator) -> Triplets:
    """First kind: a source item, a random item of its class, and a semi-hard negative as in FaceNet.

    That is the nearest item of another class that is farther than the positive, or failing that the farthest.
    """
    if len(rows) > MAX_ANCHORS:
        sample = rng.choice(len(rows), MAX_ANCHORS, replace=False)
        rows, classes = rows[sample], classes[sample]
    same = classes[:, None] == classes
    if same.all():
        return NO_TRIPLETS
    table = distances(space[rows], space[rows])
    partners = same & ~np.eye(len(rows), dtype=bool)
    positives = (partners * rng.random(same.shape, np.float32)).argmax(axis=1)
    beyond = ~same & (table > table[np.arange(len(rows)), positives][:, None])
    negatives = np.where(
        beyond.any(axis=1), np.where(beyond, table, np.inf).argmin(axis=1), np.where(same, -1, table).argmax(axis=1)
    )
    paired = partners.any(axis=1)
    return Triplets(rows[paired], rows[positives[paired]], rows[negatives[paired]])


def matched_triplets(
    rows: np.ndarray,
    classes: np.ndarray,
    representatives: np.ndarray,
    class_costs: np.ndarray,
    class_slots: np.ndarray,
    rng: np.random.Generator,
) -> Triplets:
    """Second kind: a source item, its class's representative, and the next best one for that class."""
    if len(representatives) < 2:
        return NO_TRIPLETS
    others = class_costs.copy()
    others[np.arange(len(others)), class_slots] = np.inf
    sample = rng.permutation(len(rows))[:MAX_ANCHORS]
    positives, negatives = representatives[class_slots], representatives[others.argmin(axis=1)]
    return Triplets(rows[sample], positives[classes[sample]], negatives[classes[sample]])


def target_triplets(candidates: Triplets, gaps: np.ndarray, rng: np.random.Generator) -> Triplets:
    """Third kind: a target, its representative, and its second nearest.

    `candidates` holds one such triplet for each target, `gaps` away from its representative. Only the nearer
    members of each cluster are kept, since they are the ones likely to share the representative's class.
    """
    order = np.lexsort((gaps, candidates.positives))
    order = order[candidates.anchors[order] != candidates.positives[order]]
    _, starts, sizes = np.unique(candidates.positives[order], return_index=True, return_counts=True)
    rank = np.arange(len(order)) - np.repeat(starts, sizes)
    near = rng.permutation(order[rank < NEAR_SHARE * np.repeat(sizes, sizes)])[:MAX_ANCHORS]
    return Triplets(*(rows[near] for rows in candidates))


def join(*parts: Triplets) -> Triplets:
    return Triplets(*(np.concatenate(rows) for rows in zip(NO_TRIPLETS, *parts, strict=True)))
