"""Checks at the public boundary. Code behind them assumes clean arrays."""

from collections.abc import Iterable
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from rsel_backend.errors import InputError

MAX_ROWS = 2_000_000
MAX_DIMENSIONS = 8_192
# A round holds about six tables with a cell for each row and class.
MAX_CELLS = 500_000_000
MAX_PICKS = 10_000
# Squares of larger values overflow float32 once they are summed.
MAX_MAGNITUDE = 1e15


def as_features(values: ArrayLike, name: str = "features", *, dimensions: int | None = None) -> np.ndarray:
    """Return a finite float32 array of shape (n, d), without copying one that already is."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} must be an (n, d) array, with the same length in every row") from error
    if array.dtype.kind not in "fiub":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}")
    if array.ndim != 2 or array.shape[1] == 0:
        raise InputError(f"{name} must have the shape (n, d), one row for each item, not {array.shape}")
    check_size(len(array), name)
    if array.shape[1] > MAX_DIMENSIONS:
        raise InputError(
            f"{name} has {array.shape[1]:,} dimensions and the limit is {MAX_DIMENSIONS:,}: reduce them, say with PCA"
        )
    if dimensions is not None and array.shape[1] != dimensions:
        raise InputError(f"{name} has {array.shape[1]} dimensions where {dimensions} are expected: use one encoder")
    peak = np.maximum(array.max(axis=1).astype(np.float64), -array.min(axis=1).astype(np.float64))
    if len(bad := np.flatnonzero(~np.isfinite(peak))):
        raise InputError(f"{name} row {bad[0]} holds NaN or infinity ({len(bad)} such in all): fix or remove it")
    if len(bad := np.flatnonzero(peak > MAX_MAGNITUDE)):
        raise InputError(f"{name} row {bad[0]} holds a value beyond {MAX_MAGNITUDE:g}: scale the features down")
    return np.ascontiguousarray(array, dtype=np.float32)


def check_size(n_rows: int, name: str, n_classes: int = 0) -> None:
    if n_rows > MAX_ROWS:
        raise InputError(f"{name} has {n_rows:,} rows and the limit is {MAX_ROWS:,}: split the pool")
    if n_rows * n_classes > MAX_CELLS:
        raise InputError(
            f"{name} has {n_rows:,} rows and {n_classes:,} classes, and the limit for their product is {MAX_CELLS:,}: "
            "split the pool"
        )


def check_picks(k: int) -> None:
    if k > MAX_PICKS:
        raise InputError(f"{k:,} picks were asked for at once and the limit is {MAX_PICKS:,}: pick in smaller batches")


def as_rows(values: Iterable[int], n_rows: int, name: str = "rows") -> np.ndarray:
    """Return row indices as a one-dimensional array."""
    rows = np.atleast_1d(values if isinstance(values, np.ndarray | np.integer | int) else np.asarray(list(values)))
    if rows.size == 0:
        return np.empty(0, np.intp)
    if rows.ndim != 1 or rows.dtype.kind not in "iu":
        raise InputError(f"{name} must be a list of whole row numbers, not {rows.dtype} of shape {rows.shape}")
    if len(outside := rows[(rows < 0) | (rows >= n_rows)]):
        raise InputError(f"{name} holds {outside[0]}, but the rows run from 0 to {n_rows - 1}")
    return rows.astype(np.intp)


def as_labels(values: Iterable[object], n_rows: int, name: str = "labels") -> list[str]:
    """Return one string for each of `n_rows` rows. Whole numbers become their digits."""
    labels = [values] if isinstance(values, str) else list(values)
    if len(labels) != n_rows:
        raise InputError(f"{name} has {len(labels)} entries for {n_rows} rows: give one label for each row")
    return [as_label(label, f"{name}[{position}]") for position, label in enumerate(labels)]


def as_label(value: object, name: str) -> str:
    if not isinstance(value, str | Integral) or value == "":
        raise InputError(f"{name} is {value!r}: a label must be a string that is not empty, or a whole number")
    return str(value)


def known_classes(names: Iterable[object], classes: Iterable[str]) -> set[str]:
    """Check the names of classes to leave out, since a misspelt one would otherwise stay in unnoticed."""
    wanted, known = {names} if isinstance(names, str) else set(map(str, names)), set(classes)
    if unknown := sorted(wanted - known):
        raise InputError(f"there is no class {unknown[0]!r} to leave out. The classes are: {', '.join(sorted(known))}")
    return wanted


def as_count(value: object, name: str, *, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def check_choice(value: object, name: str, choices: Iterable[object]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
