"""Which rows to label next, when each has several tags."""

from typing import NamedTuple

import numpy as np

from rsel_backend.core.boxes.picking import MAX_OPENED, Target, pick_images
from rsel_backend.core.select.facility import SMALL_POOL
from rsel_backend.core.select.selectors import Selector
from rsel_backend.core.tags.base_models import Source, ridge_scores

# Without regions, the selector searches the most uncertain rows: this many for each pick, or this share of the pool.
CANDIDATES_PER_PICK, CANDIDATE_SHARE = 4, 0.1
# With regions, it searches at least this many. Fewer would miss tags that nobody has met yet.
LEAST_CANDIDATES = 500
# A tag's uncertainty is divided by its number of examples to this power, which favours rare tags.
RARITY = 0.7
# The likeliest row of a tag with so few examples is picked outright, in at most this share of a batch.
FEW_EXAMPLES, SOUGHT_SHARE, LEAST_SOUGHT_CHANCE = 2, 0.25, 0.2
# A tag is rare up to this many examples. An image is taken to have this share more rare tags for each standard
# deviation by which it looks more like the images that had them.
MOST_RARE_EXAMPLES, RARE_SLOPE = 5, 0.3


class TaggedRows(NamedTuple):
    """What is known of the rows among which to pick."""

    space: np.ndarray  # (rows, d)
    regions: np.ndarray | None  # (rows, regions, d), of unit length
    chances: np.ndarray | None  # (rows, tags)
    named: np.ndarray  # whether each tag's name means something to the model
    sizes: np.ndarray  # how many images each row stands for


def pick_rows(
    rows: TaggedRows,
    source: Source,
    targets: np.ndarray,
    queued: np.ndarray,
    k: int,
    rng: np.random.Generator,
    selector: Selector,
) -> np.ndarray:
    """Pick `k` of `targets`, best first. If there are regions, the selector chooses those, and so their images."""
    space, regions, chances, named, sizes = rows
    weights, sought = (2 - 1 / sizes).astype(np.float32), targets[:0]
    if chances is not None:
        n_examples = source.ticked.sum(axis=0) + chances[queued].sum(axis=0)
        uncertainty = (chances * (1 - chances)) @ (1 + n_examples) ** -RARITY + 1e-6
        weights *= uncertainty if regions is None else uncertainty + _rare_tags(space, source)
        # A name that means something counts as one example.
        sought = _sought(chances, n_examples + named, targets, int(SOUGHT_SHARE * k))
        targets = np.setdiff1d(targets, sought)
    # A verdict on one tag leaves the others as uncertain as they were.
    labelled = source.rows[2 * source.known.sum(axis=1) >= source.known.shape[1]]
    opened, k = np.concatenate([labelled, queued, sought]), k - len(sought)
    if regions is not None:
        return np.append(sought, _by_regions(regions, weights, targets, opened, k, rng, selector))
    if chances is not None and np.ptp(weights[targets]) > 0.01 * weights[targets].mean():
        size = max(CANDIDATES_PER_PICK * k, min(round(CANDIDATE_SHARE * len(targets)), SMALL_POOL // 2))
        targets = targets[np.argsort(-weights[targets], kind="stable")[:size]]
    weights = weights[targets] / weights[targets].max()
    picks = selector.pick_points(space[targets], weights, space[opened], k, rng)
    if selector.name != "ipm":
        picks = picks[np.argsort(-weights[picks], kind="stable")]
    return np.append(sought, targets[picks])


def _by_regions(
    regions: np.ndarray,
    weights: np.ndarray,
    targets: np.ndarray,
    opened: np.ndarray,
    k: int,
    rng: np.random.Generator,
    selector: Selector,
) -> np.ndarray:
    """Pick as for boxes. Each region has its image's weight, and every image is the same work to label."""
    _, n_regions, width = regions.shape
    targets = rng.permutation(targets)  # Equal weights then give a random sample.
    targets = targets[np.argsort(-weights[targets], kind="stable")[: max(LEAST_CANDIDATES, 2 * k)]]
    opened = rng.permutation(opened)[: MAX_OPENED // n_regions]
    points, source = (regions[each].reshape(-1, width).astype(np.float32) for each in (targets, opened))
    target = Target(points, np.arange(len(targets)).repeat(n_regions), weights[targets].repeat(n_regions))
    return targets[pick_images(target, np.ones(len(targets)), source, k, rng, selector)]


def _rare_tags(space: np.ndarray, source: Source) -> np.ndarray:
    """Estimate each row's rare tags, each of which counts as one over its number of examples.

    As in the Good-Turing estimate, tags that were seldom met stand for those that were never met, about which the
    model has no uncertainty to go by. The estimate is zero once no tag is rare.
    """
    n_examples = source.ticked.sum(axis=0)
    counts = source.ticked @ ((n_examples <= MOST_RARE_EXAMPLES) / np.maximum(n_examples, 1))[:, None]
    if not counts.any():
        return np.zeros(len(space))
    likeness = ridge_scores(space, Source(source.rows, counts, np.ones(counts.shape, bool)))[:, 0]
    return counts.mean() * np.maximum(1 + RARE_SLOPE * likeness, 0)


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
