"""Iterative projection and matching (Zaeemzadeh et al., CVPR 2019)."""

from collections.abc import Iterable

import numpy as np
from numba import njit
from numpy.typing import ArrayLike
from scipy.linalg import eigh
from scipy.sparse.linalg import ArpackError, eigsh

from rsel_backend.core.checks import as_count, as_features, as_rows, check_picks
from rsel_backend.core.pool.geometry import blocks, squared_norms
from rsel_backend.core.pool.threads import in_parts

# Up to this many cells the rows are held in float64; past it, float32 halves the time of each pick.
EXACT_CELLS = 1 << 20
# Below this many dimensions a dense eigensolver beats Lanczos.
DENSE_DIMENSIONS = 64


def select_ipm(features: ArrayLike, k: int, selected: Iterable[int] = ()) -> np.ndarray:
    """Return `k` rows of `features` (n, d) in pick order, or all that are left if there are fewer.

    Each pick is the row whose residual best matches the leading right singular vector of the residual
    matrix; that residual is then projected out of every row. `selected` rows are projected out first, and
    never returned. Once the picks span the rows, the search restarts on the rest. Zero rows and copies of
    a pick come last. A pick costs O(nd).

    Examples:
        >>> select_ipm([[2, 0], [3, 0], [0, 1]], 2).tolist()
        [1, 2]
    """
    points = as_features(features)
    check_picks(min(as_count(k, "k"), len(points)))
    return ipm_picks(points, k, as_rows(selected, len(points), "selected"))


def ipm_picks(
    points: np.ndarray,
    k: int,
    selected: np.ndarray,
    *,
    barred: np.ndarray | None = None,
    uncertainty: np.ndarray | None = None,
    alpha: float = 1.0,
) -> np.ndarray:
    """Run `select_ipm` on checked input. Rows in the mask `barred` are never picked.

    With `uncertainty`, a row scores `alpha * |cosine| + (1 - alpha) * uncertainty`: the paper's variant for
    active learning.
    """
    if points.size <= EXACT_CELLS:
        points = points.astype(np.float64)
    taken = np.zeros(len(points), bool)
    taken[selected] = True
    free = ~taken if barred is None else ~taken & ~barred
    k = min(k, int(free.sum()))
    if k == 0:
        return np.empty(0, np.intp)
    residual = _Residual(points, np.ones(len(points), bool))
    residual.project_out_all(selected)
    picks: list[int] = []
    while len(picks) < k:
        live = free & residual.alive()
        if not live.any():
            residual = _Residual(points, ~_copies(points, taken))
            live = free & residual.alive()
        if not live.any():
            picks.extend(np.flatnonzero(free)[: k - len(picks)])
            break
        score = residual.scores()
        if uncertainty is not None:
            score = alpha * score + (1 - alpha) * uncertainty
        row = int(np.where(live, score, -np.inf).argmax())
        picks.append(row)
        taken[row], free[row] = True, False
        residual.project_out(row)
    return np.array(picks, np.intp)


def _copies(points: np.ndarray, taken: np.ndarray) -> np.ndarray:
    seen = {row.tobytes() for row in points[taken]}
    return np.fromiter((row.tobytes() in seen for row in points), bool, len(points))


@njit(cache=True, nogil=True, fastmath=True)
def _sweep(
    start: int,
    stop: int,
    points: np.ndarray,
    gone: np.ndarray,
    leading: np.ndarray,
    left: np.ndarray,
    products: np.ndarray,
) -> None:
    """Reading the rows is the cost of a pick, so one pass takes their products with both vectors."""
    for row in range(start, stop):
        lost = kept = points.dtype.type(0)
        for i in range(len(gone)):
            lost += points[row, i] * gone[i]
            kept += points[row, i] * leading[i]
        left[row] -= np.float64(lost) ** 2
        products[row] = kept


class _Residual:
    """The rows in `members` less their projection on the picks, held as a Gram matrix and never formed."""

    def __init__(self, points: np.ndarray, members: np.ndarray) -> None:
        self._points = points
        self._noise = 1e-11 if points.dtype == np.float64 else 1e-5
        self._basis = np.empty((0, points.shape[1]))
        self._gram = np.zeros((points.shape[1], points.shape[1]))
        for block in blocks(*points.shape):
            part = points[block][members[block]].astype(np.float64)
            self._gram += part.T @ part
        self._full = squared_norms(points).astype(np.float64) * members
        self._left = self._full.copy()
        self._leading = np.random.default_rng(0).standard_normal(points.shape[1])
        self._products: np.ndarray | None = None  # each row's product with the leading vector, if up to date

    def alive(self) -> np.ndarray:
        """Return a mask of the rows whose residual is more than rounding noise."""
        return self._left > self._noise * self._full

    def scores(self) -> np.ndarray:
        """Return each residual's |cosine| with the leading right singular vector. Ties go to the longer residual."""
        if self._products is None:
            self._leading = self._leading_vector()
            self._products = self._points @ self._leading.astype(self._points.dtype)
        # The vector is orthogonal to the picks, so a row and its residual have the same product with it.
        cosines = np.abs(self._products) / np.sqrt(np.where(self.alive(), self._left, np.inf))
        return cosines + 1e-9 * self._left / self._left.max()

    def project_out(self, row: int) -> None:
        direction = self._new_direction(row)
        if direction is None:
            self._left[row] = 0
            return
        self._basis = np.vstack([self._basis, direction])
        image = self._gram @ direction
        image -= 0.5 * (direction @ image) * direction
        self._gram -= np.column_stack([image, direction]) @ np.vstack([direction, image])
        self._leading, self._products = self._leading_vector(), np.empty(len(self._points))
        vectors = np.array([direction, self._leading], self._points.dtype)
        in_parts(_sweep, len(self._points), self._points.size, self._points, *vectors, self._left, self._products)

    def project_out_all(self, rows: np.ndarray) -> None:
        """Project out rows in order, restarting as picking does whenever they span the data."""
        if not len(rows):
            return
        spectrum = np.linalg.eigvalsh(self._gram)
        rank = (spectrum > 1e-11 * spectrum[-1]).sum()
        for row in rows:
            if (direction := self._new_direction(row)) is not None:
                self._basis = self._basis[:0] if len(self._basis) == rank else self._basis
                self._basis = np.vstack([self._basis, direction])
            elif len(self._basis) == rank and self._full[row] > 0:
                self._basis = self._points[[row]].astype(np.float64) / np.sqrt(self._full[row])
        basis = self._basis.T.astype(self._points.dtype)
        for block in blocks(*self._points.shape):
            self._left[block] -= squared_norms(self._points[block] @ basis)
        complement = np.eye(len(self._gram)) - self._basis.T @ self._basis
        self._gram = complement @ self._gram @ complement

    def _new_direction(self, row: int) -> np.ndarray | None:
        vector = self._points[row].astype(np.float64)
        for _ in range(2):  # the second pass of Gram-Schmidt removes the rounding of the first
            vector -= (self._basis @ vector) @ self._basis
        squared = vector @ vector
        return vector / np.sqrt(squared) if squared > 1e-11 * self._full[row] else None

    def _leading_vector(self) -> np.ndarray:
        size = len(self._gram)
        if size > DENSE_DIMENSIONS:
            try:
                return eigsh(self._gram, k=1, which="LA", v0=self._leading, ncv=12, tol=10 * self._noise)[1][:, 0]
            except ArpackError:
                pass  # Lanczos breaks down when the last vector has been projected out whole
        return eigh(self._gram, subset_by_index=(size - 1, size - 1))[1][:, 0]
