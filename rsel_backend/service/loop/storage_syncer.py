"""Have Label Studio sync a project's source storages now and then, so that new files in a bucket become tasks."""

import logging
import threading

from rsel_backend.hints import IN_SETTINGS
from rsel_backend.service.actions.served_files import is_uploaded, served_file
from rsel_backend.service.loop.resources import Resources
from rsel_backend.service.loop.sync import SyncedProject
from rsel_backend.studio.client import StudioError
from rsel_backend.studio.storages import Storage, source_storages, sync_storage
from rsel_backend.text import count

logger = logging.getLogger(__name__)

# A large bucket is synced less often, so that it takes at most this share of Label Studio's time.
MOST_SHARE = 0.05
_PRESS_SYNC = "press Sync under the project's Settings > Cloud Storage in Label Studio"
_OR_STOP = f'To stop looking for new files, set "sync_minutes" to 0 {IN_SETTINGS}.'


class StorageSyncer:
    """It syncs only a storage that somebody has synced before, so it never starts an import that nobody asked for."""

    def __init__(self, resources: Resources) -> None:
        self._client, self._clock = resources.client, resources.clock
        self._checked_at, self._last_seconds = self._clock(), 0.0
        self._synced: dict[tuple[str, int], Storage] = {}  # each as it was after its last good sync
        self._thread: threading.Thread | None = None
        self._refusal = ""
        self.warning: str | None = None  # why new files are not noticed

    @property
    def busy(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def advance(self, synced: SyncedProject) -> None:
        """A sync can take minutes, so it runs on a thread. Its tasks are then read like any others."""
        if not (minutes := synced.options.sync_minutes):
            self.warning = None
        elif not self.busy and self._clock() > self._checked_at + max(60 * minutes, self._last_seconds / MOST_SHARE):
            self._checked_at = self._clock()
            try:
                due, warning = self._due(synced)
            except StudioError as error:
                due, warning = [], f"{error}. {_OR_STOP}"
            if (warning := warning and f"New files in storage are not noticed: {warning}") and warning != self.warning:
                logger.warning("Project %d: %s", synced.project.id, warning)
            self.warning = warning or None
            if due:
                self._thread = threading.Thread(target=self._sync, args=(due,), name="rsel-storage", daemon=True)
                self._thread.start()

    def _due(self, synced: SyncedProject) -> tuple[list[Storage], str]:
        """Return the storages to sync, and any warning."""
        listed = {(each.type, each.id): each for each in source_storages(self._client, synced.project.id)}
        known = self._synced | {key: each for key, each in listed.items() if each.is_synced}
        self._synced = known = {key: each for key, each in known.items() if key in listed}
        self._last_seconds = sum(each.seconds for each in known.values())
        # Label Studio forgets that a deleted task came from a file, so a sync would bring the task back.
        images = (task.image for task in synced.tasks.values()) if known else ()
        n_left = sum(not (is_uploaded(image) or served_file(image)) for image in images)
        if (n_deleted := sum(each.n_tasks for each in known.values()) - n_left) > 0:
            undone = f"a sync would bring back {count(n_deleted, 'deleted task')}"
            return [], f"{undone}. Remove their files from the storage, and then {_PRESS_SYNC}. {_OR_STOP}"
        due = [each for key, each in listed.items() if key in known and (each.is_synced or each.has_failed)]
        if failed := next((each for each in listed.values() if each.has_failed), None):
            return due, f"the last sync of {failed.title} failed. To see why, {_PRESS_SYNC}. {_OR_STOP}"
        return due, self._refusal and f"{self._refusal}. {_OR_STOP}"

    def _sync(self, storages: list[Storage]) -> None:
        refusal = ""
        for storage in storages:
            try:
                sync_storage(self._client, storage)
            except StudioError as error:
                refusal = refusal if error.unanswered else str(error)
        self._refusal = refusal
