"""A campaign's features, with row numbers that stay the same while rows are added and dropped."""

from collections.abc import Iterable

import numpy as np

from rsel_backend.core.checks import as_rows
from rsel_backend.errors import InputError


class Rows:
    """A dropped row's number is never used again, and its features are freed."""

    def __init__(self, features: np.ndarray, numbers: np.ndarray | None = None, n_ever: int | None = None) -> None:
        self._features = features
        self._numbers = np.arange(len(features)) if numbers is None else numbers
        self.n_ever = len(features) if n_ever is None else n_ever
        # Dropped rows stay in the array until it is next needed, so that dropping rows one at a time copies nothing.
        self._leaving: set[int] = set()

    def __len__(self) -> int:
        return len(self._numbers) - len(self._leaving)

    @property
    def dimensions(self) -> int:
        return self._features.shape[1]

    @property
    def numbers(self) -> np.ndarray:
        """The numbers of the live rows, in rising order."""
        self._compact()
        return self._numbers

    @property
    def features(self) -> np.ndarray:
        """The live rows' features. Until rows change this is the caller's array, so a memory map stays on disk."""
        self._compact()
        return self._features

    def add(self, features: np.ndarray) -> np.ndarray:
        added = np.arange(self.n_ever, self.n_ever + len(features))
        self._features, self._numbers = np.concatenate([self.features, features]), np.append(self.numbers, added)
        self.n_ever += len(added)
        return added

    def drop(self, rows: np.ndarray) -> None:
        self._leaving.update(rows[self.are_live(rows)].tolist())

    def are_live(self, rows: np.ndarray) -> np.ndarray:
        if not len(self._numbers):
            return np.zeros(len(rows), bool)
        held = self._numbers[np.minimum(np.searchsorted(self._numbers, rows), len(self._numbers) - 1)] == rows
        return held & np.array([row not in self._leaving for row in rows.tolist()], bool)

    def checked(self, values: Iterable[int], name: str = "rows") -> np.ndarray:
        rows = as_rows(values, self.n_ever, name)
        if len(gone := rows[~self.are_live(rows)]):
            raise InputError(f"row {gone.min()} was dropped: add its features again to use it")
        return rows

    def _compact(self) -> None:
        if self._leaving:
            kept = ~np.isin(self._numbers, list(self._leaving))
            self._features, self._numbers, self._leaving = self._features[kept], self._numbers[kept], set()
