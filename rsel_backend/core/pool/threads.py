"""Share a kernel's rows between cores. Numba's own threads would clash with torch's, and with a second caller."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
from joblib import cpu_count

# Less work than this, in multiplications, is not worth a thread.
LEAST_WORK = 5_000_000
N_CORES = cpu_count()


def in_parts(kernel: Callable[..., None], n_rows: int, work: int, *arguments: object) -> None:
    """Call `kernel(start, stop, *arguments)` on ranges that cover the rows. It must release the GIL."""
    n_parts = min(N_CORES, work // LEAST_WORK)
    if n_parts < 2:
        return kernel(0, n_rows, *arguments)
    bounds = pairwise(np.linspace(0, n_rows, n_parts + 1).astype(int).tolist())
    with ThreadPoolExecutor(n_parts) as pool:
        for part in [pool.submit(kernel, start, stop, *arguments) for start, stop in bounds]:
            part.result()
