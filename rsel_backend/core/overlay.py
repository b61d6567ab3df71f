"""A campaign, seen through better views of some or all of its rows.

The views' rows get a campaign of their own, which picks and pre-labels them. The others keep the first's pre-labels.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rsel_backend.core.campaign import Campaign, weigh_groups
from rsel_backend.core.learn.names import Names
from rsel_backend.core.pool.geometry import normalise
from rsel_backend.core.pool.pool import Pool
from rsel_backend.core.review import Prelabels, Review, Witness

# Once the pool has grown by more than this since the views were made, picks come from all of it again.
MOST_GROWTH = 1.25
MOST_TEACHERS = 2_000


class Embeddings(NamedTuple):
    """Of the same rows, in one order."""

    features: np.ndarray  # as `side_by_side` gives them
    names: Names | None
    trained: np.ndarray  # whether an encoder among them was tuned on the row's label
    n_pool: int  # how many rows there were to choose these from
    untuned: np.ndarray | None = None  # the features without that encoder's, if one was tuned
    widths: tuple[int, ...] = ()  # of the views in `features`
    regions: np.ndarray | None = None  # (rows, regions, d), for kinds that look at parts of an image

    def of(self, kept: np.ndarray) -> "Embeddings":
        names = self.names and self.names._replace(logits=self.names.logits[kept])
        untuned = None if self.untuned is None else self.untuned[kept]
        regions = None if self.regions is None else self.regions[kept]
        return Embeddings(self.features[kept], names, self.trained[kept], self.n_pool, untuned, self.widths, regions)


def side_by_side(views: Sequence[np.ndarray]) -> np.ndarray:
    """Each view counts alike, whatever its scale and its width."""
    return np.hstack([normalise(view - view.mean(axis=0)) for view in views])


def campaign_on(views: Embeddings, like: Campaign | None = None) -> Campaign:
    options = (
        {"selector": like._selector, "transfer": like._transfer, "seed": like._seed, "_hyper": like._hyper}
        if like
        else {}
    )
    campaign = Campaign(views.features, **options)  # type: ignore[arg-type]
    campaign._names, campaign._trained = views.names, np.flatnonzero(views.trained)
    return campaign


class Overlay:
    """It only reads `campaign`, whose answers may change between calls. If rows come or go, make another."""

    def __init__(self, campaign: Campaign, rows: np.ndarray, views: Embeddings) -> None:
        """`views` are those of `rows`, which rise."""
        self._first, self._rows, self._views = campaign, rows, views
        self._own, self._places = campaign_on(views, campaign), {row: place for place, row in enumerate(rows.tolist())}
        self._whole = len(rows) == len(campaign._rows)
        # Near-duplicates are told by one encoder, whichever views are in use.
        self._own._first_features = campaign._rows.features[campaign._rows.positions(rows)]

    def propose(self, k: int, *, queued: Iterable[int] = ()) -> np.ndarray:
        queued = list(queued)
        if len(self._first._rows) <= MOST_GROWTH * self._views.n_pool:
            picks = self._rows[self._taught().propose(k, queued=self._placed(queued))]
            if len(picks) == k or self._whole:
                return picks
        return self._first.propose(k, queued=queued)

    def assign(self, picks: np.ndarray) -> np.ndarray:
        if len(self._first) != len(self._rows):
            return self._first.assign(picks)
        return self._taught().assign(picks)

    def prelabel(self) -> Prelabels:
        return self._prelabel()[0]

    def review(self) -> Review:
        shown = self._taught() if self._whole else self._first
        own, classes = self._taught(), sorted(set(self._first.labels.values()))
        model, is_tuned = own._fit().model, self._views.untuned is not None
        witness = Witness(
            model, self._rows, sorted(set(own.labels.values())), lambda: self._untuned if is_tuned else model.pool
        )
        return Review(*self._prelabel(), shown._fit().model, self._first._rows.numbers, classes, witness)

    @cached_property
    def _untuned(self) -> Pool:
        assert self._views.untuned is not None
        return Pool.build(self._views.untuned, self._first._hyper)

    def _prelabel(self) -> tuple[Prelabels, float]:
        own, spread = self._taught()._prelabel()
        if self._whole or not self._first.labels:
            n = len(self._first)
            result = Prelabels(np.full(n, None, object), np.zeros(n), np.ones(n), np.arange(n), np.zeros(n, bool))
            if not self._whole and self._views.names:
                self._pass_on(own, result)
        else:
            result, first_spread = self._first._prelabel()
            spread = max(spread, first_spread)
        known = np.flatnonzero(own.labels.astype(bool) | np.isin(self._rows, list(self._first._answers)))
        result.labels[self._rows[known]], result.confidence[self._rows[known]] = (
            own.labels[known],
            own.confidence[known],
        )
        result.novelty[self._rows[known]], result.overruled[self._rows[known]] = (
            own.novelty[known],
            own.overruled[known],
        )
        result.representative[self._rows[known]] = self._rows[own.representative[known]]
        return result, spread

    def _pass_on(self, own: Prelabels, result: Prelabels) -> None:
        """With no label yet, the other rows learn from the names' guesses."""
        first = self._first
        pupil = Campaign(first._rows.features, _hyper=first._hyper)
        pupil._pool, pupil._pool_rows = first._current_pool(), pupil._rows.numbers
        teachers = np.random.default_rng(0).permutation(np.flatnonzero(own.labels.astype(bool)))[:MOST_TEACHERS]
        if len(teachers):
            pupil.label(first._rows.positions(self._rows[teachers]), own.labels[teachers])
            learnt, rows = pupil.prelabel(), first._rows.numbers
            result.labels[rows], result.novelty[rows] = learnt.labels, learnt.novelty
            result.confidence[rows] = learnt.confidence * own.confidence[teachers].mean()
            result.labels[list(first._answers)] = None

    def _taught(self) -> Campaign:
        first, own = self._first, self._own
        answers = {self._places[row]: answer for row, answer in first._answers.items() if row in self._places}
        skipped = set(self._placed(first._skipped))
        if (answers, skipped) != (own._answers, own._skipped):
            own._answers, own._skipped, own._fits = answers, skipped, {}
        weigh_groups(own, {self._places[row]: size for row, size in first._sizes.items() if row in self._places})
        own.n_rounds = first.n_rounds
        return own

    def _placed(self, rows: Iterable[int]) -> list[int]:
        return [self._places[row] for row in rows if row in self._places]
