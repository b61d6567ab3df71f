"""Estimate the probability that a pre-label is right, by logistic regression on the columns of `evidence`.

The prior on the weights was fitted on other pools by `benchmarks/calibrate.py`. The weights are then fitted to the
project's own labels, each predicted by a model that did not see it.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from rsel_backend.core.learn.held_out import Fold
from rsel_backend.core.learn.novelty import novelty, usual_novelty
from rsel_backend.core.learn.transfer import ClassPredictions, Labelled

# Novelty up to this far above the usual reflects only how dense a class is, and so is ignored.
HARMLESS_NOVELTY = 0.1
# The prior has a mean weight for each column of `evidence`, and its standard deviation from one pool to another.
WEIGHTS = np.array([-0.23, 0.46, 0.46, -11.31, 1.5, 1.7, -1.33])
DEVIATIONS = np.array([0.27, 0.16, 0.09, 1.54, 0.17, 0.66, 0.17])
# Held-out labels may differ from the other rows by this much in log odds. Its variance halves at this many labels.
SLACK, HALVING_CASES = 0.6, 100
PICKING_SHIFT = 1.0  # the most that `corrected_for_picks` adds to the log odds
# People are taken to have got at most this share of the picks wrong, and so many for each on which they differed.
MOST_NOISE, NOISE_PER_DISSENT = 0.3, 4
MOST_STEPS, N_EM_STEPS = 200, 12
UNINFORMATIVE_PRIOR = 0.05  # the prior of `uninformative_probability`


class Confidence(NamedTuple):
    probabilities: np.ndarray  # for each row
    spread: float  # with 95% probability, their log odds are off by no more than this on the whole


def evidence(predictions: ClassPredictions, novel: np.ndarray, source: Labelled, classes: np.ndarray) -> np.ndarray:
    """Return the (rows, weights) features that predict whether each row's entry of `classes` is right."""
    rows, several = np.arange(len(classes)), predictions.logits.shape[1] > 1
    others = predictions.logits.copy()
    others[rows, classes] = -np.inf
    lead = np.clip(predictions.logits[rows, classes] - others.max(axis=1), -100, 100) if several else 0
    # A lone class gets all the probability, whatever the row.
    most = 1 - 1e-3 if several else 0.9
    sizes = np.bincount(source.classes)
    # This is the Good-Turing probability that the next label is of a new class. Class names make that matter less.
    unseen = (sizes == 1).sum() / sizes.sum() * (1 - predictions.named)
    columns = (
        1,
        logit(np.clip(predictions.probabilities[rows, classes], 1e-3, most)),
        np.arcsinh(lead / 4),
        np.maximum(novel - usual_novelty(novel, source) - HARMLESS_NOVELTY, 0),
        unseen * novel,
        np.clip(predictions.scores[rows, classes], 0, 1) - 0.5,
        # `unseen` says little near 1, since a first batch of good picks has one label for each class.
        4 * unseen * (1 - unseen),
    )
    return np.column_stack(np.broadcast_arrays(*columns))


class Cases(NamedTuple):
    """Held-out labels, each with the pre-label that it got from a model of the other labels."""

    evidence: np.ndarray
    right: np.ndarray
    rows: np.ndarray
    by_chance: np.ndarray  # the pre-label's class's share of the labels; NaN if the true class had no label


def cases(folds: Iterable[Fold]) -> Cases:
    parts = [Cases(np.empty((0, len(WEIGHTS))), np.empty(0, bool), np.empty(0, np.intp), np.empty(0))]
    for pool, source, predictions, rows, classes, origins in folds:
        likeliest = predictions.probabilities.argmax(axis=1)
        found = evidence(predictions, novelty(pool, source, predictions), source, likeliest)[rows]
        by_chance = np.where(classes >= 0, class_shares(predictions, source)[likeliest[rows]], np.nan)
        parts.append(Cases(found, likeliest[rows] == classes, origins, by_chance))
    return Cases(*map(np.concatenate, zip(*parts, strict=True)))


def class_shares(predictions: ClassPredictions, source: Labelled) -> np.ndarray:
    """Return each class's share of the labels, with Laplace smoothing."""
    sizes = np.bincount(source.classes, minlength=predictions.scores.shape[1]) + 1
    return sizes / sizes.sum()


def uninformative_probability(held_out: Cases) -> float:
    """Return the probability that the features miss what tells the classes apart, such as a small part of a scene.

    The weights would take hundreds of labels to learn that. So they are compared with the hypothesis that pre-labels
    are right only by chance, by the marginal likelihood of the held-out labels in Laplace's approximation.
    """
    seen, right, _, by_chance = (each[~np.isnan(held_out.by_chance)] for each in held_out)
    weights = fitted_weights(seen, right)
    fitted, scaled = expit(seen @ weights), seen * DEVIATIONS
    uninformed, informed = (
        np.log(np.maximum(np.where(right, each, 1 - each), 1e-4)).sum() for each in (by_chance, fitted)
    )
    curvature = np.eye(len(weights)) + (scaled.T * (fitted * (1 - fitted))) @ scaled
    informed -= (np.square((weights - WEIGHTS) / DEVIATIONS).sum() + np.linalg.slogdet(curvature)[1]) / 2
    return float(expit(logit(UNINFORMATIVE_PRIOR) + uninformed - informed))


def discounted(probabilities: np.ndarray, by_chance: np.ndarray | float, uninformed: float) -> np.ndarray:
    """Shrink the probabilities towards `by_chance`, in proportion to the probability that the model knows nothing."""
    return probabilities - uninformed * np.maximum(probabilities - by_chance, 0)


def fitted_weights(
    seen: np.ndarray, right: np.ndarray, usual: np.ndarray = WEIGHTS, deviations: np.ndarray = DEVIATIONS
) -> np.ndarray:
    """Return the MAP weights of a logistic regression of `right` on `seen`, under a Gaussian prior."""
    weights, prior = usual.copy(), np.diag(deviations**-2.0)
    # A case adds at most a quarter to the curvature, so these steps never overshoot.
    most_curvature = prior + seen.T @ seen / 4
    for _ in range(MOST_STEPS):
        step = np.linalg.solve(most_curvature, seen.T @ (right - expit(seen @ weights)) - prior @ (weights - usual))
        weights += step
        if np.abs(step).max() < 1e-4:
            break
    return weights


def confidence(
    found: np.ndarray, seen: np.ndarray, weights: np.ndarray, deviations: np.ndarray = DEVIATIONS
) -> Confidence:
    """Apply the `weights` that were fitted on `seen` to each row's evidence, with a Laplace estimate of the spread."""
    prior = np.diag(deviations**-2.0)
    fitted, probabilities = expit(seen @ weights), expit(found @ weights)
    slopes = probabilities * (1 - probabilities) + 1e-9
    typical = slopes @ found / slopes.sum()
    variance = typical @ np.linalg.solve(prior + (seen.T * (fitted * (1 - fitted))) @ seen, typical)
    return Confidence(probabilities, 1.96 * float(np.sqrt(variance + SLACK**2 / (1 + len(seen) / HALVING_CASES))))


def learnt_confidence(
    found: np.ndarray,
    labelled: np.ndarray,
    held_out: Cases,
    dissent: float = 0.0,
    prior: tuple[np.ndarray, np.ndarray] = (WEIGHTS, DEVIATIONS),
) -> tuple[Confidence, np.ndarray]:
    """Fit the weights to the held-out labels. Return each row's confidence, and that of each of those labels.

    `dissent` is the share of the labels on which people have differed.
    """
    seen, right = held_out.evidence, held_out.right
    weights = fitted_weights(seen, right, *prior)
    of_held_out = expit(seen @ weights)
    uncorrected, spread = confidence(found, seen, weights, prior[1])
    probabilities = corrected_for_picks(uncorrected, of_held_out, labelled)
    if dissent and len(seen) and len(labelled) < len(found):
        # This is near 0 for random labels, and near 1 for picks that are far harder than the other rows.
        hardness = 1 - (1 - np.delete(uncorrected, labelled).mean()) / max(1 - of_held_out.mean(), 1e-9)
        most_noise = min(NOISE_PER_DISSENT * dissent, MOST_NOISE * max(hardness, 0))
        with_noise = expit(found @ _fitted_with_noise(seen, right, weights, most_noise, prior))
        # Both corrections explain the same excess of errors among the picks, so only the larger is made.
        probabilities = max(probabilities, with_noise, key=lambda each: np.delete(each, labelled).mean())
    return Confidence(probabilities, spread), of_held_out


def corrected_for_picks(probabilities: np.ndarray, held_out: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """Raise the probabilities as far as the `labelled` rows have taken more than their share of the pool's errors.

    Picks are the rows that earlier models doubted. So they are wrong more often than their evidence says now, and the
    rows that were passed over less often. `held_out` has the probabilities of some of the labelled rows.
    """
    if not len(held_out) or len(labelled) == len(probabilities):
        return probabilities
    p_wrong = 1 - probabilities
    p_wrong[labelled] = 1 - held_out.mean()
    fall = 1 - np.delete(p_wrong, labelled).mean() / max(p_wrong.mean(), 1e-9)
    return expit(logit(probabilities) + PICKING_SHIFT * max(fall, 0))


def _fitted_with_noise(
    seen: np.ndarray, right: np.ndarray, weights: np.ndarray, most_noise: float, prior: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    """Refit the `weights` by EM, where a right pre-label seems wrong with a probability of up to `most_noise`.

    People err most on picks. To blame the model for that would flatten the slope, and spread doubt over all the sure
    rows, of which hardly any has a label to say otherwise.
    """
    noise = most_noise
    for _ in range(N_EM_STEPS):
        fitted = expit(seen @ weights)
        # By Bayes' rule, this is the probability that each pre-label is really right.
        really_right = np.where(right, 1, noise * fitted / (noise * fitted + 1 - fitted + 1e-12))
        weights = fitted_weights(seen, really_right, *prior)
        noise = min(most_noise, really_right[~right].sum() / (really_right.sum() + 1e-9))
    return weights


def recalibrated(
    probabilities: np.ndarray, held_out: np.ndarray, right: np.ndarray, usual: np.ndarray, deviations: np.ndarray
) -> Confidence:
    """Apply Platt scaling that is fitted to the `held_out` probabilities. The prior is on its bias and its slope."""

    def columns(values: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(values)), logit(np.clip(values.astype(float), 1e-4, 1 - 1e-4))])

    seen = columns(held_out)
    return confidence(columns(probabilities), seen, fitted_weights(seen, right, usual, deviations), deviations)


def accuracy_interval(probabilities: np.ndarray, spread: float) -> tuple[float, float]:
    """Return a 95% interval for the share of these pre-labels that are right."""
    odds = logit(np.clip(probabilities, 1e-4, 1 - 1e-4))
    sampling_error = 1.96 * np.sqrt((probabilities * (1 - probabilities)).sum()) / len(probabilities)
    below, above = (
        np.hypot(expit(odds + shift).mean() - probabilities.mean(), sampling_error) for shift in (-spread, spread)
    )
    return max(0.0, float(probabilities.mean() - below)), min(1.0, float(probabilities.mean() + above))
