"""All that a public campaign holds, and its form in a file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from rsel_backend.api.images import Images
from rsel_backend.api.roster import BLANK, PRELABEL, Roster
from rsel_backend.core.campaign import ArrayCampaign
from rsel_backend.core.certify.audit import AuditSample, PromiseCheck
from rsel_backend.core.certify.steps import Attempt
from rsel_backend.core.checks import check_size
from rsel_backend.core.classifier import LabelTransfer
from rsel_backend.core.pool.pool import Pool
from rsel_backend.errors import InputError
from rsel_backend.kinds.from_pixels import PixelEstimator
from rsel_backend.kinds.kind import Kind
from rsel_backend.labels.answer import NONE_FITS, Answer
from rsel_backend.labels.consensus import Consensus, consensus, dissent_of
from rsel_backend.labels.reliability import NO_OPINIONS, Opinions, Reliability
from rsel_backend.labels.rulings import Ruling, can_compare, held_out_opinions, is_open, make_rulings, ruled
from rsel_backend.labels.votes import Team, Vote, VoteOrigin

FORMAT_VERSION = 3


@dataclass
class CampaignState:
    kind: type[Kind]
    loop: ArrayCampaign
    transfer: str = "refined"
    listed: dict[str, str] = field(default_factory=dict)  # the classes that were named beforehand, with descriptions
    images: Images | None = None  # unless it has only features
    votes: dict[int, list[Vote]] = field(default_factory=dict)  # by row, oldest first
    cases: dict[int, Consensus] = field(default_factory=dict)  # for each row that has a vote which counts
    team: Team = field(default_factory=Team)
    roster: Roster = field(default_factory=Roster)
    candidates: dict[int, Answer] = field(default_factory=dict)
    attempt: Attempt | None = None  # the last attempt at a proof, which all the campaign's plans share
    audit: AuditSample | None = None
    checks: list[list[PromiseCheck]] = field(default_factory=list)  # for each audit so far
    rulings: dict[int, Ruling] = field(default_factory=dict)
    is_ruled: bool = True  # whether the rulings were made after the last change to the votes
    by_f1: bool = False  # whether votes are settled for a promise about F1, as the plan that was last used has it
    _reliability: Reliability | None = None
    _opinions: tuple[object, Opinions] = None, NO_OPINIONS  # with what they were made from

    def __post_init__(self) -> None:
        self.list_classes()

    def vote(
        self,
        answers: Mapping[int, Answer],
        annotator: str | None,
        saw_prelabel: bool = False,
        from_drafts: bool = False,
    ) -> None:
        """An answer that a plan or an audit asked for is one more look. Any other replaces that person's votes."""
        answers, saw_prelabel = {row: answer.as_vote() for row, answer in answers.items()}, bool(saw_prelabel)
        names = {name for answer in answers.values() for name in answer.classes}
        check_size(len(self.loop.rows), "the pool", len(names.union(self.loop.context.classes)))
        if saw_prelabel and (again := sorted(answers.keys() & self.roster.asked.keys() & self.cases.keys())):
            raise InputError(
                f"row {again[0]} was asked about for a second look, which must be blind, so nothing was labelled. "
                "Ask without showing any answer, or skip the row."
            )
        check_annotator(annotator)
        corrected = {row: check for row in answers if from_drafts and (check := self._last_check(row, annotator))}
        starts = {row: self._start(row, annotator) if from_drafts else BLANK for row in answers.keys() - corrected}
        starts |= {row: check.check_of for row, check in corrected.items()}
        looks, at = self.roster.take_answers(answers, annotator, self.cases), datetime.now(UTC)
        for row, answer in answers.items():
            votes, vote = self.votes.get(row, []), Vote(answer, annotator, at.isoformat(), saw_prelabel=saw_prelabel)
            vote = replace(vote, saw_prelabel=True) if starts[row] == PRELABEL else replace(vote, check_of=starts[row])
            own = [each for each in votes if each.annotator == annotator]
            others = [each for each in votes if each.annotator != annotator]
            if row in corrected:
                self.votes[row] = [replace(each, answer=answer) if each is corrected[row] else each for each in votes]
            elif row in looks:
                self.votes[row] = [*votes, replace(vote, origin=VoteOrigin.ASKED)]
            elif vote.check_of:  # It came too late to be a look, and must not replace the drawing that it checks.
                self.votes[row] = [*votes, vote]
            elif annotator in self.team.reviewers and self._needs_verdict(row):
                self.votes[row] = [*others, replace(vote, origin=VoteOrigin.DISPUTE)]
            elif not own or own[-1].answer != answer:
                # A corrected look stays blind only if there was no other answer to see.
                is_look = bool(own) and own[-1].is_blind and not others
                self.votes[row] = [*others, replace(vote, origin=VoteOrigin.ASKED) if is_look else vote]
        self.loop.skipped.difference_update(answers)
        self.derive_labels(list(answers))

    def _last_check(self, row: int, annotator: str | None) -> Vote | None:
        """That person's latest vote, if it is a check and they have not been given the row again since."""
        own = [vote for vote in self.votes.get(row, ()) if vote.annotator == annotator]
        return own[-1] if own and own[-1].check_of and self.roster.start(row, annotator) is None else None

    def _start(self, row: int, annotator: str | None) -> str:
        if (start := self.roster.start(row, annotator)) is None:
            raise InputError(
                f"from_drafts is set, but `plan.next` has not given row {row} to this annotator since their last "
                "answer, so nothing was labelled. Label that row without it."
            )
        return start

    def _needs_verdict(self, row: int) -> bool:
        """Whether a reviewer's answer that nobody asked for settles the row: it is disputed, or corrects a review."""
        case = self.cases.get(row, Consensus())
        return case.is_disputed or case.by_reviewer

    def take_votes(self, votes: Mapping[int, Sequence[Vote]], team: Team) -> None:
        """Start from the votes of a file, whose rows are oldest first. All the labels are derived at once."""
        names = {name for own in votes.values() for vote in own for name in vote.answer.classes}
        check_size(len(self.loop.rows), "the pool", len(names.union(self.loop.context.classes)))
        self.votes, self.team = {row: list(own) for row, own in votes.items()}, team
        self.derive_labels(list(votes))
        self.rule()

    def derive_labels(self, rows: list[int]) -> None:
        self._reliability, self.is_ruled = None, False
        cases = {row: consensus(self.votes[row], self._merged, self.team, by_f1=self.by_f1) for row in rows}
        self._use_cases({row: ruled(case, self.rulings.get(row)) for row, case in cases.items()})

    def rule(self, *, labels_only: bool = False) -> None:
        """Bring the rulings up to date. With `labels_only`, that waits unless it could change a label."""
        if self.is_ruled or (labels_only and not any(map(is_open, self.cases.values()))):
            return
        earlier, attempt = self.rulings, self.attempt
        frozen = set(attempt.items) if attempt and not attempt.dropped else ()
        self.rulings = make_rulings(self.cases, self.reliability(), frozen) if can_compare(self.cases) else {}
        self.is_ruled, rows = True, sorted((earlier.keys() | self.rulings.keys()) & self.cases.keys())
        self._use_cases({row: ruled(self.cases[row], self.rulings.get(row)) for row in rows})

    def _use_cases(self, cases: Mapping[int, Consensus]) -> None:
        """A row whose votes are tied has no label."""
        self.cases = {row: case for row, case in {**self.cases, **cases}.items() if case.votes}
        labels, context = {row: case.answer for row, case in cases.items()}, self.loop.context
        withheld = {row for row, case in self.cases.items() if case.is_withheld}
        dissent = dissent_of(self.cases.values())
        if (withheld, dissent) != (context.withheld, context.dissent):
            self.loop.use(context._replace(withheld=withheld, dissent=dissent))
        changed = {row: None if label == NONE_FITS else label for row, label in labels.items() if label}
        # A look that agrees changes no label, and so needs no new model.
        if self.loop.has_proposed or not changed.items() <= self.loop.answers.items():
            self.loop.label(changed)
        self.loop.unlabel(row for row, label in labels.items() if label is None and row in self.loop.answers)
        self.list_classes()

    def set_team(self, team: Team) -> None:
        if team != self.team:
            self.team = team
            self.derive_labels(list(self.votes))

    def settle_by(self, *, by_f1: bool) -> None:
        if (by_f1 := by_f1 and self.kind.form_type.answer.is_drawn) != self.by_f1:
            self.by_f1 = by_f1
            self.derive_labels(list(self.votes))

    def reliability(self) -> Reliability:
        if self._reliability is None:
            votes = {vote.answer for case in self.cases.values() for vote in case.votes}
            n_classes = len(set(self.listed).union(*(answer.classes for answer in votes)))
            opinions = held_out_opinions(self.cases, n_classes, self._cross_validated)
            self._reliability = Reliability(self.cases, n_classes, opinions)
        return self._reliability

    def _cross_validated(self, labels: Mapping[int, Answer]) -> Opinions:
        if (inputs := (labels, len(self.loop.rows), self.loop.rows.n_ever)) != self._opinions[0]:
            answers = {row: None if label == NONE_FITS else label for row, label in labels.items()}
            self._opinions = inputs, self.loop.opinions(answers)
        return self._opinions[1]

    def trusted_cases(self) -> dict[int, Consensus]:
        """The cases as earlier releases saw them, for the proofs that those made: every label is a settled answer."""
        return {
            row: case._replace(is_settled=True, by_reviewer=True) for row, case in self.cases.items() if case.answer
        }

    def suggest(self, candidates: Mapping[int, Answer]) -> None:
        """Keep another model's answers, for the kind's job to weigh."""
        self.candidates |= candidates
        if isinstance(self.loop.estimator, PixelEstimator):
            self.loop.estimator.candidates = self.candidates
            self.loop.use(self.loop.context)

    def forget(self, rows: np.ndarray) -> None:
        for row in rows.tolist():
            for kept in (self.votes, self.cases, self.rulings, self.roster.asked):
                kept.pop(row, None)
        self.loop.unlabel(rows.tolist())
        self.derive_labels([])

    def list_classes(self) -> None:
        """Tell the estimator the classes: those that were listed, and then any others that labels have."""
        used = {name for answer in set(self.loop.answers.values()) if answer for name in answer.classes}
        if (classes := [*self.listed, *sorted(used - self.listed.keys())]) != list(self.loop.context.classes):
            self.loop.use(self.loop.context._replace(classes=classes))

    def saved(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """A JSON document and arrays, which `Campaign.load` and `restore` read."""
        loop, votes = self.loop, [(row, vote) for row, own in self.votes.items() for vote in own]
        document: dict[str, Any] = {
            "kind": self.kind.name,
            "classes": self.listed,
            "options": {"selector": loop.selector.name, "transfer": self.transfer, "seed": loop.seed},
            "n_rows": loop.rows.n_ever,
            "votes": [
                [row, vote.answer.text, vote.annotator, vote.at, vote.origin, vote.saw_prelabel] for row, vote in votes
            ],
            "checks": [[at, vote.check_of] for at, (_, vote) in enumerate(votes) if vote.check_of],
            "by_f1": self.by_f1,
            "team": [sorted(names, key=str) for names in self.team],
            "rulings": [[row, *ruling] for row, ruling in self.rulings.items()],
            "is_ruled": self.is_ruled,
            **self.roster.saved(),
            "candidates": [[row, answer.text] for row, answer in self.candidates.items()],
            "skipped": sorted(loop.skipped),
            "progress": [loop.selector.n_rounds, loop.selector.batch_size, loop.has_proposed],
            "attempts": self.checks,
        }
        arrays = {"features": loop.rows.features, "rows": loop.rows.numbers}
        if isinstance(loop.estimator, LabelTransfer) and loop.estimator.pool:
            arrays |= loop.estimator.pool.arrays() | {"pool_rows": loop.estimator.pool_rows}
        if self.audit:
            document["audit"] = {"labels": self.audit.labels.tolist(), "trusts_people": self.audit.trusts_people}
            arrays |= {"audit_rows": self.audit.rows, "audit_sample": self.audit.sample}
        for name, part in (("plan", self.attempt), ("images", self.images)):
            if part:
                document[name], own = part.saved()
                arrays |= own
        return document, arrays

    def restore(self, document: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        """Bring a new state, which has the saved rows and options, up to what was saved."""
        loop, from_text = self.loop, self.kind.form_type.answer.from_text
        checks, self.by_f1 = dict(document.get("checks", [])), document.get("by_f1", False)
        for place, (row, text, annotator, at, origin, saw_prelabel) in enumerate(document["votes"]):
            vote = Vote(from_text(text) if text else NONE_FITS, annotator, at, "", VoteOrigin(origin), saw_prelabel)
            self.votes.setdefault(row, []).append(replace(vote, check_of=checks.get(place, "")))
        self.team, self.roster = Team(*map(frozenset, document["team"])), Roster.loaded(document)
        self.rulings = {row: Ruling(*fields) for row, *fields in document.get("rulings", [])}
        self.derive_labels(list(self.votes))
        self.is_ruled = document.get("is_ruled", False)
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
            labels = np.array(audit["labels"], object)
            self.audit = AuditSample(arrays["audit_rows"], labels, arrays["audit_sample"], audit["trusts_people"])
        if plan := document.get("plan"):
            self.attempt = Attempt.loaded(plan, arrays, from_text)

    def _merged(self, answers: Sequence[Answer]) -> Answer | None:
        """A campaign holds "none of these" as `NONE_FITS`, but a kind merges only answers of its own type."""
        if len(answers) == 1:
            return answers[0]
        own = self.kind.form_type.answer
        merged = own.merge([own.from_text("") if each == NONE_FITS else each for each in answers])
        return NONE_FITS if NONE_FITS in answers and merged == own.from_text("") else merged


def check_annotator(annotator: str | None) -> str | None:
    if annotator is not None and not (isinstance(annotator, str) and annotator):
        raise InputError(f"annotator must be a name that is not empty, not {annotator!r}")
    return annotator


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
        votes = [[row, label or "", None, "", VoteOrigin.PYTHON, False] for row, label in document["answers"]]
        document |= {"kind": "classes", "classes": {}, "votes": votes, "candidates": [], "team": [], "asked": []}
        # Its proofs took each person's answer for right.
        document.get("audit", {}).update(trusts_people=True)
        (document.get("plan") or {}).update(trusts_people=True, n_unsettled=0)
