"""From a box's scores to its chance of being right, and from those to the boxes that are drawn.

The weights start from usual ones, and move to fit the labelled images that a head was not trained on.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from rsel_backend.core.boxes.geometry import alike, areas, claimed, distinct, intersections, ious
from rsel_backend.core.intervals import Share, clustered_share
from rsel_backend.core.learn.confidence import fitted_weights

# For a constant, our score's log odds, whether another model has the box, the log odds of its score, and `_context`.
WEIGHTS, DEVIATIONS = np.array([-0.25, 1.8, 1.5, 0.7, -0.6, 0, -1.0]), np.array([0.6, 0.5, 2, 1, 0.6, 1, 1.5])
CLASS_DEVIATION = 0.5
# How far the boxes of one image are right or wrong together. Many in a few images say less than their number.
# It is measured on the held-out images, beside this usual value, which counts as so many images.
USUAL_CORRELATION, USUAL_IMAGES = 0.25, 8
# Our score for a box that only another model has: with a detector that missed it, and with none.
MISSED_SCORE, UNASKED_SCORE = 0.1, 0.34
# For a constant, and the log odds that every box of an image is rightly drawn or left out.
IMAGE_WEIGHTS, IMAGE_DEVIATIONS = np.array([-0.3, 0.85]), np.array([1.0, 0.3])
SAME_OBJECT, EDGE = 0.45, 0.01
# A class's F1 counts as if it had this many more boxes, found as well as all classes' are.
BORROWED_BOXES, UNTRIED_F1 = 10, 0.5


class Candidates(NamedTuple):
    """Of one image."""

    rects: np.ndarray
    classes: np.ndarray
    ours: np.ndarray  # scores
    theirs: np.ndarray  # 0 where the other model has no such box

    def part(self, rows: np.ndarray) -> "Candidates":
        return Candidates._make(each[rows] for each in self)


class Truth(NamedTuple):
    rects: np.ndarray
    classes: np.ndarray


def joined(ours: Candidates | None, theirs: Candidates, *, their_edges: bool, is_tried: bool = True) -> Candidates:
    """A box that both have is one, with both scores. Until our detector `is_tried`, its misses say nothing."""
    score = MISSED_SCORE if ours is not None and is_tried else UNASKED_SCORE
    theirs = theirs._replace(ours=np.full(len(theirs.rects), score))
    if ours is None:
        return theirs
    overlaps = ious(ours.rects, theirs.rects) * alike(ours.classes, theirs.classes)
    twins = claimed(overlaps, ours.ours, SAME_OBJECT)
    rows, rects, scores = np.flatnonzero(twins >= 0), ours.rects.copy(), np.zeros(len(twins))
    scores[rows] = theirs.theirs[twins[rows]]
    if their_edges:
        rects[rows] = theirs.rects[twins[rows]]
    rest = theirs.part(np.setdiff1d(np.arange(len(theirs.rects)), twins))
    return Candidates._make(map(np.concatenate, zip(ours._replace(rects=rects, theirs=scores), rest, strict=True)))


def right(found: Candidates, scores: np.ndarray, truth: Truth, iou: float) -> np.ndarray:
    return claimed(ious(found.rects, truth.rects) * alike(found.classes, truth.classes), scores, iou) >= 0


class Calibration(NamedTuple):
    weights: np.ndarray  # as `WEIGHTS`, and then one for each class
    thresholds: np.ndarray
    image_weights: np.ndarray
    tallies: np.ndarray  # (3, classes), of the held-out images: right boxes, drawn ones and true ones
    usual_context: np.ndarray  # empty, and the context does not count, until images have been held out
    by_image: np.ndarray = np.empty(0, int)  # for each class in each held-out image: the class, and its tallies

    @classmethod
    def fit(cls, found: Sequence[Candidates], truths: Sequence[Truth], n_classes: int, iou: float) -> "Calibration":
        usual, deviations = (
            np.append(WEIGHTS, np.zeros(n_classes)),
            np.append(DEVIATIONS, [CLASS_DEVIATION] * n_classes),
        )
        made = cls(usual, np.full(n_classes, 0.5), IMAGE_WEIGHTS, np.zeros((3, n_classes), int), np.empty(0))
        if not found:
            return made
        if len(contexts := np.concatenate(list(map(_context, found)))):
            made = made._replace(usual_context=contexts.mean(axis=0))
        seen = np.concatenate([made._evidence(each, n_classes) for each in found])
        hits = [right(each, made.chances(each), truth, iou) for each, truth in zip(found, truths, strict=True)]
        loose = made._replace(weights=fitted_weights(seen, np.concatenate(hits), usual, deviations))
        correlation = _correlation([own - loose.chances(each) for own, each in zip(hits, found, strict=True)])
        # Classes that plainly differ by more than usual are not drawn together as hard.
        deviations[len(WEIGHTS) :] = max(CLASS_DEVIATION, loose.weights[len(WEIGHTS) :].std())
        deviations /= np.sqrt(1 + correlation * max(len(seen) / len(found) - 1, 0))
        made = made._replace(weights=fitted_weights(seen, np.concatenate(hits), usual, deviations))
        made = made._replace(thresholds=_thresholds(made._tried(found, truths, iou)[0].sum(axis=0)))
        tallies, images, whole = made._tried(found, truths, iou)
        rows, classes = np.nonzero(tallies.any(axis=1))
        return made._replace(
            image_weights=fitted_weights(images, whole, IMAGE_WEIGHTS, IMAGE_DEVIATIONS),
            tallies=tallies.sum(axis=0),
            by_image=np.column_stack([classes, tallies[rows, :, classes]]),
        )

    def measured(self, number: int) -> tuple[Share | None, Share | None]:
        """The precision and the recall of one class, in the held-out images."""
        rows = self.by_image.reshape(-1, 4)
        _, n_right, n_drawn, n_true = rows[rows[:, 0] == number].T
        return clustered_share(n_right, n_drawn), clustered_share(n_right, n_true)

    def chances(self, found: Candidates) -> np.ndarray:
        return expit(
            self._evidence(found, 0) @ self.weights[: len(WEIGHTS)] + self.weights[len(WEIGHTS) + found.classes]
        )

    def decide(self, found: Candidates) -> tuple[Candidates, np.ndarray, np.ndarray]:
        """One candidate for each object, the likeliest first, with its chance and whether it is drawn."""
        chances = self.chances(found)
        rows = distinct(found.rects, chances, SAME_OBJECT)
        return found.part(rows), chances[rows], chances[rows] >= self.thresholds[found.classes[rows]]

    def confidence(self, chances: np.ndarray, drawn: np.ndarray) -> float:
        """That the image is wholly right."""
        return float(expit(_image_evidence(chances, drawn) @ self.image_weights))

    def _evidence(self, found: Candidates, n_classes: int) -> np.ndarray:
        has, (ours, theirs) = found.theirs > 0, logit(np.clip([found.ours, found.theirs], 0.05, 0.95))
        context = _context(found) - self.usual_context if len(self.usual_context) else np.zeros((len(has), 3))
        classes = found.classes[:, None] == np.arange(n_classes)
        return np.column_stack([np.ones(len(has)), ours, has, has * theirs, context, classes])

    def _tried(self, found: Sequence[Candidates], truths: Sequence[Truth], iou: float) -> tuple[np.ndarray, ...]:
        """Each image's tallies, its evidence, and whether it was wholly right."""
        tallies, images, whole = np.zeros((len(found), *self.tallies.shape), int), [], []
        for each, truth, own in zip(found, truths, tallies, strict=True):
            kept, chances, drawn = self.decide(each)
            hits = right(given := kept.part(drawn), chances[drawn], truth, iou)
            for tally, classes in zip(own, (given.classes[hits], given.classes, truth.classes), strict=True):
                np.add.at(tally, classes, 1)
            images.append(_image_evidence(chances, drawn))
            whole.append(hits.sum() == len(hits) == len(truth.classes))
        return tallies, np.array(images), np.array(whole)


def _correlation(residuals: Sequence[np.ndarray]) -> float:
    """The intraclass correlation of the errors of the chances, given those of each image."""
    several = [each for each in residuals if len(each) > 1]
    products = sum(each.sum() ** 2 - each @ each for each in several)
    most = sum((len(each) - 1) * (each @ each) for each in several)
    measured = max(products / most, 0) if most else 0
    return (len(several) * measured + USUAL_IMAGES * USUAL_CORRELATION) / (len(several) + USUAL_IMAGES)


def _thresholds(tallies: np.ndarray) -> np.ndarray:
    """Half of F1 gives the best F1. A wrong box takes time to delete, so a class found badly needs up to even odds."""
    hits, both = 2 * tallies[0], tallies[1] + tallies[2]
    overall = (hits.sum() + BORROWED_BOXES * UNTRIED_F1) / (both.sum() + BORROWED_BOXES)
    f1 = (hits + BORROWED_BOXES * overall) / (both + BORROWED_BOXES)
    return np.maximum(f1 / 2, 0.5 - 0.15 * f1)


def _context(found: Candidates) -> np.ndarray:
    """What may make a box less likely: a crowded image, the image's edge, and other candidates that cover it."""
    covered = intersections(found.rects, found.rects) @ found.ours / np.maximum(areas(found.rects), 1e-12) - found.ours
    at_edge = np.minimum(found.rects[:, :2], 1 - found.rects[:, 2:]).min(axis=1) < EDGE
    return np.column_stack([np.full(len(covered), np.log1p(found.ours.sum())), at_edge, np.clip(covered, 0, 1)])


def _image_evidence(chances: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    return np.array([1, logit(np.clip(np.where(drawn, chances, 1 - chances).prod(), 1e-4, 0.98))])
