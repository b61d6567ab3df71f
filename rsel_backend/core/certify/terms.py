"""Audits on further terms: that stop as soon as they can, or whose promise is of each class."""

from collections.abc import Collection, Sequence
from math import log
from typing import NamedTuple

import numpy as np

from rsel_backend.core.certify.proof import NO_FAULTS, Faults, Promise, Proof, Verdict, by_aspect, class_evidence, prove
from rsel_backend.core.certify.trial import Trial

# It suits pre-labels with about a third of the errors that are allowed, which is when an audit can stop early.
RATE = 1.4
# It stops only once the proof would stand for this share of what is left, since people go on labelling.
MARGIN = 0.85


class Sample(NamedTuple):
    """What an audit knows, with an entry for each frozen pre-label."""

    verdicts: np.ndarray
    free: np.ndarray  # whether it could be accepted
    classes: Sequence[Collection[str]]
    drawn: np.ndarray  # the places that were sampled, in their order
    faults: Faults = NO_FAULTS
    aspects: Collection[str] = ()  # with any, a promise of each class is one of each of these, over all the labels


def prove_on_terms(
    sample: Sample, promise: Promise, to_answer: str, *, each_class: bool, stops: bool, stopped: bool
) -> Proof:
    """An audit that `stops` gives half of its risk to proving all the pre-labels at any moment, and half to the end.

    Once it has `stopped` early it has no such end, since its size has depended on what it found.
    """
    sample, groups = _divided(sample, each_class)
    verdicts, free, classes, _, faults, aspects = sample
    promise = promise.sharing(_n_promises(sample, groups) * (1 + stops))
    if stops and proves_all(sample, promise, groups):
        accepted, in_range, advice = free, np.ones(len(free), bool), ""
    elif stopped:
        accepted, in_range = np.zeros(len(free), bool), np.ones(len(free), bool)
        advice = "This audit stopped at its own precision, and as things stand it cannot prove this. Start a new one."
    elif len(groups) == 1:
        return prove(verdicts, free, classes, promise, to_answer, faults, aspects)
    else:
        accepted, in_range, advice = np.zeros(len(free), bool), np.ones(len(free), bool), ""
        for places in groups:
            own = prove(verdicts[places], free[places], [classes[each] for each in places], promise, to_answer)
            accepted[places[own.positions]] = True
            if len(own.positions):
                in_range[places[own.positions[-1] + 1 :]] = False
            advice = to_answer if to_answer and own.advice == to_answer else advice
        if not accepted.any():
            advice = advice or "No class has enough right answers of its own. Audit more, or ask for a lower precision."
    n_unanswered = int(np.isin(verdicts, [Verdict.PENDING, Verdict.LOST]).sum())
    evidence, n_wrong = (
        class_evidence(verdicts, accepted, in_range, classes, faults),
        int((verdicts == Verdict.WRONG).sum()),
    )
    return Proof(np.flatnonzero(accepted), len(sample.drawn), n_wrong, n_unanswered, evidence, advice)


def settled_outcome(sample: Sample, promise: Promise, *, each_class: bool) -> bool | None:
    """Of an audit that stops: True once it has proved all, and False once no answers could make it prove any."""
    sample, groups = _divided(sample, each_class)
    if proves_all(sample, promise.sharing(2 * _n_promises(sample, groups)), groups, MARGIN):
        return True
    pending = sample.verdicts == Verdict.PENDING
    at_best = sample._replace(verdicts=np.where(pending, Verdict.RIGHT, sample.verdicts))
    hoped = prove_on_terms(at_best, promise, "", each_class=each_class, stops=True, stopped=False)
    return None if len(hoped.positions) else False


def proves_all(sample: Sample, promise: Promise, groups: list[np.ndarray], share: float = 1) -> bool:
    answered = np.isin(sample.verdicts, [Verdict.RIGHT, Verdict.WRONG])
    kept = sample.free & ~answered
    verdicts = np.where(answered, sample.verdicts, np.where(kept, Verdict.PENDING, Verdict.LOST))
    trial = Trial.uniform(len(verdicts), sample.drawn, RATE)
    return bool(kept.any()) and all(
        trial.part(own).evidence(seen[own], promise.allowed(int(share * kept[own].sum()))) >= -log(promise.risk)
        for own in groups
        for seen in by_aspect(verdicts, sample.faults, sample.aspects) or [verdicts]
    )


def _divided(sample: Sample, each_class: bool) -> tuple[Sample, list[np.ndarray]]:
    """With only the aspects that are promised, and the places that each promise is about."""
    if sample.aspects or not each_class:
        return sample if each_class else sample._replace(aspects=()), [np.arange(len(sample.classes))]
    codes = np.unique([ascii(sorted(own)) for own in sample.classes], return_inverse=True)[1]
    return sample, [np.flatnonzero(codes == code) for code in range(codes.max() + 1)]


def _n_promises(sample: Sample, groups: list[np.ndarray]) -> int:
    return len(sample.aspects) or len(groups)
