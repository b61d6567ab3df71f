"""A project as the dashboard may show it. Pre-labels come through here alone, so an audit's stay hidden everywhere."""

from collections.abc import Iterable, Mapping

from fastapi import HTTPException

from rsel_backend.core.estimator import Spot
from rsel_backend.kinds.kind import Use
from rsel_backend.kinds.review import TaskReview
from rsel_backend.labels.answer import Answer, Prelabel
from rsel_backend.service.loop.snapshot import Snapshot
from rsel_backend.service.loop.worker import Worker
from rsel_backend.service.state.audits import Audit, StoredPlan
from rsel_backend.service.web.dashboard.models import Card, Drawn, Origin
from rsel_backend.studio.form import NoLabel

_STATES: dict[NoLabel | None, str] = {
    NoLabel.SKIPPED: "Skipped",
    NoLabel.TIED: "Tied",
    NoLabel.NONE_FITS: "None of these",
    NoLabel.EMPTY: "Left empty",
    NoLabel.UNLISTED: "Class not listed",
}


class Board:
    def __init__(
        self, view: Snapshot, audits: list[Audit], plan: StoredPlan | None, dismissed: Mapping[int, str]
    ) -> None:
        """These come straight from the store: the loop may be busy, and not know of the newest yet."""
        self.project, self.status, self.audits, self.plan = view.project, view.status, audits, plan
        self.ledger = view.reading.ledger if view.reading else None  # as the loop last read it
        self.kind = view.reading.kind if view.reading else None
        self.all_tasks = view.reading.tasks if view.reading else {}
        self.tasks = view.reading.served if view.reading else {}
        self.round = view.planned.checkpoint.round if view.planned else None
        self.review: TaskReview | None = view.planned.estimate.review if view.planned else None
        self.audited = {task for audit in audits if audit.state.is_blind for task in audit.sample}
        self.copies = view.planned.checkpoint.copies if view.planned else []
        self.merged = bool(view.planned and view.planned.checkpoint.merged)
        self.originals = view.planned.originals if view.planned else {}
        self.dismissed = dismissed
        self.skills = view.planned.estimate.class_scores if view.planned else {}
        self.doubts = view.planned.estimate.uncertain_claims if view.planned else None
        self._prelabels = view.planned.estimate.prelabels if view.planned else {}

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

    def card(self, task: int, spot: Spot | None = None) -> Card:
        """With a `spot`, of that part of the image."""
        answer, origin = self.answer(task)
        card = Card(task=task, label=self.name(answer), origin=origin, state=_STATES.get(self.tasks[task].no_label))
        if spot:
            card.spot = spot
        elif drawn := self.drawn(answer):
            card.drawn = drawn
        return card

    def drawn(self, answer: Answer | None) -> list[Drawn]:
        if not (outlines := self.kind.presenter.outlines(answer) if answer and self.kind else ()):
            return []
        codes = {name: code for code, name in enumerate(self.classes)}
        return [(codes.get(label, -1), *spot) for label, spot in outlines]

    def showable(self, tasks: Iterable[int]) -> list[int]:
        """Of tasks that the model has put together. An audit's would give its pre-label away by its company."""
        return [task for task in tasks if task in self.tasks and self.answer(task)[1] != "audit"]


def board_of(worker: Worker, project_id: int) -> Board:
    store = worker.resources.store
    if loop := worker.loop(project_id):
        book = store.audit_book((view := loop.view()).project)
        return Board(view, book.audits(), book.plan(), store.dismissed(view.project))
    if worker.is_joining(project_id) and store.status(project_id):
        raise HTTPException(503, "The backend is still loading this project. Try again in a moment.")
    status = store.status(project_id)
    raise HTTPException(404, (status and status.error) or f"Project {project_id} is not connected to this backend.")
