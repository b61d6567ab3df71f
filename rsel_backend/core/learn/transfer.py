"""Refined label transfer: a kernel probe on the source, then self-training on the whole pool."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import solve
from scipy.special import softmax

from rsel_backend.core.hyperparameters import Hyperparameters
from rsel_backend.core.learn.arbiter import arbitrate
from rsel_backend.core.learn.names import ZeroShot
from rsel_backend.core.pool.geometry import blocks
from rsel_backend.core.pool.pool import Pool


class Labelled(NamedTuple):
    rows: np.ndarray
    classes: np.ndarray  # numbered from 0 with no gaps

    @property
    def n_classes(self) -> int:
        return int(self.classes.max(initial=-1)) + 1


class ClassPredictions(NamedTuple):
    """What the model predicts for each row. The arrays have the shape (rows, classes), unless noted."""

    scores: np.ndarray  # from the probe: near 1 for a clear class, and near 0 for every class far from any label
    probed: np.ndarray  # the probe's scores as probabilities
    logits: np.ndarray  # from the discriminant; they still rank the rows whose probabilities have all reached 1
    probabilities: np.ndarray
    uncertainty: np.ndarray  # (rows,): one minus the gap between the two likeliest classes
    named: float  # from 0 to 1: how far names stand in for the classes that have no label


def refine(
    pool: Pool,
    space: np.ndarray,
    source: Labelled,
    rng: np.random.Generator,
    zero_shot: ZeroShot | None = None,
    hyper: Hyperparameters | None = None,
) -> ClassPredictions:
    hyper = hyper or pool.hyper
    prior = zero_shot.table if zero_shot else None
    if prior is not None and len(source.rows):
        prior = _corrected(pool, prior)
    scores, trust = _probe(pool, space, source, rng, prior)
    probed = softmax(10 * scores, axis=1)
    trained, logits = _self_train(pool, probed, source)
    share = len(source.rows) / (len(source.rows) + hyper.even_labels_per_class * max(source.n_classes, 1))
    probabilities = share * probed + (1 - share) * trained
    if hyper.arbiter:
        arbitrate(pool, probabilities, *source, rng)
    named = trust if zero_shot and zero_shot.complete else 0.0
    # Self-training is overconfident, so the probe's uncertainty counts in full when choosing what to ask.
    return ClassPredictions(
        scores, probed, logits, probabilities, (_uncertainty(probed) + _uncertainty(trained)) / 2, named
    )


def _corrected(pool: Pool, zero_shot: np.ndarray) -> np.ndarray:
    """Average the names' probabilities with what self-training makes of them, and keep each row's sum.

    Otherwise the probe would take the errors that the pool alone can mend for something to learn from the labels. It
    would draw images to the labelled classes, and a few labels would do worse than none.
    """
    trained, _ = _self_train(pool, zero_shot, Labelled(np.empty(0, np.intp), np.empty(0, np.intp)))
    return (zero_shot + trained * zero_shot.sum(axis=1, keepdims=True)) / 2


def _probe(
    pool: Pool, space: np.ndarray, source: Labelled, rng: np.random.Generator, zero_shot: np.ndarray | None
) -> tuple[np.ndarray, float]:
    """Kernel ridge regression on one-hot labels. Past `max_landmarks` labels, it is Nystrom's approximation.

    With zero-shot probabilities, it fits their residual, so that they fade around each label. It returns the scores
    and the weight that was given to the zero-shot probabilities.
    """
    if zero_shot is not None and not len(source.rows):
        return zero_shot, 1.0
    sizes, n_classes = np.bincount(source.classes), source.n_classes if zero_shot is None else zero_shot.shape[1]
    weights = (sizes.mean() / sizes[source.classes]) ** pool.hyper.balance
    # Rare classes come first, so that each keeps some landmarks.
    chosen = np.argsort(rng.random(len(weights)) * sizes[source.classes])[: pool.hyper.max_landmarks]
    landmarks, share = source.rows[chosen], pool.hyper.unsmoothed_share
    smooth, sharp = 2 * (1 - share) * space[landmarks].T, 2 * share * pool.adapted[landmarks].T

    def kernel(rows: np.ndarray | slice) -> np.ndarray:
        return np.exp(space[rows] @ smooth + pool.adapted[rows] @ sharp - 2)

    ridged, trust = pool.hyper.ridge * kernel(landmarks).astype(np.float64), 0.0
    if zero_shot is not None:
        trust = _zero_shot_weight(kernel(landmarks), zero_shot[landmarks], source.classes[chosen], pool.hyper)
    system, wanted = ridged + 1e-3 * np.eye(len(landmarks)), np.zeros((len(landmarks), n_classes))
    for block in blocks(len(weights), len(landmarks)):
        part = kernel(source.rows[block]).astype(np.float64)
        system += (part.T * weights[block]) @ part
        wanted += (_members(source.classes[block], weights[block], n_classes) @ part).T
        if zero_shot is not None:
            wanted -= trust * (part.T * weights[block]) @ zero_shot[source.rows[block]]
    coefficients = solve(system, wanted, assume_a="sym").astype(np.float32)
    scores = np.concatenate([kernel(block) @ coefficients for block in blocks(len(space), len(landmarks))])
    return scores if zero_shot is None else scores + np.float32(trust) * zero_shot, trust


def _zero_shot_weight(kernel: np.ndarray, zero_shot: np.ndarray, classes: np.ndarray, hyper: Hyperparameters) -> float:
    """Estimate by generalised least squares how much of the labels the names explain, beyond what nearby labels do."""
    # A uniform prediction is subtracted, or else two classes with useless names would get a weight of one half.
    centred = zero_shot - zero_shot.mean(axis=1, keepdims=True)
    weighed = solve(kernel + hyper.ridge * np.eye(len(kernel)), centred, assume_a="sym")
    explained, most = weighed[np.arange(len(classes)), classes].sum(), (weighed * centred).sum()
    return float(np.clip((explained + hyper.name_prior) / (most + hyper.name_prior), 0, 1))


def _self_train(pool: Pool, probabilities: np.ndarray, source: Labelled) -> tuple[np.ndarray, np.ndarray]:
    """Repeatedly fit a linear discriminant to every row's likeliest class. Return its probabilities and its logits.

    This is the paper's idea of learning from the target too. It uses the unsmoothed features, which hold
    detail that the graph loses. A wrong label is outvoted by the rest of the class that it names.
    """
    points, labelled, n_classes = pool.adapted, pool.adapted[source.rows], probabilities.shape[1]
    weights = np.ones(len(points), np.float32)
    weights[source.rows] = pool.hyper.source_weight
    scatter = (points.T @ points + (pool.hyper.source_weight - 1) * labelled.T @ labelled).astype(np.float64)
    logits = probabilities
    for _ in range(pool.hyper.self_training_passes):
        classes = probabilities.argmax(axis=1)
        classes[source.rows] = source.classes
        sizes = np.bincount(classes, weights, n_classes)
        means = _members(classes, weights, n_classes) @ points / np.maximum(sizes, 1)[:, None]
        covariance = (scatter - (means.T * sizes) @ means) / sizes.sum()
        covariance += (0.2 * np.trace(covariance) + 1e-3) / len(covariance) * np.eye(len(covariance))
        directions = np.linalg.solve(covariance, means.T)
        logits = points @ directions.astype(np.float32) - (0.5 * (means.T * directions).sum(axis=0)).astype(np.float32)
        logits[:, sizes == 0] = -1e4  # a named class that no row has taken
        probabilities = pool.average(softmax(logits / 4, axis=1), 0.4)
    return probabilities, logits


def _members(classes: np.ndarray, weights: np.ndarray, n_classes: int) -> sparse.csc_array:
    """Return a (classes, rows) matrix that takes the weighted sum of each class's rows."""
    return sparse.csc_array((weights, classes, np.arange(len(classes) + 1)), shape=(n_classes, len(classes)))


def _uncertainty(probabilities: np.ndarray) -> np.ndarray:
    if probabilities.shape[1] < 2:
        return np.ones(len(probabilities), np.float32)
    top = np.partition(probabilities, -2, axis=1)
    # The floor keeps far-off groups in play when every known class is clear.
    return np.maximum(1 - top[:, -1] + top[:, -2], 1e-3)
