"""How likely each suggested class is, by what the other suggestions say of its row.

Each true class slips to each other one at a rate of its own. Those rates and the sharpness of the held-out model are
fitted by turns, to the suggestions and to people's answers about them.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from rsel_backend.core.learn.model import Model
from rsel_backend.core.learn.suspects import MOST_CASES, STIFFNESS, USUAL_SLIPS, USUAL_WEIGHTS, held_out_signs
from rsel_backend.core.pool.pool import Pool

N_PASSES, N_COUNTS = 3, 8
# Each class starts as if it had this many more rows for each class, which slip evenly, and as often as all do.
WORTH = 10
# A model that has learnt a common slip would explain it away, if it were let go soft.
LEAST_SHARPNESS = 0.3
# The model cannot know a row that is like no other, so no class is ever ruled out.
BLIND_SHARE = 0.003
# `rsel check` lists a label that is less likely than this.
SUSPECT_CHANCE = 0.7


class LabelChecks(NamedTuple):
    """By row."""

    prelabels: dict[int, tuple[str, float]]  # the likeliest class, and its chance
    chances: dict[int, float]  # of the suggested one
    others: dict[int, str]  # the likeliest class but that


class Examined(NamedTuple):
    """What a model that lacks each label says of its row. It is slow to make, and serves as answers come."""

    rows: list[int]
    classes: list[str]
    signs: np.ndarray  # as `held_out_signs` gives them

    def checked(self, suggestions: Mapping[int, str], answers: Mapping[int, str]) -> LabelChecks:
        """Of the rows that could be examined."""
        codes = {name: code for code, name in enumerate(self.classes)}
        places = [place for place, row in enumerate(self.rows) if suggestions.get(row) in codes]
        if not places:
            return LabelChecks({}, {}, {})
        rows, signs = [self.rows[place] for place in places], self.signs[places]
        given, true = (np.array([codes.get(each.get(row, ""), -1) for row in rows]) for each in (suggestions, answers))
        table = _posterior(signs, given, *_fitted(signs, given, true))
        likeliest = zip(map(self.classes.__getitem__, table.argmax(axis=1)), table.max(axis=1).tolist(), strict=True)
        chances = table[np.arange(len(rows)), given].tolist()
        table[np.arange(len(rows)), given] = -1
        others = map(self.classes.__getitem__, table.argmax(axis=1))
        return LabelChecks._make(dict(zip(rows, each, strict=True)) for each in (likeliest, chances, others))


def examined(model: Model, pool: Pool, rows: np.ndarray, classes: list[str]) -> Examined:
    """Hold out each of the model's labels in turn. A class's only label is left out, since nothing can speak to it."""
    source = model.source
    judged = np.flatnonzero(np.bincount(source.classes)[source.classes] > 1)
    if source.n_classes < 2 or not len(judged):
        return Examined([], classes, np.empty((0, len(classes), len(USUAL_WEIGHTS))))
    return Examined(rows[source.rows[judged]].tolist(), classes, held_out_signs(pool, source, model.guesses, judged))


def _chances(signs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (1 - BLIND_SHARE) * softmax(signs @ weights, axis=1) + BLIND_SHARE / signs.shape[1]


def _posterior(signs: np.ndarray, given: np.ndarray, weights: np.ndarray, slips: np.ndarray) -> np.ndarray:
    table = _chances(signs, weights) * slips.T[given]
    return table / table.sum(axis=1, keepdims=True)


def _fitted(signs: np.ndarray, given: np.ndarray, true: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights of the signs, and for each true class the chance of each suggestion.

    Rows are asked about for their doubt alone, so the likelihood needs no correction for that.
    """
    cases = np.random.default_rng(0).permutation(len(given))[: 2 * MOST_CASES]
    signs, given, true = signs[cases].astype(np.float64), given[cases], true[cases]
    same, weights = np.eye(signs.shape[1]), USUAL_WEIGHTS
    possible = np.where(true[:, None] < 0, 1, same[true])

    def even(share: float) -> np.ndarray:
        return same * (1 - share) + (1 - same) * share / (len(same) - 1)

    def cost(weights: np.ndarray, fits: np.ndarray) -> float:
        likelihood = (_chances(signs, weights) * fits).sum(axis=1)
        return -np.log(likelihood).sum() + STIFFNESS @ (weights - USUAL_WEIGHTS) ** 2

    slips, worth = even(USUAL_SLIPS), WORTH * len(same)
    for _ in range(N_PASSES):
        chances = _chances(signs, weights) * possible
        for _ in range(N_COUNTS):
            table = chances * slips.T[given]
            counts = (table / table.sum(axis=1, keepdims=True)).T @ same[given]
            share = (counts.sum() - counts.trace() + worth * USUAL_SLIPS) / (counts.sum() + worth)
            slips = (counts + worth * even(share)) / (counts.sum(axis=1, keepdims=True) + worth)
        bounds = [(LEAST_SHARPNESS * each, None) for each in USUAL_WEIGHTS]
        weights = minimize(cost, weights, (slips.T[given] * possible,), bounds=bounds).x
    return weights, slips
