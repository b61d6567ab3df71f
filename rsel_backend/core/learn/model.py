"""The classifier of one round: the head's feature space, and each row's class probabilities.

A model depends on the pool, the labels and the seed, and on nothing that came before. So a corrected label
leaves no trace.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from rsel_backend.core.learn import triplets
from rsel_backend.core.learn.confidence import (
    WEIGHTS,
    Cases,
    Confidence,
    cases,
    class_shares,
    confidence,
    discounted,
    evidence,
    learnt_confidence,
    uninformative_probability,
)
from rsel_backend.core.learn.duplicates import NearDuplicates
from rsel_backend.core.learn.held_out import Fold, folds, part_around
from rsel_backend.core.learn.names import ZeroShot
from rsel_backend.core.learn.novelty import novelty
from rsel_backend.core.learn.transfer import ClassPredictions, Labelled, refine
from rsel_backend.core.learn.triplets import Triplets
from rsel_backend.core.pool.geometry import nearest
from rsel_backend.core.pool.pool import Pool

# With no label, nothing says whether the names suit these images, so the confidence's log odds may be this far off.
UNCHECKED_SPREAD = 2.0
# This share of the confidence then comes from self-training, which is overconfident, and the rest from the names.
UNCHECKED_SHARE = 0.3


@dataclass
class Model:
    pool: Pool
    source: Labelled
    space: np.ndarray  # (n, d): the smoothed features, mapped by the head
    representatives: Labelled  # the rows whose labels are transferred
    zero_shot: ZeroShot | None = None
    trained: np.ndarray = field(default_factory=lambda: np.empty(0, np.intp))  # rows that the features were tuned on
    sizes: dict[int, int] = field(default_factory=dict)  # for a row that stands for a group of copies, its size
    first_features: np.ndarray | None = None  # the first encoder's features, if the pool has others

    @classmethod
    def around_source(cls, pool: Pool, source: Labelled, rng: np.random.Generator) -> "Model":
        """Run Algorithm 2 with the source as the representatives: assign the targets and train the head, in turns."""
        space, hyper = pool.smoothed, pool.hyper
        if source.n_classes > 1:
            from rsel_backend.core.learn.head import Head  # it loads torch, which `rsel predict` does without

            head = Head(space.shape[1], "linear", rng, hyper.head_learning_rate)
            for _ in range(hyper.head_epochs):
                batch = triplets.join(
                    triplets.source_triplets(space, *source, rng), _member_triplets(space, source, rng)
                )
                # Smoothing hides the noise that the head should learn to ignore, so it trains on unsmoothed features.
                head.train(pool.adapted, batch, hyper.head_margin, hyper.head_steps)
                space = head(pool.smoothed)
        return cls(pool, source, space, source)

    @cached_property
    def assignment(self) -> np.ndarray:
        """Each row's representative, as a position in `representatives`."""
        slots = nearest(self.space, self.space[self.representatives.rows], 1)[0][:, 0]
        slots[self.representatives.rows] = np.arange(len(self.representatives.rows))
        return slots

    @cached_property
    def predictions(self) -> ClassPredictions:
        return refine(self.pool, self.space, self.source, np.random.default_rng(0), self.zero_shot)

    @cached_property
    def novelty(self) -> np.ndarray:
        return novelty(self.pool, self.source, self.predictions)

    @cached_property
    def uncertainty(self) -> np.ndarray:
        known = len(self.source.rows) and self.pool.hyper.weigh_by_uncertainty
        return self.predictions.uncertainty if known else np.ones(len(self.space), np.float32)

    @cached_property
    def weights(self) -> np.ndarray:
        """Each row's weight in selection. A group of copies counts at most double, since copies add no information."""
        weights = self.uncertainty.copy()
        weights[list(self.sizes)] *= 2 - 1 / np.array(list(self.sizes.values()))
        return weights

    @cached_property
    def duplicates(self) -> NearDuplicates:
        features = self.pool.features if self.first_features is None else self.first_features
        return NearDuplicates.find(features, *self.source)

    def held_out(self) -> Iterator[Fold]:
        return folds(self.pool, self.source, self.zero_shot, self.trained)

    def transfer(self, method: str, dissent: float = 0.0) -> tuple[np.ndarray, Confidence]:
        """Return each row's class, and the probability that it is right. `dissent` is as in `Context`."""
        if method == "representative" and len(self.source.rows):
            classes = self.representatives.classes[self.assignment]
        else:
            classes = self.predictions.probabilities.argmax(axis=1)
        if self.zero_shot is not None and not len(self.source.rows):
            mixed = (self.zero_shot.table + self.pool.average(self.zero_shot.table, 0.4)) / 2
            mixed += UNCHECKED_SHARE * (self.predictions.probabilities - mixed)
            probabilities = mixed[np.arange(len(classes)), classes].astype(float)
            by_chance = self.zero_shot.table.sum(axis=1) / self.zero_shot.table.shape[1]
            return classes, Confidence(
                discounted(probabilities, by_chance, 1 - self.zero_shot.understood), UNCHECKED_SPREAD
            )
        found = evidence(self.predictions, self.novelty, self.source, classes)
        withheld = np.zeros(len(classes), bool)
        if method == "refined":
            for rows, own_classes, own_evidence in self._without_duplicates():
                classes[rows], found[rows], withheld[rows] = own_classes, own_evidence, True
        if not self.pool.hyper.learn_confidence:
            return classes, confidence(found, found[:0], WEIGHTS)
        _, right, rows, _ = self._cases
        (probabilities, spread), held_out = learnt_confidence(found, self.source.rows, self._cases, dissent)
        probabilities = discounted(
            probabilities, class_shares(self.predictions, self.source)[classes], uninformative_probability(self._cases)
        )
        return classes, self.duplicates.corrected(Confidence(probabilities, spread), withheld, rows, held_out, right)

    def _without_duplicates(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield rows, with the classes and the evidence that they get without their near-duplicate's label."""
        labelled, classes = self.source
        # A class's only label cannot be spared, and tuned features would remember one that was held out.
        removable = (np.bincount(classes)[classes] > 1) & ~np.isin(labelled, self.trained)
        rng = np.random.default_rng(0)
        for held, rows in self.duplicates.folds(removable):
            pool, zero_shot, places = part_around(
                self.pool, self.zero_shot, np.append(np.delete(labelled, held), rows), rng
            )
            rest, judged = Labelled(places[: -len(rows)], np.delete(classes, held)), places[-len(rows) :]
            predictions = refine(pool, pool.smoothed, rest, rng, zero_shot)
            likeliest = predictions.probabilities.argmax(axis=1)
            yield (
                rows,
                likeliest[judged],
                evidence(predictions, novelty(pool, rest, predictions), rest, likeliest)[judged],
            )

    @cached_property
    def _cases(self) -> Cases:
        return cases(self.held_out())


def _member_triplets(space: np.ndarray, source: Labelled, rng: np.random.Generator) -> Triplets:
    """Make the third kind of triplet. Representatives can share a class, so the negative is from another class."""
    anchors = rng.permutation(len(space))[: 2 * triplets.MAX_ANCHORS]
    slots, gaps = nearest(space[anchors], space[source.rows], min(32, len(source.rows)))
    other = source.classes[slots] != source.classes[slots[:, :1]]
    negatives, kept = slots[np.arange(len(slots)), other.argmax(axis=1)], other.any(axis=1)
    members = Triplets(anchors[kept], source.rows[slots[kept, 0]], source.rows[negatives[kept]])
    return triplets.target_triplets(members, gaps[kept, 0], rng)
