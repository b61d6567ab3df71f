"""What a campaign knows in one round: the head's space and each row's class probabilities.

A model depends on the pool, the labels and the seed, and on nothing that came before. So a corrected label
leaves no trace.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import expit

from rsel_backend.core.learn import triplets
from rsel_backend.core.learn.confidence import (
    Cases,
    Confidence,
    blindness,
    cases,
    class_shares,
    confidence,
    discounted,
    evidence,
    fitted_weights,
)
from rsel_backend.core.learn.duplicates import NearDuplicates
from rsel_backend.core.learn.held_out import Fold, folds, part_around
from rsel_backend.core.learn.names import Guesses
from rsel_backend.core.learn.novelty import novelty
from rsel_backend.core.learn.transfer import Beliefs, Labelled, refine
from rsel_backend.core.learn.triplets import Triplets
from rsel_backend.core.pool.geometry import nearest
from rsel_backend.core.pool.pool import Pool

# In log odds. With no label, nothing says whether the names suit these images.
UNCHECKED_SPREAD = 2.0
# Of the confidence then, this much is self-training's, which is too sure, and the rest is the names'.
UNCHECKED_SHARE = 0.3


@dataclass
class Model:
    pool: Pool
    source: Labelled
    space: np.ndarray  # (n, d): the smoothed features, mapped by the head
    representatives: Labelled  # the rows whose labels are transferred
    guesses: Guesses | None = None
    trained: np.ndarray = field(default_factory=lambda: np.empty(0, np.intp))  # rows that the features were tuned on
    sizes: dict[int, int] = field(default_factory=dict)  # of the groups of copies that rows stand for
    first_features: np.ndarray | None = None  # the first encoder's, where the pool has other features

    @classmethod
    def around_source(cls, pool: Pool, source: Labelled, rng: np.random.Generator) -> "Model":
        """Algorithm 2 with the source as the representatives: assign the targets, train, and again."""
        space, hyper = pool.smoothed, pool.hyper
        if source.n_classes > 1:
            from rsel_backend.core.learn.head import Head  # it loads torch, which `rsel predict` does without

            head = Head(space.shape[1], "linear", rng, hyper.head_learning_rate)
            for _ in range(hyper.head_epochs):
                batch = triplets.join(
                    triplets.source_triplets(space, *source, rng), _member_triplets(space, source, rng)
                )
                # Smoothing hides the noise that the head should learn to ignore, so it trains on features without.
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
    def beliefs(self) -> Beliefs:
        return refine(self.pool, self.space, self.source, np.random.default_rng(0), self.guesses)

    @cached_property
    def novelty(self) -> np.ndarray:
        return novelty(self.pool, self.source, self.beliefs)

    @cached_property
    def uncertainty(self) -> np.ndarray:
        known = len(self.source.rows) and self.pool.hyper.weigh_by_uncertainty
        return self.beliefs.uncertainty if known else np.ones(len(self.space), np.float32)

    @cached_property
    def weights(self) -> np.ndarray:
        """What serving each row is worth. A label on a group of copies goes further, but they teach nothing more."""
        weights = self.uncertainty.copy()
        weights[list(self.sizes)] *= 2 - 1 / np.array(list(self.sizes.values()))
        return weights

    @cached_property
    def duplicates(self) -> NearDuplicates:
        features = self.pool.features if self.first_features is None else self.first_features
        return NearDuplicates.find(features, *self.source)

    def held_out(self) -> Iterator[Fold]:
        return folds(self.pool, self.source, self.guesses, self.trained)

    def transfer(self, method: str) -> tuple[np.ndarray, Confidence]:
        """Each row's class, and the chance that it is right."""
        if method == "representative" and len(self.source.rows):
            classes = self.representatives.classes[self.assignment]
        else:
            classes = self.beliefs.probabilities.argmax(axis=1)
        if self.guesses is not None and not len(self.source.rows):
            mixed = (self.guesses.table + self.pool.average(self.guesses.table, 0.4)) / 2
            mixed += UNCHECKED_SHARE * (self.beliefs.probabilities - mixed)
            chances = mixed[np.arange(len(classes)), classes].astype(float)
            by_chance = self.guesses.table.sum(axis=1) / self.guesses.table.shape[1]
            return classes, Confidence(discounted(chances, by_chance, 1 - self.guesses.understood), UNCHECKED_SPREAD)
        found = evidence(self.beliefs, self.novelty, self.source, classes)
        withheld = np.zeros(len(classes), bool)
        if method == "refined":
            for rows, own_classes, own_evidence in self._without_duplicates():
                classes[rows], found[rows], withheld[rows] = own_classes, own_evidence, True
        if not self.pool.hyper.learn_confidence:
            return classes, confidence(found, cases(())[:2])
        seen, right, rows, _ = self._cases
        (chances, spread), held_out = confidence(found, (seen, right)), expit(seen @ fitted_weights(seen, right))
        chances = discounted(chances, class_shares(self.beliefs, self.source)[classes], blindness(self._cases))
        return classes, self.duplicates.corrected(Confidence(chances, spread), withheld, rows, held_out, right)

    def _without_duplicates(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yields rows, with the classes and the evidence that they get without their near-duplicate's label."""
        labelled, classes = self.source
        # A class's only label cannot be spared, and tuned features would remember one that was held out.
        removable = (np.bincount(classes)[classes] > 1) & ~np.isin(labelled, self.trained)
        rng = np.random.default_rng(0)
        for held, rows in self.duplicates.folds(removable):
            pool, guesses, places = part_around(
                self.pool, self.guesses, np.append(np.delete(labelled, held), rows), rng
            )
            rest, judged = Labelled(places[: -len(rows)], np.delete(classes, held)), places[-len(rows) :]
            beliefs = refine(pool, pool.smoothed, rest, rng, guesses)
            likeliest = beliefs.probabilities.argmax(axis=1)
            yield rows, likeliest[judged], evidence(beliefs, novelty(pool, rest, beliefs), rest, likeliest)[judged]

    @cached_property
    def _cases(self) -> Cases:
        return cases(self.held_out())


def _member_triplets(space: np.ndarray, source: Labelled, rng: np.random.Generator) -> Triplets:
    """The third kind of triplet. Labelled representatives can share a class, so the negative is of another."""
    anchors = rng.permutation(len(space))[: 2 * triplets.MAX_ANCHORS]
    slots, gaps = nearest(space[anchors], space[source.rows], min(32, len(source.rows)))
    other = source.classes[slots] != source.classes[slots[:, :1]]
    negatives, kept = slots[np.arange(len(slots)), other.argmax(axis=1)], other.any(axis=1)
    members = Triplets(anchors[kept], source.rows[slots[kept, 0]], source.rows[negatives[kept]])
    return triplets.target_triplets(members, gaps[kept, 0], rng)
