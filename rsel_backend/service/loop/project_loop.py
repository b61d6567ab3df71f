"""The order of one project's steps: read, hide, reopen, write sheets, release, finish, select, publish, embed, tidy."""

import logging
from typing import NamedTuple

from rsel_backend.service.actions.looks import withdraw_looks
from rsel_backend.service.actions.verdicts import write_verdicts
from rsel_backend.service.loop.click_to_mask import ClickToMask
from rsel_backend.service.loop.drift_watcher import DriftWatcher
from rsel_backend.service.loop.finisher import Finisher
from rsel_backend.service.loop.hiding import hide_prelabels
from rsel_backend.service.loop.job_runner import JobRunner
from rsel_backend.service.loop.open_audits import stop_early
from rsel_backend.service.loop.ordering import Ordering
from rsel_backend.service.loop.planner import Planned, Planner
from rsel_backend.service.loop.publisher import Publisher
from rsel_backend.service.loop.releaser import Releaser
from rsel_backend.service.loop.reporter import Reporter
from rsel_backend.service.loop.resources import Resources
from rsel_backend.service.loop.schedule import Schedule
from rsel_backend.service.loop.second_looks import SecondLooks
from rsel_backend.service.loop.standing import StandingMode
from rsel_backend.service.loop.storage_syncer import StorageSyncer
from rsel_backend.service.loop.sync import Disconnected, Sync, SyncedProject, Wake
from rsel_backend.service.loop.task_pool import TaskPool
from rsel_backend.service.state.records import Status
from rsel_backend.studio.marked import MarkedLabels
from rsel_backend.studio.project import Project

logger = logging.getLogger(__name__)

EMBED_SECONDS, SEARCH_SECONDS = 3, 2
# Each step also goes through all the tasks. A large project embeds for longer, so that the share of that stays small.
EMBED_SECONDS_PER_TASK, MOST_EMBED_SECONDS = 1e-4, 60
VERDICT_SECONDS = 2  # Verdicts are written for this long at a time, so that the loop's other work goes on.


class LoopSnapshot(NamedTuple):
    """A project as its loop knows it, safe to read on another thread."""

    project: Project
    status: Status
    synced: SyncedProject | None  # This is None until the project has been read.
    planned: Planned | None  # This is None until a round has run or been resumed with the current config.


class ProjectLoop:
    def __init__(self, resources: Resources, project_id: int) -> None:
        self._locks, self._client, self._clock = resources.store.locks, resources.client, resources.clock
        self.sync = Sync(resources, project_id)
        project = self.sync.project
        self._pool = TaskPool(resources, project)
        self.job_runner = JobRunner(resources, project, self._pool)
        prompter = resources.prompter
        self.clicks = ClickToMask(resources, prompter, project_id, self._pool) if prompter else None
        self._planner = Planner(resources, project, self._pool, self.job_runner)
        self._schedule = Schedule(self._planner, resources.clock)
        self.publisher = Publisher(resources)
        self._ordering = Ordering(resources.client, self.sync)
        self._store, self._looks = resources.store, SecondLooks(resources, self.sync, self.publisher)
        self._book = resources.store.audit_book(project)
        self._sheets = resources.store.sheet_book(project)
        self._finisher = Finisher(resources, project, self._pool, self._planner)
        self.releaser, self._standing = Releaser(resources, project), StandingMode(resources, project)
        self._drift = DriftWatcher(resources, project, self._pool, self._planner)
        self.storages = StorageSyncer(resources)
        parts = self._pool, self._planner, self.job_runner, self.publisher, self._ordering, self._finisher
        self._reporter = Reporter(resources.store, project, self._standing, *parts, self.storages)
        self._followed: SyncedProject | None = None
        self._cleared: SyncedProject | None = None
        logger.info("Project %d (%s): connected", project_id, project.title)

    @property
    def status(self) -> Status:
        return self._reporter.status

    def step(self, wake: Wake) -> bool:
        """Do a few seconds of what is most urgent. Returns whether there is more to do at once."""
        self.sync.ask(wake)
        self._schedule.is_asked_for |= Wake.ROUND in wake
        if self._locks.is_paused(self.sync.project.id):
            return False
        try:
            return self._step(self._read(retry_images=Wake.ROUND in wake))
        except Disconnected:
            # `rsel disconnect` does this too, but we may have written since, and the backend can be removed by hand.
            if self._looks.is_in_use:
                withdraw_looks(self._client, self._store, self.sync.project)
            raise

    def _step(self, synced: SyncedProject) -> bool:
        self._follow_clicks(synced)
        self._finisher.foresee(synced, is_idle=False)
        if hide_prelabels(self._book, synced, self.publisher, self._clock):
            self._ordering.keep(self.publisher.version)
            self._reporter.report(synced, "hiding pre-labels for blind looks")
            return True
        # The step goes on after this, or a busy team's answers would keep it from ever getting further.
        has_changed = self._looks.serve(synced, is_outpaced=self._finisher.is_outpaced(synced))
        return self._work(synced) or has_changed

    def _work(self, synced: SyncedProject) -> bool:
        if sheets := self._sheets.unwritten():
            self.sync.ask(Wake.CHANGES)
            synced, deadline = self._read(), self._clock() + VERDICT_SECONDS
            write_verdicts(
                self._client, self._sheets, sheets, synced.kind, synced.tasks, lambda: self._clock() > deadline
            )
            self._reporter.report(synced, "writing verdicts from sheets")
            self.sync.ask(Wake.CHANGES)
            return True
        self._clear_superseded(synced)
        if self.releaser.advance(synced, lambda: self._reporter.report(synced, "making a release")):
            return True
        if self._standing.advance(synced, {each.task for each in self._pool.failures}):
            return True
        # The plan advances before the round too, since drawing more is quick and annotators are about to need it.
        if self._finisher.advance(synced):
            return True
        copy_finder = self._planner.copy_finder
        if self._planner.ready() and copy_finder.is_awaited:
            return self._search_copies(synced)
        self._follow_clicks(synced := self._plan(synced))
        if self._finisher.advance(synced):
            return True
        more_to_write = self.publisher.busy and self._publish(synced)
        self._finisher.foresee(synced, is_idle=self._reporter.is_queued())
        if self._pool.busy:
            self._reporter.report(synced, "embedding images")
            seconds = min(EMBED_SECONDS_PER_TASK * len(synced.tasks), MOST_EMBED_SECONDS)
            self._pool.embed_some(max(EMBED_SECONDS, seconds))
            return True
        if copy_finder.busy:
            return self._search_copies(synced)
        if self._book.revision() != synced.ledger.revision:
            return True
        if self._drift.advance(synced, lambda: self._reporter.report(synced, "testing the arrivals for drift")):
            return True
        self.storages.advance(synced)
        if not self.publisher.busy:
            self._reporter.report_rest(synced := self._tidy(synced))
            return self._finisher.restore_proof(synced, self.status.coverage) or more_to_write
        return more_to_write

    def snapshot(self) -> LoopSnapshot:
        synced, planned = self.sync.latest, self._planner.planned
        current = planned if synced and planned and planned.kind == synced.kind else None
        return LoopSnapshot(self.sync.project, self.status, synced, current)

    def request(self, tasks: list[int]) -> None:
        self._planner.request(tasks)

    def fail(self, message: str) -> None:
        """Record an error, and read everything from Label Studio again, since our copy may now be wrong."""
        self.sync.ask(Wake.EVERYTHING)
        self.publisher.distrust()
        self._reporter.report_error(message)

    def close(self) -> None:
        self._pool.close()
        self.stop_background_work()

    def stop_background_work(self) -> None:
        self.job_runner.close()
        if self.clicks:
            self.clicks.encoder.close()

    def _read(self, *, retry_images: bool = False) -> SyncedProject:
        if (synced := self.sync.read()) is not self._followed:
            self.publisher.follow(synced)
            self._pool.follow(synced.served, synced.kind.learner_type.units, retry=retry_images)
            self._ordering.watch(self._followed or synced, synced, self._planner.checkpoint, self._reporter.is_queued())
            self._followed = synced
            stop_early(self._book, synced)
            self._ordering.keep(self.publisher.version)
        return synced

    def _follow_clicks(self, synced: SyncedProject) -> None:
        if self.clicks:
            self.clicks.follow(synced, self._planner.planned)

    def _clear_superseded(self, synced: SyncedProject) -> None:
        """Remove our accepted annotation from a task that a person had open meanwhile, and has since submitted."""
        if synced.superseded and synced is not self._cleared:
            self._cleared = synced
            if MarkedLabels(self._client, synced.project.id, synced.kind.form).remove_superseded(synced.superseded):
                self.sync.ask(Wake.CHANGES)

    def _search_copies(self, synced: SyncedProject) -> bool:
        self._reporter.report(synced, "looking for copies")
        self._planner.copy_finder.search_some(SEARCH_SECONDS)
        return True

    def _plan(self, synced: SyncedProject) -> SyncedProject:
        """Run the rounds that are due, and return the project with their rulings applied."""
        self._planner.save()  # This retries a round that could not be saved.
        if self._planner.ready():
            for reason in self._schedule.due_rounds(synced):
                self._reporter.report(synced, "training and selecting")
                self._planner.run_round(synced, reason)
                self._planner.save()
            if self._schedule.must_resume(synced):
                self._reporter.report(synced, "resuming")
                self._planner.resume(synced)
            self._planner.save()
        if self._book.revision() != synced.ledger.revision:
            synced = self._read()
        self.publisher.start(planned := self._planner.planned)
        if planned:
            suggested = self.publisher.predictions(synced).suggested if synced.kind.learner_type.needs_job else {}
            suggested = {**suggested, **synced.predictions}
            self.job_runner.follow(synced, planned.checkpoint, planned.estimate.doubts, planned.originals, suggested)
        return synced

    def _publish(self, synced: SyncedProject) -> bool:
        batch_queued = self.publisher.write_front(synced)
        self._ordering.keep(self.publisher.version)
        self._reporter.report(synced, "writing pre-labels", batch_queued=batch_queued)
        more = not batch_queued or self.publisher.write_more(synced)
        self._ordering.keep(self.publisher.version)
        return more

    def _tidy(self, synced: SyncedProject) -> SyncedProject:
        if self.publisher.should_tidy(synced):
            # Copies of predictions can be told from people's labels only while the predictions exist.
            self.sync.ask(Wake.CHANGES)
            if self.publisher.should_tidy(synced := self._read()):
                self._reporter.report(synced, "deleting old pre-labels")
                self.publisher.tidy(synced)
        return synced
