"""The base models that score each row for each tag. A labelled row is scored without its own label."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from rsel_backend.core.pool.geometry import blocks

RIDGE = 0.5
# For the model of regions: the prior deviation of its weights, and the temperature of its soft maximum.
WEIGHT_DEVIATION, SOFTNESS = 4.0, 0.4
N_STEPS, N_FOLDS, MOST_TRAINED = 16, 4, 400
STEP, MOMENTUM = 0.6, 0.7
N_BIAS_STEPS = 30


class Source(NamedTuple):
    """The labelled rows, with which tags each has and which it was asked about."""

    rows: np.ndarray
    ticked: np.ndarray  # (rows, tags)
    known: np.ndarray  # (rows, tags)

    def part(self, kept: np.ndarray) -> "Source":
        return Source(self.rows[kept], self.ticked[kept], self.known[kept])


def ridge_scores(points: np.ndarray, source: Source) -> np.ndarray:
    """Score whole images by ridge regression on centred features. Each tag's scores are standardised."""
    shares = source.ticked.sum(axis=0) / np.maximum(source.known.sum(axis=0), 1)
    own, wanted = points[source.rows].astype(np.float64), (source.ticked - shares) * source.known
    weights, leverage = _ridge(own, wanted, source.known)
    scores = points @ weights.astype(np.float32)
    scores[source.rows] = (scores[source.rows] - leverage * wanted) / (1 - leverage * source.known)
    scores -= scores.mean(axis=0)
    return scores / np.maximum(scores.std(axis=0), 1e-6)


def _ridge(points: np.ndarray, wanted: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each tag's weights and leverages, fitted on only the rows that were asked about that tag.

    One solution serves the rows that were asked about every tag. Woodbury's identity adds the others to it.
    """
    always = known.all(axis=1)
    spread = _spread(points, points[always])
    weights, leverage = spread.T @ wanted, np.tile((spread * points).sum(axis=1, keepdims=True), known.shape[1])
    by_rows = defaultdict(list)
    for tag, own in enumerate(known.T & ~always):
        by_rows[own.tobytes()].append(tag)
    for tags in by_rows.values():
        extra = np.flatnonzero(known[:, tags[0]] & ~always)
        if len(extra) > points.shape[1]:
            afresh = _spread(points, points[known[:, tags[0]]])
            weights[:, tags], leverage[:, tags] = afresh.T @ wanted[:, tags], (afresh * points).sum(axis=1)[:, None]
        elif len(extra):
            links = spread[extra] @ points.T
            solved = np.linalg.solve(np.eye(len(extra)) + links[:, extra], links)
            weights[:, tags] -= spread[extra].T @ (solved @ wanted[:, tags])
            leverage[:, tags] -= (links * solved).sum(axis=0)[:, None]
    return weights, leverage


def _spread(points: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Multiply `points` by the inverse of the ridge matrix of the `fitted` points."""
    if len(fitted) >= fitted.shape[1]:
        return points @ np.linalg.inv(fitted.T @ fitted + RIDGE * np.eye(fitted.shape[1]))
    return (
        points - points @ fitted.T @ np.linalg.solve(fitted @ fitted.T + RIDGE * np.eye(len(fitted)), fitted)
    ) / RIDGE


def region_scores(regions: np.ndarray, source: Source, so_far: np.ndarray) -> np.ndarray:
    """Return what each image's best region adds to the log odds. `so_far` holds those of the source.

    This is multiple-instance learning: a label says that some region shows the tag, but not which one.
    """
    kept = _rarest_first(source)[:MOST_TRAINED]
    source, so_far = source.part(kept), so_far[kept]
    own, folds = regions[source.rows].astype(np.float32), np.arange(len(kept)) % N_FOLDS
    weights = fit_regions(own, source, so_far)
    scores = best_regions(regions, weights)
    # Scores are taken from the median. Otherwise, holding out a rare tag's example would lower its whole fold.
    scores -= np.median(scores[source.rows], axis=0)
    for fold in range(min(N_FOLDS, len(kept))):
        others = folds != fold
        found = _pooled(own, fit_regions(own[others], source.part(others), so_far[others]))[0]
        scores[source.rows[~others]] = (found - np.median(found, axis=0))[~others]
    return scores


def best_regions(regions: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Score each row for each tag by its best region, given the `weights` from `fit_regions`."""
    parts = blocks(len(regions), regions.shape[1] * max(regions.shape[2], weights.shape[1]))
    return np.concatenate([_pooled(regions[block].astype(np.float32), weights)[0] for block in parts])


def _rarest_first(source: Source) -> np.ndarray:
    rarity = source.ticked / np.maximum(source.ticked.sum(axis=0), 1)
    telling = rarity.max(axis=1) + (~source.ticked.any(axis=1)) / max(1, (~source.ticked.any(axis=1)).sum())
    # The order is partly random, or the rare tags would fill the limit and leave the common ones no examples.
    luck = np.random.default_rng(0).exponential(size=len(telling))
    kept = np.argsort(luck / telling, kind="stable")[:MOST_TRAINED]
    return kept[np.lexsort((rarity[kept].argmax(axis=1), -telling[kept]))]


def _pooled(regions: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the soft maximum of the regions' scores, and each region's share of it."""
    parts = (regions.reshape(-1, regions.shape[2]) @ (weights / SOFTNESS)).reshape(*regions.shape[:2], weights.shape[1])
    best = parts.max(axis=1, keepdims=True)
    parts -= best
    totals = np.exp(np.maximum(parts, -30, out=parts), out=parts).sum(axis=1, keepdims=True)
    parts /= totals
    return SOFTNESS * (best + np.log(totals))[:, 0], parts


def fit_regions(regions: np.ndarray, source: Source, so_far: np.ndarray) -> np.ndarray:
    """Fit (d, tags) weights by gradient descent with momentum. The source's `ticked` may also hold probabilities."""
    flat, ticked = regions.reshape(-1, regions.shape[2]), source.ticked
    weights = np.zeros((regions.shape[2], ticked.shape[1]), np.float32)
    bias, speed = np.full(ticked.shape[1], -SOFTNESS * np.log(regions.shape[1]), np.float32), np.zeros_like(weights)
    for _ in range(N_STEPS):
        scores, parts = _pooled(regions, weights)
        for turn in range(3):
            errors, curvature, move = _misfit(so_far + scores + bias, source)
            bias += move * (turn < 2)
        parts *= errors[:, None]
        speed = MOMENTUM * speed + flat.T @ parts.reshape(len(flat), len(bias)) - weights / WEIGHT_DEVIATION**2
        weights += STEP * speed / (WEIGHT_DEVIATION**-2 + 0.1 + 0.04 * curvature)
    return weights


def fit_bias(odds: np.ndarray, source: Source) -> np.ndarray:
    """Find the bias with which each tag's probabilities add up to the number of its ticks."""
    bias = -odds.mean(axis=0)
    for _ in range(N_BIAS_STEPS):
        bias += _misfit(odds + bias, source)[2]
    return bias


def _misfit(odds: np.ndarray, source: Source) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the residuals, the curvature of each tag's loss, and a damped Newton step for each tag's bias."""
    chances = expit(odds)
    errors, curvature = (source.ticked - chances) * source.known, (chances * (1 - chances) * source.known).sum(axis=0)
    return errors, curvature, np.clip(errors.sum(axis=0) / (curvature + 0.3), -1, 1)
