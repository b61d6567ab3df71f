"""Sparse dictionary selection: the picks are the few rows from which all rows can be rebuilt."""

import numpy as np
from scipy.sparse.linalg import svds

from rsel_backend.core.pool.geometry import distances, nearest

from .row_sparse import solve_row_sparse

MAX_HALVINGS = 6


def smrs(features: np.ndarray, k: int, *, alpha: float = 5.0, spacing: float = 0.0) -> np.ndarray:
    """Sparse modeling representative selection (Elhamifar, Sapiro and Vidal, CVPR 2012).

    With the items as the columns of X, minimise |X - XC|^2 / 2 + lambda |C|_{1,2}, where each column of C sums
    to 1. Lambda is the scale at which the data term starts to count, over `alpha`. See `_picks` for `spacing`.
    """
    centred = features - features.mean(axis=0)  # changes nothing under the constraint, and keeps more digits
    gram = centred @ centred.T
    return _picks(features, k, gram, gram, alpha, spacing, affine=True)


def llr_sds(
    features: np.ndarray,
    k: int,
    *,
    alpha: float = 5.0,
    locality: float = 0.02,
    n_neighbours: int = 3,
    spacing: float = 0.0,
) -> np.ndarray:
    """Locally linear reconstruction induced sparse dictionary selection (Meng, Wang, Yuan and Tan, CVPR 2016).

    Minimise |X - XC|^2 / 2 + lambda |C|_{1,2} + mu |C - W|^2 / 2, where W rebuilds each item from its neighbours.
    An outlier is nobody's neighbour, so the last term keeps it out. Mu is `locality` times the largest eigenvalue
    of X'X, and lambda is the least that selects nothing, over `alpha`. The paper's prior on each item is uniform here.
    """
    gram = features @ features.T
    mu = locality * svds(features, k=1, v0=np.ones(min(features.shape)), return_singular_vectors=False)[0] ** 2
    quadratic = gram + mu * np.eye(len(gram), dtype=gram.dtype)
    return _picks(features, k, quadratic, gram + mu * local_weights(features, n_neighbours), alpha, spacing)


def local_weights(features: np.ndarray, n_neighbours: int) -> np.ndarray:
    """An (n, n) matrix whose column j sums to 1 and best rebuilds row j from its nearest other rows."""
    own = np.arange(len(features))[:, None]
    found = nearest(features, features, n_neighbours + 1)[0]
    neighbours = np.take_along_axis(found, np.argsort(found == own, axis=1, kind="stable"), axis=1)[:, :-1]
    offsets = (features[neighbours] - features[:, None]).astype(np.float64)
    local = offsets @ offsets.mT
    # The ridge settles neighbours that are copies, or that outnumber the dimensions.
    local += (1e-3 * np.trace(local, axis1=1, axis2=2)[:, None, None] + 1e-12) * np.eye(n_neighbours)
    weights = np.linalg.solve(local, np.ones(n_neighbours))
    matrix = np.zeros((len(features), len(features)), features.dtype)
    matrix[neighbours, own] = weights / weights.sum(axis=1, keepdims=True)
    return matrix


def _picks(
    features: np.ndarray,
    k: int,
    quadratic: np.ndarray,
    linear: np.ndarray,
    alpha: float,
    spacing: float,
    *,
    affine: bool = False,
) -> np.ndarray:
    """The `k` longest rows of C. Lambda is halved while fewer are nonzero; failing that, the first rows fill up.

    Near copies share their weight and rank side by side. So a row goes to the back when it is nearer to an
    earlier pick than `spacing` times the median distance between the nonzero rows.
    """
    penalty = float(np.linalg.norm(linear, axis=1).max()) / alpha
    for halvings in range(MAX_HALVINGS + 1):
        lengths = np.linalg.norm(solve_row_sparse(quadratic, linear, penalty / 2**halvings, affine=affine), axis=1)
        if np.count_nonzero(lengths) >= k:
            break
    ranked = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    table = distances(features[ranked], features[ranked])
    crowded = table < spacing * np.median(table)
    apart = np.zeros(len(ranked), bool)
    for place in range(len(ranked)):
        apart[place] = not crowded[place, apart].any()
    return np.concatenate([ranked[apart], ranked[~apart], np.setdiff1d(np.arange(len(features)), ranked)])[:k]
