"""How unlike every known class a row is."""

import numpy as np

from rsel_backend.core.learn.transfer import Beliefs, Labelled
from rsel_backend.core.pool.geometry import nearest
from rsel_backend.core.pool.pool import Pool

REACH = 0.8
# Above this, most of the pool is of classes that have no label.
MOST_USUAL = 0.6


def novelty(pool: Pool, source: Labelled, beliefs: Beliefs) -> np.ndarray:
    """From 0 to 1: far from every label and claimed by no class. A new class is a group, so this is averaged."""
    gaps = nearest(pool.smoothed, pool.smoothed[source.rows], 1)[1]
    unclaimed = np.clip(1 - beliefs.scores.max(axis=1, keepdims=True), 0, 1)
    # A class that is known by its name needs no label nearby.
    far = (1 - beliefs.named) * np.minimum(gaps**2 / 2, 1) + beliefs.named * unclaimed
    return pool.average((far + unclaimed) / 2, REACH)[:, 0]


def usual_novelty(novel: np.ndarray, source: Labelled) -> float:
    """That of an unlabelled row of a known class, if at least a quarter of them are such."""
    others = np.delete(novel, source.rows)
    return min(float(np.quantile(others, 0.25)), MOST_USUAL) if len(others) else 0.0
