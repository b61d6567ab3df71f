"""From what the encoders see to chances and choices: probes, their weights, and how unlike the known an image is."""

from collections.abc import Mapping, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from scipy.linalg import solve
from scipy.optimize import minimize
from scipy.special import expit, log_softmax
from sklearn.cluster import MiniBatchKMeans

from rsel_backend.core.pool.geometry import normalise
from rsel_backend.encoders.graphs.onnx_graph import Nodes
from rsel_backend.encoders.pretrained.frozen_layers import TAG_SHARPNESS

T = TypeVar("T")

RIDGE = 0.3
LEAST_CONFIDENCE = 0.4  # of a pre-label that teaches
N_CENTRES, VIEWS_PER_CENTRE = 256, 6
# Of the pool's own images, so many are taken for novel.
NOVEL_SHARE, LEAST_TRIED = 0.01, 10
# The sights that score each tag, with what makes log odds of them. Each starts as loud as all before it together.
SCORES = {"spotted": TAG_SHARPNESS, "regional": 1}


class StudentFeatures(NamedTuple, Generic[T]):
    plain: T  # before the tuned layers
    tuned: T
    spotted: T | None  # a score for each tag, by its best patches
    second: T | None = None  # the image-text encoder's
    regional: T | None = None  # each tag's log odds, by that encoder's regions


class Probe(NamedTuple):
    """Some sights, each centred and of unit length, side by side; and then a product."""

    centres: Mapping[str, np.ndarray]
    directions: np.ndarray

    def __call__(self, sights: StudentFeatures[np.ndarray]) -> np.ndarray:
        return _joined(sights, self.centres) @ self.directions


class Classifier(NamedTuple):
    probes: list[Probe]  # their sum, with the next two, is the logits
    score_weights: Mapping[str, float]  # of the sights that score each class
    bias: np.ndarray
    threshold: float
    known: Probe  # the likeness to each of some usual images
    least_likeness: float
    steepness: float


class Examples(NamedTuple):
    """An entry for each view."""

    sights: StudentFeatures[np.ndarray]
    wanted: np.ndarray  # the chance of each class, or -1
    taught: np.ndarray
    held_out: np.ndarray


class HeadType(Protocol):
    """What differs between one class for an image, and any number."""

    def lessons(self, wanted: np.ndarray) -> np.ndarray:
        """What the encoder is tuned on."""

    def voice(self, points: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The directions and the bias of logits that are about right."""

    def loss(self, logits: np.ndarray, wanted: np.ndarray) -> float: ...

    def threshold(self, logits: np.ndarray, wanted: np.ndarray) -> float: ...

    def thresholds(self, decision: Classifier) -> list[float] | None: ...

    def decide(self, graph: Nodes, logits: str, decision: Classifier) -> tuple[str, str, str, str]:
        """The probabilities, the choices, the chance that all those are right, and that of the least sure."""


class SingleLabel:
    def lessons(self, wanted: np.ndarray) -> np.ndarray:
        return np.where(wanted >= LEAST_CONFIDENCE, wanted, np.float32(0))

    def voice(self, points: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lessons = self.lessons(wanted)
        directions, bias = _ridge(points, lessons > 0, lessons.sum(axis=1))
        return 8 * directions, 8 * bias

    def loss(self, logits: np.ndarray, wanted: np.ndarray) -> float:
        """A pre-label says how likely its own class is, and nothing of the others."""
        given = np.minimum(log_softmax(logits, axis=1)[np.arange(len(logits)), wanted.argmax(axis=1)], -1e-6)
        sure = wanted.max(axis=1)
        return float(-(sure * given + (1 - sure) * np.log(-np.expm1(given))).sum())

    def threshold(self, logits: np.ndarray, wanted: np.ndarray) -> float:
        return 0.0

    def thresholds(self, decision: Classifier) -> None:
        return None

    def decide(self, graph: Nodes, logits: str, decision: Classifier) -> tuple[str, str, str, str]:
        probabilities = graph.op("Softmax", logits)
        best = graph.op("ReduceMax", probabilities, [1], keepdims=0)
        return probabilities, graph.cast(graph.op("Hardmax", probabilities), np.bool_), best, best


class MultiLabel:
    def lessons(self, wanted: np.ndarray) -> np.ndarray:
        return wanted

    def voice(self, points: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """On log odds, so that a rare tag's small chances count too."""
        known = wanted >= 0
        chances = np.clip(wanted, 0.005, 0.97)
        odds = np.log(chances / (1 - chances))
        usual = (odds * known).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
        return _ridge(points, np.where(known, odds, usual), np.ones(len(points)))

    def loss(self, logits: np.ndarray, wanted: np.ndarray) -> float:
        return float((np.logaddexp(0, logits) - wanted * logits)[wanted >= 0].sum())

    def threshold(self, logits: np.ndarray, wanted: np.ndarray) -> float:
        """Half of F1 gives the best F1, but an image's whole set is more often right with one half."""
        chances, truth = expit(logits)[wanted >= 0], wanted[wanted >= 0]
        f1 = (2 * truth[chances > 0.5].sum() + 1) / ((chances > 0.5).sum() + truth.sum() + 1)
        return float(np.clip(f1 / 2, 0.3, 0.5))

    def thresholds(self, decision: Classifier) -> list[float]:
        return [decision.threshold] * len(decision.bias)

    def decide(self, graph: Nodes, logits: str, decision: Classifier) -> tuple[str, str, str, str]:
        probabilities = graph.op("Sigmoid", logits)
        chosen = graph.op("GreaterOrEqual", probabilities, decision.threshold)
        each = graph.op("Where", chosen, probabilities, graph.op("Sub", 1.0, probabilities))
        whole, weakest = (graph.op(name, each, [1], keepdims=0) for name in ("ReduceProd", "ReduceMin"))
        return probabilities, chosen, whole, weakest


def fit_classifier(decider: HeadType, cases: Examples, seed: int) -> Classifier:
    sights, wanted, taught, held_out = cases
    fitted = []
    for names in [("plain", "tuned"), *[("second",)] * (sights.second is not None)]:
        centres = _centres(sights, names, taught)
        directions, bias = decider.voice(_joined(sights, centres)[taught], wanted[taught])
        fitted.append((Probe(centres, directions), bias))
    voices = [probe(sights) + bias for probe, bias in fitted]
    usual = [1 / len(voices)] * len(voices)
    scores = {name: each for name, each in SCORES.items() if getattr(sights, name) is not None}
    for name, sharpness in scores.items():
        voices.append(sharpness * getattr(sights, name))
        usual = [each / 2 for each in usual] + [0.5]
    if scores:
        voices, usual = [*voices, np.ones_like(voices[0])], [*usual, 0]
    tried, stacked = ~taught & ~held_out, np.stack(voices, axis=-1)
    weights = _weights(decider, stacked[tried], wanted[tried], usual)
    logits = stacked @ weights
    threshold = decider.threshold(logits[tried], wanted[tried])
    # With no threshold to cross, a sharper model chooses the same, so held-out labels may have a say in that.
    weights *= 1 if threshold else _weights(decider, logits[~taught, :, None], wanted[~taught], [1.0])[0]
    probes = [
        probe._replace(directions=weight * probe.directions)
        for (probe, _), weight in zip(fitted, weights, strict=False)
    ]
    bias = weights[: len(fitted)] @ np.stack([own for _, own in fitted])
    score_weights = {name: scores[name] * float(weights[at]) for at, name in enumerate(scores, len(fitted))}
    return Classifier(probes, score_weights, bias + (weights[-1] if scores else 0), threshold, *_known(cases, seed))


def _weights(decider: HeadType, voices: np.ndarray, wanted: np.ndarray, usual: Sequence[float]) -> np.ndarray:
    """`voices` are (cases, classes, voices). With few cases, they stay near the usual."""

    def cost(weights: np.ndarray) -> float:
        return decider.loss(voices @ weights, wanted) + 2 * np.square(weights - usual).sum()

    bounds = [(0.02, None) if each else (None, None) for each in usual]
    return minimize(cost, usual, bounds=bounds).x if len(voices) else np.array(usual)


def _known(cases: Examples, seed: int) -> tuple[Probe, float, float]:
    centres = _centres(cases.sights, ("plain", "tuned"), cases.taught)
    points = _joined(cases.sights, centres) / np.sqrt(len(centres), dtype=np.float32)
    own = np.unique(points[cases.taught], axis=0)
    means = MiniBatchKMeans(min(N_CENTRES, 1 + len(own) // VIEWS_PER_CENTRE), n_init=1, random_state=seed).fit(own)
    known = Probe(centres, normalise(means.cluster_centers_).T / np.sqrt(len(centres)))
    likeness = known(cases.sights).max(axis=1)
    # The images that it was taught are nearer than new ones will be.
    fair = likeness[~cases.taught] if (~cases.taught).sum() >= LEAST_TRIED else 0.7 * likeness
    least = float(np.quantile(fair, NOVEL_SHARE))
    return known, least, 4 / max(float(np.median(fair)) - least, 0.02)


def _ridge(points: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    weights = weights.astype(np.float64) + 1e-9
    middle, usual = np.average(points, 0, weights), np.average(targets, 0, weights)
    weighed = (centred := points - middle).T * weights
    directions = solve(weighed @ centred + RIDGE * np.eye(len(middle)), weighed @ (targets - usual), assume_a="pos")
    return directions, usual - middle @ directions


def _centres(sights: StudentFeatures[np.ndarray], names: Sequence[str], rows: np.ndarray) -> dict[str, np.ndarray]:
    return {name: getattr(sights, name)[rows].mean(axis=0) for name in names}


def _joined(sights: StudentFeatures[np.ndarray], centres: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.hstack([normalise(getattr(sights, name) - centre) for name, centre in centres.items()])
