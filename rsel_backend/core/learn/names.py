"""Zero-shot predictions from the classes' names, which serve before there are labels and as a prior afterwards."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

# A text model favours some names whatever the image. Removing all of that bias would make the classes equally large
# and ruin a long tail, so only this share of it is removed.
DEBIASING, N_DEBIASING_PASSES = 0.33, 20
# The logits of names that the model understands vary from image to image with a deviation of 2 or more. Those of
# made-up words, or of a field that it does not know, vary by about 1 or less.
LEAST_DEVIATION, STEEPNESS = 1.6, 6


class ZeroShot(NamedTuple):
    table: np.ndarray  # (rows, classes) probabilities; classes with no label come last
    complete: bool
    understood: float = 1  # the probability that the model understands the names

    def among(self, classes: np.ndarray) -> "ZeroShot":
        """Restrict the table to these classes, and rescale each row to its earlier sum."""
        table = self.table[:, classes]
        return self._replace(table=table * (self.table.sum(axis=1) / np.maximum(table.sum(axis=1), 1e-30))[:, None])


class Names(NamedTuple):
    classes: Sequence[str]  # those whose name means something
    logits: np.ndarray  # (rows, classes), from an image-text model
    n_listed: int  # how many classes there are, with or without a meaningful name
    complete: bool = True  # the classes were listed; if not, we know only of those that have labels

    def of(self, rows: np.ndarray) -> "Names":
        return self._replace(logits=self.logits[rows])

    def zero_shot(self, rows: np.ndarray, classes: Sequence[str]) -> ZeroShot:
        """Return zero-shot probabilities. They sum to less than 1 if some classes have no meaningful name."""
        logits, bias = self.logits[rows], np.zeros(len(self.classes), np.float32)
        for _ in range(N_DEBIASING_PASSES):
            bias = DEBIASING * (bias - np.log(softmax(logits + bias, axis=1).mean(axis=0) * len(bias) + 1e-3))
        places = {name: place for place, name in enumerate(classes)}
        table = np.zeros((len(rows), len(classes)), np.float32)
        table[:, [places[name] for name in self.classes]] = softmax(logits + bias, axis=1)
        return ZeroShot(table * np.float32(len(self.classes) / self.n_listed), self.complete, understanding(logits))


def understanding(logits: np.ndarray, *, exclusive: bool = True) -> float:
    """Return the probability that the names tell these images apart, from (rows, classes) logits and no label.

    A model prefers some name for any image, and prefers the same one for similar images, so neither shows that it
    understands them. What does is how far its preferences move from one image to the next.
    """
    moves = logits - logits.mean(axis=0)
    # Between classes that exclude each other, a move that all names share decides nothing.
    deviation = np.sqrt(moves.var(axis=1, ddof=1).mean() if exclusive else moves.var())
    return float(expit(STEEPNESS * (deviation - LEAST_DEVIATION)))
