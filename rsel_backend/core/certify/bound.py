"""How many wrong rows a set can hold, given how many of them a uniform sample found. See docs/method.md.

Line the wrong rows up in an order fixed before the sample is drawn. Where the sample falls in that line does not
depend on the data. So we can name, for each e, a length of line that holds more than e sampled rows, and compute
the exact probability that this fails for any e at all.
"""

from functools import lru_cache

import numpy as np
from scipy.signal import fftconvolve
from scipy.stats import beta, binom, hypergeom

# Each step of the bound costs one convolution, so neighbouring counts of errors share a step beyond this many.
MAX_STEPS = 40
N_BISECTIONS = 20


@lru_cache(maxsize=64)
def most_wrong(n_rows: int, n_sampled: int, precision: float, risk: float) -> tuple[int, ...]:
    """Entry e bounds the wrong rows among the first so many, wherever the sample found e of them.

    With probability at least 1 - `risk`, all the bounds hold at once. The list stops where a bound could no longer
    prove `precision`, even for all the rows, so that no risk is spent on it.
    """
    if not 0 < n_sampled < n_rows:
        return ()
    allowed = (1 - precision) * (n_rows - n_sampled)
    best: tuple[np.ndarray, np.ndarray] = np.empty(0, int), np.empty(0, int)
    low, high = np.log(risk / (10 * MAX_STEPS)), np.log(min(2 * risk, 0.999))
    for _ in range(N_BISECTIONS):
        level = (low + high) / 2
        steps = _steps(n_rows, n_sampled, np.exp(level), allowed)
        if failure_probability(n_rows, n_sampled, *steps) <= risk:
            best, low = steps, level
        else:
            high = level
    found, lengths = best
    return tuple((lengths[np.searchsorted(found, np.arange(found.max(initial=-1) + 1))] - 1).tolist())


def least_sample(n_rows: int, precision: float, risk: float, most: int) -> int | None:
    """Estimate the smallest sample that proves `precision` for the other rows if it finds no error, if any does."""
    sizes = np.arange(1, min(n_rows, most + 1))
    too_many = np.floor((1 - precision) * (n_rows - sizes)) + 1
    enough = sizes[hypergeom.pmf(0, n_rows, too_many, sizes) <= risk]
    # Where few rows are left over, our bounds need a little more than that.
    tried = np.unique(np.geomspace(1, len(enough), 20).astype(int)) - 1 if len(enough) else []
    return next((size for size in enough[tried].tolist() if most_wrong(n_rows, size, precision, risk)), None)


def failure_probability(n_rows: int, n_sampled: int, found: np.ndarray, lengths: np.ndarray) -> float:
    """The probability that, for some i, the first `lengths[i]` rows hold no more than `found[i]` of the sample.

    A uniform sample is the same as drawing each row independently, conditioned on `n_sampled` being drawn.
    """
    rate, counts = n_sampled / n_rows, np.arange(n_sampled + 1)
    alive, walked = (counts == 0).astype(float), 0
    for most, length in zip(found, lengths, strict=True):
        alive = fftconvolve(alive, binom.pmf(counts, length - walked, rate))[: n_sampled + 1]
        alive[: most + 1], walked = 0, length
    return float(1 - alive @ binom.pmf(n_sampled - counts, n_rows - walked, rate) / binom.pmf(n_sampled, n_rows, rate))


def _steps(n_rows: int, n_sampled: int, level: float, allowed: float) -> tuple[np.ndarray, np.ndarray]:
    """Find lengths that each fail with a probability of about `level`. Their joint risk is computed exactly later."""
    found = np.arange(n_sampled)
    mean, quantile = (found + 1) / (n_sampled + 1), beta.isf(level, found + 1, n_sampled - found)
    lengths = np.ceil(n_rows * (mean + (quantile - mean) * np.sqrt(1 - n_sampled / n_rows))).astype(int)
    lengths = np.maximum.accumulate(np.clip(lengths, found + 1, n_rows))
    n_useful = int(np.argmin(np.append(lengths - 1 - found <= allowed, False)))
    kept = np.unique(np.linspace(n_useful - 1, 0, min(n_useful, MAX_STEPS)).round().astype(int))
    return found[kept], lengths[kept]
