"""The head: the learned feature map F of Wang et al., trained on the triplet loss (12)."""

import numpy as np
import torch
from torch.nn import functional

from rsel_backend.core.learn.triplets import Triplets
from rsel_backend.core.pool.geometry import blocks

LEARNING_RATE = 1e-3
TRIPLETS_PER_STEP = 256


class Head:
    """A linear map, or two fully connected layers, followed by l2 normalisation.

    Either starts as the identity, so that the first search runs on the pretrained features.
    """

    def __init__(
        self, dimensions: int, shape: str, rng: np.random.Generator, learning_rate: float = LEARNING_RATE
    ) -> None:
        self._rng = rng
        if shape == "linear":
            layers = [np.eye(dimensions)]
        else:
            # relu(Qx) - relu(-Qx) = Qx, for a random rotation Q.
            rotation = np.linalg.qr(rng.standard_normal((dimensions, dimensions)))[0]
            layers = [np.hstack([rotation, -rotation]), np.vstack([rotation.T, -rotation.T])]
        self._layers = [torch.tensor(layer, dtype=torch.float32, requires_grad=True) for layer in layers]
        self._optimiser = torch.optim.Adam(self._layers, lr=learning_rate)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        mapped = np.empty(points.shape, np.float32)
        with torch.no_grad():
            for block in blocks(*points.shape):
                mapped[block] = self._forward(torch.tensor(points[block])).numpy()
        return mapped

    def train(self, points: np.ndarray, triplets: Triplets, margin: float, n_steps: int) -> None:
        """Take Adam steps on random batches of triplets of rows of `points`."""
        rows = np.stack(triplets)
        if not rows.size:
            return
        with torch.enable_grad():
            for _ in range(n_steps):
                batch = rows[:, self._rng.permutation(rows.shape[1])[:TRIPLETS_PER_STEP]]
                mapped = self._forward(torch.from_numpy(points[batch]))
                self._optimiser.zero_grad()
                _losses(mapped, margin).mean().backward()
                self._optimiser.step()

    def _forward(self, points: torch.Tensor) -> torch.Tensor:
        for layer in self._layers[:-1]:
            points = torch.relu(points @ layer)
        return functional.normalize(points @ self._layers[-1], dim=-1, eps=1e-6)


def triplet_losses(space: np.ndarray, triplets: Triplets, margin: float) -> np.ndarray:
    """Each triplet's term of equation (12), for rows already mapped. The hard triplets are those above 0."""
    return _losses(torch.from_numpy(space[np.stack(triplets)]), margin).numpy()


def _losses(mapped: torch.Tensor, margin: float) -> torch.Tensor:
    """Equation (12), for a (3, triplets, d) tensor of anchors, positives and negatives."""
    return functional.triplet_margin_with_distance_loss(*mapped, margin=max(margin, 1e-9), reduction="none")
