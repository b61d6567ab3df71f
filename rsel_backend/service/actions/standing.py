"""A project as its plan sees it."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from rsel_backend.core.certify.plan import Attempt, Goal, Situation, doubts_about
from rsel_backend.core.certify.proof import Faults, Verdict, by_aspect
from rsel_backend.core.certify.trial import Trial
from rsel_backend.kinds.kind import Kind
from rsel_backend.labels.answer import Prelabel
from rsel_backend.service.actions.evidence import gather
from rsel_backend.service.state.audits import Audit, Draw, FrozenPrelabels
from rsel_backend.service.state.prelabels import checksum
from rsel_backend.studio.tasks import Task


class Begun(NamedTuple):
    """A plan's attempt, as the store has it."""

    audit: Audit
    frozen: FrozenPrelabels
    draws: Mapping[int, Draw]


class Scene(NamedTuple):
    tasks: Mapping[int, Task]
    kind: Kind
    prelabels: Mapping[int, Prelabel]
    left_out: Collection[int]  # of the set: those that cannot be read, or that have someone's draft
    on_sheets: Collection[int] = ()
    worst_share: float = 1.0  # as in `Lesson`

    @property
    def waiting(self) -> list[int]:
        """The tasks that are to get a label from the plan."""
        return [task for task, found in self.tasks.items() if found.untouched and task not in self.left_out]


def reopened(tasks: Mapping[int, Task], accepted: Collection[int]) -> dict[int, Task]:
    """As they would be if those accepted labels were taken back."""
    return {task: Task(each.image, finished=False) if task in accepted else each for task, each in tasks.items()}


def last_attempt(audits: list[Audit]) -> Audit | None:
    """The plan's latest, unless one has been accepted since or nothing was learnt from it."""
    last = next((each for each in reversed(audits) if each.is_planned and not each.unused), None)
    return last if last and not last.attempts else None


def situation_of(goal: Goal, scene: Scene, begun: Begun | None, *, over: bool = False) -> tuple[Situation, list[int]]:
    """With the strays: tasks that wait, and have no label in the attempt. One that is `over` proves nothing more."""
    kind, waiting = scene.kind, scene.waiting
    labelled = Counter(kind.to_text(label) for task in scene.tasks.values() if (label := task.label))
    today = [scene.prelabels.get(task) for task in waiting]
    doubts = np.array([1 - each.confidence if each else 1 for each in today], float)
    classes = np.array([kind.to_text(each.answer) if each else "" for each in today], object)
    aspects, share = (kind.aspects, scene.worst_share) if goal.each_class and kind.aspects else ((), 1.0)
    # Each aspect is a promise about all the labels, so the plan follows whichever is furthest from proven.
    goal, doubts = Goal(goal.promise.sharing(len(aspects))) if aspects else goal, doubts * share
    if begun is None:
        return Situation(goal, labelled, doubts, classes), []
    attempt, faults = _attempt(scene, begun, set(waiting), share)
    if aspects:
        allowed = goal.promise.allowed(labelled.total() + int(attempt.kept.sum()))
        trial, seen = attempt.trial, by_aspect(attempt.verdicts, faults, aspects)
        attempt = attempt._replace(verdicts=min(seen, key=lambda verdicts: trial.evidence(verdicts, allowed)))
    strays = sorted(set(waiting).difference(np.array(begun.frozen.tasks)[attempt.kept].tolist()))
    return Situation(goal, labelled, doubts, classes, attempt, over, len(strays)), strays


def _attempt(scene: Scene, begun: Begun, waiting: set[int], share: float) -> tuple[Attempt, Faults]:
    """A frozen label that is skipped, deleted or changed is not kept, and may have been wrong."""
    (audit, frozen, draws), kind = begun, scene.kind
    blind, _, faults = gather(audit, scene.tasks, kind)
    answers = {text: kind.from_text(text) for text in set(frozen.labels)}

    def verdict(task: int, text: str, image: int) -> Verdict:
        if (found := scene.tasks.get(task)) is None or checksum(found.image) != image or kind.no_label(answers[text]):
            return Verdict.LOST
        if task in waiting:
            return Verdict.PENDING
        if task in blind:
            return Verdict.LOST if blind[task] is Verdict.PENDING else blind[task]
        if found.answer is None:
            return Verdict.LOST
        faults[task] = kind.faults(answers[text], found.answer)
        return Verdict.RIGHT if kind.agrees(answers[text], found.answer) else Verdict.WRONG

    verdicts = np.array(list(map(verdict, frozen.tasks, frozen.labels, frozen.images)), int)
    today = [
        scene.prelabels.get(task) or Prelabel(answers[text], sure)
        for task, text, sure in zip(frozen.tasks, frozen.labels, frozen.confidence, strict=True)
    ]
    same = np.array([each.answer == answers[text] for each, text in zip(today, frozen.labels, strict=True)], bool)
    doubts = doubts_about(same, np.array([each.confidence for each in today]))
    doubts = share * np.where(verdicts == Verdict.PENDING, doubts, 1 - np.array(frozen.confidence))
    trial = Trial.of(len(verdicts))
    for place, task in enumerate(frozen.tasks):
        if task in draws:
            trial.times[place], trial.rates[place], doubts[place] = draws[task]
    askable = (verdicts == Verdict.PENDING) & ~np.isin(frozen.tasks, list(scene.on_sheets))
    assert audit.terms.turn is not None
    labels = np.array(frozen.labels, object)
    attempt = Attempt(audit.terms.turn, trial, verdicts, labels, doubts, askable, np.zeros_like(askable))
    return attempt, {place: faults[task] for place, task in enumerate(frozen.tasks) if faults.get(task)}
