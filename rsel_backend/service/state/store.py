"""The backend's own state, in SQLite. People's labels live in Label Studio alone."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from sqlite3 import Connection
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter

from rsel_backend.errors import RselError
from rsel_backend.service.state.audit_book import AuditBook
from rsel_backend.service.state.database import Database
from rsel_backend.service.state.drift import DriftRecord
from rsel_backend.service.state.locks import Locks
from rsel_backend.service.state.records import (
    Address,
    Checkpoint,
    ConnectionRecord,
    Example,
    Requests,
    Round,
    Served,
    Standing,
    Status,
)
from rsel_backend.service.state.releases import ReleaseBook
from rsel_backend.service.state.sheet_book import SheetBook
from rsel_backend.service.state.splits import USUAL_SPLIT, Split
from rsel_backend.studio.project import Project, ProjectRef
from rsel_backend.studio.project_setup import own_settings

Record = TypeVar("Record", bound=BaseModel)

# The table of facts holds JSON by name. The stored names must not change.
_FACT, _SET_FACT = "SELECT value FROM facts WHERE name = ?", "INSERT OR REPLACE INTO facts VALUES (?, ?)"
_SPLITS = TypeAdapter(dict[int, tuple[int, int]])
_EXAMPLES = TypeAdapter(list[Example])


def replaced_message(project_id: int) -> str:
    return (
        f"project {project_id} in Label Studio is not the one that was connected: Label Studio's database was lost or "
        "replaced, or LABEL_STUDIO_URL names another. Nothing of the earlier project is used for this one. Restore the "
        f"database; or run `rsel connect {project_id}` to start afresh, or `rsel disconnect {project_id}` to forget it."
    )


class Store:
    """Everything is stored under a project's key, because a new Label Studio database reuses project ids."""

    def __init__(self, folder: Path) -> None:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            message = f"cannot create {folder}: {error.strerror}. Set RSEL_DATA_DIR to another folder."
            raise RselError(message) from error
        self.folder, self.locks = folder, Locks(folder)
        self.database = Database(folder, self.locks)

    def audit_book(self, project: ProjectRef) -> AuditBook:
        return AuditBook(self.database, project)

    def sheet_book(self, project: Project) -> SheetBook:
        return SheetBook(self.database, project)

    def releases(self, project: ProjectRef) -> ReleaseBook:
        return ReleaseBook(ReleaseBook.folder_of(self.folder, project), project.id, self.locks)

    def known_project(self, project_id: int) -> ProjectRef | None:
        """Return the project that last had this id, without asking Label Studio."""
        keys = self._read("SELECT key FROM projects WHERE id = ? ORDER BY replaced, key DESC", project_id)
        return ProjectRef(project_id, keys[0][0]) if keys else None

    def release_split(self, project: ProjectRef) -> Split:
        """Return how the project's next releases are to be split."""
        saved = self._read(_FACT, f"release split {project.key}")
        return Split.loaded(json.loads(saved[0][0])) if saved else USUAL_SPLIT

    def save_release_split(self, project: ProjectRef, split: Split) -> None:
        self._write(_SET_FACT, f"release split {project.key}", json.dumps(split._asdict()))

    def address(self) -> Address | None:
        return self._record(Address, _FACT, "address")

    def save_address(self, address: Address) -> None:
        self._write(_SET_FACT, "address", address.model_dump_json())

    def served(self, project: Project) -> Served | None:
        if found := self._record(Served, _FACT, f"served {project.key}"):
            return found
        return Served(kind=last.kind) if (last := self.checkpoint(project)) else None

    def save_served(self, project: Project, served: Served) -> None:
        self._write(_SET_FACT, f"served {project.key}", served.model_dump_json())

    def requests_stamp(self, project: Project) -> str:
        """Return a digest of the project's requests, which is much quicker to read than they are."""
        return next((each for (each,) in self._read(_FACT, f"stamp {project.key}")), "")

    def requests(self, project: Project) -> Requests:
        return self._record(Requests, _FACT, f"requests {project.key}") or Requests()

    @contextmanager
    def changing_requests(self, project: Project) -> Iterator[Requests]:
        """Yield the project's requests, and save the block's changes to them in the same transaction."""
        with self.database.transaction(write=True) as db:
            saved = db.execute(_FACT, (name := f"requests {project.key}",)).fetchone()
            yield (requests := Requests.model_validate_json(saved[0]) if saved else Requests())
            db.execute(_SET_FACT, (name, text := requests.model_dump_json()))
            db.execute(_SET_FACT, (f"stamp {project.key}", hashlib.sha256(text.encode()).hexdigest()))

    def splits(self, project: Project, split: str) -> dict[int, tuple[int, int]]:
        saved = self._read(_FACT, f"sides {project.key} {split}")
        return _SPLITS.validate_json(saved[0][0]) if saved else {}

    @contextmanager
    def changing_splits(self, project: Project, split: str) -> Iterator[dict[int, tuple[int, int]]]:
        """Yield each task's part of this split, with its image's checksum, and save the block's changes."""
        with self.database.transaction(write=True) as db:
            saved = db.execute(_FACT, (name := f"sides {project.key} {split}",)).fetchone()
            yield (splits := _SPLITS.validate_json(saved[0]) if saved else {})
            db.execute(_SET_FACT, (name, _SPLITS.dump_json(splits).decode()))

    def drift(self, project: Project) -> DriftRecord:
        return self._record(DriftRecord, _FACT, f"drift {project.key}") or DriftRecord()

    @contextmanager
    def changing_drift(self, project: Project) -> Iterator[DriftRecord]:
        """Yield the record of the project's arrivals, and save the block's changes to it in the same transaction."""
        with self.database.transaction(write=True) as db:
            saved = db.execute(_FACT, (name := f"drift {project.key}",)).fetchone()
            yield (record := DriftRecord.model_validate_json(saved[0]) if saved else DriftRecord())
            db.execute(_SET_FACT, (name, record.model_dump_json()))

    def standing(self, project: Project) -> Standing | None:
        return self._record(Standing, _FACT, f"standing {project.key}")

    def save_standing(self, project: Project, standing: Standing | None) -> None:
        if standing:
            self._write(_SET_FACT, f"standing {project.key}", standing.model_dump_json())
        else:
            self._write("DELETE FROM facts WHERE name = ?", f"standing {project.key}")

    def mark_announced(self, project: Project, release: int) -> None:
        """This changes one field, so that it cannot undo what a command has set meanwhile."""
        statement = "UPDATE facts SET value = json_set(value, '$.announced', ?) WHERE name = ?"
        self._write(statement, release, f"standing {project.key}")

    def examples(self, project: Project) -> list[Example]:
        return next((_EXAMPLES.validate_json(saved) for (saved,) in self._read(_FACT, f"examples {project.key}")), [])

    def save_examples(self, project: Project, examples: list[Example]) -> None:
        self._write(_SET_FACT, f"examples {project.key}", _EXAMPLES.dump_json(examples).decode())

    def connected(self) -> list[int]:
        rows = self._read("SELECT DISTINCT id FROM projects WHERE backend_url IS NOT NULL ORDER BY id")
        return [project_id for (project_id,) in rows]

    def mark_current(self, project: Project) -> None:
        """Record that this project now has its id, and mark any earlier project with that id as replaced."""
        self._write("UPDATE projects SET replaced = key != ? WHERE id = ?", project.key, project.id)

    def has_replaced_another(self, project: Project) -> bool:
        """Whether the project that was connected under this id is a different one."""
        keys = self._read("SELECT key FROM projects WHERE id = ? AND backend_url IS NOT NULL", project.id)
        return bool(keys) and (project.key,) not in keys

    def connection(self, project: Project) -> ConnectionRecord | None:
        query = "SELECT backend_url, sampling, model_version FROM projects WHERE key = ? AND backend_url IS NOT NULL"
        for url, sampling, version in self._read(query, project.key):
            return ConnectionRecord(url, {"sampling": sampling, "model_version": version})
        return None

    def save_connection(self, project: Project, url: str) -> None:
        """Record the backend's URL, and the project's own settings unless they were recorded before we changed them."""
        own = own_settings(project)
        statement = """
            INSERT INTO projects (key, id, backend_url, sampling, model_version) VALUES (?, ?, ?, ?, ?)
            ON CONFLICT (key) DO UPDATE SET backend_url = excluded.backend_url, replaced = 0,
            sampling = coalesce(sampling, excluded.sampling),
            model_version = coalesce(model_version, excluded.model_version)"""
        self._write(statement, project.key, project.id, url, own["sampling"], own["model_version"])

    def forget_connection(self, project_id: int, key: str | None = None) -> None:
        """Forget the connection of every project that has had this id, or only of the one with `key`."""
        cleared = "backend_url = NULL, sampling = NULL, model_version = NULL"
        self._write(f"UPDATE projects SET {cleared} WHERE id = ? AND key = coalesce(?, key)", project_id, key)

    def checkpoint(self, project: Project) -> Checkpoint | None:
        query = "SELECT checkpoint FROM projects WHERE key = ? AND checkpoint IS NOT NULL"
        return self._record(Checkpoint, query, project.key)

    def save_checkpoint(self, project: Project, checkpoint: Checkpoint) -> None:
        row = project.key, checkpoint.round.number, checkpoint.round.model_dump_json()
        with self.database.transaction(write=True) as db:
            _set_document(db, project, "checkpoint", checkpoint)
            db.execute("INSERT OR REPLACE INTO rounds VALUES (?, ?, ?)", row)

    def rounds(self, project: Project) -> list[Round]:
        return self._records(Round, "SELECT round FROM rounds WHERE project = ? ORDER BY number", project.key)

    def predicted(self, project: Project) -> set[int]:
        """Return `TaskMirror.predicted`."""
        return {each for (each,) in self._read("SELECT annotation FROM copies WHERE project = ?", project.key)}

    def save_predicted(self, project: Project, annotations: Iterable[int]) -> None:
        with self.database.transaction(write=True) as db:
            db.executemany("INSERT OR IGNORE INTO copies VALUES (?, ?)", [(project.key, each) for each in annotations])

    def dismissed(self, project: Project) -> dict[int, str]:
        """Return each suspect label that someone has confirmed as right, by task."""
        return dict(self._read("SELECT task, label FROM dismissed WHERE project = ? ORDER BY rowid", project.key))

    def dismiss(self, project: Project, task: int, label: str) -> None:
        self._write("INSERT OR REPLACE INTO dismissed VALUES (?, ?, ?)", project.key, task, label)

    def restore(self, project: Project, task: int) -> None:
        """Undo `dismiss`."""
        self._write("DELETE FROM dismissed WHERE project = ? AND task = ?", project.key, task)

    def statuses(self) -> list[Status]:
        """Return one status for each connected project id."""
        statuses: dict[int, Status] = {}
        query = "SELECT id, status, replaced FROM projects WHERE backend_url IS NOT NULL ORDER BY id, replaced DESC"
        with self.database.transaction() as db:
            for project_id, saved, replaced in db.execute(query):
                if replaced:
                    statuses[project_id] = Status(id=project_id, error=replaced_message(project_id))
                else:
                    statuses[project_id] = Status.model_validate_json(saved) if saved else Status(id=project_id)
        return list(statuses.values())

    def status(self, project_id: int) -> Status | None:
        return next((each for each in self.statuses() if each.id == project_id), None)

    def save_status(self, project: Project, status: Status) -> None:
        with self.database.transaction(write=True) as db:
            _set_document(db, project, "status", status)

    def save_error(self, project_id: int, error: str) -> None:
        """Record an error for a project that could not be read, and so is known only by its id."""
        status = "json_set(coalesce(status, json_object('id', id)), '$.error', ?)"
        self._write(f"UPDATE projects SET status = {status} WHERE id = ? AND NOT replaced", error, project_id)

    def _record(self, model: type[Record], sql: str, *values: object) -> Record | None:
        return next(iter(self._records(model, sql, *values)), None)

    def _records(self, model: type[Record], sql: str, *values: object) -> list[Record]:
        with self.database.transaction() as db:
            return [model.model_validate_json(saved) for (saved,) in db.execute(sql, values)]

    def _read(self, sql: str, *values: object) -> list[Any]:
        with self.database.transaction() as db:
            return db.execute(sql, values).fetchall()

    def _write(self, sql: str, *values: object) -> None:
        with self.database.transaction(write=True) as db:
            db.execute(sql, values)


def _set_document(db: Connection, project: Project, column: str, record: BaseModel) -> None:
    db.execute(
        f"INSERT INTO projects (key, id, {column}) VALUES (?, ?, ?) "
        f"ON CONFLICT (key) DO UPDATE SET {column} = excluded.{column}",
        (project.key, project.id, record.model_dump_json()),
    )
