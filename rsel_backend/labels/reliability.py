"""Estimate how each annotator errs, and from that how likely each label is to be wrong.

This is the model of Dawid and Skene, fitted by EM, with two changes. An image's prior is the classifier's held-out
prediction, where there is one. And a confusion matrix is shrunk towards its annotator's overall error rate, which is
shrunk towards the team's, so that few votes are enough. No promise rests on these estimates.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from rsel_backend.core.intervals import TAIL
from rsel_backend.labels.answer import Answer
from rsel_backend.labels.consensus import Consensus
from rsel_backend.labels.votes import Vote

# Each prior counts as this many votes: the usual error rate, the team's rate, and an annotator's own within a class.
USUAL_ERROR, USUAL_WEIGHT, TEAM_WEIGHT, CLASS_WEIGHT = 0.04, 10, 20, 15
N_ITERATIONS = 25
# Tags and boxes can be wrong in many ways, however few their classes.
LEAST_WAYS_TO_ERR = 5
LEAST_PRIOR = 1e-4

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
    """Images of one class to which an annotator gave another."""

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


class _Candidate(NamedTuple):
    item: int
    answer: Answer | None  # None stands for all the answers that neither a vote nor the model has named
    prior: float


class Reliability:
    """Votes given with a label in view are judged apart from the same person's other votes."""

    def __init__(self, cases: Mapping[int, Consensus], n_classes: int, opinions: Opinions = NO_OPINIONS) -> None:
        self._votes = [(item, vote) for item, case in cases.items() for vote in case.votes]
        self._n_ways = ways_to_err(self._votes[0][1].answer, n_classes) if self._votes else 1
        self._candidates: list[_Candidate] = []
        self._spans: dict[int, range] = {}
        for item, case in cases.items():
            if case.votes:
                own = self._candidates_of(item, case, opinions.get(item, {}))
                self._spans[item] = range(len(self._candidates), len(self._candidates) + len(own))
                self._candidates += own
        self._is_checked = np.array([len(cases[item].votes) > 1 or item in opinions for item, _ in self._votes], bool)
        self._posterior, self._p_slip = self._fitted()

    @property
    def p_slip(self) -> float:
        """The probability that one of the team's answers is wrong."""
        return float(self._p_slip.mean()) if self._votes else USUAL_ERROR

    def p_wrong(self, item: int, label: Answer) -> float:
        return 1 - sum(p for answer, p in self.probabilities(item).items() if answer.agrees(label))

    def probabilities(self, item: int) -> dict[Answer, float]:
        """The posterior probability of each answer that a vote or the model has named for the item."""
        named = ((self._candidates[at].answer, float(self._posterior[at])) for at in self._spans[item])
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

    def _candidates_of(self, item: int, case: Consensus, opinion: Mapping[str, float]) -> list[_Candidate]:
        if case.by_reviewer:
            return [_Candidate(item, case.answer, 1.0)]
        answers: list[Answer] = []
        for answer in [*(vote.answer for vote in case.votes), *map(case.votes[0].answer.from_text, opinion)]:
            if not any(answer.agrees(each) for each in answers):
                answers.append(answer)
        each_other = (1 - sum(opinion.values())) / max(self._n_ways + 1 - len(opinion), 1)
        priors = [max(opinion.get(answer.text, each_other), LEAST_PRIOR) for answer in answers]
        rest = _Candidate(item, None, max(1 - sum(priors), 1e-9))
        return [*(_Candidate(item, *each) for each in zip(answers, priors, strict=True)), rest]

    def _fitted(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the probability that each candidate is the true answer, and the probability that each vote is wrong.

        The arrays in between have an entry for each pair of a vote and a candidate of its item.
        """
        votes, candidates = self._votes, self._candidates
        if not votes:
            return np.empty(0), np.empty(0)
        pairs = [(at, own) for at, (item, _) in enumerate(votes) for own in self._spans[item]]
        vote_of, candidate_of = np.array(pairs).T
        answers = [(votes[at][1].answer, candidates[own].answer) for at, own in pairs]
        is_right = np.array([true is not None and given.agrees(true) for given, true in answers])
        source = _codes([(vote.annotator, vote.saw_prelabel) for _, vote in votes])
        # A confusion is counted only between whole classes, and only where something can check the vote.
        is_counted = self._is_checked[vote_of] & [true is not None and not true.per_class for _, true in answers]
        row = _codes(list(zip(source[vote_of].tolist(), (true for _, true in answers), strict=True)))
        cell = _codes(list(zip(row.tolist(), (given for given, _ in answers), strict=True)))
        item_of, log_prior = _codes([each.item for each in candidates]), np.log([each.prior for each in candidates])
        starts = [span.start for span in self._spans.values()]

        error, counts = np.full(source.max() + 1, USUAL_ERROR), np.zeros(len(pairs))
        for _ in range(N_ITERATIONS):
            usual = np.where(is_right, 1 - error[source[vote_of]], error[source[vote_of]] / self._n_ways)
            # Each vote's own count is taken out, or a lone mistake would be learnt as a habit that explains it.
            in_cell, in_row = (np.maximum(np.bincount(each, counts)[each] - counts, 0) for each in (cell, row))
            likelihood = (in_cell + CLASS_WEIGHT * usual) / (in_row + CLASS_WEIGHT)
            log_odds = log_prior + np.bincount(candidate_of, np.log(likelihood), len(candidates))
            posterior = np.exp(log_odds - np.maximum.reduceat(log_odds, starts)[item_of])
            posterior /= np.bincount(item_of, posterior)[item_of]
            counts = posterior[candidate_of] * is_counted
            p_slip = np.clip(1 - np.bincount(vote_of, posterior[candidate_of] * is_right), 0, 1)
            n_wrong, n = np.bincount(source, p_slip * self._is_checked), np.bincount(source, self._is_checked)
            team_error = (n_wrong.sum() + USUAL_WEIGHT * USUAL_ERROR) / (n.sum() + USUAL_WEIGHT)
            error = (n_wrong + TEAM_WEIGHT * team_error) / (n + TEAM_WEIGHT)
        return posterior, p_slip

    def _accuracy(self, places: np.ndarray) -> Accuracy:
        """A vote counts towards the interval by how much is known of it, so one that nothing checks adds nothing."""
        p_slip = self._p_slip[places[self._is_checked[places]]]
        error = (p_slip.sum() + 0.5) / (len(p_slip) + 1)
        n = max(len(p_slip) - (p_slip * (1 - p_slip)).sum() / (error * (1 - error)), 0)
        value = 1 - float(self._p_slip[places].mean())
        low, high = betaincinv(value * n + 0.5, (1 - value) * n + 0.5, [TAIL, 1 - TAIL])
        return Accuracy(value, min(float(low), value), max(float(high), value))

    def _confusions(self, places: Sequence[int]) -> list[Confusion]:
        """Only mistakes that another vote has shown are listed, and none that the model alone suspects."""
        found = defaultdict(list)
        n_votes = Counter(item for item, _ in self._votes)
        for item, vote in (self._votes[at] for at in places if self._p_slip[at] > 0.5):
            true, p = max(self.probabilities(item).items(), key=lambda each: each[1])
            if n_votes[item] > 1 and p > 0.5:
                found[_confused(vote, true)].append(item)
        return sorted((Confusion(*pair, items) for pair, items in found.items()), key=lambda each: -len(each.items))


def _confused(vote: Vote, true: Answer) -> tuple[str, str]:
    """For tags and boxes, the classes at fault as they are in the true answer, and as they are in the given one."""
    if not true.per_class:
        return true.text, vote.answer.text
    faults = set(vote.answer.faults(true))
    return ", ".join(sorted(faults & true.classes)), ", ".join(sorted(faults & vote.answer.classes))


def _codes(keys: Sequence[Hashable]) -> np.ndarray:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.intp)
