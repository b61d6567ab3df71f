"""The standing mode: start a plan when enough tasks have arrived, and announce each release to a webhook."""

import logging
from collections.abc import Collection
from datetime import timedelta

import httpx

from rsel_backend.core.certify.plan import Goal
from rsel_backend.errors import InputError
from rsel_backend.service.actions.fields import slices_of
from rsel_backend.service.actions.releasing import is_due
from rsel_backend.service.loop.resources import Resources
from rsel_backend.service.loop.sync import SyncedProject
from rsel_backend.service.state.audit_book import Overtaken
from rsel_backend.service.state.audits import StoredPlan
from rsel_backend.service.state.records import Standing, now
from rsel_backend.service.state.releases import Release
from rsel_backend.studio.client import USER_AGENT
from rsel_backend.studio.project import Project
from rsel_backend.text import count

logger = logging.getLogger(__name__)

DAY = timedelta(days=1)
WEBHOOK_SECONDS, FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 10, 60, 3_600


class StandingMode:
    def __init__(self, resources: Resources, project: Project) -> None:
        self._store, self._project, self._clock = resources.store, project, resources.clock
        self._book, self._releases = resources.store.audit_book(project), resources.store.releases(project)
        self._last: Release | None = None  # It is kept because its labels are slow to read.
        self._failed: tuple[str | None, str] | None = None  # the webhook that last failed, and how
        self._refusal = ""  # why the plan that is due has not started
        self._retry_at, self._retry_seconds = 0.0, FIRST_RETRY_SECONDS

    def describe(self) -> str | None:
        if (standing := self._store.standing(self._project)) is None:
            return None
        return " ".join(filter(None, (str(standing), self._refusal, self._failure(standing))))

    def advance(self, synced: SyncedProject, unreadable: Collection[int]) -> bool:
        """Return whether it has done anything."""
        if (standing := self._store.standing(self._project)) is None or not (numbers := self._releases.numbers()):
            return False
        if self._last is None or self._last.number != numbers[-1]:
            self._last = self._releases.numbered(numbers[-1])
        unannounced = [number for number in numbers if number > standing.announced]
        if standing.webhook and unannounced and self._announce(standing, self._releases.numbered(unannounced[0])):
            return True
        return self._start_plan(synced, standing, self._last, unreadable)

    def _start_plan(
        self, synced: SyncedProject, standing: Standing, last: Release, unreadable: Collection[int]
    ) -> bool:
        ledger, tasks, newest = synced.ledger, synced.tasks, max(last.labels)
        refused, self._refusal = self._refusal, ""
        if ledger.plan or ((audit := ledger.queued(tasks)) and ledger.n_awaited(audit, tasks)):
            return False
        n_new = sum(
            each.label is not None or (each.untouched and task not in unreadable)
            for task, each in tasks.items()
            if task > newest
        )
        is_enough = n_new >= (standing.every or n_new + 1) or (standing.daily and n_new and now() - last.at >= DAY)
        if not is_enough or is_due(ledger.audits, self._releases):
            return False
        try:  # The arrivals may have brought too many slices.
            standing.scope.check(synced.kind.classes, slices_of(tasks, standing.scope.field).values())
        except InputError as error:
            self._refusal = f"The next plan cannot start, since {error}."
            if self._refusal != refused:
                logger.warning("Project %d: %s", self._project.id, self._refusal)
            return False
        # Tasks that arrive from now on wait for the next release, or a steady stream would put this one off for ever.
        cohort = self._releases.next_cohort(tasks)
        goal = Goal.of(standing.accuracy, standing.confidence, standing.each_class, cohort, standing.scope)
        try:
            self._book.set_plan(ledger, StoredPlan(goal, standing.writes))
        except Overtaken:
            return True
        logger.info("Project %d: finishing the set again, with %s", self._project.id, count(n_new, "new task"))
        return True

    def _announce(self, standing: Standing, release: Release) -> bool:
        """A release is announced at least once, and in order. It is announced again if we stop before noting that."""
        if self._failure(standing) and self._clock() < self._retry_at:
            return False
        body = {"event": "release", "project": self._project.id, "release": release.record.model_dump(mode="json")}
        try:
            response = httpx.post(str(standing.webhook), json=body, headers=USER_AGENT, timeout=WEBHOOK_SECONDS)
            fault = None if response.is_success else f"it answered with status {response.status_code}"
        except httpx.HTTPError as error:
            fault = f"it could not be reached ({type(error).__name__})"
        if fault is None:
            self._store.mark_announced(self._project, release.number)
            self._failed, self._retry_seconds = None, FIRST_RETRY_SECONDS
            return True
        self._failed = (
            standing.webhook,
            f"Release {release.number} is not announced yet, since {fault}. We keep trying.",
        )
        self._retry_at = self._clock() + self._retry_seconds
        self._retry_seconds = min(2 * self._retry_seconds, LONGEST_RETRY_SECONDS)
        logger.warning("Project %d: %s", self._project.id, self._failed[1])
        return False

    def _failure(self, standing: Standing) -> str:
        return self._failed[1] if self._failed and self._failed[0] == standing.webhook else ""
