"""Point the project at our version, and again whenever a visit to its settings undoes that."""

import logging
from dataclasses import replace

from rsel_backend.service.loop.sync import Sync
from rsel_backend.studio.client import StudioClient
from rsel_backend.studio.project import QUEUE_SAMPLING
from rsel_backend.studio.tabs import FALLBACK_ADVICE
from rsel_backend.studio.wiring import change_setting, order_stream

logger = logging.getLogger(__name__)


class Ordering:
    def __init__(self, client: StudioClient, sync: Sync) -> None:
        self._client, self._sync = client, sync
        self.notice: str | None = None
        """What annotators must be told, if Label Studio will not order its stream."""

    def keep(self, version: str | None) -> None:
        project = self._sync.project
        unordered = project.sampling != QUEUE_SAMPLING and not self.notice
        if not version or not (unordered or project.model_version != version):
            return
        self._sync.check_connected()  # `rsel disconnect` may be what changed them
        for change in change_setting(self._client, project, "model_version", version):
            logger.info("Project %d: %s", project.id, change)
        if unordered and not order_stream(self._client, project):
            self.notice = FALLBACK_ADVICE
            logger.warning("Project %d: %s", project.id, FALLBACK_ADVICE)
        self._sync.project = replace(project, sampling=QUEUE_SAMPLING, model_version=version)
