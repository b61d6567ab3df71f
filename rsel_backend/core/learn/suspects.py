"""Find labels that are probably mistakes, because a model of the other labels disagrees with them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from rsel_backend.core.learn.held_out import part_around
from rsel_backend.core.learn.names import ZeroShot
from rsel_backend.core.learn.transfer import Labelled, refine
from rsel_backend.core.pool.pool import Pool

# A label is listed if a random mistake would explain it this many times better than a hard image does.
LEAST_ODDS = 7
# This is the Gaussian prior on the weights of the probe's scores, the discriminant's logits and the log probabilities.
USUAL_WEIGHTS, STIFFNESS = np.array([5.0, 0.04, 0.1]), 2 / np.array([10.0, 0.25, 1.0]) ** 2
USUAL_ERROR_RATE = 0.05  # the share of labels that are assumed to be mistakes
# Where that share is fitted, it lies between these, and its prior counts as this many labels.
ERROR_RATES, ERROR_RATE_WEIGHT = (0.001, 0.7), 10
MOST_CASES = 2_000


class HeldOut(NamedTuple):
    """What a model of the other labels makes of each label. A class's only label is left out: nothing can check it."""

    judged: np.ndarray  # places in the source
    table: np.ndarray  # (judged, classes): the probability of each class


def held_out(pool: Pool, source: Labelled, zero_shot: ZeroShot | None, *, quick: bool = False) -> HeldOut:
    """`quick` is for every round: it takes five folds and no arbiter, and fits the share of mistakes as well."""
    classes = source.classes
    judged = np.flatnonzero(np.bincount(classes)[classes] > 1)
    if source.n_classes < 2 or not len(judged):
        return HeldOut(judged[:0], np.empty((0, max(source.n_classes, 1))))
    scores = held_out_scores(pool, source, zero_shot, judged, quick=quick)
    cases = np.random.default_rng(0).permutation(len(judged))[:MOST_CASES]
    rates = ERROR_RATES if quick else (USUAL_ERROR_RATE, USUAL_ERROR_RATE)
    return HeldOut(judged, softmax(scores @ _weights(scores[cases], classes[judged[cases]], rates), axis=1))


def mistake_odds(source: Labelled, found: HeldOut) -> tuple[np.ndarray, np.ndarray]:
    """Return each label's odds of being a random mistake rather than the truth, and its row's likeliest other class."""
    judged, table = found.judged, found.table.copy()
    odds, likelier = np.zeros(len(source.classes)), source.classes.copy()
    own = np.arange(len(judged)), source.classes[judged]
    odds[judged] = (1 - table[own]) / max(source.n_classes - 1, 1) / np.maximum(table[own], 1e-12)
    table[own] = -1
    likelier[judged] = table.argmax(axis=1)
    return odds, likelier


def held_out_scores(
    pool: Pool, source: Labelled, zero_shot: ZeroShot | None, judged: np.ndarray, *, quick: bool = False
) -> np.ndarray:
    """Return three scores for each class, of shape (judged, classes, 3), from a model that lacks the row's label."""
    classes, rng = source.classes, np.random.default_rng(0)
    pool, zero_shot, rows = part_around(
        pool, zero_shot and zero_shot.among(np.arange(source.n_classes)), source.rows, rng
    )
    # The labels are sorted by class, so that no fold takes all of a class.
    order, n_folds = (
        np.lexsort((rng.random(len(judged)), classes[judged])),
        10 if len(rows) <= 1_000 and not quick else 5,
    )
    hyper = replace(pool.hyper, arbiter=False) if quick else pool.hyper
    scores = np.empty((len(judged), source.n_classes, 3), np.float32)
    for fold in range(min(n_folds, len(judged))):
        held = judged[order[fold::n_folds]]
        rest = Labelled(np.delete(rows, held), np.delete(classes, held))
        found = refine(pool, pool.smoothed, rest, rng, zero_shot, hyper)
        probed, logits, final = (each[rows[held]] for each in (found.scores, found.logits, found.probabilities))
        scores[order[fold::n_folds]] = np.stack([probed, logits, np.log(final + 1e-4)], axis=-1)
    return scores


def _weights(scores: np.ndarray, classes: np.ndarray, rates: tuple[float, float]) -> np.ndarray:
    """Fit the weights of the three scores by MAP estimation, allowing for a share of mistakes between the `rates`."""
    scores = scores.astype(np.float64)

    def cost(values: np.ndarray) -> float:
        weights, rate = values[:-1], values[-1]
        given = softmax(scores @ weights, axis=1)[np.arange(len(classes)), classes]
        likelihood = (1 - rate) * given + rate / scores.shape[1]
        rate_prior = ERROR_RATE_WEIGHT * (USUAL_ERROR_RATE * np.log(rate) + (1 - USUAL_ERROR_RATE) * np.log1p(-rate))
        return -np.log(likelihood).sum() - rate_prior + STIFFNESS @ (weights - USUAL_WEIGHTS) ** 2

    return minimize(cost, [*USUAL_WEIGHTS, USUAL_ERROR_RATE], bounds=[*[(0, None)] * 3, rates]).x[:-1]
