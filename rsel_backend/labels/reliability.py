"""Estimate how each annotator errs, and from that how likely each label is to be wrong.

This is the model of Dawid and Skene, fitted by EM, with three changes. An image's prior is the classifier's held-out
prediction, where there is one. A confusion matrix is shrunk towards its annotator's error rate and the team's
confusions, so that few votes are enough. And a vote that had a pre-label in view may be a mere copy of it, which says
nothing about the image. No promise rests on these estimates.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from rsel_backend.core.intervals import TAIL
from rsel_backend.labels.answer import Answer, OneClass
from rsel_backend.labels.consensus import Consensus
from rsel_backend.labels.votes import Vote

# Each prior counts as this many votes: the usual error rate, the team's rate, and an annotator's own within a class.
USUAL_ERROR, USUAL_WEIGHT, TEAM_WEIGHT, CLASS_WEIGHT = 0.04, 10, 6, 10
# The prior that the team's mistakes about a class fall evenly counts as this many mistakes for each wrong answer.
EVEN_WEIGHT = 2
# The prior share of a person's answers that are copies of the pre-label in view, and the votes that it counts as.
USUAL_COPYING, COPYING_WEIGHT = 0.2, 5
# Where only votes check each other, a class is as likely as it is common, after this many votes are added to each.
ADDED_VOTES = 20
N_ITERATIONS = 40
# Tags and boxes can be wrong in many ways, however few their classes.
LEAST_WAYS_TO_ERR = 5
LEAST_PRIOR = 1e-4
# An interval is found by trying these multiples of a person's odds of erring. They are densest near 1.
ODDS_RATIOS = np.exp(0.05 * np.sinh(np.linspace(-6, 6, 81)))

Opinions = Mapping[int, Mapping[str, float]]
"""For each item, the probability of a few answers, by their text, from a model that has not seen the item's label."""
NO_OPINIONS: Opinions = {}


def ways_to_err(answer: Answer, n_classes: int) -> int:
    return max(n_classes, LEAST_WAYS_TO_ERR) if answer.per_class else max(n_classes - 1, 1)


class Accuracy(NamedTuple):
    """An estimated share of right answers, with its 95% interval."""

    value: float
    low: float
    high: float


class Confusion(NamedTuple):
    """Images of one class to which an annotator gave another.

    For tags and boxes, `given` is empty if the class was missed, and `true` is empty if it was added. The two are the
    same if its boxes were misplaced.
    """

    true: str
    given: str
    items: list[int]  # the rows or tasks


@dataclass(frozen=True)
class AnnotatorRecord:
    """What the votes say about one annotator."""

    name: str | None
    n_answers: int
    accuracy: Accuracy
    """The share of their answers that are right, going by the other votes and by the model."""
    confusions: list[Confusion]
    """Each has a `true` class, the class that was `given`, and the `items`. The commonest comes first."""


class _Pairs(NamedTuple):
    """An entry for each pair of a vote and a candidate, which is an answer that may be the true one for its item."""

    vote: np.ndarray
    candidate: np.ndarray
    is_right: np.ndarray  # whether the vote is right if the candidate is true
    true: np.ndarray  # the candidate's class as a number, or -1 if it is not one whole class
    given: np.ndarray  # the vote's class, in the same form


class _Fitted(NamedTuple):
    posterior: np.ndarray  # the probability that each candidate is the true answer
    p_slip: np.ndarray  # the probability that each vote is wrong
    p_slip_before: np.ndarray  # the same, going by its author's record alone


class Reliability:
    """Votes given with a label in view are judged apart from the same person's other votes."""

    def __init__(self, cases: Mapping[int, Consensus], n_classes: int, opinions: Opinions = NO_OPINIONS) -> None:
        self._votes = [(item, vote) for item, case in cases.items() for vote in case.votes]
        self._n_votes = {item: len(case.votes) for item, case in cases.items()}
        self._answers: list[Answer | None] = []  # None stands for all that neither a vote nor the model has named
        self._spans: dict[int, range] = {}  # each item's candidates, as places in `_answers`
        self._posterior = self._p_slip = self._p_slip_before = np.empty(0)
        if not self._votes:
            return
        first = self._votes[0][1].answer
        self._n_ways, self._from_text = ways_to_err(first, n_classes), cache(first.from_text)
        self._sizes = Counter(vote.answer for _, vote in self._votes)
        self._is_plain = all(type(each) is OneClass for each in self._sizes)  # Such answers agree only if equal.
        priors: list[float] = []
        for item, case in cases.items():
            if case.votes:
                answers, own = self._candidates(case, opinions.get(item, {}))
                self._spans[item] = range(len(priors), len(priors) + len(own))
                self._answers += answers
                priors += own
        self._posterior, self._p_slip, self._p_slip_before = self._fitted(np.log(priors), opinions)

    @property
    def p_slip(self) -> float:
        """The probability that one of the team's answers is wrong."""
        return float(self._p_slip.mean()) if self._votes else USUAL_ERROR

    def p_wrong(self, item: int, label: Answer) -> float:
        return max(1 - sum(p for answer, p in self.probabilities(item).items() if answer.agrees(label)), 0)

    def probabilities(self, item: int) -> dict[Answer, float]:
        """The posterior probability of each answer that a vote or the model has named for the item."""
        named = ((self._answers[at], float(self._posterior[at])) for at in self._spans[item])
        return {answer: p for answer, p in named if answer is not None}

    def annotators(self) -> list[AnnotatorRecord]:
        """A record for each annotator, in the order of their first votes. Imports are nobody's answers."""
        places = defaultdict(list)
        for at, (_, vote) in enumerate(self._votes):
            if not vote.imported:
                places[vote.annotator].append(at)
        return [
            AnnotatorRecord(name, len(own), self._accuracy(np.array(own)), self._confusions(own))
            for name, own in places.items()
        ]

    def _candidates(self, case: Consensus, opinion: Mapping[str, float]) -> tuple[list[Answer | None], list[float]]:
        """Return the answers that may be the true one, and the prior probability of each."""
        if case.by_reviewer:
            return [case.answer], [1.0]
        answers = list(dict.fromkeys([*(vote.answer for vote in case.votes), *map(self._from_text, opinion)]))
        if not self._is_plain:
            answers = [each for at, each in enumerate(answers) if not any(map(each.agrees, answers[:at]))]
        if opinion or not self._is_plain or len(case.votes) == 1:
            each_other = (1 - sum(opinion.values())) / max(self._n_ways + 1 - len(opinion), 1)
            priors = [max(opinion.get(answer.text, each_other), LEAST_PRIOR) for answer in answers]
        else:
            total = len(self._votes) + ADDED_VOTES * (self._n_ways + 1)
            priors = [(self._sizes[answer] + ADDED_VOTES) / total for answer in answers]
        return [*answers, None], [*priors, max(1 - sum(priors), 1e-9)]

    def _pairs(self) -> _Pairs:
        spans = [self._spans[item] for item, _ in self._votes]
        vote = np.repeat(np.arange(len(spans)), list(map(len, spans)))
        candidate = np.fromiter(chain.from_iterable(spans), np.intp)
        given = [each.answer for _, each in self._votes]
        if not self._is_plain:
            answers = zip(map(given.__getitem__, vote), map(self._answers.__getitem__, candidate), strict=True)
            is_right = np.array([true is not None and each.agrees(true) for each, true in answers])
            return _Pairs(vote, candidate, is_right, *np.full((2, len(vote)), -1))
        codes = _codes([None, *given, *self._answers])[1:] - 1
        true = codes[len(given) :][candidate]
        return _Pairs(vote, candidate, true == codes[vote], true, codes[vote])

    def _fitted(self, log_prior: np.ndarray, opinions: Opinions) -> _Fitted:
        votes, pairs = self._votes, self._pairs()
        source = _codes([(vote.annotator, vote.saw_prelabel, vote.imported, not vote.check_of) for _, vote in votes])
        source_of, starts = source[pairs.vote], [span.start for span in self._spans.values()]
        item_of = np.repeat(np.arange(len(starts)), list(map(len, self._spans.values())))
        # A vote adds to its author's record only if something can check it.
        is_checked = np.array([self._n_votes[item] > 1 or item in opinions for item, _ in votes])
        team_row, team_cell = pairs.true + 1, _joint(pairs.true + 1, pairs.given + 1)
        own_row, own_cell = _joint(source_of, team_row), _joint(source_of, team_cell)
        can_copy, is_kept, p_copy_wrong = np.array([_copy(vote, opinions.get(item)) for item, vote in votes]).T

        error, copying = np.full(len(votes), USUAL_ERROR), np.full(source.max() + 1, USUAL_COPYING)
        counts, n_even = np.zeros(len(source_of)), EVEN_WEIGHT * self._n_ways
        for _ in range(N_ITERATIONS):
            mistakes, p_copy = counts * ~pairs.is_right, copying[source] * can_copy
            share = (_of_others(team_cell, mistakes) + EVEN_WEIGHT) / (_of_others(team_row, mistakes) + n_even)
            usual = np.where(pairs.is_right, 1 - error[pairs.vote], error[pairs.vote] * share)
            own = (_of_others(own_cell, counts) + CLASS_WEIGHT * usual) / (_of_others(own_row, counts) + CLASS_WEIGHT)
            own *= (1 - p_copy)[pairs.vote]
            likelihood = own + (p_copy * is_kept)[pairs.vote]
            log_odds = log_prior + np.bincount(pairs.candidate, np.log(likelihood), len(log_prior))
            posterior = np.exp(log_odds - np.maximum.reduceat(log_odds, starts)[item_of])
            posterior /= np.bincount(item_of, posterior)[item_of]

            # This is the probability that the candidate is true and that the vote is its author's own judgement.
            judged = posterior[pairs.candidate] * own / likelihood * is_checked[pairs.vote]
            counts = judged * (pairs.true >= 0)
            n_wrong, n = np.bincount(pairs.vote, judged * ~pairs.is_right), np.bincount(pairs.vote, judged)
            team_error = (n_wrong.sum() + USUAL_WEIGHT * USUAL_ERROR) / (n.sum() + USUAL_WEIGHT)
            error = (_of_others(source, n_wrong) + TEAM_WEIGHT * team_error) / (_of_others(source, n) + TEAM_WEIGHT)
            n_copied, n_shown = np.bincount(source, is_checked - n), np.bincount(source, can_copy)
            copying = (n_copied + COPYING_WEIGHT * USUAL_COPYING) / (n_shown + COPYING_WEIGHT)
        p_slip = np.clip(1 - np.bincount(pairs.vote, posterior[pairs.candidate] * pairs.is_right), 0, 1)
        return _Fitted(posterior, p_slip, (1 - p_copy) * error + p_copy * p_copy_wrong)

    def _accuracy(self, places: np.ndarray) -> Accuracy:
        """The interval comes from the likelihood of other error rates, so a vote that nothing checks adds nothing."""
        found, expected = self._p_slip[places, None], self._p_slip_before[places, None].clip(1e-6, 1 - 1e-6)
        scale = 1 + expected * (ODDS_RATIOS - 1)
        log_likelihood = np.log((1 + found * (ODDS_RATIOS - 1)) / scale).sum(axis=0)
        errors = (expected * ODDS_RATIOS / scale).mean(axis=0)
        # Jeffreys's prior is uniform in the arcsine of the rate's square root.
        weights = np.exp(log_likelihood - log_likelihood.max()) * np.gradient(np.arcsin(np.sqrt(errors)))
        high, low = 1 - np.interp([TAIL, 1 - TAIL], (weights.cumsum() - weights / 2) / weights.sum(), errors)
        value = 1 - float(found.mean())
        return Accuracy(value, min(float(low), value), max(float(high), value))

    def _confusions(self, places: Sequence[int]) -> list[Confusion]:
        """Only mistakes that another vote has shown are listed, and none that the model alone suspects."""
        found = defaultdict(list)
        for item, vote in (self._votes[at] for at in places if self._p_slip[at] > 0.5):
            true, p = max(self.probabilities(item).items(), key=lambda each: each[1])
            if self._n_votes[item] > 1 and p > 0.5:
                for pair in _confused(vote, true):
                    found[pair].append(item)
        return sorted((Confusion(*pair, items) for pair, items in found.items()), key=lambda each: -len(each.items))


def _copy(vote: Vote, opinion: Mapping[str, float] | None) -> tuple[bool, bool, float]:
    """Whether the vote can be a copy of a pre-label, whether it equals that, and the probability that a copy is wrong.

    The pre-label that was in view is not recorded, so the model's likeliest answer stands in for it.
    """
    if not (opinion and vote.saw_prelabel) or vote.imported or vote.overrules:
        return False, False, 0.0
    likeliest = max(opinion, key=opinion.__getitem__)
    return True, vote.answer.text == likeliest, 1 - opinion[likeliest]


def _of_others(groups: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Sum each entry's group without the entry, or a lone mistake would be learnt as a habit that explains it."""
    return np.maximum(np.bincount(groups, counts)[groups] - counts, 0)


def _confused(vote: Vote, true: Answer) -> list[tuple[str, str]]:
    """Return pairs of a true and a given class. Tags and boxes have one for each class at fault, or for a swap."""
    if not true.per_class:
        return [(true.text, vote.answer.text)]
    faults, tallies = sorted(vote.answer.faults(true)), vote.answer.tallies(true)
    missed = [name for name in faults if name in tallies and tallies[name].n_right < tallies[name].n_true]
    added = [name for name in faults if name in tallies and tallies[name].n_right < tallies[name].n_given]
    if len(missed) == len(added) == 1:
        return [(missed[0], added[0])]
    return [(name if name in missed else "", name if name in added else "") for name in dict.fromkeys(missed + added)]


def _codes(keys: Sequence[Hashable]) -> np.ndarray:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.intp)


def _joint(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Number the distinct pairs of two arrays of codes."""
    return np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]
