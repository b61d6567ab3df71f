"""Change a project's ledger in the store. Each change is one transaction, along a move of the audits' state machine."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from sqlite3 import Connection

import numpy as np

from rsel_backend.core.certify.steps import Attempt
from rsel_backend.errors import RselError
from rsel_backend.labels.rulings import Ruling
from rsel_backend.labels.votes import Team
from rsel_backend.service.state.audits import (
    MOVES,
    Audit,
    AuditCheck,
    FrozenPrelabels,
    Outcome,
    Sampled,
    State,
    StoredPlan,
    WholeSet,
)
from rsel_backend.service.state.database import Database
from rsel_backend.service.state.ledger import Accepted, Ledger, LookRequest
from rsel_backend.service.state.ledger_reader import LedgerReader
from rsel_backend.service.state.sheet_book import held_tasks
from rsel_backend.studio.project import ProjectRef
from rsel_backend.studio.tasks import Task


class Overtaken(RselError):
    """Another command changed the audits between our reading and our writing."""


class AuditBook:
    """One project's audits. A change is refused if an audit has changed state since its ledger was `seen`."""

    def __init__(self, database: Database, project: ProjectRef) -> None:
        self._database, self._key, self._id = database, project.key, project.id
        self._frozen: dict[int, FrozenPrelabels] = {}

    def revision(self) -> int:
        """A number that changes whenever the ledger does, and is quick to read."""
        with self._database.transaction() as db:
            return self._read(db).revision()

    def audits(self) -> list[Audit]:
        with self._database.transaction() as db:
            return self._read(db).audits()

    def plan(self) -> StoredPlan | None:
        with self._database.transaction() as db:
            return self._read(db).plan()

    def ledger(self) -> Ledger:
        with self._database.transaction() as db:
            return self._read(db).ledger()

    def team(self) -> Team:
        with self._database.transaction() as db:
            return self._read(db).team()

    def set_team(self, team: Team) -> None:
        saved = json.dumps({name: sorted(people, key=str) for name, people in team._asdict().items()})
        with self._database.transaction(write=True) as db:
            db.execute("INSERT OR REPLACE INTO facts VALUES ('team ' || ?, ?)", (self._key, saved))
            self._revise(db)

    def set_rulings(self, rulings: Mapping[int, Ruling]) -> None:
        with self._database.transaction(write=True) as db:
            if rulings != self._read(db).rulings():
                db.execute("INSERT OR REPLACE INTO facts VALUES ('rulings ' || ?, ?)", (self._key, json.dumps(rulings)))
                self._revise(db)

    def set_test_tasks(self, images: Mapping[int, int]) -> None:
        """Replace `Ledger.test_tasks`. They are kept apart from the requests, which go when a plan stops."""
        with self._database.transaction(write=True) as db:
            db.execute("INSERT OR REPLACE INTO facts VALUES ('test tasks ' || ?, ?)", (self._key, json.dumps(images)))
            self._revise(db)

    def request_looks(self, tasks: Mapping[int, Task]) -> None:
        """Ask for one more blind look at each task, as `Ledger.applied` gave it. Asking twice changes nothing."""
        rows = [(self._key, task, *LookRequest.at(found)[:2]) for task, found in tasks.items()]
        with self._database.transaction(write=True) as db:
            db.executemany("DELETE FROM looks WHERE (project, task) = (?, ?) AND (image, after) != (?, ?)", rows)
            if db.executemany("INSERT OR IGNORE INTO looks VALUES (?, ?, ?, ?)", rows).rowcount > 0:
                self._revise(db)

    def drop_looks(self) -> None:
        """Withdraw every request. The sample of an open audit is still awaited."""
        with self._database.transaction(write=True) as db:
            if db.execute("DELETE FROM looks WHERE project = ?", (self._key,)).rowcount:
                self._revise(db)

    def frozen(self, audit: Audit) -> FrozenPrelabels:
        """They are large and never change, so the last ones to be read are kept."""
        if audit.number not in self._frozen:
            with self._database.transaction() as db:
                query = "SELECT frozen FROM frozen WHERE project = ? AND audit = ?"
                (text,) = db.execute(query, (self._key, audit.number)).fetchone()
                self._frozen = {audit.number: FrozenPrelabels.model_validate_json(text)}
        return self._frozen[audit.number]

    def draws(self, audit: Audit) -> dict[int, tuple[float, float, float]]:
        """The time, rate and error probability of each task that has left a plan's draw or been asked about."""
        with self._database.transaction() as db:
            query = "SELECT task, time, rate, doubt FROM draws WHERE project = ? AND audit = ?"
            return {row[0]: row[1:] for row in db.execute(query, (self._key, audit.number))}

    def set_plan(self, seen: Ledger, plan: StoredPlan | None) -> None:
        with self._changing(seen) as db:
            db.execute("DELETE FROM plans WHERE project = ?", (self._key,))
            if plan:
                fields = plan.goal.promise.precision, plan.goal.promise.level, plan.goal.each_class, plan.writes
                db.execute("INSERT INTO plans VALUES (?, ?, ?, ?, ?)", (self._key, *fields))
                for name, value in (("cohort", plan.goal.cohort.saved()), ("scope", asdict(plan.goal.scope))):
                    db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (f"{name} {self._key}", json.dumps(value)))
            self._revise(db)

    def draw(
        self,
        seen: Ledger,
        audit: Audit,
        frozen: FrozenPrelabels,
        on_sheets: Collection[int] = (),
        attempt: Attempt | None = None,
    ) -> None:
        """Store a new audit. The tasks `on_sheets` are those that were kept out of its sample.

        A plan's `attempt` may carry on an earlier one, whose draws it then starts with.
        """
        own, fields = (self._key, audit.number), (audit.at.isoformat(), audit.round, audit.n_frozen)
        promise, *others, scope = audit.terms
        with self._changing(seen) as db:
            if audit.sample:
                self._check_sheets(db, on_sheets)
            if attempt:
                self._save_draws(db, audit, attempt, ~attempt.trial.waiting)
            db.execute(
                "INSERT INTO terms VALUES (?, ?, ?, ?, ?, ?, ?, NULL, NULL, ?, ?)",
                (*own, promise and promise.precision, promise and promise.level, *others, json.dumps(asdict(scope))),
            )
            db.execute(
                "INSERT INTO audits VALUES (?, ?, ?, ?, ?, ?, ?, 1, 0)",
                (*own, State.DRAWN, *fields, json.dumps(audit.excluded)),
            )
            db.execute("INSERT INTO frozen VALUES (?, ?, ?)", (*own, frozen.model_dump_json()))
            self._add_to_sample(db, audit.number, audit.sample, 1)
            self._revise(db)

    def add_draws(
        self,
        seen: Ledger,
        audit: Audit,
        attempt: Attempt,
        drawn: Sequence[int],
        chosen: Sequence[int],
        on_sheets: Collection[int],
    ) -> None:
        """Record a plan's attempt after more tasks were asked about. Those that were `drawn` join its sample."""
        trial, places = attempt.trial, {task: place for place, task in enumerate(attempt.items)}
        sample = self.frozen(audit).sampled(places[task] for task in drawn)
        with self._changing(seen) as db:
            self._check_sheets(db, on_sheets)
            self._save_draws(db, audit, attempt, ~trial.waiting | np.isin(attempt.items, chosen))
            self._add_to_sample(db, audit.number, sample, len(audit.sample) + 1)
            if sample and self._read(db).states()[audit.number] is State.OPEN:
                self._move(db, audit.number, State.DRAWN)
            self._revise(db)

    def stop_at(self, seen: Ledger, audit: Audit, size: int) -> None:
        """Shorten the sample to its first `size` tasks."""
        with self._changing(seen) as db:
            query = "DELETE FROM samples WHERE project = ? AND audit = ? AND rank > ?"
            db.execute(query, (self._key, audit.number, size))
            self._revise(db)

    def hide(self, hidden_at: Mapping[int, str]) -> None:
        """Record when these tasks' pre-labels were first hidden. With the last of its sample, an audit opens."""
        with self._database.transaction(write=True) as db:
            rows = [(self._key, task, at) for task, at in hidden_at.items()]
            if db.executemany("INSERT OR IGNORE INTO hidden VALUES (?, ?, ?)", rows).rowcount > 0:
                self._revise(db)
            for number in (number for number, state in self._read(db).states().items() if state is State.DRAWN):
                db.executemany(
                    "UPDATE samples SET hidden_at = coalesce(hidden_at, ?) WHERE (project, audit, task) = (?, ?, ?)",
                    [(at, self._key, number, task) for task, at in hidden_at.items()],
                )
                query = "SELECT 1 FROM samples WHERE project = ? AND audit = ? AND hidden_at IS NULL"
                if not db.execute(query, (self._key, number)).fetchone():
                    self._move(db, number, State.OPEN)

    def show(self, tasks: Collection[int]) -> None:
        """Record that these tasks' pre-labels may show again."""
        with self._database.transaction(write=True) as db:
            db.executemany("DELETE FROM hidden WHERE project = ? AND task = ?", [(self._key, task) for task in tasks])
            self._revise(db)

    def set_skipped(self, tasks: Collection[int]) -> None:
        """Record which tasks everybody at work has skipped."""
        with self._database.transaction(write=True) as db:
            db.execute("DELETE FROM skipped WHERE project = ?", (self._key,))
            db.executemany("INSERT INTO skipped VALUES (?, ?)", [(self._key, task) for task in tasks])
            self._revise(db)

    def cancel(self, seen: Ledger, audit: Audit, *, unused: bool) -> None:
        with self._changing(seen) as db:
            self._move(db, audit.number, State.CANCELLED)
            query = "UPDATE audits SET unused = ? WHERE project = ? AND number = ?"
            db.execute(query, (unused, self._key, audit.number))

    def attempt(self, seen: Ledger, audit: Audit, attempt: AuditCheck) -> None:
        """Record a look at what the audit certifies."""
        with self._changing(seen) as db:
            self._record(db, audit, attempt)

    def accept(
        self,
        seen: Ledger,
        audit: Audit,
        attempt: AuditCheck,
        labels: Mapping[int, Accepted],
        vouched: Collection[int],
        whole_set: WholeSet | None = None,
        to_write: bool = False,
    ) -> None:
        """`vouched` are the sampled tasks whose pre-label has been confirmed. A `whole_set` ends the plan."""
        with self._changing(seen) as db:
            if whole_set:
                query = "UPDATE terms SET n_labels = ?, most_wrong = ? WHERE project = ? AND audit = ?"
                db.execute(query, (*whole_set, self._key, audit.number))
                db.execute("DELETE FROM plans WHERE project = ?", (self._key,))
            self._move(db, audit.number, State.ACCEPTED)
            if to_write:
                self._move(db, audit.number, State.WRITING)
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

    def withdraw(self, seen: Ledger, tasks: Collection[int]) -> None:
        """Take back some accepted labels, so that people label those tasks. That can only make the set more right."""
        with self._changing(seen) as db:
            query = "UPDATE accepted SET withdrawn = 1 WHERE project = ? AND task = ?"
            db.executemany(query, [(self._key, task) for task in tasks])
            self._revise(db)

    def undo(self, seen: Ledger) -> None:
        """Withdraw every acceptance."""
        with self._changing(seen) as db:
            for number, state in self._read(db).states().items():
                if state.is_accepted:
                    self._move(db, number, State.UNDONE)
            query = "UPDATE attempts SET outcome = 'undone' WHERE project = ? AND outcome = 'accepted'"
            db.execute(query, (self._key,))
            db.execute("UPDATE accepted SET withdrawn = 1 WHERE project = ?", (self._key,))

    @contextmanager
    def _changing(self, seen: Ledger) -> Iterator[Connection]:
        before = {audit.number: audit.state for audit in seen.audits}
        with self._database.transaction(write=True) as db:
            for number, state in self._read(db).states().items():
                # The backend's opening of an audit changes nothing that a command relies on.
                if (was := before.get(number)) is not state and not (was and was.is_blind and state.is_blind):
                    done = "started" if state.is_blind else "accepted" if state.is_accepted else state
                    raise Overtaken(
                        f"audit {number} has just been {done} by another command, so this one changed nothing. "
                        "Run it again to go on from there."
                    )
            if self._read(db).plan() != seen.plan:
                raise Overtaken("the plan has just been changed by another command, so this one changed nothing.")
            yield db

    def _check_sheets(self, db: Connection, known: Collection[int]) -> None:
        """Refuse a draw after any new sheet, even one with no drawn task, so that a retry cannot favour a task."""
        if held_tasks(db, self._key).difference(known):
            raise Overtaken("someone has just opened a sheet, so nothing was drawn. Run it again.")

    def _save_draws(self, db: Connection, audit: Audit, attempt: Attempt, is_asked: np.ndarray) -> None:
        """The time is infinite until a task leaves the draw. From then on its row stays, as the proof rests on it."""
        columns = attempt.items, attempt.trial.times, attempt.trial.rates, attempt.p_wrong
        db.executemany(
            "INSERT INTO draws VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (project, audit, task) "
            "DO UPDATE SET (time, rate, doubt) = (?4, ?5, ?6) WHERE time = 9e999",
            [(self._key, audit.number, *(each[at] for each in columns)) for at in np.flatnonzero(is_asked)],
        )

    def _add_to_sample(self, db: Connection, number: int, sample: Mapping[int, Sampled], first_rank: int) -> None:
        db.executemany(
            "INSERT INTO samples VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            [(self._key, number, task, rank, *each) for rank, (task, each) in enumerate(sample.items(), first_rank)],
        )

    def _move(self, db: Connection, number: int, to: State) -> None:
        if to not in MOVES[state := self._read(db).states()[number]]:
            raise RselError(f"audit {number} is {state}, so it cannot be {to}")
        db.execute("UPDATE audits SET state = ? WHERE project = ? AND number = ?", (to, self._key, number))
        self._revise(db)

    def _record(self, db: Connection, audit: Audit, attempt: AuditCheck) -> None:
        """Looking again with the same promise is the same draw, so it takes the earlier look's place."""
        own = self._key, audit.number, attempt.promise.precision, attempt.promise.level
        db.execute(
            "DELETE FROM attempts WHERE (project, audit, precision, level) = (?, ?, ?, ?) AND outcome != 'undone'", own
        )
        counts = attempt.n_certified, attempt.n_wrong, attempt.n_unanswered
        documents = json.dumps(attempt.classes), attempt.basis and attempt.basis.model_dump_json()
        db.execute(
            "INSERT INTO attempts VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (*own[:2], attempt.at.isoformat(), *own[2:], attempt.outcome, *counts, *documents),
        )

    def _revise(self, db: Connection) -> None:
        db.execute(
            "INSERT INTO projects (key, id, revision) VALUES (?, ?, 1) "
            "ON CONFLICT (key) DO UPDATE SET revision = revision + 1",
            (self._key, self._id),
        )

    def _read(self, db: Connection) -> LedgerReader:
        return LedgerReader(db, self._key)
