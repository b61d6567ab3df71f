"""The estimator for tags: a probability for each image and tag, and from those a set of tags."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from rsel_backend.core.embeddings import EmbeddedRows, Embeddings
from rsel_backend.core.estimator import Dataset, Fit, Prelabels, SpaceCache, Suspect
from rsel_backend.core.intervals import ClassScore, share
from rsel_backend.core.learn.confidence import discounted, recalibrated
from rsel_backend.core.learn.duplicates import NearDuplicates
from rsel_backend.core.learn.names import understanding
from rsel_backend.core.select.selectors import Selector
from rsel_backend.core.tags.base_models import Source
from rsel_backend.core.tags.deciding import (
    CORRECTION_DEVIATIONS,
    LEAST_NEVER_EMPTY,
    USUAL_CORRECTION,
    Decided,
    Rules,
    decide,
    distinct_sets,
    thresholds,
)
from rsel_backend.core.tags.model import TagInputs, log_odds
from rsel_backend.kinds.tags.claims import claim_of, read_claim
from rsel_backend.kinds.tags.picking import TaggedRows, pick_rows
from rsel_backend.labels.tags import TagSet

# Sheets get this many rows for each claim, and only those with at least this probability of an error.
MOST_UNCERTAIN, LEAST_ERROR = 240, 0.02
# People miss a tag far more often than they make one up, so it takes more evidence to doubt one that is ticked.
MISSING_CHANCE, EXTRA_CHANCE, LEAST_EXAMPLES = 0.8, 0.01, 10


def as_asked(answer: TagSet, tags: Collection[str], rules: Rules) -> TagSet:
    """What an answer says about the listed tags. Those of a hidden control were not asked about, and so are unknown."""
    hidden = rules.hidden(answer.ticked) if rules.hidden else frozenset()
    return TagSet(answer.ticked.intersection(tags), (answer.unknown | hidden).intersection(tags))


class TagEstimator:
    def __init__(self, rules: Rules = Rules()) -> None:  # noqa: B008
        self.rules, self._spaces = rules, SpaceCache()

    def fit(self, data: Dataset[TagSet], selector: Selector) -> "TagFit":
        return TagFit(data, self.rules, self._spaces.of(data.features))


class TagScores(NamedTuple):
    """Each array has an entry for each live row. A labelled row has what the other labels say of it."""

    has_any: np.ndarray  # whether there is a label or a name to go by
    decided: Decided
    thresholds: np.ndarray  # for each tag
    confidence: np.ndarray
    spread: float


class TagFit(Fit[TagSet]):
    def __init__(self, data: Dataset[TagSet], rules: Rules, space: np.ndarray) -> None:
        super().__init__(data)
        self.tags, self._rules, self.space = data.context.classes, rules, space
        self._embedded: EmbeddedRows | None = data.context.job_result
        listed = set(self.tags)
        taught = sorted(data.labels.keys() - data.context.withheld)
        self._labels = {row: as_asked(data.labels[row], listed, rules) for row in taught}
        self._answered = data.positions(list(self._labels))

    @cached_property
    def source(self) -> Source:
        """What the labels, and the verdicts on single tags, say about each tag."""
        claims, columns = self.data.context.claims, {name: column for column, name in enumerate(self.tags)}
        rows = sorted({*self._labels, *claims})
        ticked, known = np.zeros((2, len(rows), len(self.tags)), bool)
        for place, row in enumerate(rows):
            if (label := self._labels.get(row)) is not None:
                known[place] = True
                known[place, [columns[name] for name in label.unknown]] = False
                ticked[place, [columns[name] for name in label.ticked]] = True
                continue
            for name, applies in map(read_claim, claims[row]):
                if name in columns:
                    known[place, columns[name]], ticked[place, columns[name]] = True, applies
        return Source(self.data.positions(rows), ticked, known)

    @cached_property
    def scores(self) -> TagScores:
        source, labelled, tags = self.source, self._labelled, self.tags
        odds, has_any = self._log_odds(source)
        withheld = np.zeros(len(has_any), bool)
        for held, judged in self._duplicates.folds(self._removable()):
            odds[judged] = self._log_odds(source.part(~np.isin(source.rows, self._answered[held])))[0][judged]
            withheld[judged] = True
        chances, verdicts = expit(odds), source.part(~np.isin(source.rows, self._answered))
        chances[verdicts.rows] = np.where(verdicts.known, verdicts.ticked, chances[verdicts.rows])
        cuts = thresholds(chances[has_any]) if tags else np.empty(0)
        never_empty = len(labelled.rows) >= LEAST_NEVER_EMPTY and bool(labelled.ticked.any(axis=1).all())
        decided = decide(chances, cuts, tags, self._rules, never_empty)
        right = ((decided.given[labelled.rows] == labelled.ticked) | ~labelled.known).all(axis=1)
        # A label with unknown tags can show that a pre-label is wrong, but not that it is right.
        is_telling = (labelled.known | ~decided.asked[labelled.rows]).all(axis=1) | ~right
        cases, right = labelled.rows[is_telling], right[is_telling]
        usual = recalibrated(decided.sure, decided.sure[cases], right, USUAL_CORRECTION, CORRECTION_DEVIATIONS)
        confidence, spread = self._duplicates.corrected(usual, withheld, cases, usual.probabilities[cases], right)
        if not len(source.rows) and self._embedded and (names := self._embedded.embeddings.names):
            confidence = discounted(confidence, 0.5 ** len(tags), 1 - understanding(names.logits, exclusive=False))
        return TagScores(has_any, decided, cuts, confidence, spread)

    @cached_property
    def prelabels(self) -> Prelabels:
        result, (has_any, decided, _, confidence, _) = Prelabels.blank(self.data.n_rows), self.scores
        if has_any.any():
            sets, codes = distinct_sets(decided.given, self.tags)
            answers, rows = np.fromiter(map(TagSet, sets), object), self.data.rows[has_any]
            result.labels[rows], result.confidence[rows] = answers[codes[has_any]], confidence[has_any]
        result.novelty[self.data.rows] = self.distance_to_labels()
        for row, label in self.data.labels.items():
            result.labels[row], result.confidence[row] = TagSet(label.ticked), 1
        return result

    @property
    def spread(self) -> float:
        return self.scores.spread

    @property
    def doubts(self) -> Mapping[int, float]:
        return dict(zip(self.data.rows.tolist(), (1 - self.prelabels.confidence[self.data.rows]).tolist(), strict=True))

    def pick(self, selector: Selector, targets: np.ndarray, queued: np.ndarray, k: int) -> np.ndarray:
        data, scores = self.data, self.scores
        among, space, regions, named = np.arange(len(data.rows)), self.space, None, set[str]()
        if (embedded := self._embedded) and embedded.can_serve(len(data.rows), targets, k):
            among, space = data.positions(embedded.rows), embedded.embeddings.features
            regions, names = embedded.embeddings.regions, embedded.embeddings.names
            named = set(names.classes if names else ())
        checks = data.rows[self._duplicates.picks(data.positions(targets), 0 if len(queued) else k)]
        rows = data.rows[among]
        tagged = TaggedRows(
            space,
            regions,
            scores.decided.chances[among] if scores.has_any[among].all() else None,
            np.array([tag in named for tag in self.tags], bool),
            np.array([data.context.group_sizes.get(row, 1) for row in rows.tolist()]),
        )
        picks = pick_rows(
            tagged,
            _within(self.source, among),
            np.flatnonzero(np.isin(rows, np.setdiff1d(targets, checks))),
            np.flatnonzero(np.isin(rows, np.append(queued, checks))),
            k - len(checks),
            data.picking_rng(),
            selector,
        )
        return np.append(rows[picks], checks)

    @cached_property
    def suspects(self) -> list[Suspect]:
        """There is at most one for each row, about its most doubtful tag."""
        (positions, ticked, known), decided = self._labelled, self.scores.decided
        chances = decided.chances[positions]
        missing = known & ~ticked & (chances > MISSING_CHANCE)
        extra = ticked & (chances < EXTRA_CHANCE) & (ticked.sum(axis=0) >= LEAST_EXAMPLES) & decided.asked[positions]
        scores = missing * chances + extra * MISSING_CHANCE * (1 - chances)
        best, suspects = scores.max(axis=1, initial=0), []
        for place in np.argsort(-best, kind="stable")[: np.count_nonzero(best)]:
            column = scores[place].argmax()
            tag, applies, row = self.tags[column], bool(missing[place, column]), int(self.data.rows[positions[place]])
            suspects.append(Suspect(row, claim_of(tag, applies), float(best[place]), claim_of(tag, not applies)))
        return suspects

    @property
    def class_scores(self) -> dict[str, ClassScore]:
        """They are measured on the labelled images, each of which is tagged without its own label."""
        positions, ticked, known = self._labelled
        given = self.scores.decided.given[positions] & known
        counts = (each.sum(axis=0).tolist() for each in (given & ticked, given, ticked))
        return {
            tag: ClassScore(share(n_right, n_given), share(n_right, n_true), cut)
            for tag, cut, n_right, n_given, n_true in zip(
                self.tags, self.scores.thresholds.tolist(), *counts, strict=True
            )
        }

    @property
    def uncertain_claims(self) -> dict[str, list[tuple[int, float]]]:
        """Every tag that a label leaves unknown is among them, however sure the model is."""
        errors, unknown = self._errors, np.zeros(self._errors.shape, bool)
        for row, label in self.data.labels.items():
            unknown[self.data.positions(row)] = [tag in label.unknown for tag in self.tags] if label.unknown else False
        by_claim, wanted = {}, (self._waiting[:, None] & (errors >= LEAST_ERROR)) | unknown
        for column, tag in enumerate(self.tags):
            ranked = np.flatnonzero(wanted[:, column])
            ranked = ranked[np.argsort(-errors[ranked, column], kind="stable")]
            for applies in (True, False):
                own = ranked[self.scores.decided.given[ranked, column] == applies]
                own = own[unknown[own, column] | (np.arange(len(own)) < MOST_UNCERTAIN)]
                pairs = zip(self.data.rows[own].tolist(), errors[own, column].tolist(), strict=True)
                by_claim[claim_of(tag, applies)] = list(pairs)
        return by_claim

    @property
    def worst_share(self) -> float:
        n_wrong = (1 - self.scores.confidence[self._waiting]).sum()
        return float(np.clip(self._errors[self._waiting].sum(axis=0).max() / max(n_wrong, 1e-9), 1e-3, 1))

    @cached_property
    def _errors(self) -> np.ndarray:
        """(live rows, tags): the probability that the pre-label is wrong about each tag."""
        return np.abs(self.scores.decided.given - self.scores.decided.chances) * self.scores.has_any[:, None]

    @cached_property
    def _waiting(self) -> np.ndarray:
        """Whether each live row has a pre-label and no label."""
        return self.scores.has_any & ~np.isin(self.data.rows, list(self._labels))

    @cached_property
    def _labelled(self) -> Source:
        """The source without the verdicts on single tags."""
        return self.source.part(np.isin(self.source.rows, self._answered))

    @cached_property
    def _duplicates(self) -> NearDuplicates:
        texts = np.array([label.text for label in self._labels.values()], object)
        return NearDuplicates.find(self.data.features, self._answered, np.unique(texts, return_inverse=True)[1])

    def _removable(self) -> np.ndarray:
        """Which labels can be held out: not a tag's only example, and none that fine-tuned features would remember."""
        source, embedded, answered = self.source, self._embedded, self._answered
        alone = (source.ticked & (source.ticked.sum(axis=0) == 1)).any(axis=1)
        trained = self.data.positions(embedded.rows[embedded.embeddings.trained]) if embedded else answered[:0]
        return ~np.isin(answered, np.append(source.rows[alone], trained)) & (len(answered) > 1)

    def _log_odds(self, source: Source) -> tuple[np.ndarray, np.ndarray]:
        """The log odds for each live row and tag, and whether each row has anything to go by."""
        n_rows, tags, embedded = len(self.data.rows), self.tags, self._embedded
        odds, has_any = np.zeros((n_rows, len(tags)), np.float32), np.full(n_rows, bool(len(source.rows) and tags))
        covered = self.data.positions(embedded.rows) if embedded and tags else np.empty(0, np.intp)
        if has_any.any() and len(covered) < n_rows:
            odds = log_odds(TagInputs([self.space]), source)
        if embedded and len(covered):
            inputs, own = _inputs(embedded.embeddings, tags), _within(source, covered)
            if len(own.rows) or inputs.names is not None:
                odds[covered], has_any[covered] = log_odds(inputs, own), True
        return odds, has_any


def _inputs(embeddings: Embeddings, tags: Sequence[str]) -> TagInputs:
    wholes, names = np.split(embeddings.features, np.cumsum(embeddings.widths)[:-1], axis=1), None
    if embeddings.names and (named := [name for name in embeddings.names.classes if name in tags]):
        names = np.full((len(embeddings.features), len(tags)), np.nan, np.float32)
        theirs, ours = ({name: place for place, name in enumerate(each)} for each in (embeddings.names.classes, tags))
        names[:, [ours[name] for name in named]] = embeddings.names.logits[:, [theirs[name] for name in named]]
    if embeddings.trained.any():
        return TagInputs(wholes[:-1], names, embeddings.regions, wholes[-1], embeddings.trained)
    return TagInputs(wholes, names, embeddings.regions)


def _within(source: Source, positions: np.ndarray) -> Source:
    """The part of the source that is among `positions`, which rise, and numbered by its place there."""
    kept = source.part(np.isin(source.rows, positions))
    return kept._replace(rows=np.searchsorted(positions, kept.rows))
