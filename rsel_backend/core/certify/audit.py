"""A campaign's audits, and the certificates that they give."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rsel_backend.core.certify.agreement import Agreement
from rsel_backend.core.certify.proof import ClassEvidence, Promise, Sample, Verdict, draw, overall_risk, prove


class PromiseCheck(NamedTuple):
    """One promise that was asked of an audit, and what it last gave."""

    precision: float
    confidence: float
    n_certified: int


@dataclass(frozen=True)
class Certificate:
    """With probability at least `confidence`, at least `precision` of `labels` equal their row's settled answer."""

    rows: np.ndarray
    """The rows that may be accepted. It is empty if nothing is proven."""
    labels: np.ndarray
    """The frozen pre-label of each of those rows."""
    precision: float
    confidence: float
    n_audited: int
    """The size of the sample."""
    n_wrong: int
    """How many sampled rows have a settled answer that differs from their pre-label."""
    n_unanswered: int
    """How many sampled rows are skipped, dropped or not settled."""
    classes: list[ClassEvidence]
    """For each class, its `label`, `n_accepted`, `n_audited` and `n_wrong`."""
    advice: str
    """What would certify more rows. There is always some advice if `rows` is empty."""
    audits: list[list[PromiseCheck]] = field(default_factory=list)
    """Every audit so far, oldest first, with each precision and confidence that was tried on it."""
    agreement: Agreement = field(default_factory=Agreement)
    """What the sample's settled answers rest on, and how often they would differ."""

    @property
    def overall_risk(self) -> float:
        """An upper bound on the probability that any of the campaign's certificates so far is false."""
        return overall_risk([Promise(each.precision, each.confidence) for each in own] for own in self.audits)


@dataclass(frozen=True)
class AuditSample:
    rows: np.ndarray  # the frozen rows, most confident first
    labels: np.ndarray  # their pre-labels
    sample: np.ndarray  # the rows to label, in a random order
    trusts_people: bool = False  # an earlier release drew it, which took every person's answer for settled

    @classmethod
    def draw(
        cls, rows: np.ndarray, labels: np.ndarray, confidence: np.ndarray, n: int, rng: np.random.Generator
    ) -> "AuditSample":
        order, sample = draw(confidence, n, rng)
        return cls(rows[order], labels[order], rows[order][sample])

    def certify(
        self,
        answers: Mapping[int, str | None],
        promise: Promise,
        skipped: Collection[int] = (),
        dropped: Collection[int] = (),
        unsettled: Collection[int] = (),
    ) -> Certificate:
        """`answers` has settled answers by row, with None where no class fits. Rows with any vote are not accepted."""
        verdicts, gone = np.full(len(self.rows), Verdict.UNSAMPLED), np.isin(self.rows, list(dropped))
        drawn = np.flatnonzero(np.isin(self.rows, self.sample))
        for position in drawn:
            if (row := int(self.rows[position])) in answers:
                verdicts[position] = Verdict.RIGHT if answers[row] == self.labels[position] else Verdict.WRONG
            else:
                verdicts[position] = Verdict.LOST if gone[position] else Verdict.PENDING
        n_pending = (verdicts == Verdict.PENDING).sum()
        advice = (
            f"{n_pending:,} audit rows have no settled answer, and until then they count as wrong. "
            "Label what `next_looks` returns."
        )
        free = ~gone & ~np.isin(self.rows, [*answers, *skipped, *unsettled])
        proof = prove(Sample(verdicts, free, self.labels[:, None].tolist(), drawn), promise, advice)
        rows, labels = self.rows[proof.positions], self.labels[proof.positions]
        return Certificate(rows, labels, promise.precision, promise.level, *proof[1:])
