"""The order of one project's steps: read, hide, write sheets, finish, select, publish, embed, tidy."""

import logging

from rsel_backend.service.actions.verdicts import write_verdicts
from rsel_backend.service.loop.finisher import Finisher
from rsel_backend.service.loop.intake import Intake
from rsel_backend.service.loop.job_runner import JobRunner
from rsel_backend.service.loop.open_audits import hide_sample_prelabels, stop_early
from rsel_backend.service.loop.ordering import Ordering
from rsel_backend.service.loop.planner import Planner
from rsel_backend.service.loop.publisher import Publisher
from rsel_backend.service.loop.reporter import Reporter
from rsel_backend.service.loop.resources import Resources
from rsel_backend.service.loop.schedule import Schedule
from rsel_backend.service.loop.snapshot import Snapshot
from rsel_backend.service.loop.sync import Reading, Sync, Wake
from rsel_backend.service.state.records import Status
from rsel_backend.studio.marked import MarkedLabels

logger = logging.getLogger(__name__)

EMBED_SECONDS, MATCH_SECONDS = 3, 2
VERDICT_SECONDS = 2  # Verdicts are written for this long at a time, so that the loop's other work goes on.


class ProjectLoop:
    def __init__(self, resources: Resources, project_id: int) -> None:
        self._locks, self._client, self._clock = resources.store.locks, resources.client, resources.clock
        self.sync = Sync(resources, project_id)
        project = self.sync.project
        self._intake = Intake(resources, project)
        self.job_runner = JobRunner(resources, project, self._intake)
        self._planner = Planner(resources, project, self._intake, self.job_runner)
        self._schedule = Schedule(self._planner, resources.clock)
        self.publisher = Publisher(resources)
        self._ordering = Ordering(resources.client, self.sync)
        self._book = resources.store.audit_book(project)
        self._sheets = resources.store.sheet_book(project)
        self._finisher = Finisher(resources, project, self._intake, self._planner)
        self._reporter = Reporter(
            resources.store,
            project,
            self._intake,
            self._planner,
            self.job_runner,
            self.publisher,
            self._ordering,
            self._finisher,
        )
        self._followed: Reading | None = None
        self._cleared: Reading | None = None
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
        reading = self._read(retry_images=Wake.ROUND in wake)
        self._finisher.foresee(reading, is_idle=False)
        if hide_sample_prelabels(self._book, reading, self.publisher, self._clock):
            self._ordering.keep(self.publisher.version)
            self._reporter.report(reading, "hiding the audit's pre-labels")
            return True
        if sheets := self._sheets.unwritten():
            self.sync.ask(Wake.CHANGES)
            reading, deadline = self._read(), self._clock() + VERDICT_SECONDS
            write_verdicts(
                self._client, self._sheets, sheets, reading.kind, reading.tasks, lambda: self._clock() > deadline
            )
            self._reporter.report(reading, "writing verdicts from sheets")
            self.sync.ask(Wake.CHANGES)
            return True
        self._clear_superseded(reading)
        # Before the round too, since drawing more of a sample is quick, and annotators are about to need it.
        if self._finisher.advance(reading):
            return True
        matcher = self._planner.matcher
        if self._planner.ready() and matcher.is_awaited:
            return self._match(reading)
        self._plan(reading)
        if self._finisher.advance(reading):
            return True
        more_to_write = self.publisher.busy and self._publish(reading)
        self._finisher.foresee(reading, is_idle=self._reporter.is_queued())
        if self._intake.busy:
            self._reporter.report(reading, "embedding images")
            self._intake.embed_some(EMBED_SECONDS)
            return True
        if matcher.busy:
            return self._match(reading)
        if self._book.revision() != reading.ledger.revision:
            return True
        if not self.publisher.busy:
            self._reporter.report_rest(self._tidy(reading))
        return more_to_write

    def view(self) -> Snapshot:
        reading, planned = self.sync.reading, self._planner.planned
        current = planned if reading and planned and planned.kind == reading.kind else None
        return Snapshot(self.sync.project, self.status, reading, current)

    def request(self, tasks: list[int]) -> None:
        self._planner.request(tasks)

    def fail(self, message: str) -> None:
        """After an error, nothing that we believed of Label Studio is taken on trust."""
        self.sync.ask(Wake.EVERYTHING)
        self.publisher.distrust()
        self._reporter.report_error(message)

    def close(self) -> None:
        self._intake.close()
        self.job_runner.close()

    def _read(self, *, retry_images: bool = False) -> Reading:
        if (reading := self.sync.read()) is not self._followed:
            self.publisher.follow(reading)
            self._intake.follow(reading.served, reading.kind.learner_type.units, retry=retry_images)
            self._ordering.watch(self._followed or reading, reading, self._planner.checkpoint)
            self._followed = reading
            stop_early(self._book, reading)
            self._ordering.keep(self.publisher.version)
        return reading

    def _clear_superseded(self, reading: Reading) -> None:
        """A task that was open while its label was accepted gets a second annotation on Submit. Ours gives way."""
        if reading.superseded and reading is not self._cleared:
            self._cleared = reading
            if MarkedLabels(self._client, reading.project.id, reading.kind.form).remove_superseded(reading.superseded):
                self.sync.ask(Wake.CHANGES)

    def _match(self, reading: Reading) -> bool:
        self._reporter.report(reading, "looking for copies")
        self._planner.matcher.match_some(MATCH_SECONDS)
        return True

    def _plan(self, reading: Reading) -> None:
        self._planner.save()  # a round whose saving failed
        if self._planner.ready():
            for reason in self._schedule.due_rounds(reading):
                self._reporter.report(reading, "training and selecting")
                self._planner.run_round(reading, reason)
                self._planner.save()
            if self._schedule.must_resume(reading):
                self._reporter.report(reading, "resuming")
                self._planner.resume(reading)
            self._planner.save()
        self.publisher.start(planned := self._planner.planned)
        if planned:
            suggested = self.publisher.predictions(reading).suggested if reading.kind.learner_type.needs_job else {}
            self.job_runner.follow(reading, planned.checkpoint.round, planned.estimate.prelabels, suggested)

    def _publish(self, reading: Reading) -> bool:
        batch_queued = self.publisher.write_front(reading)
        self._ordering.keep(self.publisher.version)
        self._reporter.report(reading, "writing pre-labels", batch_queued=batch_queued)
        more = not batch_queued or self.publisher.write_more(reading)
        self._ordering.keep(self.publisher.version)
        return more

    def _tidy(self, reading: Reading) -> Reading:
        if self.publisher.should_tidy(reading):
            # Copies of predictions can be told from people's labels only while the predictions exist.
            self.sync.ask(Wake.CHANGES)
            if self.publisher.should_tidy(reading := self._read()):
                self._reporter.report(reading, "deleting old pre-labels")
                self.publisher.tidy(reading)
        return reading
