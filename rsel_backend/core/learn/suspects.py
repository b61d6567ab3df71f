"""Labels that the other labels speak against."""

import numpy as np

from rsel_backend.core.learn.transfer import Labelled, refine
from rsel_backend.core.pool.pool import Pool

N_FOLDS = 5


def held_out_probabilities(pool: Pool, source: Labelled, rng: np.random.Generator) -> np.ndarray:
    """(labels, classes): what each labelled row would be given without its label; NaN for a class's only one."""
    order = np.lexsort((rng.random(len(source.rows)), source.classes))
    folds = np.empty(len(order), int)
    folds[order] = np.arange(len(order)) % N_FOLDS
    folds[np.bincount(source.classes)[source.classes] == 1] = -1
    table = np.full((len(order), source.n_classes), np.nan, np.float32)
    for fold in np.unique(folds[folds >= 0]):
        rest = Labelled(source.rows[folds != fold], source.classes[folds != fold])
        table[folds == fold] = refine(pool, pool.smoothed, rest, rng).probabilities[source.rows[folds == fold]]
    return table
