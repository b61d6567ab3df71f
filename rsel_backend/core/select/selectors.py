"""How a campaign turns its model into a batch."""

from typing import Literal, NamedTuple

import numpy as np

from rsel_backend.core.hyperparameters import DEFAULTS
from rsel_backend.core.learn.model import Model
from rsel_backend.core.learn.transfer import Labelled
from rsel_backend.core.pool.geometry import distances, nearest
from rsel_backend.core.pool.pool import Pool
from rsel_backend.core.select.facility import SAMPLED_CLIENTS, Problem, search
from rsel_backend.core.select.ipm import ipm_picks
from rsel_backend.core.select.joint import select_joint

SelectorName = Literal["joint", "paper", "ipm"]


class Selector(NamedTuple):
    """The joint paper's search with labelled rows as open facilities, that paper's method as published, or IPM."""

    name: SelectorName = "joint"
    n_rounds: int = 0  # IPM gives uncertainty more weight with each round
    batch_size: int = 0  # the size of the last proposal

    @property
    def trains_model(self) -> bool:
        """The published method trains the head while it searches, so the model depends on the batch size and skips."""
        return self.name == "paper"

    def pick_rows(
        self, model: Model, targets: np.ndarray, opened: np.ndarray, k: int, rng: np.random.Generator, found: np.ndarray
    ) -> np.ndarray:
        """Pick `k` of `targets` by a model of classes. `found` is the batch that `paper_model` returned, if any."""
        if self.name == "ipm":
            return ipm_batch(model, targets, opened, k, self.n_rounds)
        if self.trains_model and len(found) == k and np.isin(found, targets).all():
            return best_first(model, targets, opened, found, rng)
        return joint_batch(model, targets, opened, k, rng)

    def pick_points(
        self, points: np.ndarray, weights: np.ndarray, opened: np.ndarray, k: int, rng: np.random.Generator
    ) -> np.ndarray:
        """The positions of `k` weighted `points` that best add to the `opened` ones. Only IPM puts the best first."""
        if self.name != "ipm":
            return search(Problem(points, weights=weights, opened=opened), k, rng)[0]
        return ipm_picks(
            np.concatenate([points * np.sqrt(weights)[:, None], opened]),
            k,
            len(points) + np.arange(len(opened)),
            uncertainty=np.append(weights, np.zeros(len(opened))),
            alpha=DEFAULTS.ipm_decay**self.n_rounds,
        )


def joint_batch(model: Model, targets: np.ndarray, opened: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """Solve problem (11) in the head's space, with the rows `opened` as facilities that are open and free.

    Those serve the source classes, so the source terms drop out. A target's cost is weighted by its uncertainty.
    """
    named = _by_name(model, targets, opened, k // 2)
    targets, opened = targets[~np.isin(targets, named)], np.append(opened, named)
    problem = Problem(
        model.space[targets],
        margin=model.pool.hyper.hinge_margin,
        weights=model.weights[targets],
        opened=model.space[opened],
    )
    return np.append(named, best_first(model, targets, opened, targets[search(problem, k - len(named), rng)[0]], rng))


def _by_name(model: Model, targets: np.ndarray, opened: np.ndarray, most: int) -> np.ndarray:
    """Pick the likeliest row of each class that has a name but no label, the rarest class first."""
    if model.zero_shot is None:
        return targets[:0]
    first, table = model.source.n_classes, model.predictions.probed
    claims = model.pool.average(table[:, first:], 0.4)[targets] * (table[targets, first:] > 0.5)
    sizes = (claims > 0).sum(axis=0)
    unmet = (sizes > 0) & (table[opened[len(model.source.rows) :], first:].max(axis=0, initial=0) <= 0.5)
    classes = np.flatnonzero(unmet)[np.argsort(sizes[unmet], kind="stable")]
    return targets[claims[:, classes[: round(most * model.predictions.named)]].argmax(axis=0)]


def ipm_batch(model: Model, targets: np.ndarray, opened: np.ndarray, k: int, n_rounds: int) -> np.ndarray:
    """IPM for active learning: the weight moves from the cosine to the uncertainty as rounds go by."""
    barred = np.ones(len(model.space), bool)
    barred[targets] = False
    alpha = model.pool.hyper.ipm_decay**n_rounds
    return ipm_picks(model.space, k, opened, barred=barred, uncertainty=model.uncertainty, alpha=alpha)


def paper_model(pool: Pool, source: Labelled, targets: np.ndarray, k: int, seed: int) -> tuple[Model, np.ndarray]:
    """Run `select_joint` with K = classes + k. Return its model, and the novel representatives as its batch."""
    if len(targets) < source.n_classes + max(k, 1) or not source.n_classes + k:
        return Model(pool, source, pool.smoothed, source), targets
    selection = select_joint(
        pool.smoothed[targets],
        source.n_classes + k,
        pool.smoothed[source.rows],
        source.classes,
        seed=seed,
        max_epochs=8,
    )
    space = pool.smoothed.copy()
    space[np.concatenate([targets, source.rows])] = selection.features
    chosen = targets[selection.representatives]
    codes = np.array([-1 if label is None else int(label) for label in selection.labels])
    known = Labelled(np.append(source.rows, chosen[codes >= 0]), np.append(source.classes, codes[codes >= 0]))
    return Model(pool, source, space, known), chosen[codes < 0]


def best_first(
    model: Model, targets: np.ndarray, opened: np.ndarray, picks: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Order picks so that each lowers the serving cost most, given those before it."""
    clients = rng.permutation(targets)[: min(SAMPLED_CLIENTS, 20_000_000 // len(picks))]
    points, weights = model.space[clients], model.weights[clients]
    table = distances(model.space[picks], points)
    served = np.minimum(nearest(points, model.space[opened], 1)[1][:, 0], 2)
    gains = np.maximum(served - table, 0) @ weights
    order: list[int] = []
    while len(order) < len(picks):
        # Gains only fall as picks are added, so a stale one is an upper bound.
        best = int(gains.argmax())
        gains[best] = np.maximum(served - table[best], 0) @ weights
        if gains.argmax() == best:
            order.append(best)
            served, gains[best] = np.minimum(served, table[best]), -np.inf
    return picks[order]
