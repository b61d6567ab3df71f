"""Fit the student model's classifier: linear probes on its features, their weights, and a test for novel images.

In a target, each class has its probability, or -1 where that is unknown.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, stdtrit
from sklearn.cluster import MiniBatchKMeans
from sklearn.linear_model import Ridge

from rsel_backend.core.pool.geometry import normalise
from rsel_backend.encoders.graphs.onnx_graph import Value, concat, op, unit_rows
from rsel_backend.encoders.pretrained.frozen_layers import TAG_SHARPNESS
from rsel_backend.encoders.tuned_graph import FROZEN, PATCH_SCORES, TUNED

RIDGE = 0.3
LEAST_CONFIDENCE = 0.4  # A less confident pre-label is not trained on.
N_CENTRES, EXAMPLES_PER_CENTRE = 256, 6
# The novelty threshold is set so that this share of new images like the validation images exceeds it.
NOVEL_SHARE, LEAST_VALIDATED = 0.01, 10
# Rounding moves a cosine by nearly this much. So an image within this of the median similarity is never novel.
LEAST_MARGIN = 0.02

# Features are passed by these names. The first is from before the tuned layers. The last two are scores for each tag:
# from its best patches, and from the image-text model's regions.
IMAGE_TEXT, REGION_SCORES = "image-text", "regions"
LOG_ODDS_SCALES = {PATCH_SCORES: TAG_SHARPNESS, REGION_SCORES: 1}
Features = Mapping[str, np.ndarray]


class Probe(NamedTuple):
    """A linear map of some of the features, each centred and scaled to unit length."""

    centres: Features
    directions: np.ndarray

    def __call__(self, features: Features) -> np.ndarray:
        return _joined(features, self.centres) @ self.directions

    def in_graph(self, features: Mapping[str, Value]) -> Value:
        joined = concat(*(unit_rows(features[name] - centre) for name, centre in self.centres.items()), axis=1)
        return joined @ self.directions


class Classifier(NamedTuple):
    """Its logits are the sum of the probes, the weighted scores and the bias."""

    probes: list[Probe]
    score_weights: Mapping[str, float]
    bias: np.ndarray
    threshold: float | None  # If this is None, the likeliest class is chosen.
    similarity: Probe  # It gives the cosine to each cluster of training images.
    least_similarity: float
    steepness: float

    def logits(self, features: Features) -> np.ndarray:
        scores = (features[name] * weight for name, weight in self.score_weights.items())
        return self.bias + sum(probe(features) for probe in self.probes) + sum(scores)

    def chosen(self, features: Features) -> np.ndarray:
        logits = self.logits(features)
        return (
            logits == logits.max(axis=1, keepdims=True) if self.threshold is None else expit(logits) >= self.threshold
        )


class HeadType(Protocol):
    """What differs between choosing one class for an image, and choosing any number."""

    def tuning_targets(self, targets: np.ndarray) -> np.ndarray: ...

    def fit_probe(self, points: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the directions and the bias of logits that are roughly calibrated."""

    def loss(self, logits: np.ndarray, targets: np.ndarray) -> float: ...

    def threshold(self, logits: np.ndarray, targets: np.ndarray) -> float | None: ...

    def decide(self, logits: Value, threshold: float | None) -> tuple[Value, Value, Value]:
        """Return the probabilities, the chosen classes, and the probability that each decision made is right."""


class SingleLabel:
    def tuning_targets(self, targets: np.ndarray) -> np.ndarray:
        return np.where(targets >= LEAST_CONFIDENCE, targets, np.float32(0))

    def fit_probe(self, points: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        confident = self.tuning_targets(targets)
        directions, bias = _ridge(points, confident > 0, confident.sum(axis=1))
        return 8 * directions, 8 * bias

    def loss(self, logits: np.ndarray, targets: np.ndarray) -> float:
        """A pre-label says how likely its own class is, and nothing about the others."""
        given = np.minimum(log_softmax(logits, axis=1)[np.arange(len(logits)), targets.argmax(axis=1)], -1e-6)
        sure = targets.max(axis=1)
        return float(-(sure * given + (1 - sure) * np.log(-np.expm1(given))).sum())

    def threshold(self, logits: np.ndarray, targets: np.ndarray) -> None:
        return None

    def decide(self, logits: Value, threshold: float | None) -> tuple[Value, Value, Value]:
        probabilities = op("Softmax", logits)
        return probabilities, op("Hardmax", probabilities).astype(np.bool_), op("ReduceMax", probabilities, [1])


class MultiLabel:
    def tuning_targets(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def fit_probe(self, points: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The regression is on log odds, so that a rare tag's small probabilities count too."""
        known, probabilities = targets >= 0, np.clip(targets, 0.005, 0.97)
        odds = np.log(probabilities / (1 - probabilities))
        usual = (odds * known).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
        return _ridge(points, np.where(known, odds, usual), np.ones(len(points)))

    def loss(self, logits: np.ndarray, targets: np.ndarray) -> float:
        return float((np.logaddexp(0, logits) - targets * logits)[targets >= 0].sum())

    def threshold(self, logits: np.ndarray, targets: np.ndarray) -> float:
        """A threshold of half the F1 maximises F1, but one near 0.5 gets more images wholly right."""
        chosen, truth = expit(logits)[targets >= 0] > 0.5, targets[targets >= 0]
        f1 = (2 * truth[chosen].sum() + 1) / (chosen.sum() + truth.sum() + 1)
        return float(np.clip(f1 / 2, 0.3, 0.5))

    def decide(self, logits: Value, threshold: float | None) -> tuple[Value, Value, Value]:
        probabilities = op("Sigmoid", logits)
        chosen = probabilities >= threshold
        return probabilities, chosen, op("Where", chosen, probabilities, 1.0 - probabilities)


def fit_classifier(
    head: HeadType, features: Features, targets: np.ndarray, training: np.ndarray, held_out: np.ndarray, seed: int
) -> Classifier:
    """Fit the probes on the `training` rows, and their weights on the rows that are in neither mask."""
    probes, biases = [], []
    for names in [(FROZEN, TUNED), (IMAGE_TEXT,)] if IMAGE_TEXT in features else [(FROZEN, TUNED)]:
        centres = {name: features[name][training].mean(axis=0) for name in names}
        directions, bias = head.fit_probe(_joined(features, centres)[training], targets[training])
        probes.append(Probe(centres, directions))
        biases.append(bias)
    terms = [probe(features) + bias for probe, bias in zip(probes, biases, strict=True)]
    prior = [1 / len(terms)] * len(terms)
    scales = {name: scale for name, scale in LOG_ODDS_SCALES.items() if name in features}
    for name, scale in scales.items():  # Each score starts with as much weight as all the terms before it.
        terms.append(scale * features[name])
        prior = [each / 2 for each in prior] + [0.5]
    if scales:  # Scores have no bias of their own, so a constant term is added.
        terms, prior = [*terms, np.ones_like(terms[0])], [*prior, 0]
    validation, stacked = ~training & ~held_out, np.stack(terms, axis=-1)
    weights = _weights(head, stacked[validation], targets[validation], prior)
    logits = stacked @ weights
    if (threshold := head.threshold(logits[validation], targets[validation])) is None:
        # A temperature then changes no answer, so the held-out labels may help to fit it.
        weights *= _weights(head, logits[~training, :, None], targets[~training], [1.0])[0]
    return Classifier(
        [Probe(centres, weight * directions) for (centres, directions), weight in zip(probes, weights, strict=False)],
        {name: scales[name] * float(weights[at]) for at, name in enumerate(scales, len(probes))},
        weights[: len(probes)] @ np.stack(biases) + (weights[-1] if scales else 0),
        threshold,
        *_fit_novelty(features, probes[0].centres, training, seed),
    )


def _weights(head: HeadType, terms: np.ndarray, targets: np.ndarray, prior: Sequence[float]) -> np.ndarray:
    """`terms` has the shape (rows, classes, terms). With few rows, the weights stay near the prior."""

    def cost(weights: np.ndarray) -> float:
        return head.loss(terms @ weights, targets) + 2 * np.square(weights - prior).sum()

    bounds = [(0.02, None) if each else (None, None) for each in prior]
    return minimize(cost, prior, bounds=bounds).x if len(terms) else np.array(prior)


def _fit_novelty(features: Features, centres: Features, training: np.ndarray, seed: int) -> tuple[Probe, float, float]:
    points = np.unique(_joined(features, centres)[training] / np.sqrt(len(centres), dtype=np.float32), axis=0)
    clusters = MiniBatchKMeans(min(N_CENTRES, 1 + len(points) // EXAMPLES_PER_CENTRE), n_init=1, random_state=seed)
    similarity = Probe(centres, normalise(clusters.fit(points).cluster_centers_).T / np.sqrt(len(centres)))
    nearest = similarity(features).max(axis=1)
    # Training images are nearer to the clusters than new ones will be.
    n = (~training).sum()
    unbiased = nearest[~training] if n >= LEAST_VALIDATED else 0.7 * nearest
    least = float(np.quantile(unbiased, NOVEL_SHARE, method="weibull"))
    if LEAST_VALIDATED <= n < 1 / NOVEL_SHARE:
        # One new image in n + 1 is further off than all of these, so a normal prediction bound reaches beyond them.
        spread = unbiased.std(ddof=1) * np.sqrt(1 + 1 / n)
        least = min(least, float(unbiased.mean() + spread * stdtrit(n - 1, NOVEL_SHARE)))
    usual = float(np.median(unbiased))
    margin = max(usual - least, LEAST_MARGIN)
    return similarity, usual - margin, 4 / margin


def _ridge(points: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ridge = Ridge(RIDGE).fit(points.astype(np.float64), targets.astype(np.float64), weights + 1e-9)
    return ridge.coef_.reshape(-1, points.shape[1]).T, ridge.intercept_


def _joined(features: Features, centres: Features) -> np.ndarray:
    return np.hstack([normalise(features[name] - centre) for name, centre in centres.items()])
