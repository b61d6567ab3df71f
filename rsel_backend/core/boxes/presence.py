"""Tell from embeddings of whole images which classes each image holds."""

from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict

from rsel_backend.core.pool.geometry import normalise

RIDGE, N_FOLDS = 1.0, 5


def presence(tables: Sequence[np.ndarray], rows: np.ndarray, has: np.ndarray) -> np.ndarray:
    """Return (images, classes): how much likelier than usual it is that each image holds each class.

    Each of `tables` has a row for every image. `has` is (rows, classes), and says what the labelled `rows` hold.
    Those are scored without their own labels.
    """
    points = np.hstack([normalise(table - table.mean(axis=0)) for table in tables])
    if len(rows) < N_FOLDS:
        return np.zeros((len(points), has.shape[1]))
    model, centred = Ridge(RIDGE, fit_intercept=False), has - has.mean(axis=0)
    scores = model.fit(points[rows], centred).predict(points).reshape(len(points), -1)
    scores[rows] = cross_val_predict(model, points[rows], centred, cv=N_FOLDS).reshape(len(rows), -1)
    return scores
