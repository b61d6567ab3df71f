"""The baselines that are facility-location problems, solved by the same swap search as our own."""

import numpy as np

from rsel_backend.core.select.facility import Problem, search


def k_medoids(features: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """Kaufman and Rousseeuw (1987): minimise each row's distance to its nearest pick, until no swap gains."""
    return search(Problem(features), k, rng)[0]


def ds3a(target: np.ndarray, k: int, source: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Problem (6) of Wang et al.: k-medoids in which the picks also serve each row of `source` (m, d)."""
    return search(Problem(target, source), k, rng)[0]
