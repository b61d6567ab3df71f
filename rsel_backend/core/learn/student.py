"""Teach a model of the first encoder's features from the pre-labels that the slow encoders gave a part of the pool."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from rsel_backend.core.learn.confidence import DEVIATIONS, WEIGHTS, evidence, fitted_weights
from rsel_backend.core.learn.novelty import novelty
from rsel_backend.core.learn.transfer import Labelled, refine
from rsel_backend.core.pool.pool import Pool

# The slow encoders see more images until the student is expected to differ from them on this share of the pool.
TOLERATED_DOUBT = 0.015
# One of so many taught rows is held out, to learn how often the student agrees with its teacher.
HELD_OUT_OF, MOST_HELD_OUT = 6, 800
LOOSENESS = 4  # The prior of the confidence is for people's labels, so here it is this many times as wide.
REACH = 0.8  # how far the teacher's confidence is spread over the graph


class Student(NamedTuple):
    """Each array has an entry for each row of the pool."""

    classes: np.ndarray
    doubts: np.ndarray  # the probability that the teacher would give another class
    confidence: np.ndarray  # the probability that the class is right
    novelty: np.ndarray


def distil(pool: Pool, taught: Labelled, confidence: np.ndarray, rng: np.random.Generator) -> Student:
    """`taught` has the teacher's class for some rows, and `confidence` the probability that each is right."""
    order = rng.permutation(len(taught.rows))
    spare = np.delete(order, np.unique(taught.classes[order], return_index=True)[1])  # Each class keeps a row.
    held = spare[: min(len(order) // HELD_OUT_OF, MOST_HELD_OUT)]
    source = Labelled(np.delete(taught.rows, held), np.delete(taught.classes, held))
    hyper = replace(pool.hyper, arbiter=False)
    predictions = refine(pool, pool.smoothed, source, rng, hyper=hyper)
    classes = predictions.probabilities.argmax(axis=1)
    novel, rows = novelty(pool, source, predictions), taught.rows[held]
    found = evidence(predictions, novel, source, classes)
    weights = fitted_weights(found[rows], classes[rows] == taught.classes[held], WEIGHTS, LOOSENESS * DEVIATIONS)
    agreement = expit(found @ weights)
    return Student(classes, 1 - agreement, agreement * _nearby(pool, taught.rows, confidence), np.clip(novel, 0, 1))


def most_doubted(doubts: np.ndarray, n_pool: int) -> np.ndarray:
    """Return the fewest places that leave the others' doubts within the tolerance, the most doubted first."""
    order = np.argsort(doubts, kind="stable")
    return order[np.cumsum(doubts[order]) > TOLERATED_DOUBT * n_pool][::-1]


def _nearby(pool: Pool, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return each row's mean of the values of the `rows` around it, or the mean of all if it is near none."""
    table = np.zeros((len(pool.smoothed), 2), np.float32)
    table[rows, 0], table[rows, 1] = values, 1
    sums, weights = pool.average(table, REACH).T
    return (sums + 1e-3 * values.mean()) / (weights + 1e-3)
