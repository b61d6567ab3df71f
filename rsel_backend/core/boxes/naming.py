"""Give a project's classes to the boxes that a pretrained detector proposes.

The classes' names make a first guess. A ridge regression on the labelled boxes then fits what that guess gets wrong.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit
from sklearn.linear_model import Ridge

from rsel_backend.core.boxes.calibration import Truth
from rsel_backend.core.boxes.geometry import ious

RIDGE, RIGHT_IOU = 0.7, 0.5
# A detector is unsure of objects that it has not learnt, so a box's name says more than its objectness. These weigh
# the log odds of each, and a constant.
NAME_WEIGHT, OBJECTNESS_WEIGHT, BIAS = 0.4, 0.2, -2.2
# In the regression, a box's embedding has this length, times its probability of being an object to this power.
EMBEDDING_LENGTH, EMBEDDING_POWER = 3, 0.25


class Unnamed(NamedTuple):
    """One image's proposals. Each array has a row for each."""

    rects: np.ndarray
    guesses: np.ndarray  # for each class, the probability that the box is right with it, by the names alone
    features: np.ndarray

    @classmethod
    def of(cls, rects: np.ndarray, chances: np.ndarray, own: np.ndarray, guesses: np.ndarray) -> "Unnamed":
        """`chances` are those of fitting an object, and `own` marks each box's class among the detector's."""
        return cls(rects, chances[:, None] * guesses, (chances[:, None] * own).astype(np.float32))

    def described(self, vectors: np.ndarray, objectness: np.ndarray, by_name: np.ndarray) -> "Unnamed":
        """Add the first boxes' unit embeddings, and the (boxes, classes) probabilities that the names have by those."""
        n = len(vectors)
        named, found = (logit(each.clip(1e-6, 1 - 1e-4)) for each in (by_name, objectness[:n, None]))
        guesses = by_name * expit(NAME_WEIGHT * named + OBJECTNESS_WEIGHT * found + BIAS)
        vectors = EMBEDDING_LENGTH * vectors * self.features[:n].sum(axis=1, keepdims=True) ** EMBEDDING_POWER
        guesses, vectors = (np.pad(each, ((0, len(self.rects) - n), (0, 0))) for each in (guesses, vectors))
        return Unnamed(self.rects, self.guesses + guesses, np.hstack([self.features, vectors]))


class NamingExamples(NamedTuple):
    features: np.ndarray
    residuals: np.ndarray  # what the guesses lack, for each class

    @classmethod
    def of(cls, found: Unnamed, truth: Truth, known: np.ndarray, *, is_whole: bool) -> "NamingExamples":
        """A true box of the class -1 holds none of the classes. `known` says which have all their boxes drawn.

        Unless the label `is_whole`, it says nothing about the proposals that match none of its boxes.
        """
        matches = ious(found.rects, truth.rects) >= RIGHT_IOU
        targets, is_matched = matches @ (truth.classes[:, None] == np.arange(len(known))), matches.any(axis=1)
        residuals, rows = (targets - found.guesses) * np.logical_or.outer(is_matched, known), is_matched | is_whole
        return cls(found.features[rows], residuals[rows].astype(np.float32))


def fit_correction(examples: Sequence[NamingExamples]) -> np.ndarray | None:
    """Return the (features, classes) weights that `name` takes, or None if there is no example."""
    if not any(len(each.features) for each in examples):
        return None
    features, residuals = map(np.concatenate, zip(*examples, strict=True))
    return np.atleast_2d(Ridge(RIDGE, fit_intercept=False).fit(features, residuals).coef_).T


def name(found: Unnamed, correction: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return each proposal's likeliest class, and the probability that the box is right with that class."""
    table = found.guesses if correction is None else found.guesses + found.features @ correction
    return table.argmax(axis=1), table.max(axis=1).clip(0, 1)
