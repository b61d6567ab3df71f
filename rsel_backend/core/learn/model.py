"""What a campaign knows in one round: the head's space and each row's class probabilities.

A model depends on the pool, the labels and the seed, and on nothing that came before. So a corrected label
leaves no trace.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rsel_backend.core.learn import triplets
from rsel_backend.core.learn.confidence import confidence
from rsel_backend.core.learn.head import Head, Triplets
from rsel_backend.core.learn.transfer import Beliefs, Labelled, refine
from rsel_backend.core.pool.geometry import nearest
from rsel_backend.core.pool.pool import Pool

NOVELTY_REACH = 0.8


@dataclass
class Model:
    pool: Pool
    source: Labelled
    space: np.ndarray  # (n, d): the smoothed features, mapped by the head
    representatives: Labelled  # the rows whose labels are transferred

    @classmethod
    def around_source(cls, pool: Pool, source: Labelled, rng: np.random.Generator) -> "Model":
        """Algorithm 2 with the source as the representatives: assign the targets, train, and again."""
        space, hyper = pool.smoothed, pool.hyper
        if source.n_classes > 1:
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
        return refine(self.pool, self.space, self.source, np.random.default_rng(0))

    @cached_property
    def novelty(self) -> np.ndarray:
        """From 0 to 1: far from every label and claimed by no class. A new class is a group, so this is averaged."""
        gaps = nearest(self.pool.smoothed, self.pool.smoothed[self.source.rows], 1)[1]
        apart = (np.minimum(gaps**2 / 2, 1) + np.clip(1 - self.beliefs.scores.max(axis=1, keepdims=True), 0, 1)) / 2
        return self.pool.average(apart, NOVELTY_REACH)[:, 0]

    @cached_property
    def uncertainty(self) -> np.ndarray:
        known = len(self.source.rows) and self.pool.hyper.weigh_by_uncertainty
        return self.beliefs.uncertainty if known else np.ones(len(self.space), np.float32)

    def transfer(self, method: str) -> tuple[np.ndarray, np.ndarray]:
        """Each row's class, and the chance that it is right."""
        if method == "representative":
            classes = self.representatives.classes[self.assignment]
        else:
            classes = self.beliefs.probabilities.argmax(axis=1)
        return classes, confidence(self.beliefs, self.novelty, self.source, classes)


def _member_triplets(space: np.ndarray, source: Labelled, rng: np.random.Generator) -> Triplets:
    """The third kind of triplet. Labelled representatives can share a class, so the negative is of another."""
    anchors = rng.permutation(len(space))[: 2 * triplets.MAX_ANCHORS]
    slots, gaps = nearest(space[anchors], space[source.rows], min(32, len(source.rows)))
    other = source.classes[slots] != source.classes[slots[:, :1]]
    negatives, kept = slots[np.arange(len(slots)), other.argmax(axis=1)], other.any(axis=1)
    members = Triplets(anchors[kept], source.rows[slots[kept, 0]], source.rows[negatives[kept]])
    return triplets.target_triplets(members, gaps[kept, 0], rng)
