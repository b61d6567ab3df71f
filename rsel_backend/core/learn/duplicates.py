"""Handle near-duplicates: rows whose features are almost those of a labelled row.

Any model gives such a row its neighbour's label, and is sure of it. That is right for two shots of one thing, and
wrong for two frames that differ by the very detail that is being labelled. Only labelled rows that are as near to
each other can tell the two cases apart, and picks avoid each other, so there may be none.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rsel_backend.core.learn.confidence import Confidence, recalibrated
from rsel_backend.core.learn.held_out import stratified_folds
from rsel_backend.core.pool.geometry import blocks, normalise

# Near-duplicates have at least this cosine between centred features. Exactly equal rows count as one image instead.
NEAR = 0.9
LEAST_PAIRS, LEAST_AGREEMENT = 5, 0.85
# This is the prior for the Platt scaling (bias, slope) of near-duplicates. With no labels it gives about even odds.
USUAL_MAP, MAP_DEVIATIONS = np.array([0.0, 0.1]), np.array([2.0, 0.6])
# Picks are spent on learning whether near-duplicates agree only if at least this share of the targets are such rows.
LEAST_WAITING_SHARE = 0.05
# This many near-duplicates of one labelled row form a cluster, for which its label is the best prediction there is.
LEAST_CLUSTER = 10


class Agreement(NamedTuple):
    """How often people gave two near-duplicates the same answer."""

    n_pairs: int
    n_agreeing: float

    @property
    def probability(self) -> float:
        """The probability that the next pair agrees, under Jeffreys' prior."""
        return (self.n_agreeing + 0.5) / (self.n_pairs + 1)

    @property
    def is_shown(self) -> bool:
        return self.n_pairs >= LEAST_PAIRS and self.probability >= LEAST_AGREEMENT


class NearDuplicates(NamedTuple):
    labelled: np.ndarray  # rows
    answers: np.ndarray  # a code for each labelled row's answer; equal answers have equal codes
    counts: np.ndarray  # for each row, how many labelled rows are its near-duplicates
    nearest: np.ndarray  # for each row, the nearest of those, as a position in `labelled`
    cosines: np.ndarray  # for each row, its cosine with that nearest one
    agreement: Agreement

    @classmethod
    def find(cls, features: np.ndarray, labelled: np.ndarray, answers: np.ndarray) -> "NearDuplicates":
        """It costs one product of the (n, d) `features` with those of the `labelled` rows, in blocks."""
        counts, nearest = np.zeros((2, len(features)), np.intp)
        cosines, centre = np.zeros(len(features), np.float32), features.mean(axis=0, dtype=np.float32)
        own, numbers = normalise(features[labelled] - centre), dict[bytes, int]()
        images = np.array([numbers.setdefault(features[row].tobytes(), len(numbers)) for row in labelled], np.intp)
        for block in blocks(len(features) if len(own) else 0, max(own.shape)):
            table = normalise(features[block] - centre) @ own.T
            nearest[block], cosines[block] = table.argmax(axis=1), table.max(axis=1)
            counts[block] = np.count_nonzero(table >= NEAR, axis=1)
        own_counts = np.maximum(counts[labelled] - np.bincount(images)[images], 0)
        counts[[row for row in np.flatnonzero(cosines > 0.999) if features[row].tobytes() in numbers]] = 0
        counts[labelled] = own_counts
        distinct = np.unique(images, return_index=True)[1]
        paired = distinct[own_counts[distinct] > 0]
        return cls(labelled, answers, counts, nearest, cosines, _agreement(own[paired], answers[paired]))

    def folds(self, removable: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield labels to hold out, as positions in `labelled`, and the rows to pre-label without them.

        Those rows have one labelled near-duplicate, whose answer is not yet known to carry over. `removable` says
        which labels a model can do without.
        """
        if self.agreement.is_shown:
            return
        rows = np.setdiff1d(np.flatnonzero(self.counts == 1), self.labelled)
        sizes = np.bincount(self.nearest[rows], minlength=len(self.labelled))
        rows = rows[(removable & (sizes < LEAST_CLUSTER))[self.nearest[rows]]]
        for held in stratified_folds(np.unique(self.nearest[rows]), self.answers):
            yield held, rows[np.isin(self.nearest[rows], held)]

    def corrected(
        self, usual: Confidence, withheld: np.ndarray, cases: np.ndarray, probabilities: np.ndarray, right: np.ndarray
    ) -> Confidence:
        """Cap the confidence of near-duplicates at the accuracy measured on held-out labels that are near-duplicates.

        Rows marked `withheld` were pre-labelled without their neighbour, so they keep theirs. `cases` are the held-out
        rows, `probabilities` their pre-labels' confidence, and `right` whether those were right.
        """
        unlabelled = np.delete(np.arange(len(self.counts)), self.labelled)
        rows = unlabelled[(self.counts > 0)[unlabelled] & ~withheld[unlabelled]]
        if not len(rows):
            return usual
        as_near, result = self.counts[cases] > 0, usual.probabilities.copy()
        near = recalibrated(result[rows], probabilities[as_near], right[as_near], USUAL_MAP, MAP_DEVIATIONS)
        result[rows] = np.minimum(result[rows], near.probabilities)
        return Confidence(result, max(usual.spread, near.spread * len(rows) / len(unlabelled)))

    def picks(self, targets: np.ndarray, k: int) -> np.ndarray:
        """Pick up to a quarter of a batch of `k`, to learn whether near-duplicates agree."""
        rows = targets[self.counts[targets] > 0]
        # While most answers have been given only once, a pick is better spent on finding another class.
        rows = rows[np.bincount(self.answers)[self.answers[self.nearest[rows]]] > 1]
        if len(rows) < max(LEAST_WAITING_SHARE * len(targets), 2 * LEAST_PAIRS):
            return rows[:0]
        # The least similar are the likeliest to differ. Each labelled row gets one pick before any gets a second.
        rows = rows[np.lexsort((self.cosines[rows], self.nearest[rows]))]
        turns = np.arange(len(rows)) - np.searchsorted(self.nearest[rows], self.nearest[rows])
        return rows[np.argsort(turns, kind="stable")[: max(0, min(k // 4, LEAST_PAIRS - self.agreement.n_pairs))]]


def _agreement(points: np.ndarray, answers: np.ndarray) -> Agreement:
    """Each row is compared with its near-duplicates before it, so a group of n counts as n - 1 pairs."""
    n_pairs, n_agreeing, order = 0, 0.0, np.arange(len(points))
    for block in blocks(len(points), len(points)):
        near = (points[block] @ points.T >= NEAR) & (order < order[block, None])
        sizes = near.sum(axis=1)
        n_pairs += int(np.count_nonzero(sizes))
        n_agreeing += float(((near & (answers == answers[block, None])).sum(axis=1) / np.maximum(sizes, 1)).sum())
    return Agreement(n_pairs, n_agreeing)
