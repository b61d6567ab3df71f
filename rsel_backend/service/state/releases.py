"""A project's releases. Each is a folder that appears whole and never changes, and is read without Label Studio.

releases/ID-KEY/1/release.json        the `ReleaseRecord`
                  snapshot.jsonl.gz   the `Snapshot`
                  model/              made on first request
                copies/, links/       the images of all the releases, by their SHA-256
"""

import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel, ValidationError

from rsel_backend.core.certify.plan import Cohort, Scope
from rsel_backend.errors import InputError, RselError
from rsel_backend.files import new_folder, write_bytes
from rsel_backend.labels.answer import Answer
from rsel_backend.service.state.locks import Locks
from rsel_backend.service.state.snapshot import Snapshot
from rsel_backend.service.state.splits import Split
from rsel_backend.studio.project import ProjectRef

FORMAT_VERSION = 1
RECORD, SNAPSHOT = "release.json", "snapshot.jsonl.gz"


class ReleaseRecord(BaseModel, frozen=True):
    """What a list of releases shows. Users keep these, so a new field needs a default."""

    format: int = FORMAT_VERSION
    number: int
    at: datetime  # when its tasks, labels, votes, hashes and split were recorded
    audit: int
    accepted_at: datetime  # when that attempt was accepted
    n_labels: int
    origins: dict[str, int]
    splits: dict[str, int]
    split: dict[str, object]  # the fields of the `Split` that gave those
    split_notes: list[str]
    accuracy: float | None  # what is proven of its labels, or None if the proof no longer held when it was made
    confidence: float
    each_class: bool
    scope: Scope = Scope()
    promise: str  # the same in words
    notes: list[str]
    formats: list[str]  # those that can hold its labels
    can_train: bool

    @property
    def rule(self) -> Split:
        return Split.loaded(self.split)


@dataclass(frozen=True)
class Release:
    folder: Path
    record: ReleaseRecord

    @property
    def number(self) -> int:
        return self.record.number

    @property
    def at(self) -> datetime:
        return self.record.at

    @cached_property
    def snapshot(self) -> Snapshot:
        """It is read on first use, which takes a while in a large project."""
        return Snapshot.load(self.folder / SNAPSHOT)

    @cached_property
    def labels(self) -> dict[int, Answer]:
        """Each task's label. The snapshot's entries also have its origin and its image."""
        return {each.task: each.answer for each in self.snapshot.entries}


class ReleaseBook:
    def __init__(self, folder: Path, project_id: int, locks: Locks) -> None:
        self.folder, self.project_id, self._locks = folder, project_id, locks

    def next_cohort(self, tasks: Iterable[int]) -> Cohort:
        """Name these tasks after the release that proving them would make."""
        return Cohort(f"release {max(self.numbers(), default=0) + 1}", frozenset(tasks))

    @staticmethod
    def folder_of(data_dir: Path, project: ProjectRef) -> Path:
        """The name includes the project's key, since a new database can give the id to another project."""
        return data_dir / "releases" / f"{project.id}-{hashlib.sha256(project.key.encode()).hexdigest()[:12]}"

    @classmethod
    def found_in(cls, data_dir: Path, project_id: int, locks: Locks) -> "ReleaseBook":
        """Find the releases of a project that the store does not know, as when they were copied to another machine."""
        folders = sorted((data_dir / "releases").glob(f"{project_id}-*"))
        if not folders:
            raise InputError(f"{data_dir} knows no project {project_id}: check the id, and --data-dir or RSEL_DATA_DIR")
        if len(folders) > 1:
            raise InputError(
                f"{len(folders)} projects have had the id {project_id}, and the store does not say which is meant. "
                f"Move all but one of these away: {', '.join(map(str, folders))}"
            )
        return cls(folders[0], project_id, locks)

    def numbers(self) -> list[int]:
        return sorted(int(each.name) for each in self.folder.glob("[1-9]*") if each.name.isdecimal())

    def all(self) -> list[Release]:
        """Oldest first."""
        return list(map(self._read, self.numbers()))

    def last(self) -> Release | None:
        """The newest release. This reads one small file, and its `labels` are read only when they are used."""
        return self._read(numbers[-1]) if (numbers := self.numbers()) else None

    def numbered(self, number: int) -> Release:
        if number not in (numbers := self.numbers()):
            known = f"the last is {numbers[-1]}" if numbers else "finishing the set makes the first"
            raise InputError(f"project {self.project_id} has no release {number}: {known}")
        return self._read(number)

    @contextmanager
    def adding(self, wait_seconds: float) -> Iterator[int]:
        """Yield the next release's number. No other process can add one until the block ends."""
        with self._locks.releasing(self.project_id, wait_seconds):
            self.folder.mkdir(parents=True, exist_ok=True)
            for left_by_a_kill in self.folder.glob(".partial-*"):
                shutil.rmtree(left_by_a_kill)
            yield max(self.numbers(), default=0) + 1

    def training(self) -> AbstractContextManager[None]:
        """This lock is held while a release's model is made."""
        return self._locks.training(self.project_id)

    def add(self, record: ReleaseRecord, snapshot: Snapshot) -> Release:
        """Call this within `adding`."""
        with new_folder(self.folder / str(record.number)) as folder:
            snapshot.save(folder / SNAPSHOT)
            write_bytes(folder / RECORD, json.dumps(record.model_dump(mode="json"), indent=2).encode() + b"\n")
        return self._read(record.number)

    def _read(self, number: int) -> Release:
        file = self.folder / str(number) / RECORD
        try:
            fields = json.loads(file.read_bytes())
            if fields["format"] > FORMAT_VERSION:
                raise RselError(f"{file.parent} was written by a later version: upgrade rsel-backend")
            return Release(file.parent, ReleaseRecord.model_validate(fields))
        except (OSError, ValueError, TypeError, KeyError) as error:
            reason = "it is damaged" if isinstance(error, ValidationError) else error
            raise RselError(f"cannot read {file} ({reason}): restore it from a backup") from error
