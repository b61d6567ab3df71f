"""Audits in the store. Each change is one transaction, and only along the moves of the state machine."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from sqlite3 import Connection

from rsel_backend.core.certify.proof import Promise
from rsel_backend.errors import RselError
from rsel_backend.service.state.audits import MOVES, Attempt, Audit, Frozen, Outcome, Sampled, State
from rsel_backend.service.state.database import Database
from rsel_backend.service.state.ledger import Accepted, Ledger
from rsel_backend.studio.project import Project


class Overtaken(RselError):
    """Another command changed the audits between our reading and our writing."""


class AuditBook:
    """One project's. A change that takes the ledger that was `seen` is refused if any audit has moved since."""

    def __init__(self, database: Database, project: Project) -> None:
        self._database, self._key, self._id = database, project.key, project.id

    def revision(self) -> int:
        """It changes with every move of an audit, and is quick to read."""
        with self._database.transaction() as db:
            return self._revision(db)

    def audits(self) -> list[Audit]:
        with self._database.transaction() as db:
            return self._audits(db)

    def ledger(self) -> Ledger:
        with self._database.transaction() as db:
            query = "SELECT task, audit, label, image, confidence, withdrawn FROM accepted WHERE project = ?"
            accepted = {task: Accepted(*fields) for task, *fields in db.execute(query, (self._key,))}
            return Ledger(self._revision(db), self._audits(db), accepted)

    def frozen(self, audit: Audit) -> Frozen:
        with self._database.transaction() as db:
            found = db.execute("SELECT frozen FROM frozen WHERE project = ? AND audit = ?", (self._key, audit.number))
            return Frozen.model_validate_json(found.fetchone()[0])

    def draw(self, seen: Ledger, audit: Audit, frozen: Frozen) -> None:
        own, fields = (self._key, audit.number), (audit.at.isoformat(), audit.round, audit.n_frozen)
        with self._changing(seen) as db:
            db.execute(
                "INSERT INTO audits VALUES (?, ?, ?, ?, ?, ?, ?, 1, 0)",
                (*own, State.DRAWN, *fields, json.dumps(audit.excluded)),
            )
            db.execute("INSERT INTO frozen VALUES (?, ?, ?)", (*own, frozen.model_dump_json()))
            db.executemany(
                "INSERT INTO samples VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                [(*own, task, rank, *each) for rank, (task, each) in enumerate(audit.sample.items(), 1)],
            )
            self._revise(db)

    def hide(self, audit: Audit, hidden_at: Mapping[int, str]) -> None:
        """Record when these tasks' pre-labels were first hidden. With the last of them, the audit opens."""
        own = self._key, audit.number
        with self._database.transaction(write=True) as db:
            if self._states(db)[audit.number] is not State.DRAWN:
                return
            db.executemany(
                "UPDATE samples SET hidden_at = coalesce(hidden_at, ?) WHERE project = ? AND audit = ? AND task = ?",
                [(at, *own, task) for task, at in hidden_at.items()],
            )
            if not db.execute(
                "SELECT 1 FROM samples WHERE project = ? AND audit = ? AND hidden_at IS NULL", own
            ).fetchone():
                self._move(db, audit.number, State.OPEN)

    def cancel(self, seen: Ledger, audit: Audit, *, unused: bool) -> None:
        with self._changing(seen) as db:
            self._move(db, audit.number, State.CANCELLED)
            db.execute(
                "UPDATE audits SET unused = ? WHERE project = ? AND number = ?", (unused, self._key, audit.number)
            )

    def attempt(self, seen: Ledger, audit: Audit, attempt: Attempt) -> None:
        """Record a look at what the audit certifies."""
        with self._changing(seen) as db:
            self._record(db, audit, attempt)

    def accept(
        self, seen: Ledger, audit: Audit, attempt: Attempt, labels: Mapping[int, Accepted], vouched: Collection[int]
    ) -> None:
        """`vouched` are the sample's tasks whose pre-label is borne out now."""
        with self._changing(seen) as db:
            self._move(db, audit.number, State.ACCEPTED)
            self._record(db, audit, attempt.model_copy(update={"outcome": Outcome.ACCEPTED}))
            db.executemany(
                "INSERT OR REPLACE INTO accepted VALUES (?, ?, ?, ?, ?, ?, ?)",
                [(self._key, task, *each) for task, each in labels.items()],
            )
            db.executemany(
                "UPDATE samples SET vouched = coalesce(vouched, ?) WHERE project = ? AND audit = ? AND task = ?",
                [(task in vouched, self._key, audit.number, task) for task in audit.sample],
            )

    def begin_writing(self, seen: Ledger, audit: Audit) -> None:
        with self._changing(seen) as db:
            self._move(db, audit.number, State.WRITING)

    def end_writing(self, audit: Audit) -> None:
        with self._database.transaction(write=True) as db:
            self._move(db, audit.number, State.WRITTEN)

    def undo(self, seen: Ledger) -> None:
        """Withdraw every acceptance."""
        with self._changing(seen) as db:
            for number, state in self._states(db).items():
                if state.is_accepted:
                    self._move(db, number, State.UNDONE)
            db.execute(
                "UPDATE attempts SET outcome = 'undone' WHERE project = ? AND outcome = 'accepted'", (self._key,)
            )
            db.execute("UPDATE accepted SET withdrawn = 1 WHERE project = ?", (self._key,))

    @contextmanager
    def _changing(self, seen: Ledger) -> Iterator[Connection]:
        before = {audit.number: audit.state for audit in seen.audits}
        with self._database.transaction(write=True) as db:
            for number, state in self._states(db).items():
                # The backend's opening of an audit changes nothing that a command relies on.
                if (was := before.get(number)) is not state and (was, state) != (State.DRAWN, State.OPEN):
                    done = "started" if state.is_blind else "accepted" if state.is_accepted else state
                    raise Overtaken(
                        f"audit {number} has just been {done} by another command, so this one changed nothing. "
                        "Run it again to go on from there."
                    )
            yield db

    def _move(self, db: Connection, number: int, to: State) -> None:
        if to not in MOVES[state := self._states(db)[number]]:
            raise RselError(f"audit {number} is {state}, so it cannot be {to}")
        db.execute("UPDATE audits SET state = ? WHERE project = ? AND number = ?", (to, self._key, number))
        self._revise(db)

    def _record(self, db: Connection, audit: Audit, attempt: Attempt) -> None:
        """Looking again with the same promise is the same draw, so it takes the earlier look's place."""
        own = self._key, audit.number, attempt.promise.precision, attempt.promise.level
        db.execute(
            "DELETE FROM attempts WHERE (project, audit, precision, level) = (?, ?, ?, ?) AND outcome != 'undone'", own
        )
        counts = attempt.n_certified, attempt.n_wrong, attempt.n_unanswered
        db.execute(
            "INSERT INTO attempts VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (*own[:2], attempt.at.isoformat(), *own[2:], attempt.outcome, *counts, json.dumps(attempt.classes)),
        )

    def _revise(self, db: Connection) -> None:
        db.execute(
            "INSERT INTO projects (key, id, revision) VALUES (?, ?, 1) "
            "ON CONFLICT (key) DO UPDATE SET revision = revision + 1",
            (self._key, self._id),
        )

    def _revision(self, db: Connection) -> int:
        return db.execute("SELECT coalesce(max(revision), 0) FROM projects WHERE key = ?", (self._key,)).fetchone()[0]

    def _states(self, db: Connection) -> dict[int, State]:
        found = db.execute("SELECT number, state FROM audits WHERE project = ? ORDER BY number", (self._key,))
        return {number: State(state) for number, state in found}

    def _audits(self, db: Connection) -> list[Audit]:
        found = db.execute("SELECT * FROM audits WHERE project = ? ORDER BY number", (self._key,)).fetchall()
        return [
            Audit(
                number,
                State(state),
                datetime.fromisoformat(at),
                made_in,
                n_frozen,
                json.loads(excluded),
                self._sample(db, number),
                self._attempts(db, number),
                bool(attempts_known),
                bool(unused),
            )
            for _, number, state, at, made_in, n_frozen, excluded, attempts_known, unused in found
        ]

    def _sample(self, db: Connection, number: int) -> dict[int, Sampled]:
        query = "SELECT * FROM samples WHERE project = ? AND audit = ? ORDER BY rank"
        return {
            task: Sampled(prelabel, image, hidden_at, None if vouched is None else bool(vouched))
            for _, _, task, _, prelabel, image, hidden_at, vouched in db.execute(query, (self._key, number))
        }

    def _attempts(self, db: Connection, number: int) -> tuple[Attempt, ...]:
        found = db.execute("SELECT * FROM attempts WHERE project = ? AND audit = ? ORDER BY id", (self._key, number))
        return tuple(
            Attempt(
                at=at,
                promise=Promise(precision, level),
                outcome=outcome,
                n_certified=n_certified,
                n_wrong=n_wrong,
                n_unanswered=n_unanswered,
                classes=json.loads(classes),
            )
            for *_, at, precision, level, outcome, n_certified, n_wrong, n_unanswered, classes in found
        )
