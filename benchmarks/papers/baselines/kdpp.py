"""Fixed-size determinantal point processes (Kulesza and Taskar, ICML 2011)."""

import numpy as np
from scipy.linalg import eigh

from rsel_backend.core.pool.geometry import distances


class KDpp:
    """Draws sets of rows, each with a chance in proportion to the determinant of its kernel matrix.

    The kernel is Gaussian, `bandwidth` times as wide as the median distance. With None it is the inner
    product, whose rank of at most d limits `k`. Building costs O(n^3) or O(nd^2), and a draw O(nk^2).
    """

    def __init__(self, features: np.ndarray, bandwidth: float | None = 1.0) -> None:
        if bandwidth is None:
            vectors, roots, _ = np.linalg.svd(features, full_matrices=False)
            values = roots**2
        else:
            table = distances(features, features)
            values, vectors = eigh(np.exp(-0.5 * (table / (bandwidth * np.median(table))) ** 2), driver="evd")
        self._log_values, self._vectors = np.log(values[values > 0], dtype=np.float64), vectors[:, values > 0]

    def sample(self, k: int, rng: np.random.Generator) -> np.ndarray:
        basis = self._vectors[:, self._eigenvectors(k, rng)].astype(np.float64)
        picks = np.empty(k, np.intp)
        for place in range(k):
            chances = np.square(basis).sum(axis=1)
            picks[place] = rng.choice(len(basis), p=chances / chances.sum())
            direction = basis[picks[place]] / np.sqrt(chances[picks[place]])
            basis -= np.outer(basis @ direction, direction)
            basis[picks[place]] = 0
        return picks

    def _eigenvectors(self, k: int, rng: np.random.Generator) -> list[int]:
        """Draw `k` eigenvectors, with a chance in proportion to the product of their eigenvalues."""
        # sums[j, i] is the j-th elementary symmetric polynomial of the first i eigenvalues, as a logarithm.
        sums = np.full((k + 1, len(self._log_values) + 1), -np.inf)
        sums[0] = 0
        for size in range(1, k + 1):
            sums[size, 1:] = np.logaddexp.accumulate(self._log_values + sums[size - 1, :-1])
        chosen: list[int] = []
        for index in reversed(range(len(self._log_values))):
            left = k - len(chosen)
            if left and rng.random() < np.exp(self._log_values[index] + sums[left - 1, index] - sums[left, index + 1]):
                chosen.append(index)
        return chosen
