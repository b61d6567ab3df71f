"""The two-stage baselines' features: the joint method's head, trained on the source alone.

`points` (n, d) holds the target and the source, centred; `source` names the source's rows in it, and `classes`
numbers their classes from 0. An epoch takes as many steps as one of `select_joint`.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch.nn import functional

from rsel_backend.core.learn.head import TRIPLETS_PER_STEP, Head
from rsel_backend.core.learn.triplets import source_triplets
from rsel_backend.core.select.joint import STEPS_PER_EPOCH

# The head's outputs have unit length, too short for a softmax to be sure of anything unless they are scaled.
LOGIT_SCALE = 10.0


def triplet_features(
    points: np.ndarray,
    source: np.ndarray,
    classes: np.ndarray,
    rng: np.random.Generator,
    *,
    head: str = "linear",
    margin: float = 0.5,
) -> Iterator[np.ndarray]:
    """Yield the features of all `points` after each epoch on the triplet loss, without end."""
    network = Head(points.shape[1], head, rng)
    space = network(points)
    while True:
        network.train(points, source_triplets(space, source, classes, rng), margin, STEPS_PER_EPOCH)
        space = network(points)
        yield space


def cross_entropy_features(
    points: np.ndarray, source: np.ndarray, classes: np.ndarray, rng: np.random.Generator, *, head: str = "linear"
) -> Iterator[np.ndarray]:
    """Yield the features of all `points` after each epoch under a softmax classifier, without end."""
    network = _Classifier(points[source], classes, head, rng)
    while True:
        network.run_epoch()
        yield network(points)


class _Classifier(Head):
    """A head with a softmax layer on top, which starts at the classes' mean directions."""

    def __init__(self, points: np.ndarray, classes: np.ndarray, kind: str, rng: np.random.Generator) -> None:
        super().__init__(points.shape[1], kind, rng)
        self._points, self._classes = torch.tensor(points), torch.tensor(classes, dtype=torch.int64)
        sums = torch.zeros(int(classes.max()) + 1, points.shape[1]).index_add(0, self._classes, self._points)
        self._weights = functional.normalize(sums).requires_grad_()
        self._optimiser.add_param_group({"params": [self._weights]})

    def run_epoch(self) -> None:
        for _ in range(STEPS_PER_EPOCH):
            batch = torch.from_numpy(self._rng.permutation(len(self._points))[:TRIPLETS_PER_STEP])
            logits = LOGIT_SCALE * self._forward(self._points[batch]) @ self._weights.T
            self._optimiser.zero_grad()
            functional.cross_entropy(logits, self._classes[batch]).backward()
            self._optimiser.step()
