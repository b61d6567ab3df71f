"""Point the project at our version, and again whenever a visit to its settings undoes that."""

import logging
from collections import deque
from dataclasses import replace

from rsel_backend.service.loop.sync import Reading, Sync
from rsel_backend.service.state.records import Checkpoint
from rsel_backend.studio.client import StudioClient
from rsel_backend.studio.project import QUEUE_SAMPLING
from rsel_backend.studio.tabs import FALLBACK_ADVICE, SHUFFLED_ADVICE, add_batch_tab
from rsel_backend.studio.tasks import count_untouched
from rsel_backend.studio.wiring import change_setting, order_stream

logger = logging.getLogger(__name__)

# With this many picks waiting, a stream that follows us serves nothing else, but for a task that was already open.
LEAST_OPEN_PICKS = 4
# Not in a row: in a small project, a shuffled stream often serves a pick by chance.
MOST_STRAYS, N_WATCHED = 10, 15


class Ordering:
    def __init__(self, client: StudioClient, sync: Sync) -> None:
        self._client, self._sync = client, sync
        self.notice: str | None = None
        """What annotators must be told, if Label Studio will not order its stream."""
        self._queued: dict[int, set[int]] = {}  # by round, for the last two
        self._strays = deque[bool](maxlen=N_WATCHED)  # whether each of the last answers was to another task

    def watch(self, before: Reading, after: Reading, checkpoint: Checkpoint | None) -> None:
        """Label Studio shuffles the stream of a project that has two members, and no route says how many it has."""
        if self.notice or checkpoint is None:
            return
        made = checkpoint.round
        self._queued = dict(list((self._queued | {made.number: {*made.picks, *made.reserve}}).items())[-2:])
        queued = set(after.ledger.audited).union(*self._queued.values())
        if count_untouched(after.tasks, made.picks) < LEAST_OPEN_PICKS:
            return
        answered = sorted(
            (vote.at, task)
            for task, found in after.tasks.items()
            for vote in found.votes[:1]
            if vote.had_prediction and not (vote.sheet or vote.imported)
            if task in before.tasks and before.tasks[task].untouched
        )
        self._strays.extend(task not in queued for _, task in answered)
        if sum(self._strays) >= MOST_STRAYS:
            add_batch_tab(self._client, after.project.id)
            self.notice = SHUFFLED_ADVICE
            logger.warning("Project %d: %s", after.project.id, self.notice)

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
