"""Migrate a store from each format to the next, within the caller's transaction.

It reads plain JSON, so that it keeps working when the record classes change.
"""

import json
from sqlite3 import Connection
from typing import Any

from rsel_backend.service.state.schema import FORMAT_2, SINCE_FORMAT_2

_KINDS = {"image": "classes", "clip": "clips", "timeline": "timeline"}
_WRITTEN = {"no": "accepted", "partly": "writing", "yes": "written"}
# Format 1 did not say when a pre-label was hidden, so only the editor's own mark tells which answers saw one.
_LONG_AGO = "1970-01-01T00:00:00Z"


def from_format_2(db: Connection) -> None:
    for statement in SINCE_FORMAT_2:
        db.execute(statement)
    # A cancelled audit's pre-labels showed again, and the store does not say when.
    db.execute(
        "INSERT INTO hidden SELECT samples.project, task, min(hidden_at) FROM samples JOIN audits "
        "ON audits.project = samples.project AND number = audit "
        "WHERE hidden_at IS NOT NULL AND state != 'cancelled' GROUP BY samples.project, task"
    )


def from_format_1(db: Connection) -> None:
    old = ("projects", "rounds", "copies", "facts", "audits")
    for table in old:
        db.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
    for statement in FORMAT_2:
        db.execute(statement)
    for table in ("rounds", "copies", "facts"):
        db.execute(f"INSERT INTO {table} SELECT * FROM old_{table}")
    for project in db.execute("SELECT key, id, wiring, checkpoint, status FROM old_projects").fetchall():
        _project(db, *project)
    # A key includes the project's creation time. Of projects with the same id, the newest most likely still exists.
    db.execute("UPDATE projects SET replaced = key < (SELECT max(key) FROM projects AS p WHERE p.id = projects.id)")
    query = "SELECT project, audit, accepted, frozen FROM old_audits ORDER BY json_extract(audit, '$.acceptance.at')"
    for audit in db.execute(query).fetchall():
        _audit(db, *audit)
    for table in old:
        db.execute(f"DROP TABLE old_{table}")


def _project(
    db: Connection, key: str, number: int, connection: str | None, checkpoint: str | None, status: str | None
) -> None:
    if checkpoint:
        last = json.loads(checkpoint)
        last["options"], last["kind"] = last.pop("recipe"), _KINDS[last.pop("medium")]
        checkpoint = json.dumps(last)
    connected = json.loads(connection) if connection else {"backend_url": None, "settings": {}}
    settings = [connected["settings"].get(name) for name in ("sampling", "model_version")]
    db.execute(
        "INSERT INTO projects VALUES (?, ?, ?, ?, ?, ?, ?, 0, 0)",
        (key, number, checkpoint, status, connected["backend_url"], *settings),
    )


def _audit(db: Connection, project: str, saved: str, accepted: str | None, saved_frozen: str) -> None:
    audit, frozen = json.loads(saved), json.loads(saved_frozen)
    own = project, audit["number"]
    details = {
        task: (image, sure)
        for task, image, sure in zip(frozen["tasks"], frozen["images"], frozen["confidence"], strict=True)
    }
    db.execute("INSERT OR IGNORE INTO projects (key, id) VALUES (?, ?)", (project, int(project.partition("@")[0])))
    db.execute(
        "INSERT INTO audits VALUES (?, ?, ?, ?, ?, ?, ?, 0, 0)",
        (*own, _state(audit, accepted), audit["at"], audit["round"], audit["n_frozen"], json.dumps(audit["excluded"])),
    )
    db.execute("INSERT INTO frozen VALUES (?, ?, ?)", (*own, saved_frozen))
    db.executemany(
        "INSERT INTO samples VALUES (?, ?, ?, ?, ?, ?, ?, NULL)",
        [
            (*own, int(task), rank, label, details[int(task)][0], _LONG_AGO)
            for rank, (task, label) in enumerate(audit["sample"].items(), 1)
        ],
    )
    if found := audit["acceptance"]:
        classes = [
            [each[name] for name in ("label", "n_accepted", "n_audited", "n_wrong")] for each in found["classes"]
        ]
        fields = [found[name] for name in ("at", "precision", "confidence", "n_accepted", "n_wrong", "n_unanswered")]
        db.execute(
            "INSERT INTO attempts VALUES (NULL, ?, ?, ?, ?, ?, 'accepted', ?, ?, ?, ?)",
            (*own, *fields, json.dumps(classes)),
        )
        db.executemany(
            "INSERT OR REPLACE INTO accepted VALUES (?, ?, ?, ?, ?, ?, 0)",
            [
                (project, int(task), audit["number"], label, *details[int(task)])
                for task, label in json.loads(accepted or "{}").items()
            ],
        )


def _state(audit: dict[str, Any], accepted: str | None) -> str:
    if audit["acceptance"]:
        return _WRITTEN[audit["acceptance"]["written"]]
    if audit["queued"]:
        return "open"
    # An undo emptied the labels, and a cancelled audit never had any.
    return "cancelled" if accepted is None else "undone"
