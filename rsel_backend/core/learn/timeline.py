"""Classes over time."""

from itertools import pairwise

import numpy as np

# What a change of class costs, in log probability. A lone segment would pay it twice, and so never stands.
SWITCH_COST = 2.5
LEAST_PROBABILITY = 0.01


def smooth(probabilities: np.ndarray) -> np.ndarray:
    """The likeliest class of each of a video's (segments, classes), when changes cost something: Viterbi's path."""
    costs = -np.log(np.maximum(probabilities, LEAST_PROBABILITY))
    for step in range(1, len(costs)):
        costs[step] += np.minimum(costs[step - 1], costs[step - 1].min() + SWITCH_COST)
    path = costs.argmin(axis=1)
    for step in range(len(costs) - 2, -1, -1):
        if costs[step, path[step + 1]] <= costs[step].min() + SWITCH_COST:
            path[step] = path[step + 1]
    return path


def runs(classes: np.ndarray) -> list[tuple[int, int]]:
    """The (start, stop) of each stretch of one class."""
    return list(pairwise([0, *(np.flatnonzero(np.diff(classes)) + 1).tolist(), len(classes)]))
