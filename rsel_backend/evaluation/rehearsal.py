"""Replay the loop where each round trains a model on pixels, and so only a few rounds can be afforded."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rsel_backend.evaluation.simulation import MOST_LABELLED, OURS, RANDOM, CurvePoint, Replay

# From the pool's rows, the labels by place among them, and the places that may not be picked; to what picks and
# pre-labels. Its last argument is the seed.
Teach = Callable[[np.ndarray, Mapping[int, str], Sequence[int], int], Any]
Overlap = Callable[[str | None, str], tuple[int, int]]


def rehearse(truth: np.ndarray, settings: Replay, seed: int, teach: Teach, overlap: Overlap) -> Iterator[CurvePoint]:
    """One run of our picks and one of random ones, each scored on a fifth of the pool that neither may pick."""
    rng = np.random.default_rng(seed)
    rows = rng.permutation(len(truth))[: settings.pool_size]
    truth, n_free = truth[rows], int(MOST_LABELLED * len(rows))
    held_out, order = range(n_free, len(rows)), rng.permutation(n_free).tolist()
    for method in (OURS, RANDOM):
        source: list[int] = []
        taught = teach(rows, {}, held_out, seed) if method == OURS else None
        for _ in range(settings.n_rounds):
            size = settings.batch_size
            source += taught.propose(size).tolist() if taught and method == OURS else order[len(source) :][:size]
            taught = teach(rows, {row: truth[row] for row in source}, held_out, seed)
            guessed = taught.prelabel().labels
            n_common, n_all = np.sum([overlap(guessed[row], truth[row]) for row in held_out], axis=0).tolist()
            found = {name for row in source for name in settings.classes_in(truth[row])}
            yield CurvePoint(method, seed, len(source), 2 * n_common / n_all if n_all else 1.0, len(found))
