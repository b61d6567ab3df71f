"""Each tag's chance for each row, from the tags' names, whole images and their regions."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from rsel_backend.core.tags.base_models import Source, region_scores, ridge_scores
from rsel_backend.core.tags.stacking import Prior, fit_weights, stacked

USUAL_ODDS = -2.0
# From an image-text model's logit to log odds beyond the usual.
NAME_SLOPE, NAME_SHIFT = 0.7, -2.2
# What the labels' witnesses are worth at first: for a tag with a name to go by, and for one without.
WHOLE_WORTH, REGION_WORTH = (0.5, 1.3), (0.4, 0.7)
SHARED_DEVIATIONS, OWN_DEVIATIONS = (2.0, 0.4), (1.0, 0.3)


class Sight(NamedTuple):
    """How some rows are seen."""

    wholes: list[np.ndarray]  # each (rows, d), centred and of unit length
    names: np.ndarray | None = None  # (rows, tags) logits, which are NaN for a tag whose name says nothing
    regions: np.ndarray | None = None  # (rows, regions, d), of unit length
    tuned: np.ndarray | None = None  # as one of `wholes`, from an encoder that has seen some of the labels
    trained: np.ndarray | None = None  # for each row, whether it has


def log_odds(sight: Sight, source: Source) -> np.ndarray:
    """(rows, tags). A row of the source gets what the others say of it."""
    odds = untuned_odds(sight, source)
    return odds if sight.tuned is None or not len(source.rows) else with_tuned(odds, sight, source)


def untuned_odds(sight: Sight, source: Source) -> np.ndarray:
    shape = len(sight.wholes[0]), source.ticked.shape[1]
    logits = np.full(shape, np.nan, np.float32) if sight.names is None else sight.names
    named = ~np.isnan(logits[0])
    witnesses = [np.where(named, NAME_SLOPE * logits + NAME_SHIFT, np.float32(0))]
    if not len(source.rows):
        return witnesses[0] + np.float32(USUAL_ODDS)
    n_ticked, n_known = source.ticked.sum(axis=0), source.known.sum(axis=0)
    witnesses[0] += np.where(named, 0, _head_start(n_ticked, n_known)).astype(np.float32)
    if sight.regions is not None:
        so_far = stacked([witnesses[0][source.rows]], _weights(witnesses, source))
        witnesses.append(region_scores(sight.regions, source, so_far) * _worth(named, REGION_WORTH))
    worth = _worth(named, WHOLE_WORTH) / (len(witnesses) - 1 + len(sight.wholes)) ** 0.7
    witnesses += [ridge_scores(points, source) * worth for points in sight.wholes]
    # Without its only example, nothing can be said of a tag. That says nothing of how the example will serve.
    lone = np.where(source.ticked, n_ticked, n_known - n_ticked) == 1
    odds = stacked(witnesses, _weights(witnesses, source._replace(known=source.known & ~(lone & ~named))))
    unmet = ~named & (n_ticked == 0)
    odds[:, unmet] = np.minimum(odds[:, unmet], USUAL_ODDS)
    return odds


def with_tuned(odds: np.ndarray, sight: Sight, source: Source) -> np.ndarray:
    """Only the labels that the encoder has not seen can say what it is worth."""
    assert sight.tuned is not None and sight.trained is not None
    witnesses, unseen = [odds, ridge_scores(sight.tuned, source)], source.part(~sight.trained[source.rows])
    prior = Prior(np.array([0.0, 1, 0]), np.array([0.5, 0.3, 0.7]), np.array([0.2, 0.05, 0.15]))
    added = stacked(witnesses, fit_weights([each[unseen.rows] for each in witnesses], *unseen[1:], prior))
    return np.where(sight.trained[:, None], odds, added)


def losses(odds: np.ndarray, source: Source) -> np.ndarray:
    """The log loss of each row of the source."""
    own = odds[source.rows]
    return ((np.logaddexp(0, own) - source.ticked * own) * source.known).sum(axis=1)


def _head_start(n_ticked: np.ndarray, n_known: np.ndarray) -> np.ndarray:
    """Log odds for a common tag that fewer labels know of, such as one that was added late.

    The other tags set the shared bias, and its own few labels cannot move it from there if they separate it cleanly.
    """
    commonness = logit((n_ticked + expit(USUAL_ODDS)) / (n_known + 1)) - USUAL_ODDS
    return np.maximum(commonness, 0) * (1 - n_known / n_known.max(initial=1))


def _worth(named: np.ndarray, worths: tuple[float, float]) -> np.ndarray:
    return np.where(named, *worths).astype(np.float32)


def _weights(witnesses: list[np.ndarray], source: Source) -> np.ndarray:
    counts = [1, len(witnesses)]
    prior = Prior(*(np.repeat(each, counts) for each in ((USUAL_ODDS, 1.0), SHARED_DEVIATIONS, OWN_DEVIATIONS)))
    return fit_weights([each[source.rows] for each in witnesses], source.ticked, source.known, prior)
