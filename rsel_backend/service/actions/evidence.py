"""What people's answers say of an audit's sample, and how to get those that are missing."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from rsel_backend.core.certify.proof import Sample, Verdict
from rsel_backend.kinds.kind import Kind
from rsel_backend.labels.answer import Answer
from rsel_backend.labels.votes import Vote
from rsel_backend.service.state.audits import Audit, FrozenPrelabels, Sampled
from rsel_backend.service.state.prelabels import checksum
from rsel_backend.studio.form import NoLabel
from rsel_backend.studio.tasks import Task, merge_votes
from rsel_backend.text import count

TASKS_NAMED = 10


class Gap(StrEnum):
    """Why a sampled task has no answer that counts, and what to do. Each value follows words like "3 tasks"."""

    WAITING = "not yet labelled: press Label All Tasks"
    SKIPPED = "skipped: open each from the table, and submit an answer"
    EMPTY = "with an annotation that is no person's answer: open each from the table, and submit one"
    TIED = (
        "with annotators evenly split: open each from the table, and add a deciding annotation or correct a wrong one"
    )
    NOT_BLIND = "answered with a pre-label in view: delete those annotations, and have someone else label them"
    DELETED = "deleted"
    REPLACED = "given another image"
    LATE = "not confirmed before the audit was first accepted"


_FOR_GOOD = (Gap.DELETED, Gap.REPLACED, Gap.LATE)


class Evidence(NamedTuple):
    verdicts: dict[int, Verdict]  # by task
    gaps: dict[Gap, list[int]]
    faults: dict[int, Collection[str]]  # by task; a wrong label with no entry is wrong about every aspect

    def tasks(self, verdict: Verdict) -> list[int]:
        return [task for task, each in self.verdicts.items() if each is verdict]

    @property
    def to_answer(self) -> str:
        """How to get the answers that can still be had; empty if there are none."""
        parts = [_listed(self.gaps[gap], gap) for gap in Gap if gap in self.gaps and gap not in _FOR_GOOD]
        return f"Audit tasks with no answer count as wrong. {' '.join(parts)}" if parts else ""

    @property
    def lost(self) -> str:
        parts = [_listed(self.gaps[gap], gap) for gap in _FOR_GOOD if gap in self.gaps]
        return f"These count as wrong for good. {' '.join(parts)}" if parts else ""


def gather(audit: Audit, tasks: Mapping[int, Task], kind: Kind) -> Evidence:
    verdicts, gaps, faults = {}, defaultdict(list), {}
    for task, sampled in audit.sample.items():
        found: Verdict | Gap
        if isinstance(answer := _blind_answer(sampled, tasks.get(task), kind), Gap):
            found = answer
        else:
            prelabel = kind.form.answer.from_text(sampled.prelabel)
            found = Verdict.RIGHT if kind.agrees(prelabel, answer) else Verdict.WRONG
            if (own := kind.faults(prelabel, answer)) and sampled.vouched is not False:
                faults[task] = own
        # Once an audit has been accepted its pre-labels show, so later answers can only speak against them.
        if sampled.vouched is False and found not in (Verdict.WRONG, *_FOR_GOOD):
            found = Gap.LATE
        if isinstance(found, Gap):
            gaps[found].append(task)
            found = Verdict.LOST if found in _FOR_GOOD else Verdict.PENDING
        verdicts[task] = found
    return Evidence(verdicts, dict(gaps), faults)


def sample_of(
    audit: Audit,
    frozen: FrozenPrelabels,
    evidence: Evidence,
    tasks: Mapping[int, Task],
    kind: Kind,
    written: Mapping[int, Task],
) -> Sample:
    """`written` are the tasks as Label Studio has them."""
    answers = {text: kind.form.answer.from_text(text) for text in set(frozen.labels)}

    def is_free(task: int, text: str, image: int) -> bool:
        if (found := tasks.get(task)) is None or checksum(found.image) != image:
            return False
        # An annotation that outlived an undo can be taken up again.
        left_over = found.no_label is NoLabel.WITHDRAWN and written[task].accepted == answers[text]
        return (found.untouched or left_over) and not kind.form.no_label(answers[text])

    classes = {text: answer.classes for text, answer in answers.items()}
    places = {task: place for place, task in enumerate(frozen.tasks)}
    return Sample(
        np.array([evidence.verdicts.get(task, Verdict.UNSAMPLED) for task in frozen.tasks], int),
        np.array(list(map(is_free, frozen.tasks, frozen.labels, frozen.images)), bool),
        [classes[text] for text in frozen.labels],
        np.array([places[task] for task in audit.sample], int),
        {places[task]: own for task, own in evidence.faults.items()},
        kind.aspects,
    )


def _blind_answer(sampled: Sampled, task: Task | None, kind: Kind) -> Answer | Gap:
    if task is None or checksum(task.image) != sampled.image:
        return Gap.DELETED if task is None else Gap.REPLACED
    if not task.votes:
        return Gap.WAITING if task.no_label is None else Gap.SKIPPED if task.no_label is NoLabel.SKIPPED else Gap.EMPTY
    if not (blind := [vote for vote in task.votes if _is_blind(vote, sampled)]):
        return Gap.NOT_BLIND
    # Whoever settled a dispute had seen the other answers, so that vote does not overrule blind ones here.
    if (answer := merge_votes([replace(vote, settles=False) for vote in blind], kind.form)) is None:
        return Gap.TIED
    tied = (name for name in kind.form.unknown_in(answer) if any(name in vote.answer.classes for vote in blind))
    return Gap.TIED if any(tied) else answer


def _is_blind(vote: Vote, sampled: Sampled) -> bool:
    """Label Studio forgets that a pre-label was shown if the person clears the form, so the time counts too."""
    if vote.saw_prelabel or not vote.had_prediction:
        return not vote.saw_prelabel
    hidden_at = sampled.hidden_at
    return hidden_at is not None and datetime.fromisoformat(vote.at) >= datetime.fromisoformat(hidden_at)


def _listed(tasks: list[int], gap: Gap) -> str:
    if gap is Gap.WAITING:
        return f"{count(len(tasks), 'task')} {gap}."
    named, more = ", ".join(f"#{task}" for task in tasks[:TASKS_NAMED]), ", …" if len(tasks) > TASKS_NAMED else ""
    return f"{count(len(tasks), 'task')} ({named}{more}) {gap}."
