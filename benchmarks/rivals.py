"""Public labelling recipes: each is a selector paired with a classifier. Needs scikit-activeml."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse
from scipy.spatial.distance import pdist
from skactiveml import pool as strategies
from skactiveml.classifier import SklearnClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import kneighbors_graph
from sklearn.semi_supervised import LabelSpreading

from rsel_backend.core.pool.geometry import nearest, normalise

UNKNOWN = -1
SELECTORS = ("random", "margin", "TypiClust", "DropQuery", "UHerding")


class Rival:
    """`known` holds each row's class number, or `UNKNOWN`."""

    def __init__(self, features: np.ndarray, n_classes: int, seed: int) -> None:
        self.points, self._n_classes, self._seed = normalise(features), n_classes, seed
        self.known = np.full(len(features), UNKNOWN)
        self._rng = np.random.default_rng(seed)
        directed = kneighbors_graph(self.points, 10)
        self._graph = sparse.csr_matrix(0.5 * (directed + directed.T))

    def propose(self, selector: str, k: int) -> np.ndarray:
        targets = self._rng.permutation(np.flatnonzero(self.known == UNKNOWN))
        shared = {"missing_label": UNKNOWN, "random_state": self._seed}
        match selector:
            case "random":
                return targets[:k]
            case "margin":
                return targets[np.argsort(-self._doubt()[targets], kind="stable")[:k]]
            case "TypiClust":
                return strategies.TypiClust(k=20, **shared).query(self.points, self.known, batch_size=k)
            case "DropQuery":
                classifier = SklearnClassifier(_probe(), classes=np.arange(self._n_classes), **shared)
                return strategies.DropQuery(**shared).query(self.points, self.known, classifier, batch_size=k)
        return self._uncertainty_herding(k)

    def guesses(self) -> Iterator[tuple[str, np.ndarray]]:
        source = self._source()
        closest = self.known[source[nearest(self.points, self.points[source], 1)[0][:, 0]]]
        spreading = LabelSpreading(kernel=lambda *_: self._graph.copy(), alpha=0.9, max_iter=40)
        classifiers: dict[str, Callable[[], np.ndarray]] = {
            "probe": lambda: self.probe().predict(self.points),
            "spreading": lambda: spreading.fit(self.points, self.known).transduction_,
        }
        yield "nearest", closest
        for name, guess in classifiers.items():
            yield name, guess() if self._can_fit() else closest

    def probe(self) -> LogisticRegression:
        return _probe().fit(self.points[self._source()], self.known[self._source()])

    def _source(self) -> np.ndarray:
        return np.flatnonzero(self.known != UNKNOWN)

    def _can_fit(self) -> bool:
        return len(np.unique(self.known[self._source()])) > 1

    def _doubt(self) -> np.ndarray:
        if not self._can_fit():
            return np.ones(len(self.points), np.float32)
        runner_up, winner = np.sort(self.probe().predict_proba(self.points), axis=1)[:, -2:].T
        return (1 - (winner - runner_up)).astype(np.float32)

    def _uncertainty_herding(self, k: int) -> np.ndarray:
        """Bae et al. (2025), without its temperature scaling: cover the doubtful rows, one pick at a time."""
        taken, doubt = self._source().tolist(), self._doubt()
        width = max(pdist(self.points[taken], "sqeuclidean").min(), 0.01) if len(taken) > 1 else 1.0
        uncovered = np.exp((self.points @ self.points.T - 1) * np.float32(2 / width))
        uncovered -= uncovered[taken].max(axis=0, initial=0)
        gains = np.maximum(uncovered, 0, out=uncovered) @ doubt
        gains[taken], newly_covered, picks = -np.inf, np.zeros(len(doubt), np.float32), []
        while len(picks) < k:
            row = gains.argmax()  # gains only fall, so a stale one is an upper bound
            gains[row] = np.maximum(uncovered[row] - newly_covered, 0) @ doubt
            if gains.argmax() == row:
                picks.append(row)
                gains[row], newly_covered = -np.inf, np.maximum(newly_covered, uncovered[row])
        return np.array(picks)


def _probe() -> LogisticRegression:
    return LogisticRegression(C=100, tol=1e-3)
