"""Teach a model of a fast encoder's features from the pre-labels that the slow encoders gave a part of the pool."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from rsel_backend.core.learn.confidence import DEVIATIONS, WEIGHTS, evidence, fitted_weights
from rsel_backend.core.learn.novelty import novelty
from rsel_backend.core.learn.transfer import Labelled, refine
from rsel_backend.core.pool.pool import Pool

# The slow encoders see more images until the student is expected to lose no more than this accuracy on the pool.
TOLERATED_DOUBT = 0.01
# Where the two differ and the teacher is wrong, the student is taken to be right with this probability.
RIGHT_INSTEAD = 0.5
# One of so many taught rows is held out, to learn how often the student agrees with its teacher.
HELD_OUT_OF, MOST_HELD_OUT = 6, 800
LOOSENESS = 4  # The prior of the confidence is for people's labels, so here it is this many times as wide.


class StudentPrelabels(NamedTuple):
    """Each array has an entry for each row of the pool."""

    classes: np.ndarray
    doubts: np.ndarray  # by how much the teacher is likelier to be right
    confidence: np.ndarray  # the probability that the class is right
    novelty: np.ndarray


def distil(
    pool: Pool, taught: Labelled, confidence: np.ndarray, trained: np.ndarray, rng: np.random.Generator
) -> StudentPrelabels:
    """`taught` has the teacher's class for some rows, and `confidence` the probability that each is right.

    The features remember the classes of the `trained` ones, so those cannot show how often the student agrees.
    But they are the teacher's surest, so they are needed to show how often an easy row is right.
    """
    order = rng.permutation(len(taught.rows))
    spare = np.delete(order, np.unique(taught.classes[order], return_index=True)[1])  # Each class keeps a row.
    n_held = min(len(order) // HELD_OUT_OF, MOST_HELD_OUT)
    held = np.append(spare[~trained[spare]][:n_held], spare[trained[spare]][: n_held // 2])
    source = Labelled(np.delete(taught.rows, held), np.delete(taught.classes, held))
    hyper = replace(pool.hyper, arbiter=False)
    predictions = refine(pool, pool.smoothed, source, rng, hyper=hyper)
    classes = predictions.probabilities.argmax(axis=1)
    novel, rows = novelty(pool, source, predictions), taught.rows[held]
    found = evidence(predictions, novel, source, classes)
    agrees, is_fair = classes[rows] == taught.classes[held], ~trained[held]
    instead = RIGHT_INSTEAD * (1 - confidence[held])
    agreement = expit(found @ fitted_weights(found[rows[is_fair]], agrees[is_fair], WEIGHTS, LOOSENESS * DEVIATIONS))
    # The taught rows are mostly doubted ones, which are harder than their evidence says. Those that lie among
    # untaught rows are more like the rows that the confidence is for.
    surroundings = _untaught_odds(pool, taught.rows)
    found = np.column_stack([found, surroundings - surroundings[taught.rows].mean()])
    prior = np.append(WEIGHTS, 0), np.append(LOOSENESS * DEVIATIONS, 1)
    right = expit(found @ fitted_weights(found[rows], np.where(agrees, confidence[held], instead), *prior))
    # A difference costs little where the teacher is unsure too. One sure case is added, in case there are few.
    cost = (np.maximum(confidence[held] - instead, 0)[~agrees].sum() + 1) / ((~agrees).sum() + 1)
    doubts = cost * (1 - agreement)
    return StudentPrelabels(classes, doubts, np.minimum(right, 1 - doubts), np.clip(novel, 0, 1))


def _untaught_odds(pool: Pool, taught: np.ndarray) -> np.ndarray:
    """Return the smoothed log odds that a neighbour of each row is not among the `taught` rows."""
    is_taught = np.isin(pool.neighbours.rows, taught)
    return np.log(((~is_taught).sum(axis=1) + 0.5) / (is_taught.sum(axis=1) + 0.5))


def most_doubted(doubts: np.ndarray, n_pool: int) -> np.ndarray:
    """Return the fewest places that leave the others' doubts within the tolerance, the most doubted first."""
    order = np.argsort(doubts, kind="stable")
    return order[np.cumsum(doubts[order]) > TOLERATED_DOUBT * n_pool][::-1]
