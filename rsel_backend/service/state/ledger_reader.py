"""Read a project's ledger from the store's tables."""

import json
from dataclasses import dataclass
from datetime import datetime
from sqlite3 import Connection, Cursor
from typing import Any

from rsel_backend.core.certify.plan import Cohort, Goal, Scope
from rsel_backend.core.certify.proof import Promise
from rsel_backend.labels.rulings import Ruling
from rsel_backend.labels.votes import Team
from rsel_backend.service.state.audits import Audit, AuditCheck, Sampled, State, StoredPlan, Terms, WholeSet
from rsel_backend.service.state.ledger import Accepted, Ledger, LookRequest


@dataclass(frozen=True)
class LedgerReader:
    """All that it reads belongs to one moment, because the caller holds a transaction."""

    db: Connection
    project_key: str

    def ledger(self) -> Ledger:
        accepted = self._rows("SELECT task, audit, label, image, confidence, withdrawn FROM accepted WHERE project = ?")
        requests = self._rows("SELECT task, image, after, rowid FROM looks WHERE project = ? ORDER BY rowid")
        return Ledger(
            self.revision(),
            self.audits(),
            {task: Accepted(*fields) for task, *fields in accepted},
            self.plan(),
            self.team(),
            {task: LookRequest(*fields) for task, *fields in requests},
            dict(self._rows("SELECT task, at FROM hidden WHERE project = ?")),
            frozenset(task for (task,) in self._rows("SELECT task FROM skipped WHERE project = ?")),
            self.rulings(),
            {int(task): image for task, image in self._fact("test tasks").items()},
        )

    def revision(self) -> int:
        return self._rows("SELECT coalesce(max(revision), 0) FROM projects WHERE key = ?").fetchone()[0]

    def plan(self) -> StoredPlan | None:
        for _, accuracy, level, each_class, writes in self._rows("SELECT * FROM plans WHERE project = ?"):
            cohort, scope = Cohort.loaded(self._fact("cohort")), Scope.of(**self._fact("scope"))
            return StoredPlan(Goal.of(accuracy, level, each_class, cohort, scope), bool(writes))
        return None

    def team(self) -> Team:
        return Team(**{role: frozenset(people) for role, people in self._fact("team").items()})

    def rulings(self) -> dict[int, Ruling]:
        return {int(task): Ruling(*fields) for task, fields in self._fact("rulings").items()}

    def states(self) -> dict[int, State]:
        found = self._rows("SELECT number, state FROM audits WHERE project = ? ORDER BY number")
        return {number: State(state) for number, state in found}

    def audits(self) -> list[Audit]:
        found = self._rows("SELECT * FROM audits WHERE project = ? ORDER BY number").fetchall()
        return [
            Audit(
                number,
                State(state),
                datetime.fromisoformat(at),
                made_in,
                n_frozen,
                json.loads(excluded),
                self._sample(number),
                self._attempts(number),
                bool(attempts_known),
                bool(unused),
                *self._terms(number),
            )
            for _, number, state, at, made_in, n_frozen, excluded, attempts_known, unused in found
        ]

    def _terms(self, number: int) -> tuple[Terms, WholeSet | None]:
        found = self._rows("SELECT * FROM terms WHERE project = ? AND audit = ?", number)
        for *_, precision, level, each_class, size, turn, n_labels, most_wrong, extends, scope in found:
            promise, scope = precision and Promise(precision, level), Scope.of(**json.loads(scope or "{}"))
            terms = Terms(promise, bool(each_class), size, turn, extends, scope)
            return terms, None if n_labels is None else WholeSet(n_labels, most_wrong)
        return Terms(), None

    def _sample(self, number: int) -> dict[int, Sampled]:
        found = self._rows("SELECT * FROM samples WHERE project = ? AND audit = ? ORDER BY rank", number)
        return {
            task: Sampled(prelabel, image, hidden_at, None if vouched is None else bool(vouched))
            for _, _, task, _, prelabel, image, hidden_at, vouched in found
        }

    def _attempts(self, number: int) -> tuple[AuditCheck, ...]:
        found = self._rows("SELECT * FROM attempts WHERE project = ? AND audit = ? ORDER BY id", number)
        return tuple(
            AuditCheck(
                at=at,
                promise=Promise(precision, level),
                outcome=outcome,
                n_certified=n_certified,
                n_wrong=n_wrong,
                n_unanswered=n_unanswered,
                classes=json.loads(classes),
                basis=basis and json.loads(basis),
            )
            for *_, at, precision, level, outcome, n_certified, n_wrong, n_unanswered, classes, basis in found
        )

    def _fact(self, name: str) -> dict[str, Any]:
        found = self.db.execute("SELECT value FROM facts WHERE name = ?", (f"{name} {self.project_key}",)).fetchone()
        return json.loads(found[0]) if found else {}

    def _rows(self, query: str, *values: object) -> Cursor:
        """The query's first parameter is the project's key."""
        return self.db.execute(query, (self.project_key, *values))
