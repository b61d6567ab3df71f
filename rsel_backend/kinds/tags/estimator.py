"""The labelling loop for tags, on arrays. Labels go in and out as a `Tagging`'s text, as a `Campaign`'s do."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from rsel_backend.core.certify.plan import Goal
from rsel_backend.core.checks import as_count, as_features, as_rows, check_choice, check_picks, check_size
from rsel_backend.core.finishing import Frozen, Plan
from rsel_backend.core.learn.confidence import discounted
from rsel_backend.core.learn.duplicates import NearDuplicates
from rsel_backend.core.learn.names import understanding
from rsel_backend.core.overlay import MOST_GROWTH, Embeddings, side_by_side
from rsel_backend.core.pool.geometry import nearest
from rsel_backend.core.review import Prelabels
from rsel_backend.core.rows import Rows
from rsel_backend.core.tags.base_models import Source
from rsel_backend.core.tags.deciding import (
    LEAST_NEVER_EMPTY,
    Decided,
    Rules,
    corrected,
    decide,
    distinct_sets,
    thresholds,
)
from rsel_backend.core.tags.model import Sight, log_odds
from rsel_backend.core.tags.picking import pick_rows
from rsel_backend.labels.tags import Tagging


class Guessed(NamedTuple):
    """A still picture, with an entry for each live row. A row with a label has what the others say of it."""

    rows: np.ndarray
    tags: Sequence[str]
    source: Source  # by position in `rows`, as all here is
    answered: np.ndarray
    has_any: np.ndarray  # whether there is anything to go by
    decided: Decided
    thresholds: np.ndarray
    confidence: np.ndarray
    spread: float
    duplicates: NearDuplicates


class Tagger:
    def __init__(self, features: ArrayLike, selector: str = "joint", seed: int = 0) -> None:
        check_choice(selector, "selector", ("joint", "paper", "ipm"))
        self._rows, self._selector, self._seed = Rows(as_features(features)), selector, as_count(seed, "seed")
        self.n_rounds, self._proposed = 0, False
        self._listed: Sequence[str] = ()
        self._rules = Rules()
        self._answers: dict[int, str | None] = {}
        self._taggings: dict[int, Tagging] = {}
        self._verdicts: Mapping[int, Mapping[str, bool]] = {}
        self._skipped: set[int] = set()
        self._sizes: Mapping[int, int] = {}
        self._views: tuple[np.ndarray, Embeddings] | None = None
        self._frozen: Frozen | None = None

    def __len__(self) -> int:
        return self._rows.n_ever

    @property
    def labels(self) -> dict[int, str]:
        return {row: each.text for row, each in self._taggings.items()}

    @property
    def tags(self) -> list[str]:
        """Those that were listed, and then any others that labels have."""
        return [
            *self._listed,
            *sorted({name for each in self._taggings.values() for name in each.ticked} - {*self._listed}),
        ]

    @cached_property
    def space(self) -> np.ndarray:
        """The first view of the live rows."""
        return side_by_side([self._rows.features])

    def list_tags(self, tags: Sequence[str], rules: Rules | None = None) -> None:
        check_size(len(self._rows), "the pool", len(tags))
        self._listed, self._rules = list(tags), rules or Rules()
        self._changed()

    def label(self, rows: Iterable[int], labels: Iterable[str]) -> None:
        self.tag(dict(zip(self._rows.checked(rows).tolist(), map(Tagging.of, labels), strict=True)))

    def tag(self, taggings: Mapping[int, Tagging]) -> None:
        check_size(len(self._rows), "the pool", len({*self.tags}.union(*(each.ticked for each in taggings.values()))))
        self._taggings |= taggings
        self._answers |= {row: each.text for row, each in taggings.items()}
        if taggings:
            self.n_rounds, self._proposed = self.n_rounds + self._proposed, False
            self._changed()

    def hear(self, verdicts: Mapping[int, Mapping[str, bool]]) -> None:
        """Whether single tags apply to rows that have no label. It replaces the earlier ones."""
        self._verdicts = verdicts
        self._changed()

    def unlabel(self, rows: Iterable[int]) -> None:
        self._forget(self._rows.checked(rows))

    def skip(self, rows: Iterable[int]) -> None:
        self._skipped.update(self._rows.checked(rows).tolist())

    def weigh_groups(self, sizes: Mapping[int, int]) -> None:
        self._sizes = sizes

    def add(self, features: ArrayLike) -> np.ndarray:
        added = as_features(features, dimensions=self._rows.dimensions)
        check_size(len(self._rows) + len(added), "the pool", len(self.tags))
        self._changed("space")
        return self._rows.add(added)

    def drop(self, rows: Iterable[int]) -> None:
        self._rows.drop(dropped := as_rows(rows, len(self)))
        self._forget(dropped)
        self._verdicts, self._views = {}, None
        self._changed("space")

    def see(self, views: tuple[np.ndarray, Embeddings] | None) -> None:
        """Better views, with the rows that they are of, which rise."""
        self._views = views
        self._changed()

    def propose(self, k: int, *, queued: Iterable[int] = ()) -> np.ndarray:
        numbers, waiting = self._rows.numbers, self._rows.checked(queued, "queued")
        free = ~np.isin(numbers, [*self._answers, *self._skipped, *waiting])
        check_picks(k := min(as_count(k, "k"), int(free.sum())))
        if not k:
            return np.empty(0, np.intp)
        self._proposed |= not len(waiting)
        among, space = np.arange(len(numbers)), None
        if self._views and len(numbers) <= MOST_GROWTH * self._views[1].n_pool:
            viewed = self._rows.positions(self._views[0])
            among, space = (viewed, self._views[1].features) if free[viewed].sum() >= k else (among, None)
        found, rows = self.guessed, numbers[among]
        checks = found.duplicates.picks(np.flatnonzero(free), 0 if len(waiting) else k)
        free[checks], waiting = False, np.append(waiting, numbers[checks])
        picks = pick_rows(
            self.space if space is None else space,
            found.decided.chances[among] if found.has_any[among].all() else None,
            _within(found.source, among),
            np.array([self._sizes.get(row, 1) for row in rows.tolist()]),
            np.flatnonzero(free[among]),
            np.flatnonzero(np.isin(rows, waiting)),
            k - len(checks),
            np.random.default_rng([self._seed, len(self._answers), 1]),
            self.n_rounds if self._selector == "ipm" else None,
        )
        return np.append(rows[picks], numbers[checks])

    def assign(self, picks: Iterable[int]) -> np.ndarray:
        """For each row, the pick or labelled row that is nearest."""
        return self._rows.assignment(self.space, [*picks, *self._answers])

    def prelabel(self) -> Prelabels:
        n, found = len(self), self.guessed
        result = Prelabels(np.full(n, None, object), np.zeros(n), np.ones(n), np.arange(n), np.zeros(n, bool))
        if found.has_any.any():
            sets, codes = distinct_sets(found.decided.given, found.tags)
            texts, rows = np.array([Tagging(each).text for each in sets], object), found.rows[found.has_any]
            result.labels[rows], result.confidence[rows] = texts[codes[found.has_any]], found.confidence[found.has_any]
        if self._answers:
            result.novelty[found.rows] = novelty(self.space, found.answered)
            result.labels[list(self._answers)], result.confidence[list(self._answers)] = list(self._answers.values()), 1
        return result

    def finish(self, accuracy: float = 0.95, confidence: float = 0.95) -> Plan:
        return Plan(self, Goal.of(accuracy, confidence))

    @cached_property
    def guessed(self) -> Guessed:
        tags, rows = self.tags, self._rows.numbers
        source, answered = self._source(tags), self._rows.positions(sorted(self._taggings))
        odds, has_any = self._log_odds(tags, source)
        codes = np.unique(np.array([self._answers[row] for row in sorted(self._taggings)], object), return_inverse=True)
        duplicates = NearDuplicates.find(self._rows.features, answered, codes[1])
        withheld = np.zeros(len(rows), bool)
        for held, judged in duplicates.folds(self._removable(source, answered)):
            odds[judged] = self._log_odds(tags, source.part(~np.isin(source.rows, answered[held])))[0][judged]
            withheld[judged] = True
        chances, unanswered = expit(odds), ~np.isin(np.arange(len(rows)), answered)
        heard = source.part(unanswered[source.rows])
        chances[heard.rows] = np.where(heard.known, heard.ticked, chances[heard.rows])
        cuts = thresholds(chances[has_any]) if tags else np.empty(0)
        own = source.part(~unanswered[source.rows])
        never_empty = len(own.rows) >= LEAST_NEVER_EMPTY and bool(own.ticked.any(axis=1).all())
        decided = decide(chances, cuts, tags, self._rules, never_empty)
        right = ((decided.given[own.rows] == own.ticked) | ~own.known).all(axis=1)
        whole = (own.known | ~decided.asked[own.rows]).all(axis=1) | ~right
        cases, right = own.rows[whole], right[whole]
        usual = corrected(decided.sure, decided.sure[cases], right)
        confidence, spread = duplicates.corrected(usual, withheld, cases, usual.chances[cases], right)
        if not len(source.rows) and self._views and (names := self._views[1].names):
            confidence = discounted(confidence, 0.5 ** len(tags), 1 - understanding(names.logits, exclusive=False))
        return Guessed(rows, tags, source, answered, has_any, decided, cuts, confidence, spread, duplicates)

    def _removable(self, source: Source, answered: np.ndarray) -> np.ndarray:
        """The labels that can be held out: no tag's only example, and none that tuned features would remember."""
        alone = (source.ticked & (source.ticked.sum(axis=0) == 1)).any(axis=1)
        trained = self._rows.positions(self._views[0][self._views[1].trained]) if self._views else answered[:0]
        return ~np.isin(answered, np.append(source.rows[alone], trained)) & (len(answered) > 1)

    def _source(self, tags: Sequence[str]) -> Source:
        rows, places = sorted({*self._taggings, *self._verdicts}), {name: place for place, name in enumerate(tags)}
        ticked, known = np.zeros((2, len(rows), len(tags)), bool)
        for number, row in enumerate(rows):
            if (tagging := self._taggings.get(row)) is not None:
                known[number] = True
                known[number, [places[name] for name in tagging.unknown if name in places]] = False
                ticked[number, [places[name] for name in tagging.ticked]] = True
            else:
                for name in self._verdicts[row].keys() & places.keys():
                    known[number, places[name]], ticked[number, places[name]] = True, self._verdicts[row][name]
        return Source(self._rows.positions(rows), ticked, known)

    def _log_odds(self, tags: Sequence[str], source: Source) -> tuple[np.ndarray, np.ndarray]:
        """With whether each row has anything to go by."""
        n_rows = len(self._rows)
        odds, has_any = np.zeros((n_rows, len(tags)), np.float32), np.full(n_rows, bool(len(source.rows) and tags))
        viewed = self._rows.positions(self._views[0]) if self._views and tags else np.empty(0, np.intp)
        if has_any.any() and len(viewed) < n_rows:
            odds = log_odds(Sight([self.space]), source)
        if self._views and len(viewed):
            sight, own = sight_of(self._views[1], tags), _within(source, viewed)
            if len(own.rows) or sight.names is not None:
                odds[viewed], has_any[viewed] = log_odds(sight, own), True
        return odds, has_any

    def _forget(self, rows: np.ndarray) -> None:
        for row in rows.tolist():
            self._skipped.discard(row)
            self._answers.pop(row, None)
            self._taggings.pop(row, None)
        self._changed()

    def _changed(self, *more: str) -> None:
        for name in ("guessed", *more):
            self.__dict__.pop(name, None)


def novelty(space: np.ndarray, answered: np.ndarray) -> np.ndarray:
    """From 0 to 1: how unlike each row is to the nearest that has a label."""
    return np.clip(nearest(space, space[answered], 1)[1][:, 0] ** 2 / 2, 0, 1) if len(answered) else np.ones(len(space))


def sight_of(views: Embeddings, tags: Sequence[str]) -> Sight:
    wholes, names = np.split(views.features, np.cumsum(views.widths)[:-1], axis=1), None
    if views.names and (named := [name for name in views.names.classes if name in tags]):
        names = np.full((len(views.features), len(tags)), np.nan, np.float32)
        theirs, ours = ({name: place for place, name in enumerate(each)} for each in (views.names.classes, tags))
        names[:, [ours[name] for name in named]] = views.names.logits[:, [theirs[name] for name in named]]
    if views.trained.any():
        return Sight(wholes[:-1], names, views.regions, wholes[-1], views.trained)
    return Sight(wholes, names, views.regions)


def _within(source: Source, positions: np.ndarray) -> Source:
    """By place in `positions`, which rise."""
    kept = source.part(np.isin(source.rows, positions))
    return kept._replace(rows=np.searchsorted(positions, kept.rows))
