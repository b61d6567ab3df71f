"""A pool's features, adapted to it and smoothed over its neighbour graph."""

from collections.abc import Mapping

import numpy as np

from rsel_backend.core.hyperparameters import DEFAULTS, Hyperparameters
from rsel_backend.core.pool.adaptation import SAMPLE_SIZE, Adaptation
from rsel_backend.core.pool.geometry import normalise
from rsel_backend.core.pool.graph import diffuse, neighbour_graph
from rsel_backend.core.pool.neighbours import Neighbours

# The adaptation is fitted again once this share of the rows has come or gone.
MOST_CHANGE = 0.25


class Pool:
    def __init__(
        self,
        features: np.ndarray,
        adaptation: Adaptation,
        adapted: np.ndarray,
        neighbours: Neighbours,
        n_changed: int,
        hyper: Hyperparameters,
        smoothed: np.ndarray | None = None,
    ) -> None:
        self.hyper = hyper
        self.features, self.adaptation, self.neighbours = features, adaptation, neighbours
        self._n_changed = n_changed
        self.graph = neighbour_graph(neighbours)
        self.adapted = adapted
        """The (n, d) adapted features, of unit length."""
        self.smoothed = normalise(diffuse(self.graph, adapted, hyper.smoothing)) if smoothed is None else smoothed
        """The (n, d) adapted features spread over the graph, of unit length."""

    @classmethod
    def build(cls, features: np.ndarray, hyper: Hyperparameters = DEFAULTS) -> "Pool":
        sample = np.sort(np.random.default_rng(0).permutation(len(features))[:SAMPLE_SIZE])
        adaptation = Adaptation.fit(features[sample], hyper.adaptation_passes)
        adapted = adaptation(features)
        return cls(features, adaptation, adapted, Neighbours.of(adapted), 0, hyper)

    def updated(self, features: np.ndarray, kept: np.ndarray) -> "Pool":
        """Return the pool of `features`, which are our rows `kept` followed by new rows."""
        n_changed = self._n_changed + len(self.adapted) + len(features) - 2 * len(kept)
        if len(features) <= SAMPLE_SIZE or n_changed > MOST_CHANGE * len(features):
            return Pool.build(features, self.hyper)
        adapted = np.concatenate([self.adapted[kept], self.adaptation(features[len(kept) :])])
        return Pool(features, self.adaptation, adapted, self.neighbours.updated(adapted, kept), n_changed, self.hyper)

    def part(self, rows: np.ndarray) -> "Pool":
        """Return a smaller pool of these rows, which keep the features that the whole pool gave them."""
        adapted = self.adapted[rows]
        return Pool(
            self.features[rows], self.adaptation, adapted, Neighbours.of(adapted), 0, self.hyper, self.smoothed[rows]
        )

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays to save: those that are slow to compute, or depend on the order in which rows came."""
        return {
            "centre": self.adaptation.centre,
            "projection": self.adaptation.projection,
            "adapted": self.adapted,
            "neighbour_rows": self.neighbours.rows,
            "neighbour_gaps": self.neighbours.gaps,
            "n_changed": np.array(self._n_changed),
        }

    @classmethod
    def from_arrays(cls, features: np.ndarray, arrays: Mapping[str, np.ndarray], hyper: Hyperparameters) -> "Pool":
        adaptation = Adaptation(arrays["centre"], arrays["projection"])
        neighbours = Neighbours(arrays["neighbour_rows"], arrays["neighbour_gaps"])
        return cls(features, adaptation, arrays["adapted"], neighbours, int(arrays["n_changed"]), hyper)

    def pretrained(self, rows: np.ndarray) -> np.ndarray:
        """Return the features of some rows, centred and of unit length, but not adapted."""
        return normalise(self.features[rows] - self.adaptation.centre)

    def average(self, values: np.ndarray, reach: float) -> np.ndarray:
        """Return each row's weighted mean of the (n, c) `values` over its surroundings in the graph."""
        spread = diffuse(self.graph, values, reach)
        spread /= diffuse(self.graph, np.ones((len(values), 1), np.float32), reach)
        return spread
