"""Keep Label Studio serving tasks in our order, even after someone saves the project's settings."""

import logging
from collections import deque
from dataclasses import replace

from rsel_backend.service.loop.sync import Sync, SyncedProject
from rsel_backend.service.state.records import Checkpoint
from rsel_backend.studio.client import StudioClient
from rsel_backend.studio.project import QUEUE_SAMPLING
from rsel_backend.studio.project_setup import change_setting, order_stream
from rsel_backend.studio.tabs import FALLBACK_ADVICE, SHUFFLED_ADVICE, add_batch_tab
from rsel_backend.studio.tasks import count_untouched

logger = logging.getLogger(__name__)

# While this many picks are waiting, a correctly ordered stream serves nothing else, except a task already open.
LEAST_OPEN_PICKS = 4
# The stream counts as shuffled once 10 of the last 15 answers were to tasks that we had not queued. They need not be
# consecutive, since a shuffled stream in a small project often serves a pick by accident.
MOST_UNQUEUED, N_WATCHED = 10, 15


class Ordering:
    def __init__(self, client: StudioClient, sync: Sync) -> None:
        self._client, self._sync = client, sync
        self.notice: str | None = None
        """What annotators must be told, if Label Studio will not order its stream."""
        self._queued: dict[int, set[int]] = {}  # The queued tasks of the last two rounds.
        self._published: list[int] = []  # The picks that were in Label Studio when it was last read.
        self._unqueued = deque[bool](maxlen=N_WATCHED)  # Whether each recent answer was outside our queue.

    def watch(
        self, before: SyncedProject, after: SyncedProject, checkpoint: Checkpoint | None, is_published: bool
    ) -> None:
        """Detect a shuffled stream from the answers.

        Label Studio shuffles the stream of a project with several members, and its API does not give their number.
        """
        if self.notice or checkpoint is None:
            return
        made = checkpoint.round
        self._queued = dict(list((self._queued | {made.number: {*made.picks, *made.reserve}}).items())[-2:])
        queued = set(after.blank).union(*self._queued.values())
        # A quick team can empty the queue while a round runs, and the new picks say nothing of what it was then served.
        picks, self._published = self._published or made.picks, made.picks if is_published else self._published
        if count_untouched(after.tasks, picks) < LEAST_OPEN_PICKS:
            return
        answered = sorted(
            (vote.at, task)
            for task, found in after.tasks.items()
            for vote in found.votes[:1]
            if vote.had_prediction and not (vote.sheet or vote.imported)
            if task in before.tasks and before.tasks[task].untouched
        )
        self._unqueued.extend(task not in queued for _, task in answered)
        if sum(self._unqueued) >= MOST_UNQUEUED:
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
