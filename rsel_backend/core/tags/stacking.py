"""Stack the base models' scores into a calibrated probability for each tag.

It is a logistic model in which each tag has weights of its own, shrunk towards those that all tags share. A tag
that was seen once or never therefore uses what the other tags have shown about each base model.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

MOST_STEPS, MOST_HALVINGS = 30, 12


class Prior(NamedTuple):
    """A normal prior. Each array has an entry for the bias, and then one for each base model's weight."""

    usual: np.ndarray  # the mean
    shared: np.ndarray  # the deviation of the shared weights from the mean
    own: np.ndarray  # the deviation of a tag's own weights from the shared ones


def stacked(base_scores: list[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """Combine the base models' scores into (rows, tags) log odds."""
    total = np.tile(weights[:, 0].astype(np.float32), (len(base_scores[0]), 1))
    for scores, own in zip(base_scores, weights.T[1:].astype(np.float32), strict=True):
        total += scores * own
    return total


def fit_weights(base_scores: list[np.ndarray], ticked: np.ndarray, known: np.ndarray, prior: Prior) -> np.ndarray:
    """Fit (tags, 1 + base models) weights by Newton's method. Every array that is given is (rows, tags)."""
    scores = np.stack([np.ones(ticked.T.shape), *(each.T for each in base_scores)], axis=2)
    ticked, known = ticked.T, known.T
    to_usual, to_shared = prior.shared**-2.0, prior.own**-2.0
    shared, own = prior.usual.astype(float), np.tile(prior.usual.astype(float), (len(scores), 1))

    def judged(shared: np.ndarray, own: np.ndarray) -> tuple[float, np.ndarray]:
        odds = (scores @ own[..., None])[..., 0]
        loss = (np.logaddexp(0, odds) - ticked * odds)[known].sum()
        return loss + (to_usual @ (shared - prior.usual) ** 2 + ((own - shared) ** 2 @ to_shared).sum()) / 2, odds

    cost, odds = judged(shared, own)
    for _ in range(MOST_STEPS):
        chances, pulls = expit(odds), (own - shared) * to_shared
        slopes = (((ticked - chances) * known)[:, None] @ scores)[:, 0] - pulls
        curvatures = (scores * (chances * (1 - chances) * known)[..., None]).transpose(0, 2, 1) @ scores
        # The tags interact only through the shared weights, so each tag's system is solved separately.
        inverses = np.linalg.inv(curvatures + np.diag(to_shared))
        passed = to_shared[:, None] * inverses
        move = np.linalg.solve(
            np.diag(to_usual + len(own) * to_shared) - (passed * to_shared).sum(axis=0),
            pulls.sum(axis=0) - to_usual * (shared - prior.usual) + (passed @ slopes[..., None]).sum(axis=0)[:, 0],
        )
        moves = (inverses @ (slopes + to_shared * move)[..., None])[..., 0]
        for _ in range(MOST_HALVINGS):
            if (tried := judged(shared + move, own + moves))[0] <= cost:
                break
            move, moves = move / 2, moves / 2
        shared, own, (cost, odds) = shared + move, own + moves, tried
        if np.abs(moves).max(initial=0) < 1e-2:
            break
    return own
