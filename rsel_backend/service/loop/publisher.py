"""Keep one project's predictions in line with the newest queue."""

from collections.abc import Iterable
from typing import Any

from rsel_backend.service.loop.planner import Planned
from rsel_backend.service.loop.resources import Resources
from rsel_backend.service.loop.sync import SyncedProject
from rsel_backend.studio.predictions import Predictions
from rsel_backend.studio.queue import Publication

# Label Studio serves us and the annotators from one Python process. While labels come in, we write for only part of
# each second. A full rewrite slows every Submit severalfold, so it waits for a lull unless it is urgent.
WRITE_SECONDS, GENTLE_WRITE_SECONDS = 1, 0.12
FRONT_SECONDS = 4
GENTLE_SECONDS, LULL_SECONDS = 5, 30
URGENT_SHARE, SECONDS_BETWEEN_URGENT = 0.25, 600
# In a large project any bulk write slows Submit for many seconds, so it waits a while for a pause.
LARGE_PROJECT, PAUSE_SECONDS, MOST_WAIT_SECONDS = 2_000, 10, 300
# Old versions are deleted only after this long without a label.
IDLE_SECONDS = 600
MAX_HELD = 300


class Publisher:
    def __init__(self, resources: Resources) -> None:
        self._client, self._store, self._clock = resources.client, resources.store, resources.clock
        self._synced: SyncedProject | None = None
        self._planned: Planned | None = None
        self._predictions: Predictions | None = None
        self._trusted = False  # Whether `_predictions` is known to match Label Studio.
        self._publication: Publication | None = None
        self._behind_since: float | None = None
        self._urgent_after, self._started_at = -float("inf"), self._clock()

    @property
    def version(self) -> str | None:
        """Our current version, once it is known to have a prediction."""
        return self._predictions.version if self._trusted and self._predictions and self._predictions.current else None

    @property
    def busy(self) -> bool:
        return self._planned is not None and (self._publication is None or self._publication.n_left > 0)

    @property
    def n_left(self) -> int:
        return self._publication.n_left if self._publication else 0

    def follow(self, synced: SyncedProject) -> None:
        """Take the project's latest state, and discard whatever it makes out of date."""
        last, self._synced = self._synced, synced
        if last and last.kind != synced.kind:  # The queue may hold classes that are gone.
            self._planned, self._predictions = None, None
        # Someone else has added or deleted predictions if the project's count is not the one that we expect.
        miscounted = self._predictions and self._predictions.n_in_project != synced.project.n_predictions
        if synced.in_full or miscounted:
            self.distrust()
        if last and (last.ledger is not synced.ledger or synced.owed.keys() - last.owed.keys()):
            self._publication = None
        if last and last.drafts != synced.drafts:
            self._publication = None

    def start(self, planned: Planned | None) -> None:
        """Publish this round from now on, unless it was made for another config."""
        if planned and planned is not self._planned and self._synced and planned.kind == self._synced.kind:
            self._planned, self._publication = planned, None

    def forget(self, deleted: Iterable[int]) -> None:
        """Take note of tasks that we have deleted, so that the count of predictions is still the one that we expect."""
        for task in deleted:
            if self._predictions:
                self._predictions.forget(task)

    def distrust(self) -> None:
        """Read the predictions again before the next write."""
        self._trusted, self._publication = False, None

    def predictions(self, synced: SyncedProject) -> Predictions:
        if self._predictions is None or not self._trusted:
            self._predictions, self._trusted = Predictions(self._client, synced.project.id, synced.kind.form), True
        return self._predictions

    def write_front(self, synced: SyncedProject) -> bool:
        """Write the front of the queue for a few seconds, and return whether it is complete."""
        assert self._planned is not None
        if self._publication is None:
            predictions = self.predictions(synced)
            self._publication = Publication(predictions, self._planned.queue, synced.tasks, synced.blank)
        return self._publication.write_front(FRONT_SECONDS)

    def write_more(self, synced: SyncedProject) -> bool:
        """Write more pre-labels for a moment, and return whether to continue without a pause."""
        assert self._publication is not None
        quiet_seconds, version = self._quiet_seconds(synced), self.version
        urgent = self._publication.share_relabelled >= URGENT_SHARE and self._clock() > self._urgent_after
        gently = self._clock() - synced.labelled_at < GENTLE_SECONDS
        self._behind_since = self._behind_since or self._clock()
        may_bulk = (
            len(synced.tasks) < LARGE_PROJECT
            or self._clock() - synced.labelled_at >= PAUSE_SECONDS
            or self._clock() - self._behind_since >= MOST_WAIT_SECONDS
        )
        self._publication.write_more(
            GENTLE_WRITE_SECONDS if gently else WRITE_SECONDS,
            may_bulk=may_bulk,
            may_rewrite=urgent or quiet_seconds >= LULL_SECONDS,
        )
        if not self.busy:
            self._behind_since = None
        if self.version != version:
            self._urgent_after = self._clock() + SECONDS_BETWEEN_URGENT
        return self.busy and may_bulk and not gently

    def should_tidy(self, synced: SyncedProject) -> bool:
        return bool(self._predictions and self._predictions.retired) and self._quiet_seconds(synced) > IDLE_SECONDS

    def tidy(self, synced: SyncedProject) -> None:
        """Delete old prediction versions, except on recent picks and blind looks, which a browser may have open."""
        tasks = synced.tasks
        served = (task for made in reversed(self._store.rounds(synced.project)) for task in made.picks + made.reserve)
        unfinished = dict.fromkeys(task for task in served if task in tasks and not tasks[task].finished)
        looks = [*synced.temporary, *synced.owed]
        self.predictions(synced).delete_retired({*list(unfinished)[:MAX_HELD], *looks[:MAX_HELD]})

    def n_prelabelled(self, synced: SyncedProject) -> int:
        current, tasks = self._predictions.current if self._predictions else {}, synced.tasks
        unseen = self._predictions.unseen if self._predictions else None
        prelabels = self._planned.estimate.prelabels if self._planned and unseen else {}
        empty = {task for task, each in prelabels.items() if each.answer == unseen} - synced.blank.keys()
        waiting = ((task, each) for task, each in current.items() if task in tasks and tasks[task].untouched)
        return sum(each.answer is not None or task in empty for task, each in waiting)

    def prediction(self, task: int) -> dict[str, Any] | None:
        """Return a task's prediction for `/predict`, if it is written already.

        Label Studio stores what we return, so an unwritten one would end up there twice.
        """
        predictions = self._predictions
        found = predictions.current.get(task) if predictions else None
        return predictions.body(task, found) if predictions and found else None

    def _quiet_seconds(self, synced: SyncedProject) -> float:
        """Return the time since the last label, or since we started, as there may have been one just before."""
        return self._clock() - max(synced.labelled_at, self._started_at)
