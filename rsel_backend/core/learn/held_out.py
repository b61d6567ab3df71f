"""Cross-validation: predict each labelled row with a model that has not seen its label."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rsel_backend.core.learn.names import ZeroShot
from rsel_backend.core.learn.transfer import ClassPredictions, Labelled, refine
from rsel_backend.core.pool.pool import Pool

N_FOLDS = 5
# These keep the cost the same for any size of pool.
MOST_CASES, MOST_LABELS, MOST_OTHERS = 800, 2_000, 2_000


class Fold(NamedTuple):
    """A model of a part of the pool, fitted without some of the labels."""

    pool: Pool
    source: Labelled
    predictions: ClassPredictions
    rows: np.ndarray  # those whose labels were held out
    classes: np.ndarray  # their classes; -1 for one that this model does not know
    origins: np.ndarray  # their rows in the whole pool


def folds(pool: Pool, source: Labelled, zero_shot: ZeroShot | None, trained: np.ndarray) -> Iterator[Fold]:
    """Yield the fitted folds. The encoder was tuned on the labels of the `trained` rows, so those are not held out."""
    rng = np.random.default_rng(0)
    fair = ~np.isin(source.rows, trained)
    kept = np.argsort(rng.random(len(fair)) - fair * (len(trained) > 0))[:MOST_LABELS]
    cases = np.flatnonzero(fair[kept])[:MOST_CASES]
    rows, classes = source.rows[kept], source.classes[kept]
    if not len(cases) or len(rows) < 2:
        return
    pool, zero_shot, rows = part_around(pool, zero_shot, rows, rng)
    hyper = replace(pool.hyper, arbiter=False)
    for held in stratified_folds(cases, classes):
        known, codes = np.unique(np.delete(classes, held), return_inverse=True)
        if zero_shot and zero_shot.complete:  # a class that has lost its labels still has its name
            known = np.append(known, np.delete(np.arange(zero_shot.table.shape[1]), known))
        rest, places = Labelled(np.delete(rows, held), codes), np.full(max(source.n_classes, len(known)), -1)
        places[known] = np.arange(len(known))
        predictions = refine(pool, pool.smoothed, rest, rng, zero_shot and zero_shot.among(known), hyper)
        yield Fold(pool, rest, predictions, rows[held], places[classes[held]], source.rows[kept[held]])


def stratified_folds(cases: np.ndarray, classes: np.ndarray) -> list[np.ndarray]:
    """Split `cases`, which index `classes`, into folds of about a fifth of all labels that spread each class evenly."""
    cases = cases[np.argsort(classes[cases], kind="stable")]
    n_folds = min(len(cases), max(2, round(N_FOLDS * len(cases) / max(len(classes), 1))))
    return [cases[fold::n_folds] for fold in range(n_folds)]


def part_around(
    pool: Pool, zero_shot: ZeroShot | None, rows: np.ndarray, rng: np.random.Generator
) -> tuple[Pool, ZeroShot | None, np.ndarray]:
    """Return a small pool of `rows` and a sample of the others, which is quick to fit, and where `rows` are in it."""
    if len(pool.adapted) <= len(rows) + 2 * MOST_OTHERS:
        return pool, zero_shot, rows
    part = np.append(rows, rng.permutation(np.delete(np.arange(len(pool.adapted)), rows))[:MOST_OTHERS])
    return pool.part(part), zero_shot and zero_shot._replace(table=zero_shot.table[part]), np.arange(len(rows))


def losses(found: Iterator[Fold]) -> np.ndarray:
    """Return the Brier score of each held-out label, in an order that depends on the labels alone."""
    parts = [np.empty(0)]
    for fold in found:
        # The probe is averaged in, since self-training alone is too confident to tell a near miss from a far one.
        table = (fold.predictions.probed[fold.rows] + fold.predictions.probabilities[fold.rows]) / 2
        given = np.where(fold.classes >= 0, table[np.arange(len(table)), fold.classes], 0)
        parts.append(np.square(table).sum(axis=1) - 2 * given + 1)
    return np.concatenate(parts)
