"""Give a project's classes to the boxes that a pretrained detector proposes.

The classes' names make a first guess. A ridge regression on the labelled boxes then fits what that guess gets wrong.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import Ridge

from rsel_backend.core.boxes.calibration import Truth
from rsel_backend.core.boxes.geometry import greedy_matches, ious

RIDGE, SAME_OBJECT = 1.0, 0.5
# A name is never trusted further than this, so that labels can show that it means something else.
MOST_TRUST = 0.95
# A proposal that says less than this about its class is left out of the fit, to save time.
LEAST_WEIGHT = 0.05


class Unnamed(NamedTuple):
    """One image's proposals. Each array has a row for each."""

    rects: np.ndarray
    chances: np.ndarray  # the probability that the box fits an object of any kind
    guesses: np.ndarray  # (proposals, classes): if so, the probability of each class by the names alone
    features: np.ndarray


class NamingExamples(NamedTuple):
    features: np.ndarray
    residuals: np.ndarray  # what the guesses lack, for each class
    weights: np.ndarray

    @classmethod
    def of(cls, found: Unnamed, truth: Truth, known: np.ndarray, *, is_whole: bool) -> "NamingExamples":
        """A true box of the class -1 holds none of the classes. `known` says of which the image has all its boxes."""
        matches = greedy_matches(ious(found.rects, truth.rects), found.chances, SAME_OBJECT)
        is_matched, n_classes = matches >= 0, found.guesses.shape[1]
        targets = np.append(truth.classes, -1)[matches, None] == np.arange(n_classes)
        # A proposal with no match is a bad box, or an object of no listed class. Only the second says anything.
        listed = np.minimum(found.guesses.sum(axis=1), MOST_TRUST)
        weights = np.where(is_matched, 1, is_whole * found.chances * (1 - listed) / (1 - found.chances * listed))
        residuals = (targets - found.guesses) * (is_matched[:, None] | known)
        return cls(*(each[weights >= LEAST_WEIGHT] for each in (found.features, residuals, weights)))


def fit_correction(examples: Sequence[NamingExamples]) -> np.ndarray | None:
    """Return the (features, classes) weights that `name` takes, or None if there is no example."""
    if not any(len(each.weights) for each in examples):
        return None
    features, residuals, weights = map(np.concatenate, zip(*examples, strict=True))
    return np.atleast_2d(Ridge(RIDGE, fit_intercept=False).fit(features, residuals, weights).coef_).T


def name(found: Unnamed, correction: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Return each proposal's likeliest class, and the probability that the box is right with that class."""
    table = found.guesses if correction is None else found.guesses + found.features @ correction
    return table.argmax(axis=1), found.chances * table.max(axis=1).clip(0, 1)
