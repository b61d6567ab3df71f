"""Estimate how many of a slice's pre-labels are right. It is no promise: see docs/method.md."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rsel_backend.core.certify.effort import Recalibration
from rsel_backend.core.intervals import TAIL

# A model's confidence is off by more in a slice than in the whole set, where such errors cancel.
SLICE_DEVIATION = 0.8
N_DRAWS = 2_000


class Accuracy(NamedTuple):
    value: float
    low: float
    high: float


def estimate_accuracy(confidence: ArrayLike, checked: ArrayLike, was_right: ArrayLike) -> Accuracy:
    """People check the hard images, so their verdicts are used to correct the model's confidence, and not as a share.

    Args:
        confidence: That of each pre-label which nobody has checked. There must be at least one.
        checked: The confidence that each of the slice's other pre-labels had before a person answered.
        was_right: Whether each of those agreed with the answer.
    """
    p_wrong, p_checked = (1 - np.asarray(each, float) for each in (confidence, checked))
    fitted = Recalibration(p_checked, ~np.asarray(was_right, bool), deviation=SLICE_DEVIATION)
    right = 1 - fitted.draw_errors(p_wrong, N_DRAWS, np.random.default_rng(0)) / len(p_wrong)
    low, high = np.quantile(right, [TAIL, 1 - TAIL]).tolist()
    # A model can be confidently wrong about any one image, so the interval always allows for one error.
    return Accuracy(mean := float(right.mean()), min(low, mean, 1 - 1 / len(p_wrong)), max(high, mean))
