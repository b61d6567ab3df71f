"""Read COCO's run-length encoding of a mask, whose runs go down each column in turn and start with unset pixels."""

import numpy as np


def decoded(counts: str, height: int) -> np.ndarray:
    return expanded(run_lengths(counts)).reshape(-1, height).T


def expanded(runs: np.ndarray) -> np.ndarray:
    """Returns the pixels of runs that are unset and set in turn."""
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs)


def run_lengths(counts: str) -> np.ndarray:
    """Read COCO's compressed text, or raise a `ValueError`. pycocotools trusts its input, and does not show the runs.

    A number is written five bits at a time, with a sixth that says that more follow. From the fourth on, it is the
    difference from the run before last.
    """
    codes = np.frombuffer(counts.encode("ascii"), np.uint8).astype(np.int64) - ord("0")
    if not len(codes) or codes.min() < 0 or codes.max() >= 64 or codes[-1] >= 32:
        raise ValueError("not COCO's run-length encoding")
    ends = np.flatnonzero(codes < 32)
    n_digits = np.diff(ends, prepend=-1)
    if n_digits.max() > 6:
        raise ValueError("a run is too long")
    starts = ends + 1 - n_digits
    runs = np.add.reduceat((codes & 31) << 5 * (np.arange(len(codes)) - np.repeat(starts, n_digits)), starts)
    runs -= (codes[ends] >= 16) << 5 * n_digits
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    if runs.min() < 0:
        raise ValueError("a run is negative")
    return runs
