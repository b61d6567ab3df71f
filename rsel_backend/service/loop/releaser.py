"""Make the release that is due, as soon as a plan's labels have been accepted and written."""

import logging
from collections.abc import Callable

from rsel_backend.errors import RselError, explain
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.actions.releasing import is_due, make_due_release
from rsel_backend.service.loop.resources import Resources
from rsel_backend.service.loop.sync import SyncedProject
from rsel_backend.studio.client import StudioError
from rsel_backend.studio.project import Project

logger = logging.getLogger(__name__)

RETRY_SECONDS = 60


class Releaser:
    def __init__(self, resources: Resources, project: Project) -> None:
        self._resources, self._book = resources, resources.store.releases(project)
        self._done: int | None = None  # the last revision of the ledger at which no release was due
        self._retry_at = -float("inf")
        self.error: str | None = None  # why the release that is due has not been made

    def advance(self, synced: SyncedProject, on_start: Callable[[], None]) -> bool:
        """Return whether it made a release. A failure, such as a full disk, must not hold up the labelling."""
        resources, project_id = self._resources, synced.project.id
        if self._done == synced.ledger.revision or resources.clock() < self._retry_at:
            return False
        try:
            if not is_due(synced.ledger.audits, self._book):
                self._done, self.error = synced.ledger.revision, None
                return False
            on_start()
            release = make_due_release(ProjectContext(resources.settings, resources.client, project_id))
        except StudioError:
            raise
        except (RselError, OSError) as error:
            if self.error != (message := f"The release is not made yet: {explain(error)}"):
                logger.warning("Project %d: %s", project_id, message)
            self.error, self._retry_at = message, resources.clock() + RETRY_SECONDS
            return False
        self.error = None
        if release:
            logger.info("Project %d: made release %d. %s", project_id, release.number, release.record.promise)
        return release is not None
