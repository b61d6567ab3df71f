"""Scan many sets of rows for one that holds too many arrivals.

Each set is chosen without regard to which of the rows are arrivals. If nothing has changed, the rows are exchangeable,
so the number of arrivals in a set is hypergeometric. That is Fisher's exact test, and Bonferroni's correction makes it
hold for all the sets of a scan together.
"""

from typing import NamedTuple

import numpy as np
from scipy.stats import hypergeom

# A smaller set could not be significant, even if it held nothing but arrivals.
LEAST_SIZE = 6
SIZE_RATIO = 1.5


class Excess(NamedTuple):
    """The set with the most significant excess of arrivals."""

    log_p: float  # corrected for the number of sets that were scanned
    ranking: int  # the ranking that the set is the start of
    rows: np.ndarray  # both arrivals and proven rows


def log_tails(counts: np.ndarray | int, size: int, is_new: np.ndarray) -> np.ndarray:
    """Return the log of the chance that `size` random rows hold at least each of `counts` arrivals."""
    # These probabilities are often too small for `hypergeom.sf`, and `logsf` sums in a Python loop.
    terms = hypergeom.logpmf(np.arange(size + 1), len(is_new), np.count_nonzero(is_new), size)
    return np.minimum(np.logaddexp.accumulate(terms[::-1])[::-1][counts], 0)


def scan(rankings: np.ndarray, is_new: np.ndarray) -> Excess:
    """Scan the first rows of each of the (r, k) `rankings`, in sets that grow geometrically up to all k."""
    sizes = [rankings.shape[1]]
    while (smaller := round(sizes[-1] / SIZE_RATIO)) >= LEAST_SIZE:
        sizes.append(smaller)
    counts = is_new[rankings].cumsum(axis=1)
    table = np.column_stack([log_tails(counts[:, size - 1], size, is_new) for size in sizes])
    best, column = divmod(int(table.argmin()), len(sizes))
    # Trying every size would cost power, but the rows that are shown need no test, so their set can end anywhere.
    near = np.arange(round(sizes[column] / SIZE_RATIO), min(round(sizes[column] * SIZE_RATIO), sizes[0]) + 1)
    size = near[hypergeom.logpmf(counts[best, near - 1], len(is_new), np.count_nonzero(is_new), near).argmin()]
    return Excess(float(table[best, column] + np.log(table.size)), best, rankings[best, :size])
