"""Sheets in the store: who holds which images, and which verdicts have yet to reach Label Studio.

A sheet holds its tasks for a while after its last use, which keeps them off other sheets and out of audits.
"""

import secrets
import time
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from enum import StrEnum
from sqlite3 import Connection
from typing import Any, NamedTuple

from pydantic import BaseModel

from rsel_backend.errors import InputError
from rsel_backend.kinds.claims import Claims, GivenAnswers
from rsel_backend.service.state.database import Database
from rsel_backend.service.state.records import Round
from rsel_backend.studio.project import Project

HOLD_SECONDS = 900
# A plan cannot end while a task that it needs is on a sheet, so it waits less long for a page that nobody is using.
PLAN_HOLD_SECONDS = 60
# A browser can still have marks for a sheet whose hold has ended, so the sheet is kept much longer.
KEEP_SECONDS = 30 * 86_400
READ_BACK_SECONDS = 20  # Within this time the worker reads back what it wrote for a sheet.
_HELD = "project = ? AND (at > ? OR written < revision)"
_NOTES = "'sheet ' || sheets.id"  # the name of a sheet's notes among the facts


class Left(StrEnum):
    """Why a sheet leaves an image as it is."""

    ANSWERED = "answered"
    SKIPPED = "skipped"
    DRAFTED = "drafted"
    CHANGED = "changed"  # the task was deleted, or has another image
    SAMPLED = "sampled"
    UNLISTED = "unlisted"  # the config has lost the class


class SheetNotes(BaseModel):
    queued: list[int] = []  # for the front of Label Studio's queue
    left: dict[int, Left] = {}
    of_disputes: bool = False


class Slot(NamedTuple):
    """One image of a sheet."""

    image: int  # the checksum of its address
    shown: str | None  # the claim that it was shown under
    error_probability: float = 0.0  # of that claim, stored in the column `doubt`
    n_votes: int = 0  # how many the task had then. If it had any, a verdict overrules them.
    is_honeypot: bool = False  # Stored in the column `decoy`. A honeypot's verdict is counted, and never written.
    verdict: str | None = None


class Sheet(NamedTuple):
    id: str
    person: int  # a user of Label Studio
    confirmed: bool
    revision: int  # rises with each confirmation and each undo
    slots: dict[int, Slot]
    written: bool = True  # whether Label Studio has this revision
    left: Mapping[int, Left] = {}
    of_disputes: bool = False

    def claims(self, usual: Claims) -> Claims:
        """What its verdicts mean. A verdict on a dispute is a whole answer, even for tags and boxes."""
        return GivenAnswers(usual.form) if self.of_disputes and usual.form.answer.per_class else usual

    def has_had(self, revision: int | None, *, confirmed: bool) -> bool:
        """A page numbers its confirmations and undos, so that one which comes twice or late changes nothing."""
        return self.confirmed == confirmed if revision is None else revision <= self.revision


class Taken(NamedTuple):
    """The tasks that are in use when a sheet is created."""

    reserved: set[int]  # by a hold, or by the newest batch, which annotators may have open
    open: set[int]  # on a sheet that someone has open
    sampled: set[int]  # in a blind sample
    seen: set[int]  # on the other sheets of the page that asks
    judged: dict[int, int]  # given a verdict that the worker may not have read back, each with its earlier vote count


class SheetCounts(NamedTuple):
    """Totals over the confirmed sheets."""

    n_honeypots: int
    n_missed: int
    n_changed: int  # pre-labels that were given another class
    expected_errors: float  # how many wrong pre-labels the model expected on them


def held_tasks(db: Connection, project_key: str, seconds: float | None = None) -> set[int]:
    """Confirming a sheet renews its hold, so that it can still be undone."""
    since = time.time() - (HOLD_SECONDS if seconds is None else seconds)
    return _tasks(db, f"SELECT task FROM slots JOIN sheets ON id = sheet WHERE {_HELD}", project_key, since)


class SheetBook:
    def __init__(self, database: Database, project: Project) -> None:
        self._database, self._key, self.project_id = database, project.key, project.id
        self._partial: tuple[object, list[tuple[int, int, str]]] = None, []

    def held(self, seconds: float | None = None) -> set[int]:
        """Return the held tasks. With `seconds`, only sheets that were used within that time count."""
        with self._database.transaction() as db:
            return held_tasks(db, self._key, seconds)

    def under_review(self, seconds: float | None = None) -> set[int]:
        """The tasks of the sheets that someone has open, or whose verdicts are yet to be written.

        With `seconds`, an open sheet counts only if its page was in use within them.
        """
        with self._database.transaction() as db:
            return self._under_review(db, HOLD_SECONDS if seconds is None else seconds)

    def queued(self) -> list[int]:
        """The tasks that confirmed sheets have sent to the queue, from the newest sheet first."""
        query = (
            f"SELECT task.value FROM sheets JOIN facts ON name = {_NOTES}, json_each(facts.value, '$.queued') AS task "
            "WHERE project = ? AND confirmed ORDER BY at DESC, task.key"
        )
        return [task for (task,) in self._rows(query)]

    def create(
        self,
        person: int,
        reader: str,
        choose: Callable[[Taken], Mapping[int, Slot]],
        untouched: Container[int],
        *,
        again: bool = False,
        besides: Iterable[str] = (),
        of_disputes: bool = False,
    ) -> Sheet | None:
        """Create a sheet of the images that `choose` returns. `besides` names the sheets that the page has had.

        With `again`, a task can be on several sheets in turn, such as one for each tag, so it is released sooner.
        """
        with self._database.transaction(write=True) as db:
            self._forget(db)
            under_review, batch = self._under_review(db, HOLD_SECONDS), filter(untouched.__contains__, self._batch(db))
            held = held_tasks(db, self._key, READ_BACK_SECONDS if again else HOLD_SECONDS)
            seen = {
                task
                for sheet_id in besides
                for sheet in self._sheets(db, "id = ?", sheet_id)
                for task, slot in sheet.slots.items()
                if not (again and slot.verdict) or task in sheet.left
            }
            query = f"SELECT task, n_votes FROM slots JOIN sheets ON id = sheet WHERE {_HELD} AND verdict NOT NULL"
            judged = dict(db.execute(f"{query} AND NOT decoy", (self._key, time.time() - READ_BACK_SECONDS)))
            taken = Taken({*held, *under_review, *batch}, under_review, self._sampled(db), seen, judged)
            if not (slots := choose(taken)):
                return None
            sheet = Sheet(secrets.token_hex(8), person, False, 0, dict(slots), of_disputes=of_disputes)
            fields = sheet.id, self._key, person, reader, time.time()
            db.execute("INSERT INTO sheets VALUES (?, ?, ?, ?, ?, 0, 0, 0)", fields)
            rows = [(sheet.id, task, *slot) for task, slot in slots.items()]
            db.executemany("INSERT INTO slots VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
            if of_disputes:
                _save_notes(db, sheet.id, SheetNotes(of_disputes=True))
        return sheet

    def sheet(self, sheet_id: str) -> Sheet | None:
        with self._database.transaction() as db:
            return next(iter(self._sheets(db, "id = ?", sheet_id)), None)

    def hold(self, sheet_id: str, reader: str | None, claims: Claims) -> Sheet:
        """Return the sheet, noting which images others have judged meanwhile. With a `reader`, renew its hold."""
        with self._database.transaction(write=True) as db:
            if (sheet := self._sheet(db, sheet_id)).confirmed:
                return sheet
            if reader:
                sheet = self._renewed(db, sheet)
                db.execute("UPDATE sheets SET reader = ? WHERE id = ?", (reader, sheet_id))
            return sheet._replace(left={**sheet.left, **self._judged_elsewhere(db, sheet, claims)})

    def release(self, reader: str, keep: Collection[str] = ()) -> None:
        """End the holds of a page's open sheets. They can be held again, and confirmed."""
        query = "SELECT id FROM sheets WHERE project = ? AND reader = ? AND NOT confirmed"
        with self._database.transaction(write=True) as db:
            expired = time.time() - HOLD_SECONDS
            rows = [(expired, own) for (own,) in db.execute(query, (self._key, reader)) if own not in keep]
            db.executemany("UPDATE sheets SET at = ? WHERE id = ?", rows)

    def confirm(
        self,
        sheet_id: str,
        subjects: Mapping[int, str],
        queued: Iterable[int],
        claims: Claims,
        revision: int | None = None,
    ) -> Sheet:
        """Turn the subject given to each task into a verdict. If two sheets have one image, the first counts."""
        with self._database.transaction(write=True) as db:
            if (sheet := self._sheet(db, sheet_id)).has_had(revision, confirmed=True):
                return sheet
            sheet, claims = self._renewed(db, sheet), sheet.claims(claims)
            options, left = set(claims.options()), self._judged_elsewhere(db, sheet, claims)
            left |= {task: Left.UNLISTED for task in sheet.slots.keys() & subjects if subjects[task] not in options}
            slots = {task: slot for task, slot in sheet.slots.items() if task not in left}
            verdicts = {task: claims.about(subjects[task], slots[task].shown) for task in slots.keys() & subjects}
            queued = [task for task in queued if task in slots and task not in verdicts and not slots[task].is_honeypot]
            return self._revise(db, sheet, verdicts, SheetNotes(queued=queued, left=left), revision)

    def undo(self, sheet_id: str, revision: int | None = None) -> Sheet:
        with self._database.transaction(write=True) as db:
            if (sheet := self._sheet(db, sheet_id)).has_had(revision, confirmed=False):
                return sheet
            return self._revise(db, self._renewed(db, sheet), None, SheetNotes(), revision)

    def unwritten(self) -> list[Sheet]:
        """Return the sheets whose latest confirmation or undo has yet to be written to Label Studio."""
        with self._database.transaction() as db:
            return self._sheets(db, "written < revision")

    def mark_written(self, sheet: Sheet, left: Mapping[int, Left]) -> None:
        """`left` has the tasks that could not be written, which the page reports."""
        with self._database.transaction(write=True) as db:
            db.execute("UPDATE sheets SET written = ? WHERE id = ?", (sheet.revision, sheet.id))
            if left and self._sheet(db, sheet.id).revision == sheet.revision:
                _note_left(db, sheet.id, left)

    def partial_verdicts(self, claims: Claims) -> list[tuple[int, int, str]]:
        """Return the `verdicts` that make no whole answer. They are read again only after a confirmation or an undo."""
        query = "SELECT total(revision), max(at) FROM sheets WHERE project = ? AND confirmed"
        if (stamp := (self._rows(query), claims)) != self._partial[0]:
            self._partial = stamp, [each for each in self.verdicts() if claims.applied(each[2], None) is None]
        return self._partial[1]

    def verdicts(self) -> list[tuple[int, int, str]]:
        """Return the verdicts on tasks that had no answer, oldest first, as (task, checksum of its image, claim)."""
        query = (
            "SELECT task, image, verdict FROM slots JOIN sheets ON id = sheet "
            "WHERE project = ? AND confirmed AND NOT (decoy OR n_votes OR verdict IS NULL) ORDER BY at"
        )
        return self._rows(query)

    def counts(self) -> SheetCounts:
        query = (
            "SELECT total(decoy), total(decoy AND verdict IS shown), "
            "total(NOT (decoy OR n_votes) AND verdict != shown), total(doubt) "
            "FROM slots JOIN sheets ON id = sheet WHERE project = ? AND confirmed"
        )
        *counts, expected_errors = self._rows(query)[0]
        return SheetCounts._make([*map(int, counts), expected_errors])

    def _rows(self, query: str) -> list[Any]:
        """Run a query whose one parameter is the project."""
        with self._database.transaction() as db:
            return db.execute(query, (self._key,)).fetchall()

    def _revise(
        self, db: Connection, sheet: Sheet, verdicts: Mapping[int, str] | None, notes: SheetNotes, revision: int | None
    ) -> Sheet:
        """With no `verdicts`, the sheet is open again."""
        rows = [((verdicts or {}).get(task), sheet.id, task) for task in sheet.slots]
        db.executemany("UPDATE slots SET verdict = ? WHERE sheet = ? AND task = ?", rows)
        fields = verdicts is not None, revision or sheet.revision + 1, sheet.id
        db.execute("UPDATE sheets SET confirmed = ?, revision = ? WHERE id = ?", fields)
        notes.left |= {task: why for task, why in sheet.left.items() if task not in sheet.slots}
        notes.of_disputes = sheet.of_disputes
        _save_notes(db, sheet.id, notes)
        return self._sheet(db, sheet.id)

    def _renewed(self, db: Connection, sheet: Sheet) -> Sheet:
        """Renew the hold. Images that an audit has drawn since it lapsed are removed: they must be labelled blind."""
        db.execute("UPDATE sheets SET at = ? WHERE id = ?", (time.time(), sheet.id))
        if drawn := [task for task in self._sampled(db) & sheet.slots.keys() if not sheet.slots[task].n_votes]:
            db.executemany("DELETE FROM slots WHERE sheet = ? AND task = ?", [(sheet.id, task) for task in drawn])
            _note_left(db, sheet.id, dict.fromkeys(drawn, Left.SAMPLED))
        return self._sheet(db, sheet.id)

    def _judged_elsewhere(self, db: Connection, sheet: Sheet, claims: Claims) -> dict[int, Left]:
        """Find the tasks that have another sheet's verdict which Label Studio does not show, yet or at all."""
        query = (
            "SELECT task, image, n_votes, verdict, at > ? OR written < revision FROM slots JOIN sheets ON id = sheet "
            f"WHERE project = ? AND id != ? AND verdict NOT NULL AND NOT decoy AND task IN ({_params(sheet.slots)})"
        )
        values, judged = (time.time() - READ_BACK_SECONDS, self._key, sheet.id, *sheet.slots), {}
        for task, image, n_votes, claim, is_recent in db.execute(query, values):
            slot, stays_here = sheet.slots[task], not n_votes and claims.applied(claim, None) is None
            clashes = claims.question(claim) == claims.question(slot.shown or "") if stays_here else is_recent
            if clashes and (image, n_votes, False) == (slot.image, slot.n_votes, slot.is_honeypot):
                judged[task] = Left.ANSWERED
        return judged

    def _under_review(self, db: Connection, seconds: float) -> set[int]:
        query = (
            f"SELECT task FROM slots JOIN sheets ON id = sheet WHERE {_HELD} AND (NOT confirmed OR written < revision)"
        )
        return _tasks(db, query, self._key, time.time() - seconds)

    def _sampled(self, db: Connection) -> set[int]:
        query = (
            "SELECT task FROM samples JOIN audits ON audits.project = samples.project AND number = audit "
            "WHERE samples.project = ? AND state IN ('drawn', 'open')"
        )
        return _tasks(db, query, self._key)

    def _batch(self, db: Connection) -> list[int]:
        query = "SELECT round FROM rounds WHERE project = ? ORDER BY number DESC LIMIT 1"
        rounds = [Round.model_validate_json(text) for (text,) in db.execute(query, (self._key,))]
        return [task for made in rounds for task in made.picks + made.reserve]

    def _forget(self, db: Connection) -> None:
        unused = "FROM sheets WHERE project = ? AND NOT confirmed AND written = revision AND at < ?"
        values = self._key, time.time() - KEEP_SECONDS
        db.execute(f"DELETE FROM slots WHERE sheet IN (SELECT id {unused})", values)
        db.execute(f"DELETE FROM facts WHERE name IN (SELECT {_NOTES} {unused})", values)
        db.execute(f"DELETE {unused}", values)

    def _sheet(self, db: Connection, sheet_id: str) -> Sheet:
        if not (found := self._sheets(db, "id = ?", sheet_id)):
            raise InputError("the backend no longer has this sheet, so it cannot be saved")
        return found[0]

    def _sheets(self, db: Connection, condition: str, *values: object) -> list[Sheet]:
        query = f"SELECT id, person, confirmed, revision, written FROM sheets WHERE project = ? AND {condition}"
        sheets, rows = [], db.execute(f"{query} ORDER BY at", (self._key, *values)).fetchall()
        for own, person, confirmed, revision, written in rows:
            found = db.execute("SELECT * FROM slots WHERE sheet = ? ORDER BY rowid", (own,))
            slots, notes = {task: Slot(*fields) for _, task, *fields in found}, _notes(db, own)
            state = written == revision, notes.left, notes.of_disputes
            sheets.append(Sheet(own, person, bool(confirmed), revision, slots, *state))
        return sheets


def _tasks(db: Connection, query: str, *values: object) -> set[int]:
    return {task for (task,) in db.execute(query, values)}


def _params(values: Collection[object]) -> str:
    return ", ".join("?" * len(values))


def _notes(db: Connection, sheet_id: str) -> SheetNotes:
    saved = db.execute("SELECT value FROM facts WHERE name = ?", (f"sheet {sheet_id}",)).fetchone()
    return SheetNotes.model_validate_json(saved[0]) if saved else SheetNotes()


def _save_notes(db: Connection, sheet_id: str, notes: SheetNotes) -> None:
    db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (f"sheet {sheet_id}", notes.model_dump_json()))


def _note_left(db: Connection, sheet_id: str, left: Mapping[int, Left]) -> None:
    notes = _notes(db, sheet_id)
    notes.left |= left
    _save_notes(db, sheet_id, notes)
