"""Turn each tag's probability into a set of tags, with the probability that the whole set is right."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

LEAST_THRESHOLD = 0.25
# With this many labels and no empty one, every image is taken to have a tag.
LEAST_NEVER_EMPTY = 3
# Tags do not err independently, so their probabilities' product is Platt-scaled. This is the prior (bias, slope).
USUAL_CORRECTION, CORRECTION_DEVIATIONS = np.array([0.0, 1.0]), np.array([0.5, 0.2])


class Rules(NamedTuple):
    """The limits that a label config puts on an answer."""

    limits: Sequence[tuple[Sequence[str], int, int]] = ()  # groups of tags, with the least and the most ticks
    hidden: Callable[[frozenset[str]], frozenset[str]] | None = None  # the tags that are hidden, given the ticks


class Decided(NamedTuple):
    """Every array but `sure` is (rows, tags)."""

    chances: np.ndarray
    given: np.ndarray
    asked: np.ndarray
    sure: np.ndarray  # the probability that all of a row's tags are right, if they err independently


def thresholds(chances: np.ndarray) -> np.ndarray:
    """Choose each tag's threshold. With calibrated probabilities, F1 is highest at a threshold of half that F1.

    Each is averaged with the threshold for all tags together. They rise to one half as the model improves.
    """
    found, totals = np.full(chances.shape[1], 0.35), chances.sum(axis=0)
    for _ in range(3):
        given = chances > found
        hits, sizes = (chances * given).sum(axis=0), given.sum(axis=0) + totals + 1e-9
        found = np.maximum((hits / sizes + hits.sum() / sizes.sum()) / 2, LEAST_THRESHOLD)
    return found


def decide(chances: np.ndarray, cuts: np.ndarray, tags: Sequence[str], rules: Rules, never_empty: bool) -> Decided:
    chances, given, asked = chances.copy(), chances > cuts, np.ones(chances.shape, bool)
    places, rows = {name: place for place, name in enumerate(tags)}, np.arange(len(chances))
    counted = asked.copy()
    if never_empty and len(tags):
        given[rows, chances.argmax(axis=1)] |= chances.max(axis=1) > 0
    for names, least, most in rules.limits:
        own = np.array([places[name] for name in names])
        if least:  # Exactly one tag applies, so the others are wrong only if the chosen one is.
            odds = chances[:, own] / (1 - chances[:, own] + 1e-7)
            chances[:, own] = odds / (odds.sum(axis=1, keepdims=True) + 1e-30)
        ranks = (-chances[:, own]).argsort(axis=1, kind="stable").argsort(axis=1)
        given[:, own] = (given[:, own] | ((ranks < least) & (chances[:, own] > 0))) & (ranks < most)
        counted[:, own] = ranks < 1 if least else True
    if rules.hidden:
        sets, codes = distinct_sets(given, tags)
        asked = np.array([[name not in hidden for name in tags] for hidden in map(rules.hidden, sets)])[codes]
    sure = np.where(given, chances, 1 - chances).prod(axis=1, where=counted & asked)
    return Decided(chances * asked, given & asked, asked, sure)


def distinct_sets(given: np.ndarray, tags: Sequence[str]) -> tuple[list[frozenset[str]], np.ndarray]:
    """Return the distinct sets of tags, and each row's position among those."""
    packed = np.ascontiguousarray(np.packbits(given, axis=1))
    _, firsts, codes = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True)
    names = np.array(tags, object)
    return [frozenset(names[given[row]]) for row in firsts.tolist()], codes
