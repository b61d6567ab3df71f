"""Turns a candidate box's scores into its probability of being right, and decides which boxes to draw.

This is a logistic regression with a Gaussian prior, fitted on labelled images that the detector was not trained on.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from rsel_backend.core.boxes.geometry import (
    areas,
    greedy_matches,
    intersections,
    ious,
    ious_from,
    same_class,
    unsuppressed,
)
from rsel_backend.core.intervals import Share, clustered_share
from rsel_backend.core.learn.confidence import fitted_weights

# The prior's means and deviations are for a constant, our score's log odds, whether another model has the box,
# the log odds of that model's score, the three features of `_context`, and the two of `Candidates.hints`.
WEIGHTS = np.array([-0.25, 1.8, 1.5, 0.9, -0.6, 0, -1.0, 1, 1])
DEVIATIONS = np.array([0.6, 0.5, 2, 1, 0.6, 1, 1.5, 0.7, 3])
CLASS_DEVIATION = 0.5
# The boxes of one image tend to be right or wrong together, so many boxes in few images are weaker evidence.
# That correlation is measured on held-out images, and shrunk towards this value with the weight of this many images.
USUAL_CORRELATION, USUAL_IMAGES = 0.25, 8
# This score of ours is no evidence about a box that another model has.
UNASKED_SCORE = 0.34
# A model's recall of a class is shrunk towards 0 with the weight of this many boxes.
MISSED_BOXES = 3
# The prior for a whole image is for a constant, and the log odds that every box is rightly drawn or left out.
IMAGE_WEIGHTS, IMAGE_DEVIATIONS = np.array([-0.3, 0.85]), np.array([1.0, 0.3])
SAME_OBJECT, EDGE = 0.45, 0.01
# A class's F1 is shrunk towards that of all classes, with the weight of this many boxes.
BORROWED_BOXES, UNTRIED_F1 = 10, 0.5
LEAST_FOR_MASKS = 0.25  # A mask takes far longer to draw than to delete, so doubtful ones are drawn too.


class Candidates(NamedTuple):
    """The boxes that models propose for one image."""

    rects: np.ndarray
    classes: np.ndarray
    ours: np.ndarray  # our detector's scores
    theirs: np.ndarray  # the other model's scores, or 0 where it has no such box
    # (boxes, 2): the log probability that the other model would miss such a box, or 0 if it did not, and how much
    # likelier than usual embeddings of the whole image make its class
    hints: np.ndarray
    masks: np.ndarray  # the mask in each box, or None where the objects are boxes

    @classmethod
    def of(
        cls,
        rects: np.ndarray,
        classes: np.ndarray,
        ours: ArrayLike = 0.0,
        theirs: ArrayLike = 0.0,
        masks: Sequence[Any] = (),
    ) -> "Candidates":
        zeros, own = np.zeros(n := len(rects)), np.fromiter(masks or [None] * len(rects), object)
        return cls(rects, classes, np.add(zeros, ours), np.add(zeros, theirs), np.zeros((n, 2)), own)

    def part(self, rows: np.ndarray) -> "Candidates":
        return Candidates._make(each[rows] for each in self)


class Truth(NamedTuple):
    rects: np.ndarray
    classes: np.ndarray
    masks: Sequence[Any] = ()  # none where the objects are boxes


def overlaps(first: Candidates, second: Candidates | Truth) -> np.ndarray:
    """Returns the IoU of each pair, whatever their classes. Objects that have masks are compared by those."""
    if not (len(first.masks) and len(second.masks) and first.masks[0]):
        return ious(first.rects, second.rects)
    sizes = (np.array([mask.area for mask in each.masks]) for each in (first, second))
    return ious_from(first.masks[0].intersections(first.masks, second.masks), *sizes)


def fits(first: Candidates, second: Candidates | Truth) -> np.ndarray:
    """Returns the IoU of each pair that has one class, and 0 for the rest."""
    return overlaps(first, second) * same_class(first.classes, second.classes)


def joined(ours: Candidates, theirs: Candidates | None, recalls: np.ndarray, *, their_edges: bool) -> Candidates:
    """Merge the boxes that both models have. `theirs` is None if the other model has not seen the image.

    `recalls` has a row for our detector and one for theirs. A model's miss counts against a box only as far as that
    model finds boxes of its class, so each class leans on whichever model is good at it.
    """
    if theirs is None:
        return ours
    misses = np.log1p(-recalls)
    theirs = theirs._replace(ours=expit(logit(UNASKED_SCORE) + misses[0, theirs.classes] / WEIGHTS[1]))
    matches = greedy_matches(fits(ours, theirs), ours.ours, SAME_OBJECT)
    both, rows = Candidates._make(map(np.copy, ours)), np.flatnonzero(matches >= 0)
    both.theirs[rows] = theirs.theirs[matches[rows]]
    both.ours[rows] = np.maximum(ours.ours[rows], theirs.ours[matches[rows]])
    both.hints[:, 0] = (matches < 0) * misses[1, ours.classes]
    if their_edges:
        both.rects[rows], both.masks[rows] = theirs.rects[matches[rows]], theirs.masks[matches[rows]]
    rest = theirs.part(np.setdiff1d(np.arange(len(theirs.rects)), matches))
    return Candidates._make(map(np.concatenate, zip(both, rest, strict=True)))


def recall_by_class(found: Sequence[Candidates], truths: Sequence[Truth], n_classes: int) -> np.ndarray:
    """The share of each class's true boxes that one model has a candidate for, whatever its score."""
    n_found, n_true = np.zeros((2, n_classes))
    for each, truth in zip(found, truths, strict=True):
        np.add.at(n_found, each.classes[right(each, each.ours + each.theirs, truth, SAME_OBJECT)], 1)
        np.add.at(n_true, truth.classes, 1)
    return n_found / (n_true + MISSED_BOXES)


def right(found: Candidates, scores: np.ndarray, truth: Truth, iou: float) -> np.ndarray:
    """Returns whether each candidate matches a true box."""
    return greedy_matches(fits(found, truth), scores, iou) >= 0


class Calibration(NamedTuple):
    weights: np.ndarray  # as `WEIGHTS`, and then one for each class
    thresholds: np.ndarray
    image_weights: np.ndarray
    tallies: np.ndarray  # (3, classes): the numbers of right, drawn and true boxes in the held-out images
    usual_context: np.ndarray  # the mean of `_context`; while it is empty, the context is ignored
    by_image: np.ndarray = np.empty(0, int)  # a row of class and tallies for each class in each held-out image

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
        seen = np.concatenate([made._features(each, n_classes) for each in found])
        hits = [right(each, made.probabilities(each), truth, iou) for each, truth in zip(found, truths, strict=True)]
        loose = made._replace(weights=fitted_weights(seen, np.concatenate(hits), usual, deviations))
        correlation = _correlation([own - loose.probabilities(each) for own, each in zip(hits, found, strict=True)])
        # If the classes differ more than the prior expects, they are shrunk towards each other less.
        deviations[len(WEIGHTS) :] = max(CLASS_DEVIATION, loose.weights[len(WEIGHTS) :].std())
        deviations /= np.sqrt(1 + correlation * max(len(seen) / len(found) - 1, 0))
        made = made._replace(weights=fitted_weights(seen, np.concatenate(hits), usual, deviations))
        are_masks = any(each.masks for each in truths)
        made = made._replace(thresholds=_thresholds(made._evaluate(found, truths, iou)[0].sum(axis=0), are_masks))
        tallies, images, whole = made._evaluate(found, truths, iou)
        rows, classes = np.nonzero(tallies.any(axis=1))
        return made._replace(
            image_weights=fitted_weights(images, whole, IMAGE_WEIGHTS, IMAGE_DEVIATIONS),
            tallies=tallies.sum(axis=0),
            by_image=np.column_stack([classes, tallies[rows, :, classes]]),
        )

    def measured(self, number: int) -> tuple[Share | None, Share | None]:
        """Returns the precision and the recall of one class in the held-out images."""
        rows = self.by_image.reshape(-1, 4)
        _, n_right, n_drawn, n_true = rows[rows[:, 0] == number].T
        return clustered_share(n_right, n_drawn), clustered_share(n_right, n_true)

    def probabilities(self, found: Candidates) -> np.ndarray:
        return expit(
            self._features(found, 0) @ self.weights[: len(WEIGHTS)] + self.weights[len(WEIGHTS) + found.classes]
        )

    def decide(self, found: Candidates) -> tuple[Candidates, np.ndarray, np.ndarray]:
        """Returns one candidate for each object, the likeliest first, with its probability and whether it is drawn."""
        probabilities = self.probabilities(found)
        rows = unsuppressed(overlaps(found, found), probabilities, SAME_OBJECT)
        return found.part(rows), probabilities[rows], probabilities[rows] >= self.thresholds[found.classes[rows]]

    def confidence(self, probabilities: np.ndarray, drawn: np.ndarray) -> float:
        """Returns the probability that the whole image is right."""
        return float(expit(_image_features(probabilities, drawn) @ self.image_weights))

    def _features(self, found: Candidates, n_classes: int) -> np.ndarray:
        has, (ours, theirs) = found.theirs > 0, logit(np.clip([found.ours, found.theirs], 0.05, 0.95))
        context = _context(found) - self.usual_context if len(self.usual_context) else np.zeros((len(has), 3))
        classes = found.classes[:, None] == np.arange(n_classes)
        return np.column_stack([np.ones(len(has)), ours, has, has * theirs, context, found.hints, classes])

    def _evaluate(self, found: Sequence[Candidates], truths: Sequence[Truth], iou: float) -> tuple[np.ndarray, ...]:
        """Returns each image's tallies, its features, and whether it was wholly right."""
        tallies, images, whole = np.zeros((len(found), *self.tallies.shape), int), [], []
        for each, truth, own in zip(found, truths, tallies, strict=True):
            kept, probabilities, drawn = self.decide(each)
            hits = right(given := kept.part(drawn), probabilities[drawn], truth, iou)
            for tally, classes in zip(own, (given.classes[hits], given.classes, truth.classes), strict=True):
                np.add.at(tally, classes, 1)
            images.append(_image_features(probabilities, drawn))
            whole.append(hits.sum() == len(hits) == len(truth.classes))
        return tallies, np.array(images), np.array(whole)


def _correlation(residuals: Sequence[np.ndarray]) -> float:
    """Returns the intraclass correlation of the residuals, which are grouped by image."""
    several = [each for each in residuals if len(each) > 1]
    products = sum(each.sum() ** 2 - each @ each for each in several)
    most = sum((len(each) - 1) * (each @ each) for each in several)
    measured = max(products / most, 0) if most else 0
    return (len(several) * measured + USUAL_IMAGES * USUAL_CORRELATION) / (len(several) + USUAL_IMAGES)


def _thresholds(tallies: np.ndarray, are_masks: bool) -> np.ndarray:
    """A threshold of F1 / 2 maximises F1. Wrong boxes take time to delete, so weak classes get up to 0.5 instead."""
    hits, both = 2 * tallies[0], tallies[1] + tallies[2]
    overall = (hits.sum() + BORROWED_BOXES * UNTRIED_F1) / (both.sum() + BORROWED_BOXES)
    f1 = (hits + BORROWED_BOXES * overall) / (both + BORROWED_BOXES)
    return np.maximum(f1 / 2, LEAST_FOR_MASKS if are_masks else 0.5 - 0.15 * f1)


def _context(found: Candidates) -> np.ndarray:
    """Returns how crowded the image is, whether each box touches its edge, and how far other boxes cover it."""
    covered = intersections(found.rects, found.rects) @ found.ours / np.maximum(areas(found.rects), 1e-12) - found.ours
    at_edge = np.minimum(found.rects[:, :2], 1 - found.rects[:, 2:]).min(axis=1) < EDGE
    return np.column_stack([np.full(len(covered), np.log1p(found.ours.sum())), at_edge, np.clip(covered, 0, 1)])


def _image_features(probabilities: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    return np.array([1, logit(np.clip(np.where(drawn, probabilities, 1 - probabilities).prod(), 1e-4, 0.98))])
