"""Smooth the classes of a video's segments over time."""

from itertools import pairwise

import numpy as np

# A change of class costs this much log probability. A lone segment would pay it twice, and so takes its neighbours'.
SWITCH_COST = 2.5
LEAST_PROBABILITY = 0.01


def smooth(probabilities: np.ndarray) -> np.ndarray:
    """Return the Viterbi path through a video's (segments, classes) probabilities, where each change has a cost."""
    costs = -np.log(np.maximum(probabilities, LEAST_PROBABILITY))
    for step in range(1, len(costs)):
        costs[step] += np.minimum(costs[step - 1], costs[step - 1].min() + SWITCH_COST)
    path = costs.argmin(axis=1)
    for step in range(len(costs) - 2, -1, -1):
        if costs[step, path[step + 1]] <= costs[step].min() + SWITCH_COST:
            path[step] = path[step + 1]
    return path


def runs(classes: np.ndarray) -> list[tuple[int, int]]:
    """Return the (start, stop) of each stretch of one class."""
    return list(pairwise([0, *(np.flatnonzero(np.diff(classes)) + 1).tolist(), len(classes)]))
