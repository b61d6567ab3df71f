"""Select a subset in one go, with no annotator: a video's key segments, or a smaller training set."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from rsel_backend.core.checks import as_features, check_picks
from rsel_backend.core.pool.geometry import blocks, normalise
from rsel_backend.core.pool.neighbours import Neighbours
from rsel_backend.core.select.facility import Problem, search
from rsel_backend.core.select.ipm import ipm_picks

SubsetSelector = Literal["joint", "ipm"]

MARGIN = 0.5
# Two segments show the same thing if the cosine of their centred features is above this.
SAME_CONTENT = 0.6
DENSITY_SAMPLE = 5_000
# Consecutive segments belong to one shot if their cosine, before centring, is above this.
SAME_SHOT = 0.8
# A scene has at least this many segments, since a lone one is usually a cut or a flash.
LEAST_SCENE = 2


def key_rows(features: np.ndarray, k: int, selector: SubsetSelector, seed: int = 0) -> np.ndarray:
    """Return `k` of a video's segments, in time order.

    The search would spend its picks on the long scenes, so a segment counts for less the more that are like it.
    """
    features, rng = as_features(features), np.random.default_rng(seed)
    centred = _prepared(features, "joint")
    if selector == "ipm":
        picks = _choose(normalise(features), k, selector, rng)
    else:
        sample = centred[rng.permutation(len(centred))[:DENSITY_SAMPLE]]
        alike = [
            np.maximum(centred[block] @ sample.T - SAME_CONTENT, 0).sum(axis=1)
            for block in blocks(len(centred), len(sample))
        ]
        picks = _choose(centred, k, selector, rng, 1 / (np.concatenate(alike) + 1))
    return np.sort(_one_for_each_scene(centred, _scenes(features, centred), picks.tolist()))


def _scenes(features: np.ndarray, centred: np.ndarray) -> np.ndarray:
    """Return each row's scene. A scene is a connected component of the graph of similar rows."""
    rows, steps, plain = np.arange(len(centred)), np.arange(len(centred) - 1), normalise(features)
    others, gaps = Neighbours.of(centred)
    first, place = np.nonzero(1 - gaps**2 / 2 > SAME_CONTENT)
    # A scene that fills most of the video is its centre, and centring leaves only its noise.
    steps = steps[(plain[:-1] * plain[1:]).sum(axis=1) > SAME_SHOT]
    pairs = np.append(first, steps), np.append(others[first, place], steps + 1)
    links = sparse.csr_array((np.ones(len(pairs[0]), bool), pairs), shape=(len(rows), len(rows)))
    return connected_components(links, directed=False)[1]


def _one_for_each_scene(points: np.ndarray, scenes: np.ndarray, picks: list[int]) -> np.ndarray:
    """Move the pick that is most like another of its scene to the longest scene that has none, while both exist."""
    sizes = np.bincount(scenes)
    missed = np.setdiff1d(np.flatnonzero(sizes >= LEAST_SCENE), scenes[picks])
    for scene in missed[np.argsort(-sizes[missed], kind="stable")]:
        together = (scenes[picks, None] == scenes[picks]) & ~np.eye(len(picks), dtype=bool)
        if not together.any():
            break
        rows, similarity = np.flatnonzero(scenes == scene), np.where(together, points[picks] @ points[picks].T, -2)
        picks[similarity.max(axis=1).argmax()] = int(rows[(points[rows] @ points[rows].mean(axis=0)).argmax()])
    return np.array(picks, np.intp)


def reduced_groups(
    features: np.ndarray, groups: Iterable[tuple[Sequence[int], int]], selector: SubsetSelector, seed: int = 0
) -> Iterator[np.ndarray]:
    """Yield the picks of each (rows, number to keep) group. Picks of earlier groups count towards its number."""
    points, taken = _prepared(as_features(features), selector), np.zeros(len(features), bool)
    for members, k in groups:
        rows, n_short = np.array(members, np.intp)[~taken[members]], k - int(taken[members].sum())
        picks = rows[_choose(points[rows], n_short, selector, np.random.default_rng(seed))] if n_short > 0 else rows[:0]
        taken[picks] = True
        yield picks


def _prepared(features: np.ndarray, selector: SubsetSelector) -> np.ndarray:
    """Normalise the rows, and centre them for the joint search. IPM removes their mean itself, with its first pick."""
    return normalise(features if selector == "ipm" else features - features.mean(axis=0))


def _choose(
    points: np.ndarray, k: int, selector: SubsetSelector, rng: np.random.Generator, weights: np.ndarray | None = None
) -> np.ndarray:
    if k >= len(points):
        return np.arange(len(points))
    check_picks(k)
    if selector == "ipm":
        return ipm_picks(points, k, np.empty(0, np.intp))
    return search(Problem(points, margin=MARGIN, weights=weights), k, rng)[0]
