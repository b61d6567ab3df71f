"""Labels that the other labels speak against."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from rsel_backend.core.learn.held_out import MOST_OTHERS
from rsel_backend.core.learn.names import Guesses
from rsel_backend.core.learn.transfer import Labelled, refine
from rsel_backend.core.pool.pool import Pool

# A label is listed if a slip would explain it this many times better than a hard image does.
LEAST_ODDS = 7
# Of the probe, the discriminant and the final probabilities. The labels move these.
USUAL_WEIGHTS, STIFFNESS = np.array([5.0, 0.04, 0.1]), 2 / np.array([10.0, 0.25, 1.0]) ** 2
USUAL_SLIPS = 0.05
MOST_CASES = 2_000


def slip_odds(pool: Pool, source: Labelled, guesses: Guesses | None) -> tuple[np.ndarray, np.ndarray]:
    """For each label, how much likelier it is as a random slip than as the truth; and the likeliest other class.

    The odds are 0 for a class's only label, which nothing can speak to.
    """
    classes, n_classes = source.classes, source.n_classes
    odds, likelier = np.zeros(len(classes)), classes.copy()
    judged = np.flatnonzero(np.bincount(classes)[classes] > 1)
    if n_classes < 2 or not len(judged):
        return odds, likelier
    signs = held_out_signs(pool, source, guesses, judged)
    cases = np.random.default_rng(0).permutation(len(judged))[:MOST_CASES]
    table = softmax(signs @ _weights(signs[cases], classes[judged[cases]]), axis=1)
    own = np.arange(len(judged)), classes[judged]
    odds[judged] = (1 - table[own]) / (n_classes - 1) / np.maximum(table[own], 1e-12)
    table[own] = -1
    likelier[judged] = table.argmax(axis=1)
    return odds, likelier


def held_out_signs(pool: Pool, source: Labelled, guesses: Guesses | None, judged: np.ndarray) -> np.ndarray:
    """(judged, classes, 3): what a model that lacks each label says of its row."""
    (rows, classes), rng = source, np.random.default_rng(0)
    guesses = guesses and guesses.among(np.arange(source.n_classes))
    if len(pool.adapted) > len(rows) + 2 * MOST_OTHERS:
        part = np.append(rows, rng.permutation(np.delete(np.arange(len(pool.adapted)), rows))[:MOST_OTHERS])
        pool, guesses = pool.part(part), guesses and guesses._replace(table=guesses.table[part])
        rows = np.arange(len(rows))
    # In this order, no fold takes all of a class.
    order, n_folds = np.lexsort((rng.random(len(judged)), classes[judged])), 10 if len(rows) <= 1_000 else 5
    signs = np.empty((len(judged), source.n_classes, 3), np.float32)
    for fold in range(min(n_folds, len(judged))):
        held = judged[order[fold::n_folds]]
        found = refine(pool, pool.smoothed, Labelled(np.delete(rows, held), np.delete(classes, held)), rng, guesses)
        scores, logits, final = (each[rows[held]] for each in (found.scores, found.logits, found.probabilities))
        signs[order[fold::n_folds]] = np.stack([scores, logits, np.log(final + 1e-4)], axis=-1)
    return signs


def _weights(signs: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Those that make the labels likeliest, given that some are slips."""
    signs = signs.astype(np.float64)

    def cost(weights: np.ndarray) -> float:
        given = softmax(signs @ weights, axis=1)[np.arange(len(classes)), classes]
        likelihood = (1 - USUAL_SLIPS) * given + USUAL_SLIPS / signs.shape[1]
        return -np.log(likelihood).sum() + STIFFNESS @ (weights - USUAL_WEIGHTS) ** 2

    return minimize(cost, USUAL_WEIGHTS, bounds=[(0, None)] * 3).x
