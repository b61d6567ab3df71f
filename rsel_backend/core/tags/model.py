"""Each tag's log odds for each row, from the tags' names, whole images and their regions."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from rsel_backend.core.tags.base_models import Source, region_scores, ridge_scores
from rsel_backend.core.tags.stacking import Prior, fit_weights, stacked

USUAL_ODDS = -2.0
# These map an image-text model's logit to log odds, which are added to the usual ones.
NAME_SLOPE, NAME_SHIFT = 0.7, -2.2
# The prior weight of each base model: for a tag whose name means something, and for one whose name does not.
WHOLE_WORTH, REGION_WORTH = (0.5, 1.3), (0.4, 0.7)
SHARED_DEVIATIONS, OWN_DEVIATIONS = (2.0, 0.4), (1.0, 0.3)


class TagInputs(NamedTuple):
    """What the base models are given about some rows."""

    wholes: list[np.ndarray]  # each (rows, d), centred and of unit length
    names: np.ndarray | None = None  # (rows, tags) logits, which are NaN for a tag whose name says nothing
    regions: np.ndarray | None = None  # (rows, regions, d), of unit length
    tuned: np.ndarray | None = None  # like one of `wholes`, but from an encoder that was fine-tuned on some labels
    trained: np.ndarray | None = None  # whether that encoder was fine-tuned on each row


def log_odds(inputs: TagInputs, source: Source) -> np.ndarray:
    """Return (rows, tags) log odds. A row of the source gets what the other labels say about it."""
    odds = untuned_odds(inputs, source)
    return odds if inputs.tuned is None or not len(source.rows) else with_tuned(odds, inputs, source)


def untuned_odds(inputs: TagInputs, source: Source) -> np.ndarray:
    shape = len(inputs.wholes[0]), source.ticked.shape[1]
    logits = np.full(shape, np.nan, np.float32) if inputs.names is None else inputs.names
    named = ~np.isnan(logits[0])
    base_scores = [np.where(named, NAME_SLOPE * logits + NAME_SHIFT, np.float32(0))]
    if not len(source.rows):
        return base_scores[0] + np.float32(USUAL_ODDS)
    n_ticked, n_known = source.ticked.sum(axis=0), source.known.sum(axis=0)
    base_scores[0] += np.where(named, 0, _head_start(n_ticked, n_known)).astype(np.float32)
    if inputs.regions is not None:
        so_far = stacked([base_scores[0][source.rows]], _weights(base_scores, source))
        base_scores.append(region_scores(inputs.regions, source, so_far) * _worth(named, REGION_WORTH))
    worth = _worth(named, WHOLE_WORTH) / (len(base_scores) - 1 + len(inputs.wholes)) ** 0.7
    base_scores += [ridge_scores(points, source) * worth for points in inputs.wholes]
    # With a tag's only example held out, the base models know nothing of that tag, so such a case would mislead.
    lone = np.where(source.ticked, n_ticked, n_known - n_ticked) == 1
    odds = stacked(base_scores, _weights(base_scores, source._replace(known=source.known & ~(lone & ~named))))
    unmet = ~named & (n_ticked == 0)
    odds[:, unmet] = np.minimum(odds[:, unmet], USUAL_ODDS)
    return odds


def with_tuned(odds: np.ndarray, inputs: TagInputs, source: Source) -> np.ndarray:
    """Stack the fine-tuned encoder's scores on `odds`, weighed only by the labels that it was not trained on."""
    assert inputs.tuned is not None and inputs.trained is not None
    base_scores, unseen = [odds, ridge_scores(inputs.tuned, source)], source.part(~inputs.trained[source.rows])
    prior = Prior(np.array([0.0, 1, 0]), np.array([0.5, 0.3, 0.7]), np.array([0.2, 0.05, 0.15]))
    added = stacked(base_scores, fit_weights([each[unseen.rows] for each in base_scores], *unseen[1:], prior))
    return np.where(inputs.trained[:, None], odds, added)


def losses(odds: np.ndarray, source: Source) -> np.ndarray:
    """The log loss of each row of the source."""
    own = odds[source.rows]
    return ((np.logaddexp(0, own) - source.ticked * own) * source.known).sum(axis=1)


def _head_start(n_ticked: np.ndarray, n_known: np.ndarray) -> np.ndarray:
    """Extra log odds for a common tag that fewer rows were asked about, such as one that was added late.

    The other tags set the shared bias, and its own few labels cannot move it from there if they separate it cleanly.
    """
    commonness = logit((n_ticked + expit(USUAL_ODDS)) / (n_known + 1)) - USUAL_ODDS
    return np.maximum(commonness, 0) * (1 - n_known / n_known.max(initial=1))


def _worth(named: np.ndarray, worths: tuple[float, float]) -> np.ndarray:
    return np.where(named, *worths).astype(np.float32)


def _weights(base_scores: list[np.ndarray], source: Source) -> np.ndarray:
    counts = [1, len(base_scores)]
    prior = Prior(*(np.repeat(each, counts) for each in ((USUAL_ODDS, 1.0), SHARED_DEVIATIONS, OWN_DEVIATIONS)))
    return fit_weights([each[source.rows] for each in base_scores], source.ticked, source.known, prior)
