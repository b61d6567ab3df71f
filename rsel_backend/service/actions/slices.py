"""How right the model's labels are in each slice of a project, and which slice is labelled first."""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated

import numpy as np
from pydantic import BaseModel, PlainSerializer

from rsel_backend.core.certify.estimating import Accuracy, estimate_accuracy
from rsel_backend.core.certify.plan import MOST_SLICES
from rsel_backend.core.intervals import Share, share
from rsel_backend.kinds.kind import Kind
from rsel_backend.labels.answer import Prelabel
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.actions.fields import grouped, some_matching
from rsel_backend.service.state.audit_book import AuditBook
from rsel_backend.service.state.ledger import Ledger
from rsel_backend.service.state.records import Round
from rsel_backend.studio.tasks import Task
from rsel_backend.text import count


class SliceScore(BaseModel):
    value: str  # It is empty for the tasks that have none.
    n_tasks: int
    n_labelled: int  # by people
    n_predicted: int  # pre-labelled or accepted
    estimate: Annotated[Accuracy, PlainSerializer(Accuracy._asdict)] | None  # of the `n_predicted`
    checked: Share | None  # the pre-labels that agreed with a person's later answer
    is_weak: bool = False  # Its whole interval lies under the estimate for the field's other slices.


class FieldScores(BaseModel):
    name: str
    n_slices: int
    slices: list[SliceScore]  # the worst first; empty if there are more than MOST_SLICES


class SliceScorer:
    def __init__(
        self,
        tasks: Mapping[int, Task],
        kind: Kind,
        prelabels: Mapping[int, Prelabel],
        ledger: Ledger,
        book: AuditBook,
        rounds: Sequence[Round],
    ) -> None:
        self._tasks = tasks
        self._confidence = {
            task: each.confidence for task, each in prelabels.items() if task in tasks and tasks[task].untouched
        } | {task: each.confidence for task, each in ledger.accepted.items() if task in tasks and tasks[task].accepted}
        # Whether a pre-label was right would give it away, so a task that is owed a blind look does not count yet.
        hidden, parse = set(ledger.owed(tasks)), kind.form.answer.from_text
        self._checks = {
            task: (confidence, kind.agrees(parse(text), answer))
            for task, (text, confidence) in _asked_about(ledger, book, rounds).items()
            if task in tasks and task not in hidden and (answer := tasks[task].answer)
        }

    def score(self, members: Collection[int], value: str = "") -> SliceScore:
        confidence = [self._confidence[task] for task in members if task in self._confidence]
        checked, was_right = np.reshape([self._checks[task] for task in members if task in self._checks], (-1, 2)).T
        return SliceScore(
            value=value,
            n_tasks=len(members),
            n_labelled=sum(self._tasks[task].label is not None for task in members),
            n_predicted=len(confidence),
            estimate=estimate_accuracy(confidence, checked, was_right) if confidence else None,
            checked=share(int(was_right.sum()), len(was_right)),
        )

    def by(self, field: str) -> FieldScores:
        groups = grouped(self._tasks, field)
        slices = [self.score(own, value) for value, own in sorted(groups.items())] if len(groups) <= MOST_SLICES else []
        n_right = [each.estimate.value * each.n_predicted if each.estimate else 0 for each in slices]
        for each, own in zip(slices, n_right, strict=True):
            if each.estimate and (n_others := len(self._confidence) - each.n_predicted):
                each.is_weak = each.estimate.high < (sum(n_right) - own) / n_others
        slices.sort(key=lambda each: (not each.is_weak, each.estimate.value if each.estimate else 1))
        return FieldScores(name=field, n_slices=len(groups), slices=slices)


def _asked_about(ledger: Ledger, book: AuditBook, rounds: Sequence[Round]) -> dict[int, tuple[str, float]]:
    """Return the pre-label and the confidence that each pick or sampled task had when we asked for it.

    Labels that people gave unasked are left out, since they may have looked for errors.
    """
    asked = {task: (made.guesses[task], each) for made in rounds for task, each in made.confidence.items()}
    if audit := next((each for each in reversed(ledger.audits) if not each.unused), None):
        frozen, drawn = book.frozen(audit), {*audit.sample, *book.draws(audit)}
        prelabelled = set(frozen.tasks[: len(frozen.tasks) - frozen.n_unsettled])
        asked |= {task: each[:2] for task, each in frozen.entries().items() if task in drawn and task in prelabelled}
    return asked


def put_first(context: ProjectContext, where: Sequence[str]) -> str:
    """Have the tasks that meet these conditions picked before any other, and say so. With none, all are alike again."""
    context.check_known()
    n_waiting = sum(context.tasks[task].untouched for task in some_matching(context.tasks, where))
    with context.store.changing_requests(context.project) as requests:
        requests.first = list(where)
    if not where:
        return "Picks come from all the tasks again."
    return (
        f"Picks now come from the tasks with {' and '.join(where)}, while any is left: {count(n_waiting, 'task')} now."
    )
