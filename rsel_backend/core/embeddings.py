"""Embeddings from the slower encoders, for some or all of a pool's rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rsel_backend.core.learn.names import Names
from rsel_backend.core.pool.geometry import normalise

# Once the pool has grown by more than this factor since the embeddings were made, picks come from all of it again.
MOST_GROWTH = 1.25


class Embeddings(NamedTuple):
    """Every array has the same rows, in the same order."""

    features: np.ndarray  # those of one or more encoders, joined by `side_by_side`
    names: Names | None  # how well each class's name describes each image
    trained: np.ndarray  # whether one of the encoders was fine-tuned on the row's label
    n_pool: int  # the size of the pool that these rows were chosen from
    untuned: np.ndarray | None = None  # the features without the fine-tuned encoder's, if there is one
    widths: tuple[int, ...] = ()  # how many columns of `features` each encoder has
    regions: np.ndarray | None = None  # (rows, regions, d), for kinds that look at parts of an image

    def of(self, kept: np.ndarray) -> "Embeddings":
        """The embeddings of only the `kept` positions."""
        names = self.names and self.names.of(kept)
        untuned = None if self.untuned is None else self.untuned[kept]
        regions = None if self.regions is None else self.regions[kept]
        return Embeddings(self.features[kept], names, self.trained[kept], self.n_pool, untuned, self.widths, regions)


class StudentRows(NamedTuple):
    """The tuned encoder's features of the whole pool, from which the rows that lack `Embeddings` are pre-labelled."""

    key: str  # With the same key, a row has the same features.
    rows: np.ndarray  # in rising order
    features: np.ndarray
    trained: np.ndarray  # whether the encoder learnt the row's label or pre-label


class EmbeddedRows(NamedTuple):
    rows: np.ndarray  # a campaign's row numbers, in rising order
    embeddings: Embeddings
    student: StudentRows | None = None

    def can_serve(self, n_rows: int, targets: np.ndarray, k: int) -> bool:
        """Whether these rows still represent a pool of `n_rows` well enough to pick `k` targets among them alone."""
        n_own = int(np.isin(targets, self.rows).sum())
        # Picks take the hard rows first. Once half are gone, the easy ones that are left teach less than others would.
        is_used_up = n_own < min(len(self.rows), len(targets)) / 2
        return n_own >= k and not is_used_up and n_rows <= MOST_GROWTH * self.embeddings.n_pool


def side_by_side(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Join several encoders' features so that each counts alike, whatever its scale and its width."""
    return np.hstack([normalise(part - part.mean(axis=0)) for part in parts])
