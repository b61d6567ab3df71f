"""Joint representative selection and feature learning (Wang et al., CVPR 2019)."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import isfinite
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from rsel_backend.core.checks import as_count, as_features, as_labels, check_choice, check_picks
from rsel_backend.core.pool.geometry import nearest
from rsel_backend.core.select.facility import Problem, Solution, evaluate, search
from rsel_backend.errors import InputError

# This is half the paper's 32, since later epochs add about a point on MNIST and nothing on Scene-15, at twice the time.
MAX_EPOCHS = 16
MIN_HARD_TRIPLETS = 64  # the paper's tau
STEPS_PER_EPOCH = 10


@dataclass(frozen=True)
class Selection:
    """The result of `select_joint`."""

    representatives: np.ndarray
    """The k target rows that were chosen."""
    assignment: np.ndarray
    """For each target row, the target row that represents it."""
    labels: list[str | None]
    """The source class that is matched to each representative, or None if it is novel."""
    cost: float
    """The value of the objective on `features`."""
    features: np.ndarray
    """(n + m, d): the target and then the source, as the last search saw them."""
    swaps: list[int]
    """How many swaps each search made."""
    hard_triplets: list[int]
    """How many hard triplets each epoch began with."""


def select_joint(
    target: ArrayLike,
    k: int,
    source: ArrayLike | None = None,
    source_labels: Iterable[str] | None = None,
    margin: float = 0.5,
    learn: bool = True,
    seed: int = 0,
    *,
    head: Literal["linear", "two-layer"] = "linear",
    problem: Literal[6, 8, 11] = 11,
    training: Literal["joint", "two-stage"] = "joint",
    max_epochs: int = MAX_EPOCHS,
) -> Selection:
    """Choose `k` representatives of `target` (n, d), guided by the labelled `source` (m, d).

    By default this solves problem (11) by Algorithm 2, which alternates the swap search with training a
    head on the centred features. `learn=False` runs the search alone, on the features as given.
    `training="two-stage"` trains on the source alone and then searches once. That soon overfits the
    source's classes, so give it a small `max_epochs`.

    `margin` is the paper's delta, in both the hinge and the triplet loss. `problem=8` drops the hinge, as
    does `margin=0`; with no source too, that is k-medoids. `problem=6` also serves source items one by one,
    so a representative's label is the commonest among the items that it serves.

    A `k` above n returns every row. Past 4,000 targets the search samples its candidates.

    Examples:
        >>> select_joint([[0], [1], [2], [10], [11], [12]], 2, [[11]], ["high"], learn=False).assignment.tolist()
        [1, 1, 1, 4, 4, 4]
    """
    check_choice(head, "head", ("linear", "two-layer"))
    check_choice(problem, "problem", (6, 8, 11))
    check_choice(training, "training", ("joint", "two-stage"))
    if not isfinite(margin) or margin < 0:
        raise InputError(f"margin must be a number of at least 0, not {margin!r}")
    points = as_features(target, "target")
    n_targets = len(points)
    if not n_targets:
        raise InputError("target has no rows to choose from")
    k = min(as_count(k, "k", least=1), n_targets)
    check_picks(k)
    if (source is None) != (source_labels is None):
        raise InputError("source and source_labels go together: give both or neither")
    labels: list[str] = []
    if source is not None and source_labels is not None:
        extra = as_features(source, "source", dimensions=points.shape[1]) if np.size(source) else points[:0]
        labels = as_labels(source_labels, len(extra), "source_labels")
        points = np.concatenate([points, extra])
    names, classes = np.unique(np.array(labels, object), return_inverse=True)
    if problem != 6 and k < len(names):
        raise InputError(
            f"each of the {len(names)} source classes needs a representative of its own, but there can be only {k}: "
            "raise k, or use Campaign, which has no such limit"
        )
    # Distances are the same after centring, and float32 keeps more of them.
    points = points - points.mean(axis=0, dtype=np.float64).astype(np.float32)
    run = JointRun(points, n_targets, classes, k, margin, problem, np.random.default_rng(as_count(seed, "seed")))
    if learn:
        run.learn(head, as_count(max_epochs, "max_epochs"), jointly=training == "joint")
    solution = run.search()
    return Selection(
        solution.representatives,
        solution.representatives[solution.slots[:, 0]],
        [None if code < 0 else names[code] for code in run.classes_of(solution)],
        solution.cost,
        run.space,
        run.swaps,
        run.hard_triplets,
    )


class JointRun:
    """The state of Algorithm 2. `points` holds the target's rows and then the source's."""

    def __init__(
        self,
        points: np.ndarray,
        n_targets: int,
        classes: np.ndarray,
        k: int,
        margin: float,
        problem: int,
        rng: np.random.Generator,
    ) -> None:
        self.points = self.space = points
        self.n_targets, self.classes, self.k = n_targets, classes, k
        self.margin, self.problem, self.rng = margin, problem, rng
        self.chosen: np.ndarray | None = None
        self.swaps: list[int] = []
        self.hard_triplets: list[int] = []

    def search(self) -> Solution:
        """Run Algorithm 1 in the present space, starting from the last representatives."""
        has_source = len(self.classes) > 0
        problem = Problem(
            self.space[: self.n_targets],
            self.space[self.n_targets :] if has_source else None,
            self.classes if has_source and self.problem != 6 else None,
            self.margin if self.problem == 11 else 0.0,
        )
        self.chosen, n_swaps = search(problem, self.k, self.rng, self.chosen)
        self.swaps.append(n_swaps)
        return evaluate(problem, self.chosen)

    def learn(self, shape: str, max_epochs: int, *, jointly: bool) -> None:
        """Run Algorithm 2, except for its last search."""
        # Imported here so that the search alone does not wait for torch to load.
        from rsel_backend.core.learn import triplets
        from rsel_backend.core.learn.head import Head, Triplets, triplet_losses

        head = Head(self.points.shape[1], shape, self.rng)
        self.space = head(self.points)
        source = np.arange(self.n_targets, len(self.points))
        for _ in range(max_epochs):
            parts = [triplets.source_triplets(self.space, source, self.classes, self.rng)]
            if jointly and self.k > 1:
                solution = self.search()  # line 2
                chosen = solution.representatives
                members = Triplets(np.arange(self.n_targets), *chosen[solution.slots.T])
                parts.append(triplets.target_triplets(members, solution.gaps[:, 0], self.rng))
                if len(solution.class_slots):
                    costs, slots = solution.class_costs, solution.class_slots
                    parts.append(triplets.matched_triplets(source, self.classes, chosen, costs, slots, self.rng))
            batch = triplets.join(*parts)  # line 3
            n_hard = int((triplet_losses(self.space, batch, self.margin) > 0).sum())
            self.hard_triplets.append(n_hard)
            head.train(self.points, batch, self.margin, STEPS_PER_EPOCH)  # line 4
            self.space = head(self.points)
            if n_hard < MIN_HARD_TRIPLETS:  # line 5
                break

    def classes_of(self, solution: Solution) -> np.ndarray:
        """Return the class of each representative, or -1 for one that has none."""
        codes = np.full(self.k, -1)
        if self.problem != 6:
            codes[solution.class_slots] = np.arange(len(solution.class_slots))
        elif len(self.classes):
            slots = nearest(self.space[self.n_targets :], self.space[solution.representatives], 1)[0][:, 0]
            for slot in np.unique(slots):
                codes[slot] = np.bincount(self.classes[slots == slot]).argmax()
        return codes
