"""What each format holds still opens, whole. Never write these files again: add a new one with each new format.

`project-1` is a data folder of format 1 with an audit in every state, beside the project as the fake Label Studio had
it, and the export and status that that release gave. `project-2` is the like for format 2, and `finished-2` is a set
that a plan finished in that format, before there were releases.
"""

import csv
import gzip
import hashlib
import itertools
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from rsel_backend import Campaign
from rsel_backend.errors import RselError
from rsel_backend.service.loop.sync import Wake
from rsel_backend.service.state import database
from rsel_backend.service.state.locks import Locks
from rsel_backend.service.state.store import Store

HERE = Path(__file__).parent


def dump(file):
    with closing(sqlite3.connect(file)) as db:
        return db.execute("PRAGMA user_version").fetchone(), list(db.iterdump())


def restore(rig, name):
    folder, studio = HERE / name, rig.studio
    saved = json.loads(gzip.decompress((folder / "studio.json.gz").read_bytes()))
    shutil.rmtree(rig.settings.data_dir)
    shutil.copytree(folder / "data", rig.settings.data_dir)
    studio.add_tasks(len(saved["tasks"]) - len(studio.tasks))
    studio.project, studio.backends, studio._ids = saved["project"], saved["backends"], itertools.count(10_000)
    studio.tasks, studio.predictions = ({each["id"]: each for each in saved[name]} for name in ("tasks", "predictions"))
    return folder


@pytest.fixture
def store_1(tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.sqlite3")) as db:
        db.executescript((HERE / "store-1.sql").read_text())
    return tmp_path / "store.sqlite3"


def test_campaign_1():
    campaign = Campaign.load(HERE / "campaign-1.npz")
    certificate = campaign.certify(precision=0.7)
    assert (len(campaign), len(campaign.labels), certificate.n_audited, len(certificate.rows)) == (60, 29, 20, 29)
    assert sorted(campaign.propose(99)) == sorted(certificate.rows)
    assert campaign.prelabel().labels[certificate.rows].tolist() == certificate.labels.tolist()


def test_campaign_2():
    campaign = Campaign.load(HERE / "campaign-2.npz")
    assert campaign.certify(precision=0.6).audits == [[(0.7, 0.95, 27), (0.6, 0.95, 27)]]
    assert (len(campaign), len(campaign.labels), len(campaign.propose(99))) == (60, 29, 27)
    assert campaign.prelabel().labels.tolist().count(None) == 3  # two were dropped, and one fits no class


def test_saving_over_campaign_1_keeps_a_backup(tmp_path):
    file = Path(shutil.copy(HERE / "campaign-1.npz", tmp_path / "mine.npz"))
    for _ in range(2):
        Campaign.load(file).save(file)
    assert sorted(each.name for each in tmp_path.glob("*mine*")) == ["mine.npz", "mine.npz.format-1"]
    assert (tmp_path / "mine.npz.format-1").read_bytes() == (HERE / "campaign-1.npz").read_bytes()
    assert Campaign.load(file).propose(5).tolist() == Campaign.load(HERE / "campaign-1.npz").propose(5).tolist()


def test_store_1(store_1):
    before = dump(store_1)
    store, project = Store(store_1.parent), SimpleNamespace(id=1, key="1@2026-12-26T00:00:00Z")
    book, [status] = store.audit_book(project), store.statuses()
    [audit] = book.audits()
    assert store.connection(project).settings == {"sampling": "Sequential sampling", "model_version": ""}
    assert (len(store.checkpoint(project).source), status.n_labelled, len(store.rounds(project))) == (20, 20, 4)
    assert (len(book.frozen(audit).tasks), len(audit.sample), audit.acceptance.promise.precision) == (36, 16, 0.7)
    assert len(book.ledger().accepted) == audit.acceptance.n_certified == 20
    assert dump(store_1.with_name("store.format-1.sqlite3")) == before


def test_a_migration_that_fails_or_meets_a_running_backend_changes_nothing(store_1, monkeypatch):
    before, migrate = dump(store_1), database.from_format_1
    with Locks(store_1.parent).claimed(), pytest.raises(RselError, match="an earlier release is using"):
        Store(store_1.parent)
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr(database, "from_format_1", lambda db: (migrate(db), 1 / 0))
        Store(store_1.parent)
    assert dump(store_1) == before
    assert Store(store_1.parent).connected() == [1]


def as_released(exported):
    """Earlier releases wrote all but the last column, which says whether a label is settled."""
    assert {line.popitem()[0] for line in exported.values()} == {"settled"}
    return exported


def test_a_project_stored_in_format_1_carries_on(rig):
    old = restore(rig, "project-1")

    exported = as_released(rig.export("--prelabels"))

    audits = rig.audits()
    assert [audit.state for audit in audits] == ["cancelled", "undone", "written", "accepted", "open", "open"]
    before = {int(line["task"]): line for line in csv.DictReader((old / "labels.csv").open())}
    hidden = [task for task in audits[5].sample if before[task]["origin"] == "pre-label"]
    assert (len(hidden), exported) == (7, {task: line for task, line in before.items() if task not in hidden})
    certificates = json.loads((old / "labels.certificate.json").read_text())["certificates"]
    assert [
        new | each for new, each in zip(rig.certificate["certificates"], certificates, strict=True)
    ] == rig.certificate["certificates"]
    assert all(each["assumes"].startswith("An earlier release") for each in rig.certificate["certificates"])

    rig.restart()
    [status] = json.loads((old / "status.json").read_text())
    status["n_to_audit"] = 24  # The audits that were left open now take second looks.
    assert rig.settle().model_dump(mode="json", include=set(status)) | {"dashboard": None} == status
    assert "Wrote 22" in rig.run("accept", 1, "--yes", "--precision", 0.7, "--audit", 4).stdout
    with pytest.raises(RselError, match="12 tasks waiting for another blind look"):
        rig.run("accept", 1, "--yes", "--precision", 0.6, "--audit", 5)
    rig.agree(audits[4].sample)
    assert "Audit 5: of 12 tasks, 0 had" in rig.run("accept", 1, "--yes", "--precision", 0.6).stdout
    with pytest.raises(RselError, match="cancelled"):
        rig.run("accept", 1, "--yes", "--audit", 1)
    assert rig.settle(Wake.EVERYTHING).error is None


def test_a_project_stored_in_format_2_carries_on(rig):
    old = restore(rig, "project-2")
    store = dump(rig.settings.data_dir / "store.sqlite3")

    assert as_released(rig.export("--prelabels")) == {
        int(line["task"]): line for line in csv.DictReader((old / "labels.csv").open())
    }

    before = json.loads((old / "labels.certificate.json").read_text())
    for key in ("certificates", "audits"):
        assert [{name: now[name] for name in before[key][0]} for now in rig.certificate[key]] == before[key]
    assert [audit.state for audit in rig.audits()] == ["cancelled", "undone", "written", "open"]
    assert dump(rig.settings.data_dir / "store.format-2.sqlite3") == store
    hidden_at = rig.store.audit_book(rig.project()).ledger().hidden_at
    assert hidden_at.keys() == {task for audit in rig.audits()[1:] for task in audit.sample}
    rig.restart()
    assert rig.settle(Wake.EVERYTHING).error is None


@pytest.mark.parametrize("by", ["the backend", "a command"])
def test_a_set_that_was_finished_in_format_2_becomes_release_1(rig, by):
    old = restore(rig, "finished-2")
    rig.studio.down = True
    assert "may not be made yet: cannot reach Label Studio" in rig.run("releases", 1).stderr
    rig.studio.down = False
    if by == "the backend":
        rig.restart()
        rig.settle()
        rig.studio.down = True

    listed = rig.run("releases", 1).stdout
    rig.studio.down = True
    exported = rig.export("--release", 1)

    assert "at least 90% of all its 120 labels are right. That assumes that people's labels are right." in listed
    assert "by a version that made no releases. Its tasks, labels, votes, hashes and split were recorded on" in listed
    before = {int(line["task"]): line for line in csv.DictReader((old / "labels.csv").open())}
    assert {task: {name: line[name] for name in before[task]} for task, line in exported.items()} == before
    assert all(
        each["sha256"] == hashlib.sha256(rig.studio.files[each["image"]]).hexdigest() for each in exported.values()
    )
    [certificate] = rig.certificate["certificates"]
    assert (certificate["n_exported"], certificate["at"]) == (56, rig.certificate["release"]["accepted_at"])
    assert {line["origin"] for line in exported.values() if line["split"] != "train"} == {"person"}
    rig.studio.down = False
    rig.restart()
    assert (rig.settle().error, rig.store.releases(rig.project()).numbers()) == (None, [1])
