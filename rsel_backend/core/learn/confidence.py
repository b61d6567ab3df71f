"""The chance that a pre-label is right.

A classifier's probability leaves out the classes that nobody has labelled, and there are too few labels to
calibrate it on: the picks are also the hard cases. So a small logistic model, fitted once on other pools by
`benchmarks/calibrate.py`, turns the evidence below into a probability.
"""

import numpy as np
from scipy.special import expit, logit

from rsel_backend.core.learn.transfer import Beliefs, Labelled

# Up to this far above the usual, novelty says only how dense a class is.
HARMLESS_NOVELTY = 0.1
# Above this, most of the pool is of classes that have no label.
MOST_USUAL_NOVELTY = 0.6
# One for each column of `evidence`.
WEIGHTS = np.array([0.21, 0.72, 0.13, -14.58, -0.85])


def evidence(beliefs: Beliefs, novelty: np.ndarray, source: Labelled, classes: np.ndarray) -> np.ndarray:
    """What speaks for giving each row its entry of `classes`, of shape (rows, weights)."""
    rows = np.arange(len(classes))
    others = beliefs.logits.copy()
    others[rows, classes] = -np.inf
    lead = beliefs.logits[rows, classes] - others.max(axis=1) if source.n_classes > 1 else 0
    # A lone class gets all the probability, whatever the row.
    most = 1 - 1e-3 if source.n_classes > 1 else 0.9
    sizes = np.bincount(source.classes)
    # Good and Turing's estimate of the chance that the next label is of a new class.
    unseen = (sizes == 1).sum() / sizes.sum()
    columns = (
        1,
        logit(np.clip(beliefs.probabilities[rows, classes], 1e-3, most)),
        np.arcsinh(lead / 4),
        np.maximum(novelty - usual_novelty(novelty, source) - HARMLESS_NOVELTY, 0),
        unseen * novelty,
    )
    return np.column_stack(np.broadcast_arrays(*columns))


def usual_novelty(novelty: np.ndarray, source: Labelled) -> float:
    """That of an unlabelled row of a known class, if at least a quarter of them are such."""
    others = np.delete(novelty, source.rows)
    return min(float(np.quantile(others, 0.25)), MOST_USUAL_NOVELTY) if len(others) else 0.0


def confidence(beliefs: Beliefs, novelty: np.ndarray, source: Labelled, classes: np.ndarray) -> np.ndarray:
    return expit(evidence(beliefs, novelty, source, classes) @ WEIGHTS)
