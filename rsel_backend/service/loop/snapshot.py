"""What the dashboard is given of a project."""

from typing import NamedTuple

from rsel_backend.service.loop.planner import Planned
from rsel_backend.service.loop.sync import SyncedProject
from rsel_backend.service.state.records import Status
from rsel_backend.studio.project import Project


class Snapshot(NamedTuple):
    """A project as its loop knows it, safe to read on another thread."""

    project: Project
    status: Status
    synced: SyncedProject | None  # until the project has been read
    planned: Planned | None  # until a round has run or been resumed with that reading's config
