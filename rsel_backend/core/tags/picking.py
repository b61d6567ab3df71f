"""Which rows to label next, when each has several tags."""

import numpy as np

from rsel_backend.core.select.facility import SMALL_POOL
from rsel_backend.core.select.selectors import Selector
from rsel_backend.core.tags.base_models import Source

# The selector searches among the most uncertain rows: this many for each pick, or this share of the pool.
CANDIDATES_PER_PICK, CANDIDATE_SHARE = 4, 0.1
# A tag's uncertainty is divided by its number of examples to this power, which favours rare tags.
RARITY = 0.7
# The likeliest row of a tag with so few examples is picked outright, in at most this share of a batch.
FEW_EXAMPLES, SOUGHT_SHARE, LEAST_SOUGHT_CHANCE = 2, 0.25, 0.2


def pick_rows(
    space: np.ndarray,
    chances: np.ndarray | None,
    source: Source,
    sizes: np.ndarray,
    targets: np.ndarray,
    queued: np.ndarray,
    k: int,
    rng: np.random.Generator,
    selector: Selector,
) -> np.ndarray:
    """Pick `k` of `targets`, best first. `sizes` say how many images each row stands for."""
    weights, sought = (2 - 1 / sizes).astype(np.float32), targets[:0]
    if chances is not None:
        n_examples = source.ticked.sum(axis=0) + chances[queued].sum(axis=0)
        weights *= (chances * (1 - chances)) @ (1 + n_examples) ** -RARITY + 1e-6
        sought = _sought(chances, n_examples, targets, int(SOUGHT_SHARE * k))
        targets = np.setdiff1d(targets, sought)
        size = max(CANDIDATES_PER_PICK * k, min(round(CANDIDATE_SHARE * len(targets)), SMALL_POOL // 2))
        if np.ptp(weights[targets]) > 0.01 * weights[targets].mean():
            targets = targets[np.argsort(-weights[targets], kind="stable")[:size]]
    # A verdict on one tag leaves the others as uncertain as they were.
    labelled = source.rows[2 * source.known.sum(axis=1) >= source.known.shape[1]]
    opened, k = np.concatenate([labelled, queued, sought]), k - len(sought)
    weights = weights[targets] / weights[targets].max()
    picks = selector.pick_points(space[targets], weights, space[opened], k, rng)
    if selector.name != "ipm":
        picks = picks[np.argsort(-weights[picks], kind="stable")]
    return np.append(sought, targets[picks])


def _sought(chances: np.ndarray, n_examples: np.ndarray, targets: np.ndarray, most: int) -> np.ndarray:
    """The likeliest row of each tag with few examples, the rarest first."""
    rare = np.flatnonzero(n_examples < FEW_EXAMPLES)
    table = chances[np.ix_(targets, rare)]
    order = [
        each
        for each in np.lexsort((table.sum(axis=0), n_examples[rare].round()))
        if table[:, each].max() > LEAST_SOUGHT_CHANCE
    ]
    return np.array(list(dict.fromkeys(targets[table[:, order].argmax(axis=0)].tolist()))[:most], np.intp)
