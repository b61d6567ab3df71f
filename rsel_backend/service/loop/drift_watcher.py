"""Compare a project's arrivals with its last release, raise alerts, and queue their representatives."""

import logging
from bisect import bisect_right
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import NamedTuple

import numpy as np

from rsel_backend.copies.related import frames_of_videos
from rsel_backend.core.drift.scan import LEAST_SIZE
from rsel_backend.core.drift.windows import LEAST_UNSEEN, RECENT, windows
from rsel_backend.errors import RselError
from rsel_backend.kinds.drift import Change, Drift, Evidence, find_drift
from rsel_backend.labels.answer import Answer
from rsel_backend.service.actions.served_files import long_path
from rsel_backend.service.loop.planner import Planner
from rsel_backend.service.loop.resources import Resources
from rsel_backend.service.loop.sync import SyncedProject
from rsel_backend.service.loop.task_pool import TaskPool
from rsel_backend.service.state.drift import Alert, DriftRecord
from rsel_backend.service.state.records import now
from rsel_backend.service.state.releases import ReleaseRecord
from rsel_backend.studio.client import StudioError
from rsel_backend.studio.project import Project

logger = logging.getLogger(__name__)

# An import is often sorted by class, so a check waits until no task has come for this long. A steady stream is checked
# after the longer time.
QUIET_SECONDS, MOST_WAIT_SECONDS = 15, 600
RETRY_SECONDS = 60
MOST_TASKS = 200  # in an alert
# An alert that repeats the last one's cause queues more tasks only if it rests on this many arrivals. A lasting change
# would otherwise fill the queue with five of every ten.
LEAST_TO_QUEUE_AGAIN = 100


class Sides(NamedTuple):
    labels: Mapping[int, Answer]  # the release's
    proven: list[int]
    arrivals: list[int]  # in the order that they came


class DriftWatcher:
    def __init__(self, resources: Resources, project: Project, pool: TaskPool, planner: Planner) -> None:
        self._store, self._clock, self._project = resources.store, resources.clock, project
        self._pool, self._planner, self._releases = pool, planner, resources.store.releases(project)
        self._released: tuple[ReleaseRecord, Mapping[int, Answer]] | None = None
        self._seen: tuple[SyncedProject, int] | None = None  # with the number of tasks that were embedded
        self._last_task, self._came_at = 0, self._clock()
        self._waiting_since: float | None = None  # since when there have been enough arrivals for a check
        self._retry_at, self._error = -float("inf"), ""
        self._queued: set[int] = set()  # the alerts whose representatives the planner has been given

    def advance(self, synced: SyncedProject, on_start: Callable[[], None]) -> bool:
        """Call this once every image is embedded and searched for copies. Returns whether it has changed anything."""
        is_same = self._seen is not None and self._seen == (synced, len(self._pool.images))
        if (is_same and not self._is_quiet()) or self._clock() < self._retry_at:
            return False
        try:
            has_changed = self._follow(synced, on_start)
        except StudioError:
            raise
        except RselError as error:  # A damaged release must not hold up the labelling.
            if self._error != str(error):
                logger.warning("Project %d: the arrivals cannot be tested for drift: %s", self._project.id, error)
            self._error, self._retry_at = str(error), self._clock() + RETRY_SECONDS
            return False
        self._seen = None if has_changed else (synced, len(self._pool.images))
        return has_changed

    def _follow(self, synced: SyncedProject, on_start: Callable[[], None]) -> bool:
        if not (numbers := self._releases.numbers()):
            return False
        record = self._store.drift(self._project)
        if record.release in numbers:
            sides = self._sides(synced, record.release)
            self._note_arrivals(sides.arrivals, record)
            # A plan can prove arrivals before any check, so they get theirs before the next release takes over.
            if self._is_quiet() or (self._waiting_since is not None and record.release != numbers[-1]):
                on_start()
                self._check(synced, record, sides)
                self._waiting_since = None
                return True
            if record.release == numbers[-1]:
                return self._count(record, sides.arrivals) | self._queue(synced, record)
        with self._store.changing_drift(self._project) as record:
            record.release, record.n_checks, record.edges, record.was_too_few = numbers[-1], 0, [0], False
            record.n_arrivals = record.n_checked = 0
        return True

    def _sides(self, synced: SyncedProject, number: int) -> Sides:
        if self._released is None or self._released[0].number != number:
            self._released = (release := self._releases.numbered(number)).record, release.labels
        (made, labels), accepted = self._released, synced.ledger.accepted
        last, sides = max(labels, default=0), Sides(labels, [], [])

        def was_left_out(task: int) -> bool:
            """A release lacks the tasks that were skipped, fitted no class or had lost their file."""
            found = synced.tasks[task]
            if task < last and found.no_label and not found.accepted:
                return True
            is_answered = any(vote.at and datetime.fromisoformat(vote.at) < made.accepted_at for vote in found.votes)
            return is_answered or (task in accepted and accepted[task].audit <= made.audit)

        for task in sorted(self._pool.images):
            (sides.proven if task in labels or was_left_out(task) else sides.arrivals).append(task)
        return sides

    def _note_arrivals(self, arrivals: list[int], record: DriftRecord) -> None:
        if arrivals and arrivals[-1] > self._last_task:
            self._last_task, self._came_at = arrivals[-1], self._clock()
        if len(arrivals) - bisect_right(arrivals, record.edges[-1]) < LEAST_UNSEEN:
            self._waiting_since = None
        elif self._waiting_since is None:
            self._waiting_since = self._clock()

    def _is_quiet(self) -> bool:
        """Whether arrivals wait for a check, and seem to be complete."""
        if self._waiting_since is None:
            return False
        return self._clock() >= min(self._came_at + QUIET_SECONDS, self._waiting_since + MOST_WAIT_SECONDS)

    def _check(self, synced: SyncedProject, record: DriftRecord, sides: Sides) -> None:
        """The draws depend on the check's number alone, so a check that a crash repeats takes no second chance."""
        pool, (labels, proven, arrivals) = self._pool, sides
        frames = frames_of_videos({task: long_path(image) for task, image in pool.images.items()})
        evidence = Evidence(
            lambda tasks: np.stack([each.vectors.mean(axis=0) for each in pool.features(tasks)]),
            labels,
            pool.appearances if pool.has_still_images else None,
            [*self._planner.copy_finder.groups, *frames],
        )
        sizes = np.diff([*(bisect_right(arrivals, edge) for edge in record.edges), len(arrivals)]).tolist()
        rng, wording = np.random.default_rng([record.release, record.n_checks]), synced.kind.presenter.wording
        results = [
            find_drift(proven, arrivals[-length:], evidence, wording, risk, rng)
            for length, risk in windows(sizes, record.n_checks)
        ]
        found = min(results, key=lambda result: min((each.p_value for each in result.changes), default=1))
        with self._store.changing_drift(self._project) as record:
            record.n_checks, record.n_arrivals, record.n_checked = record.n_checks + 1, len(arrivals), len(arrivals)
            record.was_too_few = all(min(each.n_proven, each.n_arrivals) < LEAST_SIZE for each in results)
            start, *recent = [arrivals[-1]] if found else [*record.edges, arrivals[-1]]
            record.edges = [start, *recent[-RECENT // LEAST_UNSEEN - 1 :]]
            _add_alerts(record, found)
        for change in found.changes:
            logger.warning("Project %d: drift. %s %s", self._project.id, change.summary, change.advice)

    def _count(self, record: DriftRecord, arrivals: list[int]) -> bool:
        counts = len(arrivals), bisect_right(arrivals, record.edges[-1])
        if has_changed := counts != (record.n_arrivals, record.n_checked):
            with self._store.changing_drift(self._project) as record:
                record.n_arrivals, record.n_checked = counts
        return has_changed

    def _queue(self, synced: SyncedProject, record: DriftRecord) -> bool:
        """The planner keeps a request only from its next round on, so after a restart it is made again."""
        new = [each for each in record.alerts if each.number not in self._queued]
        self._queued.update(each.number for each in new)
        wanted = [task for each in new for task in each.representatives if task in synced.served]
        queued = set(self._planner.requested(synced)) if wanted else set()
        self._planner.request(tasks := [task for task in wanted if synced.tasks[task].untouched and task not in queued])
        return bool(tasks)


def _add_alerts(record: DriftRecord, found: Drift) -> None:
    """New alerts replace those of an earlier release, and those of the same cause."""
    current, causes = [each for each in record.alerts if each.release == record.release], set[str]()
    repeated = {each.cause for each in current} if found.n_arrivals < LEAST_TO_QUEUE_AGAIN else set()
    alerts = []
    for change in found.changes:
        record.n_alerts += 1
        causes.add(change.cause)
        alerts.append(_alert(change, record, is_queued=change.cause not in repeated))
    record.alerts = alerts + [each for each in current if each.cause not in causes]


def _alert(change: Change, record: DriftRecord, *, is_queued: bool) -> Alert:
    return Alert(
        number=record.n_alerts,
        at=now().isoformat(timespec="seconds"),
        release=record.release,
        cause=change.cause.value,
        summary=change.summary,
        advice=change.advice,
        p_value=change.p_value,
        tasks=change.rows[:MOST_TASKS],
        representatives=change.representatives if is_queued else [],
        shares=change.shares,
    )
