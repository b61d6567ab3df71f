"""How many frozen pre-labels a sample's verdicts prove, whatever a label is."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from numbers import Real
from typing import NamedTuple

import numpy as np

from rsel_backend.core.certify.bound import least_sample, most_wrong
from rsel_backend.core.checks import MAX_PICKS, as_count, check_picks
from rsel_backend.errors import InputError

USUAL_RISK = 0.05


def check_share(value: float, name: str) -> None:
    if not isinstance(value, Real) or not 0 < value < 1:
        raise InputError(f"{name} must be a share above 0 and below 1, such as 0.95, not {value!r}")


@dataclass(frozen=True)
class Promise:
    """With probability at least `level`, at least `precision` of the accepted labels are right.

    Users call the level `confidence`. In the code, that word is for the probability that a pre-label is right.
    """

    precision: float
    level: float

    def __post_init__(self) -> None:
        check_share(self.precision, "precision")
        check_share(self.level, "confidence")

    @property
    def risk(self) -> float:
        return 1 - self.level

    def allowed(self, n_labels: int) -> int:
        """How many of that many labels may be wrong."""
        return int(round((1 - self.precision) * n_labels, 9))

    def sharing(self, n_ways: float) -> "Promise":
        """One of that many promises that share this one's risk equally."""
        return Promise(self.precision, 1 - self.risk / n_ways)


class Verdict(IntEnum):
    """What an audit knows of one frozen pre-label."""

    UNSAMPLED = 0
    RIGHT = 1
    WRONG = 2
    PENDING = 3  # it has no answer, but can still get one
    LOST = 4  # it will never get an answer that counts


class ClassEvidence(NamedTuple):
    """What the audit saw of one pre-labelled class. The promise covers all classes together, not each."""

    label: str
    n_accepted: int
    n_audited: int  # answered within the accepted range of confidence; all of them if there is no range
    n_wrong: int


Faults = Mapping[int, Collection[str]]
"""For labels that have aspects, such as tags, the aspects that each wrong label is wrong about."""
NO_FAULTS: Faults = {}


def by_aspect(verdicts: np.ndarray, faults: Faults, aspects: Collection[str]) -> list[np.ndarray]:
    """Return the verdicts for each aspect alone. Aspects with the same faults share one array."""
    places: dict[str, list[int]] = {aspect: [] for aspect in aspects}
    for place in np.flatnonzero(verdicts == Verdict.WRONG).tolist():
        for aspect in places.keys() & faults.get(place, aspects):
            places[aspect].append(place)
    found = []
    for own in sorted(set(map(tuple, places.values()))):
        found.append(np.where(verdicts == Verdict.WRONG, Verdict.RIGHT, verdicts))
        found[-1][list(own)] = Verdict.WRONG
    return found


class Proof(NamedTuple):
    positions: np.ndarray  # of the pre-labels that may be accepted
    n_audited: int
    n_wrong: int
    n_unanswered: int
    classes: list[ClassEvidence]
    advice: str  # what would prove more; never empty when `positions` is


class Sample(NamedTuple):
    """What an audit knows, with an entry for each frozen pre-label in their order."""

    verdicts: np.ndarray
    free: np.ndarray  # whether it could still be accepted
    classes: Sequence[Collection[str]]
    drawn: np.ndarray  # the places that were sampled, in the order of the draw
    faults: Faults = NO_FAULTS  # by place
    aspects: Collection[str] = ()  # If there are any, the promise is proven for each, and not for whole labels.

    def proof(self, accepted: np.ndarray, in_range: np.ndarray, advice: str) -> Proof:
        """Count the evidence for the `accepted` pre-labels. Only answers `in_range` count towards each class.

        With aspects, a class is audited where it was given or should have been, and wrong where only one is true.
        """
        wrong, classes, faults = self.verdicts == Verdict.WRONG, self.classes, self.faults
        answered = wrong | (self.verdicts == Verdict.RIGHT)
        given = Counter(name for at in np.flatnonzero(accepted) for name in classes[at])
        audited, mistaken = Counter[str](), Counter[str]()
        for at in np.flatnonzero(in_range & answered).tolist():
            audited.update({*classes[at], *faults.get(at, ())})
            mistaken.update(faults.get(at, classes[at]) if wrong[at] else ())
        names = sorted(set(audited).union(*classes))
        evidence = [ClassEvidence(name, given[name], audited[name], mistaken[name]) for name in names]
        n_wrong, n_unanswered = int(wrong.sum()), len(self.drawn) - int(answered.sum())
        return Proof(np.flatnonzero(accepted), len(self.drawn), n_wrong, n_unanswered, evidence, advice)


def draw(confidence: np.ndarray, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the order to freeze pre-labels in, most confident first, and a uniform sample of places in it."""
    n = min(as_count(n, "n", least=1), len(confidence))
    if not n:
        raise InputError("there is nothing to audit: everything is labelled, or in a class that was left out")
    check_picks(n)
    return np.argsort(-confidence, kind="stable"), rng.choice(len(confidence), n, replace=False)


def prove(sample: Sample, promise: Promise, to_answer: str) -> Proof:
    """Find the longest run of the most confident pre-labels for which a uniform sample proves the promise.

    `to_answer` says how to get the pending answers, and is the advice where those would help.
    """
    verdicts, free, _, _, faults, aspects = sample
    sampled, wrong, lost = verdicts != Verdict.UNSAMPLED, verdicts == Verdict.WRONG, verdicts == Verdict.LOST
    unanswered, free = lost | (verdicts == Verdict.PENDING), free & ~sampled
    n_audited, n_wrong = int(sampled.sum()), int(wrong.sum())
    bounds = np.array([*most_wrong(len(verdicts), n_audited, promise.precision, promise.risk), np.inf])
    wrongs = [each == Verdict.WRONG for each in by_aspect(verdicts, faults, aspects)] or [wrong]

    def reach(suspect: np.ndarray, free: np.ndarray = free) -> int:
        """The longest run that is proven, if the sampled pre-labels in `suspect` may be wrong."""
        proven = free.copy()
        for own in wrongs:
            left = bounds[np.minimum(np.cumsum(suspect & (own | ~wrong)), len(bounds) - 1)] - np.cumsum(own)
            proven &= left <= (1 - promise.precision) * np.cumsum(free)
        return int(np.flatnonzero(proven).max(initial=-1)) + 1

    # An unanswered one counts as wrong, so neither skipping the hard ones nor asking early can help.
    end = reach(wrong | unanswered)
    if not free.any():
        advice = "All that was frozen is labelled or in the sample, so none is left to accept."
    elif reach(wrong | lost) > end:
        advice = to_answer
    elif end:
        advice = ""
    elif reach(wrong):
        advice = (
            f"{lost.sum():,} of the sample can no longer be answered, having been deleted or changed, and that counts "
            "as wrong. Start a new audit."
        )
    elif reach(wrong, ~sampled):
        advice = (
            f"Only {free.sum():,} of what was frozen can still be accepted, too few for this audit to prove. "
            "Start a new audit, or ask for a lower precision."
        )
    elif not n_wrong or not reach(np.zeros_like(wrong), ~sampled):
        least = least_sample(int(free.sum()), promise.precision, promise.risk, MAX_PICKS)
        advice = f"An audit of {n_audited:,} is too small. " + (
            f"The next would take about {least:,} with no error at all. Audit more than that, or ask"
            if least
            else f"No audit of the {free.sum():,} that are left can prove this much. Label them, or ask"
        )
        advice += " for a lower precision."
    elif aspects:
        n_faults = Counter(name for at in np.flatnonzero(wrong).tolist() for name in sorted(faults.get(at, aspects)))
        listed = ", ".join(f"{n:,} about {name}" for name, n in n_faults.most_common(3))
        advice = f"Of {n_audited:,} audited pre-labels, too many were wrong: {listed}. "
        advice += "Label more rounds, or audit more."
    else:
        advice = (
            f"{n_wrong:,} of {n_audited:,} audited pre-labels were wrong, too many of them confident ones. "
            "Label more rounds and audit again, perhaps with the weakest classes left out."
        )
    places = np.arange(len(free))
    return sample.proof(free & (places < end), places < (end or len(free)), advice)


def overall_risk(tried: Iterable[Collection[Promise]]) -> float:
    """Bound the probability that any certificate is false, given the promises tried on each audit.

    Their risks add up. An audit on which no promise was tried counts once too, because someone who drops it on
    seeing that it goes badly has in effect tried one.
    """
    risks = [[promise.risk for promise in set(promises)] for promises in tried]
    untried = max((risk for own in risks for risk in own), default=USUAL_RISK)
    return min(1.0, round(sum(sum(own) if own else untried for own in risks), 12))
