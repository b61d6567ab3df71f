"""Judge an audit that stops as soon as it can, or whose promise must hold in each class."""

from math import log

import numpy as np

from rsel_backend.core.certify.proof import Promise, Proof, Sample, Verdict, by_aspect, prove
from rsel_backend.core.certify.trial import Trial

# This rate suits pre-labels with about a third of the errors that are allowed, as when an audit can stop early.
RATE = 1.4
# An audit stops only once the proof would stand for this share of what is left, since people go on labelling.
MARGIN = 0.85


def prove_on_terms(
    sample: Sample, promise: Promise, to_answer: str, *, each_class: bool, stops: bool, stopped: bool
) -> Proof:
    """An audit that `stops` gives half of its risk to proving all the pre-labels at any moment, and half to the end.

    Once it has `stopped` early it has no such end, since its size has depended on what it found.
    """
    sample, groups = _divided(sample, each_class)
    promise = promise.sharing(_n_promises(sample, groups) * (1 + stops))
    accepted, in_range, advice = np.zeros(len(sample.free), bool), np.ones(len(sample.free), bool), ""
    if stops and _proves_all(sample, promise, groups):
        return sample.proof(sample.free, in_range, "")
    if stopped:
        advice = "This audit stopped at its own precision, and as things stand it cannot prove this. Start a new one."
        return sample.proof(accepted, in_range, advice)
    if len(groups) == 1:
        return prove(sample, promise, to_answer)
    for places in groups:
        verdicts, classes = sample.verdicts[places], [sample.classes[each] for each in places]
        drawn = np.flatnonzero(verdicts != Verdict.UNSAMPLED)
        own = prove(Sample(verdicts, sample.free[places], classes, drawn), promise, to_answer)
        accepted[places[own.positions]] = True
        if len(own.positions):
            in_range[places[own.positions[-1] + 1 :]] = False
        advice = to_answer if to_answer and own.advice == to_answer else advice
    if not accepted.any():
        advice = advice or "No class has enough right answers of its own. Audit more, or ask for a lower precision."
    return sample.proof(accepted, in_range, advice)


def decided_outcome(sample: Sample, promise: Promise, *, each_class: bool) -> bool | None:
    """Return True once all the pre-labels are proven, False once no answers could prove any, and None until then."""
    sample, groups = _divided(sample, each_class)
    if _proves_all(sample, promise.sharing(2 * _n_promises(sample, groups)), groups, MARGIN):
        return True
    pending = sample.verdicts == Verdict.PENDING
    at_best = sample._replace(verdicts=np.where(pending, Verdict.RIGHT, sample.verdicts))
    hoped = prove_on_terms(at_best, promise, "", each_class=each_class, stops=True, stopped=False)
    return None if len(hoped.positions) else False


def _proves_all(sample: Sample, promise: Promise, groups: list[np.ndarray], share: float = 1) -> bool:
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
    """Return the sample with only the aspects that are promised, and the places that each promise covers."""
    if sample.aspects or not each_class:
        return sample if each_class else sample._replace(aspects=()), [np.arange(len(sample.classes))]
    codes = np.unique([ascii(sorted(own)) for own in sample.classes], return_inverse=True)[1]
    return sample, [np.flatnonzero(codes == code) for code in range(codes.max() + 1)]


def _n_promises(sample: Sample, groups: list[np.ndarray]) -> int:
    return len(sample.aspects) or len(groups)
