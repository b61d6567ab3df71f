"""Let held-out labels choose between combinations of embeddings."""

from collections.abc import Mapping, Sequence

import numpy as np

from rsel_backend.core.classifier import ClassFit, LabelTransfer
from rsel_backend.core.embeddings import Embeddings, side_by_side
from rsel_backend.core.estimator import Dataset
from rsel_backend.core.learn.held_out import losses
from rsel_backend.core.learn.names import Names
from rsel_backend.core.select.selectors import Selector
from rsel_backend.labels.answer import Answer, OneClass


def best_blend(
    labels: Mapping[int, Answer],
    names: Names | None,
    blends: Sequence[Sequence[np.ndarray]],
    trained: np.ndarray,
    least_lead: float,
) -> int:
    """Return the place of the best. The first wins unless another leads it by `least_lead` standard errors.

    Each is scored by the cross-validated loss of the label transfer, on labels that none of them was `trained` on.
    """
    table = []
    for blend in blends:
        embeddings = Embeddings(side_by_side(blend), names, trained, len(trained))
        data = Dataset(np.arange(len(trained)), len(trained), embeddings.features, labels)
        fit = ClassFit(data, LabelTransfer[Answer](OneClass, embeddings=embeddings), Selector())
        table.append(losses(fit.model.held_out()))
    return leader(table, least_lead)


def leader(table: Sequence[np.ndarray], least_lead: float) -> int:
    """`table` has each combination's losses on the same labels."""
    gains = table[0] - np.array(table)
    if gains.shape[1] < 2:
        return 0
    leads = gains.mean(axis=1) - least_lead * gains.std(axis=1) / np.sqrt(gains.shape[1] - 1)
    return int(leads.argmax())
