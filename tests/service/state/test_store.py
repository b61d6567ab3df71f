import sqlite3
from contextlib import closing

import pytest

from rsel_backend.errors import RselError
from rsel_backend.service.actions.checkup import _check_store
from rsel_backend.service.loop.sync import Wake
from rsel_backend.service.settings import load_settings
from rsel_backend.service.state.audits import MOVES, State
from rsel_backend.service.state.store import Store


def test_a_second_backend_is_refused(tmp_path):
    with Store(tmp_path).locks.claimed():
        assert Store(tmp_path).locks.is_claimed()
        with pytest.raises(RselError, match="another backend"), Store(tmp_path).locks.claimed():
            pass
    assert not Store(tmp_path).locks.is_claimed()


def test_a_newer_format_is_refused_untouched(tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.sqlite3")) as db:
        db.execute("PRAGMA user_version = 99")
    before = (tmp_path / "store.sqlite3").read_bytes()
    with pytest.raises(RselError, match="format 99"):
        Store(tmp_path)
    assert (tmp_path / "store.sqlite3").read_bytes() == before


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("RSEL_BATCH_SIZE", "many")
    with pytest.raises(RselError, match="RSEL_BATCH_SIZE='many'"):
        load_settings()


@pytest.mark.parametrize("damage", ["header", "pages", "table", "record"])
def test_a_damaged_store_is_named_with_a_way_back_that_works(started, damage):
    rig, file = started, started.store.database.path
    if damage in ("table", "record"):
        with closing(sqlite3.connect(file)) as db, db:
            db.execute("DROP TABLE projects" if damage == "table" else "UPDATE projects SET status = '{\"id'")
    else:
        file.write_bytes(file.read_bytes()[: 4_096 * (damage == "pages")].ljust(file.stat().st_size, b"\xff"))

    with pytest.raises(RselError, match=f"the store {file} is damaged .* move away that file .* `rsel connect`"):
        rig.run("status")
    if damage in ("header", "pages"):
        with pytest.raises(RselError, match="is damaged"):
            _check_store(rig.settings)

    file.rename(file.with_name("damaged"))
    rig.restart()
    status = rig.settle(Wake.CHANGES)
    assert (status.n_labelled, status.n_prelabelled, status.error) == (4, 196, None)


def test_only_the_machines_moves_are_made(started):
    started.audit(5)
    book = started.store.audit_book(started.project())
    [audit] = book.audits()
    with pytest.raises(RselError, match="audit 1 is open, so it cannot be writing"):
        book.begin_writing(book.ledger(), audit)
    book.cancel(book.ledger(), audit, unused=True)
    book.hide(dict.fromkeys(audit.sample, "2026-01-01T00:00:00Z"))
    assert (book.audits()[0].state, MOVES.keys()) == (State.CANCELLED, set(State))
