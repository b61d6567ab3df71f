"""What settled answers say of an audit's sample, and how to get those that are missing."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from rsel_backend.core.certify.proof import Sample, Verdict
from rsel_backend.kinds.kind import Kind
from rsel_backend.labels.answer import Answer
from rsel_backend.labels.consensus import MOST_LOOKS, Consensus
from rsel_backend.service.state.audits import Audit, FrozenPrelabels, Sampled
from rsel_backend.service.state.coverage import named_tasks
from rsel_backend.service.state.prelabels import checksum
from rsel_backend.studio.form import NoLabel
from rsel_backend.studio.tasks import Task
from rsel_backend.text import count


class Gap(StrEnum):
    """Why a sampled task has no settled answer, and what to do. Each value follows words like "3 tasks"."""

    WAITING = "not yet labelled: press Label All Tasks"
    SKIPPED = "skipped: open each from the table, and submit an answer"
    EMPTY = "with an annotation that is no person's answer: open each from the table, and submit one"
    UNSETTLED = "waiting for another blind look, until two agree: press Label All Tasks"
    UNSETTLEABLE = f"that {MOST_LOOKS} looks have not settled: have a reviewer settle each"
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
        return f"Audit tasks with no settled answer count as wrong. {' '.join(parts)}" if parts else ""

    @property
    def lost(self) -> str:
        parts = [_listed(self.gaps[gap], gap) for gap in _FOR_GOOD if gap in self.gaps]
        return f"These count as wrong for good. {' '.join(parts)}" if parts else ""


def gather(audit: Audit, tasks: Mapping[int, Task], kind: Kind, skipped: Collection[int] = ()) -> Evidence:
    """The `skipped` tasks are those that the stream serves to nobody. They only change the advice."""
    verdicts, gaps, faults = {}, defaultdict(list), {}
    for task, sampled in audit.sample.items():
        found: Verdict | Gap
        if isinstance(answer := _settled_answer(audit, sampled, tasks.get(task)), Gap):
            found = Gap.SKIPPED if answer is Gap.UNSETTLED and task in skipped else answer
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


def cases_of(tasks: Mapping[int, Task], audit: Audit | None) -> dict[int, Consensus]:
    """The consensus of each task that has a vote, by the rules that hold for that audit."""
    return {task: _case(each, audit) for task, each in tasks.items() if each.votes}


def _case(task: Task, audit: Audit | None) -> Consensus:
    if audit and audit.trusts_people and task.answer is not None:
        return task.consensus._replace(is_settled=True, by_reviewer=True)
    return task.consensus


def _settled_answer(audit: Audit, sampled: Sampled, task: Task | None) -> Answer | Gap:
    if task is None or checksum(task.image) != sampled.image:
        return Gap.DELETED if task is None else Gap.REPLACED
    if not task.votes:
        return Gap.WAITING if task.no_label is None else Gap.SKIPPED if task.no_label is NoLabel.SKIPPED else Gap.EMPTY
    if (case := _case(task, audit)).is_settled and case.answer is not None:
        return case.answer
    if case.is_unsettleable:
        return Gap.UNSETTLEABLE
    return Gap.UNSETTLED if audit.state.is_blind else Gap.LATE


def _listed(tasks: list[int], gap: Gap) -> str:
    if gap in (Gap.WAITING, Gap.UNSETTLED):
        return f"{count(len(tasks), 'task')} {gap}."
    return f"{named_tasks(tasks)} {gap}."
