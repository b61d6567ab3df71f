"""Keep a project's status in the store, for `rsel status` and the dashboard."""

import logging
from collections import Counter
from dataclasses import dataclass

from rsel_backend.service.actions.coverage import OUTSIDE, coverage
from rsel_backend.service.actions.suggestions import suggestion_accuracy
from rsel_backend.service.loop.finisher import Finisher
from rsel_backend.service.loop.job_runner import JobRunner
from rsel_backend.service.loop.ordering import Ordering
from rsel_backend.service.loop.planner import Planned, Planner
from rsel_backend.service.loop.publisher import Publisher
from rsel_backend.service.loop.standing import StandingMode
from rsel_backend.service.loop.storage_syncer import StorageSyncer
from rsel_backend.service.loop.sync import SyncedProject
from rsel_backend.service.loop.task_pool import TaskPool
from rsel_backend.service.state.audits import State, StoredPlan
from rsel_backend.service.state.coverage import Coverage
from rsel_backend.service.state.records import PlanStatus, Status, SuggestionAccuracy, goal_fields
from rsel_backend.service.state.store import Store
from rsel_backend.studio.form import NoLabel
from rsel_backend.studio.project import Project

logger = logging.getLogger(__name__)


def plan_status(plan: StoredPlan | None, stage: str, warning: str | None = None) -> PlanStatus | None:
    return PlanStatus(**goal_fields(plan.goal), stage=stage, warning=warning) if plan else None


@dataclass
class Reporter:
    _store: Store
    _project: Project
    _standing: StandingMode
    _pool: TaskPool
    _planner: Planner
    _job_runner: JobRunner
    _publisher: Publisher
    _ordering: Ordering
    _finisher: Finisher
    _storages: StorageSyncer

    def __post_init__(self) -> None:
        self.status = Status(id=self._project.id, title=self._project.title)
        if self._planner.checkpoint and (last := self._store.status(self._project.id)):
            restarting = {"activity": "starting", "loading": True, "error": None, "background": None}
            self.status = last.model_copy(update=restarting)
        self._saved: Status | None = None
        self._covered: tuple[object, Coverage] | None = None
        self._last_accuracy: tuple[SyncedProject, Planned | None, SuggestionAccuracy | None] | None = None

    def report(self, synced: SyncedProject, activity: str, *, batch_queued: bool = False) -> None:
        tasks, budget, n_left = synced.tasks, synced.budget, self._publisher.n_left
        left_out = Counter(task.no_label.value for task in tasks.values() if task.no_label)
        if n_blank := left_out.pop(NoLabel.EMPTY.value, 0):
            left_out[synced.kind.presenter.wording.blank] = n_blank
        if synced.n_replaced:  # This includes accepted labels that were never written.
            left_out[NoLabel.REPLACED.value] = synced.n_replaced
        if n_outside := len(tasks) - len(synced.served):
            left_out[OUTSIDE] = n_outside
        batch, checkpoint = self._planner.open_picks(synced), self._planner.checkpoint
        audit, output = synced.ledger.queued(tasks), self._job_runner.output
        has_images = bool(self._pool.images or self._pool.n_waiting)
        n_prelabelled = self._publisher.n_prelabelled(synced) if self._publisher.version else self.status.n_prelabelled
        covered = self._coverage(synced)
        status = Status(
            id=self._project.id,
            loading=self.status.loading and not self._planner.planned and has_images,
            title=synced.project.title,
            activity=activity,
            version=self._publisher.version,
            notice=self._ordering.notice,
            plan=plan_status(synced.ledger.plan, self._finisher.stage, self._finisher.warning),
            standing=self._standing.describe(),
            proven=covered.proof.accuracy if covered.proof else None,
            n_unproven=covered.n_missing if covered.proof else 0,
            coverage=covered,
            outlooks=self._finisher.outlooks if covered.needs_plan else [],
            views=output.result.used if output and checkpoint and output.result.key == checkpoint.views else [],
            background=self._job_runner.activity,
            warning=self._job_runner.warning,
            n_tasks=len(synced.served),
            n_embedded=len(self._pool.images),
            n_labelled=sum(task.label is not None for task in tasks.values()),
            n_prelabelled=n_prelabelled,
            n_unwritten=n_left,
            n_to_write=max(self.status.n_to_write, n_left) if n_left else 0,
            round=checkpoint.round.number if checkpoint and batch_queued else self.status.round,
            batch=batch,
            segments=[each for each in checkpoint.round.segments if each.task in batch] if checkpoint else [],
            budget=budget,
            budget_spent=(budget or 0) - (self._planner.budget_left(synced) or 0),
            n_accepted=left_out.pop(NoLabel.ACCEPTED.value, 0),
            audit=audit.number if audit and audit.state is State.OPEN else None,
            n_to_audit=synced.n_to_audit,
            val_and_test=synced.ledger.test_progress(tasks),
            left_out=left_out,
            failures=self._pool.failures,
            suggestions=self._suggestion_accuracy(synced),
            drift=self._store.drift(self._project).status,
            storage=self._storages.warning,
        )
        if (n_failed := len(status.failures)) > len(self.status.failures):
            logger.warning("Project %d: unreadable images: %d. `rsel status` lists them", status.id, n_failed)
        self._save(status)

    def is_queued(self) -> bool:
        """Whether the last round's batch is in Label Studio, so that annotators are not waiting for it."""
        return (last := self._planner.checkpoint) is not None and self.status.round == last.round.number

    def report_rest(self, synced: SyncedProject) -> None:
        if not self._pool.images:
            activity = "no image can be read" if synced.tasks else "waiting for tasks"
        elif self._planner.budget_left(synced) == 0:
            activity = "the budget is spent"
        elif self._planner.open_picks(synced) or synced.ledger.awaited(synced.tasks):
            activity = "waiting for labels"
        else:
            activity = "nothing left to pick"
        self.report(synced, activity)

    def report_error(self, message: str) -> None:
        self._save(self.status.model_copy(update={"error": message}))

    def _coverage(self, synced: SyncedProject) -> Coverage:
        """Judging a proof again is slow in a large project, so it is done only when something has changed."""
        unreadable = {each.task for each in self._pool.failures}
        key = synced.tasks, synced.kind, synced.ledger.revision, unreadable, synced.added
        if self._covered is None or self._covered[0] != key:
            book = self._store.audit_book(self._project)
            self._covered = key, coverage(synced.tasks, synced.kind, synced.ledger, book, unreadable, synced.added)
        return self._covered[1]

    def _suggestion_accuracy(self, synced: SyncedProject) -> SuggestionAccuracy | None:
        planned, last = self._planner.planned, self._last_accuracy
        if last is None or last[0] is not synced or last[1] is not planned:
            probabilities = planned.estimate.suggested if planned else {}
            last = (
                synced,
                planned,
                suggestion_accuracy(synced.suggestions, synced.tasks, synced.ledger, synced.kind, probabilities),
            )
        self._last_accuracy = last
        return last[2]

    def _save(self, status: Status) -> None:
        self.status = status  # This comes first, so that the dashboard can show an error of the store itself.
        if status != self._saved:
            self._store.save_status(self._project, status)
            self._saved = status
