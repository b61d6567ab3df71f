"""The store's SQLite file: its transactions, its format version, and errors that explain how to recover."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pydantic import ValidationError

from rsel_backend.errors import RselError
from rsel_backend.files import atomic
from rsel_backend.service.state.locks import Locks
from rsel_backend.service.state.migration import from_format_1, from_format_2
from rsel_backend.service.state.schema import FORMAT_2, FORMAT_VERSION, SINCE_FORMAT_2

# SQLITE_ERROR is what a missing table gives.
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class Database:
    """Each transaction has a connection of its own, so threads and processes can share it."""

    def __init__(self, folder: Path, locks: Locks) -> None:
        self.path = folder / "store.sqlite3"
        if self._version() < FORMAT_VERSION:
            with locks.setting_up():
                if (version := self._version()) == 0:
                    self._create()
                elif version < FORMAT_VERSION:
                    refusal = f"a backend of an earlier release is using {folder}: stop it, and run this again"
                    with locks.claimed(refusal):
                        self._migrate(version)

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """Open a transaction, whose reads are consistent. With `write`, other writers wait until it ends."""
        with self._connection() as db:
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield db
            db.execute("COMMIT")

    def check(self) -> None:
        """Read every page of the file, and raise an error if any is damaged."""
        with self.transaction() as db:
            if (found := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise self._damaged(found.splitlines()[-1])

    @contextmanager
    def _connection(self, mode: str = "rw") -> Iterator[sqlite3.Connection]:
        try:
            address = f"{self.path.absolute().as_uri()}?mode={mode}"
            with closing(sqlite3.connect(address, timeout=30, isolation_level=None, uri=True)) as db:
                yield db
        except (ValidationError, json.JSONDecodeError) as error:
            raise self._damaged("a record in it cannot be read") from error
        except sqlite3.Error as error:
            # Errors that Python raises itself, such as for text that is not UTF-8, have no SQLite code.
            if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF in _DAMAGED:
                raise self._damaged(str(error)[:100]) from error
            raise RselError(
                f"cannot use the store {self.path}: {error}. Check that the disk has room and is writable."
            ) from error

    def _damaged(self, reason: str) -> RselError:
        backups = [self._backup(version) for version in range(FORMAT_VERSION - 1, 0, -1)]
        backup = next((each for each in backups if each.exists()), None)
        older = f" {backup.name}, beside it, is the store as it was before the upgrade." if backup else ""
        return RselError(
            f"the store {self.path} is damaged ({reason}). People's labels are safe, in Label Studio. Stop the "
            f"backend, and move away that file and any {self.path.name}-wal and -shm. Then put a backup in its place; "
            "or, with none, start the backend and run `rsel connect` (or `rsel up`) again. That loses past rounds, "
            f"audits, certificates, and accepted labels that were never written.{older}"
        )

    def _version(self) -> int:
        with self._connection("rwc") as db:
            version = db.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT_VERSION:
            raise RselError(f"{self.path} has format {version}, which is newer than this release: upgrade rsel-backend")
        return version

    def _create(self) -> None:
        with self._connection() as db:
            db.execute("PRAGMA journal_mode = WAL")
        with self.transaction(write=True) as db:
            for statement in (*FORMAT_2, *SINCE_FORMAT_2):
                db.execute(statement)
            db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def _backup(self, version: int) -> Path:
        return self.path.with_name(f"store.format-{version}.sqlite3")

    def _migrate(self, version: int) -> None:
        backup = self._backup(version)
        with self.transaction(write=True) as db:
            with atomic(backup) as file, self._connection() as source, closing(sqlite3.connect(file)) as copy:
                source.backup(copy)
            if version == 1:
                from_format_1(db)
            from_format_2(db)
            db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
