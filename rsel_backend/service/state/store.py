"""The backend's own state, in SQLite. People's labels live in Label Studio alone."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from sqlite3 import Connection
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter

from rsel_backend.errors import RselError
from rsel_backend.service.state.audit_book import AuditBook
from rsel_backend.service.state.database import Database
from rsel_backend.service.state.locks import Locks
from rsel_backend.service.state.records import Address, Checkpoint, Requests, Round, Served, Status, Wiring
from rsel_backend.service.state.sheet_book import SheetBook
from rsel_backend.studio.project import Project
from rsel_backend.studio.wiring import own_settings

Record = TypeVar("Record", bound=BaseModel)

_FACT, _SET_FACT = "SELECT value FROM facts WHERE name = ?", "INSERT OR REPLACE INTO facts VALUES (?, ?)"
_SIDES = TypeAdapter(dict[int, tuple[int, int]])


def replaced_message(project_id: int) -> str:
    return (
        f"project {project_id} in Label Studio is not the one that was connected: Label Studio's database was lost or "
        "replaced, or LABEL_STUDIO_URL names another. Nothing of the earlier project is used for this one. Restore the "
        f"database; or run `rsel connect {project_id}` to start afresh, or `rsel disconnect {project_id}` to forget it."
    )


class Store:
    """All is kept by a project's key. Its id is not enough, since a new database counts from 1 again."""

    def __init__(self, folder: Path) -> None:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise RselError(
                f"cannot create {folder}: {error.strerror}. Set RSEL_DATA_DIR to another folder."
            ) from error
        self.folder, self.locks = folder, Locks(folder)
        self.database = Database(folder, self.locks)

    def audit_book(self, project: Project) -> AuditBook:
        return AuditBook(self.database, project)

    def sheet_book(self, project: Project) -> SheetBook:
        return SheetBook(self.database, project)

    def address(self) -> Address | None:
        return next(iter(self._records(Address, "SELECT value FROM facts WHERE name = 'address'")), None)

    def save_address(self, address: Address) -> None:
        self._write("INSERT OR REPLACE INTO facts VALUES ('address', ?)", address.model_dump_json())

    def served(self, project: Project) -> Served | None:
        for found in self._records(Served, _FACT, f"served {project.key}"):
            return found
        return Served(kind=last.kind) if (last := self.checkpoint(project)) else None

    def save_served(self, project: Project, served: Served) -> None:
        self._write(_SET_FACT, f"served {project.key}", served.model_dump_json())

    def requests_stamp(self, project: Project) -> str:
        """It changes whenever they do, and is quick to read."""
        return next((each for (each,) in self._read(_FACT, f"stamp {project.key}")), "")

    def requests(self, project: Project) -> Requests:
        return next(iter(self._records(Requests, _FACT, f"requests {project.key}")), Requests())

    def change_requests(self, project: Project, change: Callable[[Requests], None]) -> None:
        with self.database.transaction(write=True) as db:
            saved = db.execute(_FACT, (name := f"requests {project.key}",)).fetchone()
            change(requests := Requests.model_validate_json(saved[0]) if saved else Requests())
            text = requests.model_dump_json()
            db.executemany(
                _SET_FACT, [(name, text), (f"stamp {project.key}", hashlib.sha256(text.encode()).hexdigest())]
            )

    @contextmanager
    def changing_sides(self, project: Project, split: str) -> Iterator[dict[int, tuple[int, int]]]:
        """By task, its side of that split and the checksum of its image. What the block leaves there is kept."""
        with self.database.transaction(write=True) as db:
            saved = db.execute(_FACT, (name := f"sides {project.key} {split}",)).fetchone()
            yield (sides := _SIDES.validate_json(saved[0]) if saved else {})
            db.execute(_SET_FACT, (name, _SIDES.dump_json(sides).decode()))

    def connected(self) -> list[int]:
        return [
            each for (each,) in self._read("SELECT DISTINCT id FROM projects WHERE backend_url IS NOT NULL ORDER BY id")
        ]

    def meet(self, project: Project) -> None:
        """Note that this is the project which has its id now."""
        self._write("UPDATE projects SET replaced = key != ? WHERE id = ?", project.key, project.id)

    def is_stranger(self, project: Project) -> bool:
        """Whether what was connected under its id is another project."""
        keys = self._read("SELECT key FROM projects WHERE id = ? AND backend_url IS NOT NULL", project.id)
        return bool(keys) and (project.key,) not in keys

    def wiring(self, project: Project) -> Wiring | None:
        query = "SELECT backend_url, sampling, model_version FROM projects WHERE key = ? AND backend_url IS NOT NULL"
        for url, sampling, version in self._read(query, project.key):
            return Wiring(url, {"sampling": sampling, "model_version": version})
        return None

    def wire(self, project: Project, url: str) -> None:
        """Record the backend's URL, and the project's own settings unless they were recorded before we changed them."""
        settings = own_settings(project)
        self._write(
            "INSERT INTO projects (key, id, backend_url, sampling, model_version) VALUES (?, ?, ?, ?, ?) "
            "ON CONFLICT (key) DO UPDATE SET backend_url = excluded.backend_url, replaced = 0, "
            "sampling = coalesce(sampling, excluded.sampling), "
            "model_version = coalesce(model_version, excluded.model_version)",
            project.key,
            project.id,
            url,
            settings["sampling"],
            settings["model_version"],
        )

    def unwire(self, project_id: int, key: str | None = None) -> None:
        """Every project that has had the id, or only the one with `key`."""
        self._write(
            "UPDATE projects SET backend_url = NULL, sampling = NULL, model_version = NULL "
            "WHERE id = ? AND key = coalesce(?, key)",
            project_id,
            key,
        )

    def checkpoint(self, project: Project) -> Checkpoint | None:
        query = "SELECT checkpoint FROM projects WHERE key = ? AND checkpoint IS NOT NULL"
        return next(iter(self._records(Checkpoint, query, project.key)), None)

    def save_checkpoint(self, project: Project, checkpoint: Checkpoint) -> None:
        made = checkpoint.round
        with self.database.transaction(write=True) as db:
            _set_document(db, project, "checkpoint", checkpoint)
            db.execute(
                "INSERT OR REPLACE INTO rounds VALUES (?, ?, ?)", (project.key, made.number, made.model_dump_json())
            )

    def rounds(self, project: Project) -> list[Round]:
        return self._records(Round, "SELECT round FROM rounds WHERE project = ? ORDER BY number", project.key)

    def copied(self, project: Project) -> set[int]:
        return {each for (each,) in self._read("SELECT annotation FROM copies WHERE project = ?", project.key)}

    def save_copied(self, project: Project, annotations: Iterable[int]) -> None:
        with self.database.transaction(write=True) as db:
            db.executemany("INSERT OR IGNORE INTO copies VALUES (?, ?)", [(project.key, each) for each in annotations])

    def dismissed(self, project: Project) -> dict[int, str]:
        """By task, the label that someone has said is right, though it was suspect."""
        return dict(self._read("SELECT task, label FROM dismissed WHERE project = ? ORDER BY rowid", project.key))

    def dismiss(self, project: Project, task: int, label: str) -> None:
        self._write("INSERT OR REPLACE INTO dismissed VALUES (?, ?, ?)", project.key, task, label)

    def restore(self, project: Project, task: int) -> None:
        """Undo `dismiss`."""
        self._write("DELETE FROM dismissed WHERE project = ? AND task = ?", project.key, task)

    def statuses(self) -> list[Status]:
        """One for each connected id."""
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
        """For a project that could not be read, and so is known by its id alone."""
        self._write(
            "UPDATE projects SET status = json_set(coalesce(status, json_object('id', id)), '$.error', ?) "
            "WHERE id = ? AND NOT replaced",
            error,
            project_id,
        )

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
