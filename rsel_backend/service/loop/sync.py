"""Read a project from Label Studio and its audits from the store, no more often than is needed."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from enum import Flag, auto
from functools import cached_property
from typing import Any, NamedTuple

from rsel_backend.errors import InputError
from rsel_backend.kinds.kind import Kind
from rsel_backend.kinds.registry import roomier
from rsel_backend.labels.answer import Answer
from rsel_backend.labels.checks import Draft
from rsel_backend.service.actions.fields import matching
from rsel_backend.service.actions.plan_inputs import drafts_owed
from rsel_backend.service.actions.serving import added_at, added_classes, additions, keep_kind, kind_of
from rsel_backend.service.actions.suggestions import read_suggestions, standing_suggestions
from rsel_backend.service.loop.resources import Resources
from rsel_backend.service.settings import Options
from rsel_backend.service.state.ledger import Derived, Ledger
from rsel_backend.studio.form import NoLabel
from rsel_backend.studio.project import Project, find_backend, read_project
from rsel_backend.studio.queue import Look
from rsel_backend.studio.tabs import find_tab
from rsel_backend.studio.tasks import Task, TaskMirror
from rsel_backend.studio.turns import TemporaryCopy, Turns

logger = logging.getLogger(__name__)

POLL_SECONDS = 10
# Label Studio announces new options before it saves them, so they are read again on each sync for this long.
SAVING_SECONDS = 30
FULL_READ_SECONDS = 600
# In a large project, full reads come less often, so that they take at most this share of the time.
FULL_READ_SHARE = 0.02
# Several choices in one answer are taken for slips until this many tasks, and this share of them, have them.
LEAST_MULTIPLE, LEAST_MULTIPLE_SHARE = 2, 0.1


class Wake(Flag):
    """What a request from Label Studio asks of a project's loop. Polling eventually notices all but ROUND."""

    NOTHING = 0
    CHANGES = auto()
    EVERYTHING = auto()  # Something may have been deleted, which only a full read shows.
    OPTIONS = auto()
    ROUND = auto()


class Disconnected(Exception):
    """The project no longer has our backend."""


class Replaced(Exception):
    """Another project has the id now."""


class QueueRequests(NamedTuple):
    """The store's queue requests, parsed for the project's kind."""

    stamp: str
    suggestions: dict[int, tuple[Answer, int]]
    sample: list[int]
    first: list[str]
    predictions: dict[int, tuple[Answer, int]]


@dataclass(frozen=True, eq=False)
class SyncedProject:
    """A project at one moment. It never changes, so other threads may hold it."""

    project: Project
    options: Options
    kind: Kind
    tasks: dict[int, Task]
    ledger: Ledger
    in_full: bool  # All tasks were read, and not only the changed ones.
    labelled_at: float  # When a task was last seen to change.
    asked: QueueRequests
    added: dict[str, datetime]  # When each later class was added to the config.
    superseded: dict[int, list[int]]  # See `TaskMirror.superseded`.
    turns: dict[int, Turns]  # By task.
    last_turns: dict[str, datetime]  # When each person was last at work in the stream.
    temporary: dict[int, TemporaryCopy]  # Our copies for second looks, by their own ids.
    drafts: dict[int, Draft]  # For each task whose next look is a check.

    @property
    def budget(self) -> int | None:
        """The project's budget. It does not apply during a plan, which takes as many labels as it needs."""
        return None if self.ledger.plan else self.options.budget

    @cached_property
    def served(self) -> dict[int, Task]:
        """The tasks that are not outside the campaign's tab."""
        return {task: found for task, found in self.tasks.items() if not found.outside}

    @cached_property
    def owed(self) -> dict[int, Look]:
        """The tasks that are owed a look, each with how the stream is to serve it."""
        return {task: Look(rank, self.drafts.get(task)) for task, rank in self.ledger.ranked(self.tasks).items()}

    @cached_property
    def blank(self) -> dict[int, Look | None]:
        """The tasks that must show no pre-label, each with its look if it is `owed` one.

        A task that was answered while hidden stays hidden. The store keeps only the time at which a task was last
        hidden, so showing it again would make its earlier looks seem to have had the pre-label in view.
        """
        answered = (task for task in self.ledger.hidden_at if task in self.tasks and _is_answered(self.tasks[task]))
        return {task: self.owed.get(task) for task in (*self.owed, *self.ledger.audited, *answered)}

    @cached_property
    def suggestions(self) -> dict[int, Answer]:
        return standing_suggestions(self.asked.suggestions, self.tasks)

    @cached_property
    def predictions(self) -> dict[int, Answer]:
        """Those that were imported from the team's own model."""
        return standing_suggestions(self.asked.predictions, self.tasks)

    @cached_property
    def first(self) -> set[int]:
        """The tasks to pick before any other. There are none if their field has gone since they were asked for."""
        with suppress(InputError):
            return matching(self.tasks, self.asked.first) if self.asked.first else set()
        return set()

    @cached_property
    def slices_stamp(self) -> int:
        """A number that changes with any task's fields, and with the slice that comes first."""
        return hash(repr([self.asked.first, [each.fields for each in self.tasks.values()]])) % 2**32

    @cached_property
    def n_to_audit(self) -> int:
        """How many tasks of open samples are still to get a look."""
        return sum(task in self.ledger.audited and task not in self.ledger.skipped_by_all for task in self.owed)

    @cached_property
    def n_replaced(self) -> int:
        return len(self.ledger.replaced(self.tasks))


class Sync:
    def __init__(self, resources: Resources, project_id: int) -> None:
        self._settings, self._client, self._store = resources.settings, resources.client, resources.store
        self._clock = resources.clock
        self.project = read_project(self._client, project_id)
        self._store.mark_current(self.project)
        self.extra_params: Any = None
        self._store.save_connection(self.project, self.check_connected())
        self.latest: SyncedProject | None = None
        self._book = self._store.audit_book(self.project)
        self._ledger = self._book.ledger()
        self._mirror: TaskMirror | None = None
        self._mirrored: Kind | None = None
        self._derived: Derived = {}
        self._tab_shape: object = None
        self._config: object = None  # The label config and options that the kind was read from.
        self._asked = Wake.EVERYTHING
        self._polled_at = self._read_all_due = self._clock()
        self._labelled_at, self._options_until = -float("inf"), self._clock() + SAVING_SECONDS

    def ask(self, wake: Wake) -> None:
        self._asked |= wake
        if Wake.OPTIONS in wake:
            self._options_until = self._clock() + SAVING_SECONDS

    def forget_copies(self, deleted: Iterable[int]) -> None:
        """Take note of temporary copies that we have deleted, which would otherwise take a full read."""
        for task in deleted:
            if self._mirror:
                self._mirror.temporary.pop(task, None)

    def check_connected(self) -> str:
        """Take the options from Label Studio itself, and return our URL there."""
        backend = find_backend(self._client, self.project.id)
        if backend is None:
            raise Disconnected
        self.extra_params = backend["extra_params"]
        return str(backend["url"])

    def read(self) -> SyncedProject:
        """Return the project's last state, after reading it again if that was requested or is due."""
        if self._store.connection(self.project) is None:  # `rsel disconnect` is waiting for us to stop writing
            self._asked |= Wake.OPTIONS
        if self._book.revision() != self._ledger.revision:  # `rsel audit` and `rsel accept` reach us through the store
            self._ledger = self._book.ledger()
            self._asked |= Wake.CHANGES
        if self.latest and self._store.requests_stamp(self.project) != self.latest.asked.stamp:
            self._asked |= Wake.CHANGES
        if self.latest is None or self._asked or self._clock() - self._polled_at > POLL_SECONDS:
            self.latest = self._read()
            self._asked, self._polled_at = Wake.NOTHING, self._clock()
        return self.latest

    def _read(self) -> SyncedProject:
        project = read_project(self._client, self.project.id)
        if project.key != self.project.key:
            raise Replaced
        # A change of these sets the tasks' overlaps afresh, without marking any task as updated.
        is_reset = (project.overlap, project.overlap_share) != (self.project.overlap, self.project.overlap_share)
        self.project = project
        in_full = Wake.EVERYTHING in self._asked or self._clock() > self._read_all_due or is_reset
        if in_full or Wake.OPTIONS in self._asked or self._clock() < self._options_until:
            self._store.save_connection(project, self.check_connected())
        options = self._settings.options(self.extra_params)
        kind = self._kind(options)
        if self._mirror is None or self._mirrored != kind:
            added = additions(added_classes(self._client, self._store, project, kind, save=True))
            self._mirror = TaskMirror(self._client, project.id, kind.form, self._store.predicted(project), added)
            self._mirrored, self._derived, self._tab_shape, in_full = kind, {}, None, True
        mirror, before, predicted = self._mirror, dict(self._mirror.tasks), set(self._mirror.predicted)
        if not in_full:
            mirror.read_changes()
        if in_full := in_full or len(mirror.tasks) + len(mirror.temporary) != project.n_tasks:
            started = self._clock()
            mirror.read_all()
            self._read_all_due = started + max(FULL_READ_SECONDS, (self._clock() - started) / FULL_READ_SHARE)
        if not options.kind and (wider := roomier(kind)) and _often_has_several_choices(mirror):
            keep_kind(self._store, project, wider)
            if self._kind(options, anew=True) != kind:
                logger.info("Project %d: people tick several choices, so it is now one of %s", project.id, wider)
                return self._read()
        self._follow_tab(mirror, options, stale=in_full or mirror.tasks.keys() != before.keys())
        if unsaved := mirror.predicted if in_full else mirror.predicted - predicted:
            self._store.save_predicted(project, unsaved)
        if before and mirror.tasks != before:
            self._labelled_at = self._clock()
        tasks = self._ledger.applied(mirror.tasks, kind, self._derived)
        return SyncedProject(
            project,
            options,
            kind,
            tasks,
            self._ledger,
            in_full,
            self._labelled_at,
            self._requests(kind),
            added_at(self._store, project, kind),
            {task: ours for task, ours in mirror.superseded.items() if task in tasks},
            dict(mirror.turns),
            dict(mirror.last_turns),
            dict(mirror.temporary),
            drafts_owed(self._ledger, self._book, kind, tasks),
        )

    def _requests(self, kind: Kind) -> QueueRequests:
        stamp, last = self._store.requests_stamp(self.project), self.latest
        if last and (last.asked.stamp, last.kind) == (stamp, kind):
            return last.asked
        requests = self._store.requests(self.project)
        suggestions, predictions = (
            read_suggestions(each, kind) for each in (requests.suggestions, requests.predictions)
        )
        return QueueRequests(stamp, suggestions, requests.sample, requests.first, predictions)

    def _kind(self, options: Options, *, anew: bool = False) -> Kind:
        if anew or self._config != (self.project.label_config, options) or self._mirror is None:
            self._read_kind = kind_of(self.project, options, self._store)
            self._config = self.project.label_config, options
        return self._read_kind

    def _follow_tab(self, mirror: TaskMirror, options: Options, *, stale: bool) -> None:
        tab = None if options.tab is None else find_tab(self._client, self.project.id, options.tab)
        shape = tab and (tab["id"], tab["data"].get("filters"))
        if shape != self._tab_shape or (tab and stale):
            mirror.read_tab(tab["id"] if tab else None)
            self._tab_shape = shape


def _is_answered(task: Task) -> bool:
    """Whether it has votes, or annotations that can become votes again when a file or a config is put back."""
    return bool(task.votes) or task.no_label in (NoLabel.OVERWRITTEN, NoLabel.EMPTY)


def _often_has_several_choices(mirror: TaskMirror) -> bool:
    crowded = [task for task in mirror.crowded if task in mirror.tasks and not mirror.tasks[task].votes]
    n_answered = sum(bool(task.votes) for task in mirror.tasks.values()) if crowded else 0
    return len(crowded) >= max(LEAST_MULTIPLE, LEAST_MULTIPLE_SHARE * (n_answered + len(crowded)))
