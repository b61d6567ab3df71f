"""Score how unlike every known class a row is."""

import numpy as np

from rsel_backend.core.learn.transfer import ClassPredictions, Labelled
from rsel_backend.core.pool.geometry import nearest
from rsel_backend.core.pool.pool import Pool

REACH = 0.8  # how far the score is spread over the graph
# A usual novelty above this would mean that most of the pool is of classes that have no label.
MOST_USUAL = 0.6
# A row counts towards a new group if its novelty is this far above the usual one. Every row's novelty falls as labels
# come, so between these two limits the margin follows the usual novelty.
LEAST_EXCESS, MOST_EXCESS = 0.1, 0.25
GROUP_COSINE, LEAST_GROUP, MAX_GROUP_SEEDS = 0.5, 4, 30


def novelty(pool: Pool, source: Labelled, predictions: ClassPredictions) -> np.ndarray:
    """Score each row from 0 to 1, high if it is far from every label and class. Neighbours' scores are averaged in."""
    gaps = nearest(pool.smoothed, pool.smoothed[source.rows], 1)[1]
    unclaimed = np.clip(1 - predictions.scores.max(axis=1, keepdims=True), 0, 1)
    # A class that is known by its name needs no label nearby.
    far = (1 - predictions.named) * np.minimum(gaps**2 / 2, 1) + predictions.named * unclaimed
    return pool.average((far + unclaimed) / 2, REACH)[:, 0]


def usual_novelty(novel: np.ndarray, source: Labelled) -> float:
    """Estimate the novelty of an unlabelled row of a known class, assuming that at least a quarter of them are such."""
    others = np.delete(novel, source.rows)
    return min(float(np.quantile(others, 0.25)), MOST_USUAL) if len(others) else 0.0


def novel_groups(pool: Pool, source: Labelled, novel: np.ndarray) -> list[np.ndarray]:
    """Groups of rows that are like each other and like no labelled class, the largest and strangest first."""
    if not len(source.rows):
        return []
    excess = novel - (usual := usual_novelty(novel, source))
    excess[source.rows] = 0
    left = np.flatnonzero(excess > np.clip(1.25 * usual, LEAST_EXCESS, MOST_EXCESS))
    left, groups = left[np.argsort(-excess[left], kind="stable")], []
    for _ in range(MAX_GROUP_SEEDS):
        if not len(left):
            break
        alike = pool.smoothed[left] @ pool.smoothed[left[0]] > GROUP_COSINE
        alike[0] = True
        if alike.sum() >= LEAST_GROUP:
            groups.append(left[alike])
        left = left[~alike]
    return sorted(groups, key=lambda each: -np.square(excess[each]).sum())
