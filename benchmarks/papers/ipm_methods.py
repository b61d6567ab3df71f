"""The methods that the IPM supplement compares, and the settings tried for those that have any."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
from baselines.dictionary import smrs
from baselines.ds3 import ds3
from baselines.medoids import k_medoids
from report import BLUE, GREEN, GREY, ORANGE, RED

from rsel_backend import select_ipm
from rsel_backend.evaluation.metrics import projection_error

COLOURS = {"Random": GREY, "k-medoids": BLUE, "SMRS": ORANGE, "DS3": GREEN, "IPM": RED}
SMRS_GRID = [{"alpha": alpha, "spacing": spacing} for alpha, spacing in product((0.5, 1.5, 3.0, 8.0), (0.0, 0.8))]

Selector = Callable[[np.ndarray, int, np.random.Generator], np.ndarray]


def selectors(smrs_options: dict[str, Any]) -> dict[str, Selector]:
    return {
        "Random": lambda pool, k, rng: rng.choice(len(pool), k, replace=False),
        "k-medoids": k_medoids,
        "SMRS": lambda pool, k, _: smrs(pool, k, **smrs_options),
        "DS3": lambda pool, k, _: ds3(pool, k),
        "IPM": lambda pool, k, _: select_ipm(pool, k),
    }


def tune_smrs(pool: np.ndarray, k: int) -> dict[str, Any]:
    """The setting with the least projection error on a pool that is not reported. DS3's lambda is fixed by `k`."""
    return min(SMRS_GRID, key=lambda options: projection_error(pool, smrs(pool, k, **options)))
