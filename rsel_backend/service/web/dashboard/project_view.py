"""A project as the pages may show it. All pre-labels pass through here, so those of an audit stay hidden everywhere."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import Annotated, Literal

from fastapi import HTTPException
from pydantic import BaseModel, Field

from rsel_backend.core.estimator import Spot
from rsel_backend.kinds.kind import Use
from rsel_backend.kinds.review import TaskReview
from rsel_backend.labels.answer import Answer, Prelabel
from rsel_backend.service.actions.fields import matching
from rsel_backend.service.actions.slices import SliceScorer
from rsel_backend.service.loop.project_loop import LoopSnapshot
from rsel_backend.service.loop.worker import Worker
from rsel_backend.service.state.audit_book import AuditBook
from rsel_backend.service.state.audits import Audit, StoredPlan
from rsel_backend.service.state.records import Round
from rsel_backend.studio.form import NoLabel

Origin = Literal["none", "pre-label", "accepted", "person", "audit"]
Conditions = Annotated[list[Annotated[str, Field(max_length=2_000)]], Field(max_length=200)]  # on fields, as line=A
CodedOutline = tuple[int, str]  # the index of an object's class or -1, and its outline as an SVG path
_STATES: dict[NoLabel | None, str] = {
    NoLabel.SKIPPED: "Skipped",
    NoLabel.TIED: "Tied",
    NoLabel.NONE_FITS: "None of these",
    NoLabel.EMPTY: "Left empty",
    NoLabel.UNLISTED: "Class not listed",
}


class Card(BaseModel):
    """A thumbnail with its caption."""

    task: int
    label: str | None
    origin: Origin
    state: str | None = None  # what people did with it, if they gave no label
    at: float | None = None  # the second of a video to show
    spot: Spot | None = None  # the part of an image to show
    outline: str | None = None  # what the close-up draws in that part, if not its rectangle
    drawn: list[CodedOutline] = []


class ProjectView:
    def __init__(
        self, snapshot: LoopSnapshot, audits: list[Audit], plan: StoredPlan | None, dismissed: Mapping[int, str]
    ) -> None:
        """The last three arguments come straight from the store, since a busy loop may not have read them yet."""
        self.project, self.status, synced, planned = snapshot
        self.audits, self.plan, self.dismissed = audits, plan, dismissed
        self.audited = {task for audit in audits if audit.state.is_blind for task in audit.sample}
        self.audited.update(synced.owed if synced else ())
        self.slices_stamp = synced.slices_stamp if synced else 0
        self.ledger = synced.ledger if synced else None
        self.kind = synced.kind if synced else None
        self.all_tasks = synced.tasks if synced else {}
        self.tasks = synced.served if synced else {}
        self.round = planned.checkpoint.round if planned else None
        self.copies = planned.checkpoint.copies if planned else []
        self.merged = bool(planned and planned.checkpoint.merged)
        self.originals = planned.originals if planned else {}
        self.review: TaskReview | None = planned.estimate.review if planned else None
        self.class_scores = planned.estimate.class_scores if planned else {}
        self.uncertain_claims = planned.estimate.uncertain_claims if planned else None
        self.opinions = planned.estimate.opinions if planned else {}
        self._prelabels = planned.estimate.prelabels if planned else {}

    def sliced(self, where: Sequence[str]) -> "ProjectView":
        """The view of only the tasks that meet these conditions. Its status is still that of the whole project."""
        if not where or not self.all_tasks:
            return self
        view, chosen = copy(self), matching(self.all_tasks, where)
        view.tasks = {task: found for task, found in self.tasks.items() if task in chosen}
        view.copies = [group for group in self.copies if len(chosen.intersection(group)) > 1]
        return view

    def slice_scorer(self, book: AuditBook, rounds: list[Round]) -> SliceScorer | None:
        """It gives only sums over slices, so it may count the pre-labels that are hidden."""
        if self.kind is None or self.ledger is None:
            return None
        return SliceScorer(self.tasks, self.kind, self._prelabels, self.ledger, book, rounds)

    @property
    def is_budget_spent(self) -> bool:
        return self.status.budget is not None and self.status.budget_spent >= self.status.budget

    @property
    def classes(self) -> list[str]:
        return list(self.kind.classes) if self.kind else []

    def can(self, use: Use) -> bool:
        return self.kind is not None and use not in self.kind.refusals

    def prelabel(self, task: int) -> Prelabel | None:
        return None if task in self.audited else self._prelabels.get(task)

    def answer(self, task: int) -> tuple[Answer | None, Origin]:
        found = self.tasks[task]
        if found.label or found.accepted:
            return (found.label, "person") if found.label else (found.accepted, "accepted")
        if found.no_label is NoLabel.NONE_FITS:
            return None, "none"
        if prelabel := self.prelabel(task):
            return prelabel.answer, "pre-label"
        return None, "audit" if task in self.audited else "none"

    def name(self, answer: Answer | None) -> str | None:
        return answer.caption if answer and self.kind else None

    def card(self, task: int, spot: Spot | None = None, outline: str | None = None) -> Card:
        """With a `spot`, the card shows only that part of the image."""
        answer, origin = self.answer(task)
        card = Card(task=task, label=self.name(answer), origin=origin, state=_STATES.get(self.tasks[task].no_label))
        if spot:
            card.spot, card.outline = spot, outline
        elif outlines := self.outlines(answer):
            card.drawn = outlines
        return card

    def outlines(self, answer: Answer | None) -> list[CodedOutline]:
        if not (outlines := self.kind.presenter.outlines(answer) if answer and self.kind else ()):
            return []
        codes = {name: code for code, name in enumerate(self.classes)}
        return [(codes.get(label, -1), path) for label, path in outlines]

    def showable(self, tasks: Iterable[int]) -> list[int]:
        """Drop an audit's tasks from a group of similar images, since the others would give their pre-labels away."""
        return [task for task in tasks if task in self.tasks and self.answer(task)[1] != "audit"]


def view_of(worker: Worker, project_id: int) -> ProjectView:
    store = worker.resources.store
    if loop := worker.loop(project_id):
        book = store.audit_book((snapshot := loop.snapshot()).project)
        return ProjectView(snapshot, book.audits(), book.plan(), store.dismissed(snapshot.project))
    if worker.is_joining(project_id) and store.status(project_id):
        raise HTTPException(503, "The backend is still loading this project. Try again in a moment.")
    status = store.status(project_id)
    raise HTTPException(404, (status and status.error) or f"Project {project_id} is not connected to this backend.")
