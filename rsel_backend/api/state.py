"""All that a public campaign holds, and its form in a file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rsel_backend.api.images import Images
from rsel_backend.core.campaign import ArrayCampaign
from rsel_backend.core.certify.audit import AuditSample, PromiseCheck
from rsel_backend.core.certify.steps import Attempt
from rsel_backend.core.checks import check_size
from rsel_backend.core.classifier import LabelTransfer
from rsel_backend.core.pool.pool import Pool
from rsel_backend.kinds.from_pixels import PixelEstimator
from rsel_backend.kinds.kind import Kind
from rsel_backend.labels.answer import NONE_FITS, Answer
from rsel_backend.labels.votes import Vote, derive_label

FORMAT_VERSION = 3


@dataclass
class CampaignState:
    kind: type[Kind]
    loop: ArrayCampaign
    transfer: str = "refined"
    listed: dict[str, str] = field(default_factory=dict)  # the classes that were named beforehand, with descriptions
    images: Images | None = None  # unless it has only features
    votes: dict[int, dict[str | None, Vote]] = field(default_factory=dict)  # by row and by annotator
    candidates: dict[int, Answer] = field(default_factory=dict)
    audit: AuditSample | None = None
    checks: list[list[PromiseCheck]] = field(default_factory=list)  # for each audit so far

    def __post_init__(self) -> None:
        self.list_classes()

    def vote(self, votes: dict[int, Vote]) -> None:
        """Add one vote for each of these rows. It replaces the same annotator's earlier one."""
        names = {name for vote in votes.values() for name in vote.answer.classes}
        check_size(len(self.loop.rows), "the pool", len(names.union(self.loop.context.classes)))
        for row, vote in votes.items():
            self.votes.setdefault(row, {})[vote.annotator] = vote
        self.derive_labels(list(votes))

    def derive_labels(self, rows: list[int]) -> None:
        """A row whose votes are tied has no label."""
        labels = {row: derive_label(self.votes[row].values(), self._merged) for row in rows}
        self.loop.label({row: None if label == NONE_FITS else label for row, label in labels.items() if label})
        self.loop.unlabel(row for row, label in labels.items() if label is None)
        self.list_classes()

    def suggest(self, candidates: Mapping[int, Answer]) -> None:
        """Keep another model's answers, for the kind's job to weigh."""
        self.candidates |= candidates
        if isinstance(self.loop.estimator, PixelEstimator):
            self.loop.estimator.candidates = self.candidates
            self.loop.use(self.loop.context)

    def forget(self, rows: np.ndarray) -> None:
        for row in rows.tolist():
            self.votes.pop(row, None)
        self.loop.unlabel(rows.tolist())
        self.list_classes()

    def list_classes(self) -> None:
        """Tell the estimator the classes: those that were listed, and then any others that labels have."""
        used = {name for answer in set(self.loop.answers.values()) if answer for name in answer.classes}
        if (classes := [*self.listed, *sorted(used - self.listed.keys())]) != list(self.loop.context.classes):
            self.loop.use(self.loop.context._replace(classes=classes))

    def saved(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """A JSON document and arrays, which `Campaign.load` and `restore` read."""
        loop, votes = self.loop, [(row, vote) for row, own in self.votes.items() for vote in own.values()]
        document: dict[str, Any] = {
            "kind": self.kind.name,
            "classes": self.listed,
            "options": {"selector": loop.selector.name, "transfer": self.transfer, "seed": loop.seed},
            "n_rows": loop.rows.n_ever,
            "votes": [[row, vote.answer.text, vote.annotator, vote.at] for row, vote in votes],
            "candidates": [[row, answer.text] for row, answer in self.candidates.items()],
            "skipped": sorted(loop.skipped),
            "progress": [loop.selector.n_rounds, loop.selector.batch_size, loop.has_proposed],
            "attempts": self.checks,
        }
        arrays = {"features": loop.rows.features, "rows": loop.rows.numbers}
        if isinstance(loop.estimator, LabelTransfer) and loop.estimator.pool:
            arrays |= loop.estimator.pool.arrays() | {"pool_rows": loop.estimator.pool_rows}
        if self.audit:
            document["audit"] = {"labels": self.audit.labels.tolist()}
            arrays |= {"audit_rows": self.audit.rows, "audit_sample": self.audit.sample}
        for name, part in (("plan", loop.frozen), ("images", self.images)):
            if part:
                document[name], own = part.saved()
                arrays |= own
        return document, arrays

    def restore(self, document: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        """Bring a new state, which has the saved rows and options, up to what was saved."""
        loop, from_text = self.loop, self.kind.form_type.answer.from_text
        by_annotator: dict[str | None, dict[int, Vote]] = {}
        for row, text, annotator, at in document["votes"]:
            by_annotator.setdefault(annotator, {})[row] = Vote(from_text(text) if text else NONE_FITS, annotator, at)
        for votes in by_annotator.values():
            self.vote(votes)
        self.suggest({row: from_text(text) for row, text in document["candidates"]})
        loop.skip(document["skipped"])
        n_rounds, batch_size, loop.has_proposed = document["progress"]
        loop.selector = loop.selector._replace(n_rounds=n_rounds, batch_size=batch_size)
        self.checks = [[PromiseCheck(*each) for each in own] for own in document["attempts"]]
        if isinstance(loop.estimator, LabelTransfer) and "pool_rows" in arrays:
            # If rows have come or gone since, the pool is brought up to date before these features are used.
            loop.estimator.pool = Pool.from_arrays(loop.rows.features, arrays, loop.estimator.hyper)
            loop.estimator.pool_rows = arrays["pool_rows"]
        if audit := document.get("audit"):
            self.audit = AuditSample(arrays["audit_rows"], np.array(audit["labels"], object), arrays["audit_sample"])
        if plan := document.get("plan"):
            loop.frozen = Attempt.loaded(plan, arrays, from_text)

    def _merged(self, answers: Sequence[Answer]) -> Answer | None:
        """A campaign holds "none of these" as `NONE_FITS`, but a kind merges only answers of its own type."""
        if len(answers) == 1:
            return answers[0]
        own = self.kind.form_type.answer
        merged = own.merge([own.from_text("") if each == NONE_FITS else each for each in answers])
        return NONE_FITS if NONE_FITS in answers and merged == own.from_text("") else merged


def upgrade(document: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Turn what an earlier release saved into today's format."""
    if document["format"] == 1:
        # Format 1 kept the features of dropped rows, and of earlier audits only how many there were.
        document["n_rows"], document["answers"] = len(arrays["features"]), document["labels"]
        arrays["rows"] = np.delete(np.arange(document["n_rows"]), document["dropped"])
        arrays["features"] = np.delete(arrays["features"], document["dropped"], axis=0)
        document["attempts"] = [[] for _ in range(document["audit"]["number"] if "audit" in document else 0)]
    if document["format"] <= 2:
        # Format 2 held only classes, with one answer for each row and no annotator.
        votes = [[row, label or "", None, ""] for row, label in document["answers"]]
        document |= {"kind": "classes", "classes": {}, "votes": votes, "candidates": []}
