"""The convex problem behind SMRS and LLR-SDS.

minimise  tr(C' Q C) / 2 - tr(B' C) + penalty * (the sum of the lengths of C's rows)
"""

import numpy as np

# Over-relaxation, which changes ADMM's speed alone.
RELAXATION = 1.7
MAX_STEPS = 2_000


def solve_row_sparse(
    quadratic: np.ndarray, linear: np.ndarray, penalty: float, *, affine: bool = False, tolerance: float = 1e-3
) -> np.ndarray:
    """Return C by ADMM, at O(n^3) a step. `quadratic` is Q and `linear` is B; all three are (n, n).

    With `affine`, each column of C sums to 1. It stops when a step changes C by less than `tolerance` of its norm.
    """
    rho = penalty  # ADMM's own penalty; larger ones took more steps
    inverse = np.linalg.inv(quadratic + rho * np.eye(len(quadratic)))
    offset = np.zeros(len(inverse))
    if affine:
        # Eliminating the constraint's multipliers makes every step meet it exactly.
        sums = inverse.sum(axis=1)
        offset = sums / sums.sum()
        inverse -= np.outer(offset, sums)
    constant, step = (inverse @ linear + offset[:, None]).astype(linear.dtype), (rho * inverse).astype(linear.dtype)
    sparse, dual = np.zeros_like(linear), np.zeros_like(linear)
    for _ in range(MAX_STEPS):
        change = RELAXATION * (constant + step @ (sparse - dual) - sparse)
        mixed = sparse + dual + change
        lengths = np.sqrt(np.einsum("ij,ij->i", mixed, mixed))
        sparse = mixed * (1 - 1 / np.maximum(lengths, 1))[:, None]
        dual = mixed - sparse
        if np.linalg.norm(change) <= tolerance * max(float(np.linalg.norm(sparse)), 1e-3):
            break
    return sparse
