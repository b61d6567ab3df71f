"""Let the pretrained features decide between two classes that the graph cannot tell apart.

Adapting and smoothing assume that neighbours share a class. Where they do not, as with two classes that differ
by a small detail, both erase the difference. So for each pair of classes we ask which features explain their
labels better, by the marginal likelihood of a linear Gaussian process.

Picks are the rows that the smoothed features get wrong, so the labels come to favour the pretrained features even where
smoothing works. Those therefore overrule a row only as far as they split the two classes' rows differently.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import expit

from rsel_backend.core.pool.geometry import blocks
from rsel_backend.core.pool.pool import Pool

MAX_LABELS_PER_CLASS = 500
NOISE = 0.1
MOST_COMPARED, MOST_COMPARED_IN_ALL = 500, 10_000  # rows of one class, and of all
# These are the log odds against the pretrained features, before any label is seen.
PRIOR = 1.2
LEAST_WEIGHT = 0.05  # a pair of classes whose weight is lower is skipped, to save time


class _Boundary(NamedTuple):
    evidence: float  # the log marginal likelihood, up to a constant
    normal: np.ndarray
    offset: float

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Positive values stand for the first class."""
        return points @ self.normal + self.offset


class _Sample(NamedTuple):
    points: np.ndarray  # the pretrained features of some rows of a class
    weight: float  # how many rows each stands for


def arbitrate(
    pool: Pool, probabilities: np.ndarray, rows: np.ndarray, classes: np.ndarray, rng: np.random.Generator
) -> None:
    """Redistribute, in place, the probability of each row's two likeliest classes. `rows` are labelled `classes`."""
    n_classes = probabilities.shape[1]
    if n_classes < 2:
        return
    members = [rng.permutation(rows[classes == code])[:MAX_LABELS_PER_CLASS] for code in range(n_classes)]
    likeliest, size = probabilities.argmax(axis=1), min(MOST_COMPARED, MOST_COMPARED_IN_ALL // n_classes + 1)
    likeliest[rows] = -1  # Both were fitted to the labelled rows, so they would agree on those in any case.

    @cache
    def sample_of(code: int) -> _Sample:
        own = np.random.default_rng(code).permutation(np.flatnonzero(likeliest == code))
        return _Sample(pool.pretrained(own[:size]), max(len(own) / size, 1))

    pairs = np.sort(np.argpartition(probabilities, -2, axis=1)[:, -2:], axis=1) @ [n_classes, 1]
    order = np.argsort(pairs, kind="stable")
    found, starts = np.unique(pairs[order], return_index=True)
    for pair, disputed in zip(found, np.split(order, starts[1:]), strict=True):
        first, second = divmod(pair, n_classes)
        if min(len(members[first]), len(members[second])) < 2:
            continue
        labelled = np.concatenate([members[first], members[second]])
        signs = np.repeat([1.0, -1.0], [len(members[first]), len(members[second])])
        boundary = _fit(pool.pretrained(labelled), signs)
        weight = expit(2 * (boundary.evidence - _fit(pool.smoothed[labelled], signs).evidence - PRIOR))
        if weight < LEAST_WEIGHT:
            continue
        to_overrule = 1 - max(_kappa(boundary, sample_of(first), sample_of(second)), 0) ** 3
        for block in blocks(len(disputed), len(boundary.normal)):
            part = disputed[block]
            share = expit(6 * boundary(pool.pretrained(part)))
            moved = weight * ((1 - share) * probabilities[part, first] - share * probabilities[part, second])
            moved[(share > 0.5) != (probabilities[part, first] > probabilities[part, second])] *= to_overrule
            probabilities[part, first] -= moved
            probabilities[part, second] += moved


def _kappa(boundary: _Boundary, *samples: _Sample) -> float:
    """Return Cohen's kappa between the boundary and the two classes' rows. Plain agreement would hide a rare class."""
    table = 0.5 + np.array([weight * np.bincount(boundary(points) <= 0, minlength=2) for points, weight in samples])
    table /= table.sum()
    by_chance = table.sum(axis=0) @ table.sum(axis=1)
    return float((table.trace() - by_chance) / (1 - by_chance))


def _fit(points: np.ndarray, signs: np.ndarray) -> _Boundary:
    centre = points.mean(axis=0)
    centred = (points - centre).astype(np.float64)
    gram = centred @ centred.T
    scale = max(np.trace(gram) / len(gram), 1e-9)
    factor = cho_factor(gram / scale + 1 + NOISE * np.eye(len(gram)), check_finite=False)
    duals = cho_solve(factor, signs, check_finite=False)
    # The process's amplitude is set to its best value, so that neither kind of feature gains by its scale.
    evidence = -len(signs) / 2 * np.log(signs @ duals) - np.log(factor[0].diagonal()).sum()
    normal = duals @ centred / scale
    return _Boundary(evidence, normal.astype(np.float32), float(duals.sum() - centre @ normal))
