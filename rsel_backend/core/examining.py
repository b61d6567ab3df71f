"""Estimate how likely each suggested label is to be right, from a model of the other suggestions.

The suggestions are noisy labels with a confusion matrix of their own. That matrix and the weights of the held-out
model's scores are fitted in turns, to the suggestions and to people's answers about them.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from rsel_backend.core.learn.model import Model
from rsel_backend.core.learn.suspects import MOST_CASES, STIFFNESS, USUAL_ERROR_RATE, USUAL_WEIGHTS, held_out_scores
from rsel_backend.core.pool.pool import Pool

N_PASSES, N_COUNTS = 3, 8
# Each cell of the confusion matrix is smoothed with this many rows on average, which err evenly at the overall rate.
PRIOR_ROWS = 10
# The weights keep at least this share of their usual size, or else the model would explain a common mistake away.
LEAST_SHARPNESS = 0.3
# The model cannot know a row that is like no other, so no class is ever ruled out.
UNIFORM_SHARE = 0.003
# `rsel check` lists a label that is less likely than this.
SUSPECT_PROBABILITY = 0.7


class LabelChecks(NamedTuple):
    """What the check found. Each mapping is keyed by row."""

    prelabels: dict[int, tuple[str, float]]  # the likeliest class, and its probability
    probabilities: dict[int, float]  # the probability of the suggested class
    others: dict[int, str]  # the likeliest class other than the suggested one


class Examined(NamedTuple):
    """The held-out scores of each labelled row. They are slow to compute, and are reused as people's answers arrive."""

    rows: list[int]
    classes: list[str]
    scores: np.ndarray  # as `held_out_scores` gives them

    def checked(self, suggestions: Mapping[int, str], answers: Mapping[int, str]) -> LabelChecks:
        """Check the suggestions of those rows that have held-out scores."""
        codes = {name: code for code, name in enumerate(self.classes)}
        places = [place for place, row in enumerate(self.rows) if suggestions.get(row) in codes]
        if not places:
            return LabelChecks({}, {}, {})
        rows, scores = [self.rows[place] for place in places], self.scores[places]
        given, true = (np.array([codes.get(each.get(row, ""), -1) for row in rows]) for each in (suggestions, answers))
        table = _posterior(scores, given, *_fitted(scores, given, true))
        likeliest = zip(map(self.classes.__getitem__, table.argmax(axis=1)), table.max(axis=1).tolist(), strict=True)
        probabilities = table[np.arange(len(rows)), given].tolist()
        table[np.arange(len(rows)), given] = -1
        others = map(self.classes.__getitem__, table.argmax(axis=1))
        return LabelChecks._make(dict(zip(rows, each, strict=True)) for each in (likeliest, probabilities, others))


def examined(model: Model, pool: Pool, rows: np.ndarray, classes: list[str]) -> Examined:
    """Hold out each of the model's labels in turn. A class's only label is left out, since no other can test it."""
    source = model.source
    judged = np.flatnonzero(np.bincount(source.classes)[source.classes] > 1)
    if source.n_classes < 2 or not len(judged):
        return Examined([], classes, np.empty((0, len(classes), len(USUAL_WEIGHTS))))
    return Examined(rows[source.rows[judged]].tolist(), classes, held_out_scores(pool, source, model.zero_shot, judged))


def _probabilities(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (1 - UNIFORM_SHARE) * softmax(scores @ weights, axis=1) + UNIFORM_SHARE / scores.shape[1]


def _posterior(scores: np.ndarray, given: np.ndarray, weights: np.ndarray, confusions: np.ndarray) -> np.ndarray:
    table = _probabilities(scores, weights) * confusions.T[given]
    return table / table.sum(axis=1, keepdims=True)


def _fitted(scores: np.ndarray, given: np.ndarray, true: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights of the scores, and the confusion matrix from true classes to suggested ones.

    People are asked about rows because of what was observed alone, so that selection does not bias the likelihood.
    """
    cases = np.random.default_rng(0).permutation(len(given))[: 2 * MOST_CASES]
    scores, given, true = scores[cases].astype(np.float64), given[cases], true[cases]
    same, weights = np.eye(scores.shape[1]), USUAL_WEIGHTS
    possible = np.where(true[:, None] < 0, 1, same[true])

    def even(share: float) -> np.ndarray:
        return same * (1 - share) + (1 - same) * share / (len(same) - 1)

    def cost(weights: np.ndarray, fits: np.ndarray) -> float:
        likelihood = (_probabilities(scores, weights) * fits).sum(axis=1)
        return -np.log(likelihood).sum() + STIFFNESS @ (weights - USUAL_WEIGHTS) ** 2

    confusions, n_prior = even(USUAL_ERROR_RATE), PRIOR_ROWS * len(same)
    for _ in range(N_PASSES):
        probabilities = _probabilities(scores, weights) * possible
        for _ in range(N_COUNTS):
            table = probabilities * confusions.T[given]
            counts = (table / table.sum(axis=1, keepdims=True)).T @ same[given]
            share = (counts.sum() - counts.trace() + n_prior * USUAL_ERROR_RATE) / (counts.sum() + n_prior)
            confusions = (counts + n_prior * even(share)) / (counts.sum(axis=1, keepdims=True) + n_prior)
        bounds = [(LEAST_SHARPNESS * each, None) for each in USUAL_WEIGHTS]
        weights = minimize(cost, weights, (confusions.T[given] * possible,), bounds=bounds).x
    return weights, confusions
