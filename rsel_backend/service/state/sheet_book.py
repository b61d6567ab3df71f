"""Sheets in the store: who holds which images, and the verdicts that are still to reach Label Studio."""

import secrets
import time
from collections.abc import Callable, Container, Mapping
from sqlite3 import Connection
from typing import NamedTuple

from rsel_backend.errors import InputError
from rsel_backend.service.state.database import Database
from rsel_backend.service.state.records import Round
from rsel_backend.studio.project import Project

HOLD_SECONDS = 900
READ_BACK_SECONDS = 20  # by when the worker has read what it wrote for a sheet
_HELD = "project = ? AND (at > ? OR written < revision)"


class Slot(NamedTuple):
    """One image of a sheet."""

    image: int  # the checksum of its address
    shown: str | None  # the claim that it was shown under
    doubt: float = 0.0  # the chance that this was wrong
    n_votes: int = 0  # that it had. With any, a verdict settles it.
    decoy: bool = False  # it is known to be of another class, and its verdict is only counted
    verdict: str | None = None


class Sheet(NamedTuple):
    id: str
    person: int  # a user of Label Studio
    confirmed: bool
    revision: int  # rises with each confirmation and each undo
    slots: dict[int, Slot]


class Tally(NamedTuple):
    """Of the confirmed sheets."""

    n_decoys: int
    n_missed: int
    n_changed: int  # pre-labels that were given another class
    doubt: float  # how many wrong pre-labels the model expected on them


def held_tasks(db: Connection, project_key: str, seconds: float | None = None) -> set[int]:
    """A confirmed sheet holds its tasks for as long again, so that it can be undone."""
    query = f"SELECT task FROM slots JOIN sheets ON id = sheet WHERE {_HELD}"
    return {
        task
        for (task,) in db.execute(query, (project_key, time.time() - (HOLD_SECONDS if seconds is None else seconds)))
    }


class SheetBook:
    def __init__(self, database: Database, project: Project) -> None:
        self._database, self._key = database, project.key

    def held(self, seconds: float | None = None) -> set[int]:
        """With `seconds`, only by sheets that were dealt or confirmed within them."""
        with self._database.transaction() as db:
            return held_tasks(db, self._key, seconds)

    def under_review(self) -> set[int]:
        """The tasks of the sheets that someone has open, or whose verdicts are yet to be written."""
        query = (
            f"SELECT task FROM slots JOIN sheets ON id = sheet WHERE {_HELD} AND (NOT confirmed OR written < revision)"
        )
        with self._database.transaction() as db:
            return {task for (task,) in db.execute(query, (self._key, time.time() - HOLD_SECONDS))}

    def deal(
        self,
        person: int,
        reader: str,
        choose: Callable[[set[int]], Mapping[int, Slot]],
        untouched: Container[int],
        *,
        again: bool = False,
    ) -> Sheet | None:
        """`choose` is given the tasks that it may not take: those on other sheets, those of a blind sample, and those
        of the newest batch that are `untouched`, which annotators may have open.

        With `again`, there is more to ask of a task than one sheet does, so a confirmed one lets it go sooner.
        """
        with self._database.transaction(write=True) as db:
            self._forget(db, "at <= ?", time.time() - HOLD_SECONDS)
            query = f"SELECT task FROM slots JOIN sheets ON id = sheet WHERE {_HELD} OR project = ? AND NOT confirmed"
            since = time.time() - (READ_BACK_SECONDS if again else HOLD_SECONDS)
            held = {task for (task,) in db.execute(query, (self._key, since, self._key))}
            if not (slots := choose(held | self._sampled(db) | set(filter(untouched.__contains__, self._queued(db))))):
                return None
            sheet = Sheet(secrets.token_hex(8), person, False, 0, dict(slots))
            fields = sheet.id, self._key, person, reader, time.time()
            db.execute("INSERT INTO sheets VALUES (?, ?, ?, ?, ?, 0, 0, 0)", fields)
            db.executemany(
                "INSERT INTO slots VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                [(sheet.id, task, *slot) for task, slot in slots.items()],
            )
        return sheet

    def release(self, reader: str) -> None:
        """Give up the sheets that a page has not confirmed."""
        with self._database.transaction(write=True) as db:
            self._forget(db, "reader = ?", reader)

    def confirm(self, sheet_id: str, person: int, verdict: Callable[[int, Slot], str | None]) -> Sheet:
        """`verdict` gives each task's. A sheet that is confirmed already stays as it is."""
        with self._database.transaction(write=True) as db:
            if not (sheet := self._renewed(db, sheet_id, person)).confirmed:
                query = "UPDATE slots SET verdict = ? WHERE sheet = ? AND task = ?"
                db.executemany(query, [(verdict(task, slot), sheet_id, task) for task, slot in sheet.slots.items()])
                db.execute("UPDATE sheets SET confirmed = 1, revision = revision + 1 WHERE id = ?", (sheet_id,))
            return self._sheets(db, "id = ?", sheet_id)[0]

    def undo(self, sheet_id: str, person: int) -> None:
        with self._database.transaction(write=True) as db:
            if self._renewed(db, sheet_id, person).confirmed:
                db.execute("UPDATE slots SET verdict = NULL WHERE sheet = ?", (sheet_id,))
                db.execute("UPDATE sheets SET confirmed = 0, revision = revision + 1 WHERE id = ?", (sheet_id,))

    def unwritten(self) -> list[Sheet]:
        """Those that Label Studio is yet to be brought into line with."""
        with self._database.transaction() as db:
            return self._sheets(db, "written < revision")

    def mark_written(self, sheet: Sheet) -> None:
        with self._database.transaction(write=True) as db:
            db.execute("UPDATE sheets SET written = ? WHERE id = ?", (sheet.revision, sheet.id))

    def stamp(self) -> object:
        """It changes with each confirmation and each undo."""
        query = "SELECT total(revision), max(at) FROM sheets WHERE project = ? AND confirmed"
        with self._database.transaction() as db:
            return db.execute(query, (self._key,)).fetchone()

    def verdicts(self) -> list[tuple[int, int, str]]:
        """Those on tasks that had no answer, oldest first. Each is (task, checksum of its image, claim)."""
        query = (
            "SELECT task, image, verdict FROM slots JOIN sheets ON id = sheet "
            "WHERE project = ? AND confirmed AND NOT (decoy OR n_votes OR verdict IS NULL) ORDER BY at"
        )
        with self._database.transaction() as db:
            return db.execute(query, (self._key,)).fetchall()

    def tally(self) -> Tally:
        query = (
            "SELECT total(decoy), total(decoy AND verdict IS shown), "
            "total(NOT (decoy OR n_votes) AND verdict != shown), total(doubt) "
            "FROM slots JOIN sheets ON id = sheet WHERE project = ? AND confirmed"
        )
        with self._database.transaction() as db:
            *counts, doubt = db.execute(query, (self._key,)).fetchone()
        return Tally._make([*map(int, counts), doubt])

    def _renewed(self, db: Connection, sheet_id: str, person: int) -> Sheet:
        """One that has lapsed stands only if none of its images has gone to another sheet, or into a sample."""
        found = self._sheets(db, "id = ?", sheet_id)
        if found and found[0].person != person:
            raise InputError("This sheet was dealt to someone else, so nothing was saved. Load the page again.")
        held = self._sheets(db, "id = ? AND (at > ? OR written < revision)", sheet_id, time.time() - HOLD_SECONDS)
        if not held and (not found or found[0].slots.keys() & (held_tasks(db, self._key) | self._sampled(db))):
            raise InputError("This sheet was left for too long, and its images have gone to others. Nothing was saved.")
        db.execute("UPDATE sheets SET at = ? WHERE id = ?", (time.time(), sheet_id))
        return found[0]

    def _sampled(self, db: Connection) -> set[int]:
        query = (
            "SELECT task FROM samples JOIN audits ON audits.project = samples.project AND number = audit "
            "WHERE samples.project = ? AND state IN ('drawn', 'open')"
        )
        return {task for (task,) in db.execute(query, (self._key,))}

    def _queued(self, db: Connection) -> list[int]:
        query = "SELECT round FROM rounds WHERE project = ? ORDER BY number DESC LIMIT 1"
        rounds = [Round.model_validate_json(text) for (text,) in db.execute(query, (self._key,))]
        return [task for made in rounds for task in made.picks + made.reserve]

    def _forget(self, db: Connection, condition: str, value: object) -> None:
        unused = f"FROM sheets WHERE project = ? AND NOT confirmed AND written = revision AND {condition}"
        db.execute(f"DELETE FROM slots WHERE sheet IN (SELECT id {unused})", (self._key, value))
        db.execute(f"DELETE {unused}", (self._key, value))

    def _sheets(self, db: Connection, condition: str, *values: object) -> list[Sheet]:
        query = f"SELECT id, person, confirmed, revision FROM sheets WHERE project = ? AND {condition} ORDER BY at"
        return [
            Sheet(own, person, bool(confirmed), revision, self._slots(db, own))
            for own, person, confirmed, revision in db.execute(query, (self._key, *values)).fetchall()
        ]

    def _slots(self, db: Connection, sheet_id: str) -> dict[int, Slot]:
        found = db.execute("SELECT * FROM slots WHERE sheet = ? ORDER BY rowid", (sheet_id,))
        return {task: Slot(*fields) for _, task, *fields in found}
