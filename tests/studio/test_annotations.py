import hashlib
import json

import pytest

from rsel_backend.kinds.registry import read_kind
from rsel_backend.labels.boxes import boxed
from rsel_backend.labels.objects import Objects
from rsel_backend.labels.tags import TagSet
from rsel_backend.labels.votes import VoteOrigin
from rsel_backend.studio import csv_export, exports
from rsel_backend.studio.annotations import IMPORTED, LONGEST_MARK, from_sheet, marked, read_annotations
from rsel_backend.studio.form import NoLabel
from rsel_backend.studio.tasks import Task
from tests.support.boxed import boxes_config
from tests.support.real_studio import config, result, tags_config


def said(label, **fields):
    return {"id": 1, "result": result(label), "lead_time": 1.0} | fields


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ([], (None, None)),
        ([said("a")], ("a", None)),
        ([said("a", lead_time=None)], ("a", None)),
        ([said("a", parent_prediction=7)], ("a", None)),
        ([said("a", parent_prediction=7, lead_time=None)], (None, NoLabel.COPIED)),
        ([said("a"), said("b"), said("b")], ("b", None)),
        ([said("a"), said("b")], (None, NoLabel.TIED)),
        ([said("a", was_cancelled=True)], (None, NoLabel.SKIPPED)),
        ([said("a", was_cancelled=True), said("b")], ("b", None)),
        ([said("a", result=[])], (None, NoLabel.EMPTY)),
        ([said("a", result=result("a") + result("b"))], (None, NoLabel.EMPTY)),
        ([said("a", result=[None, {"from_name": "scene", "value": 3}])], (None, NoLabel.EMPTY)),
        ([said("a", ground_truth=True), said("b"), said("b")], ("a", None)),
        ([said("a", ground_truth=True), said("b", ground_truth=True)], (None, NoLabel.TIED)),
        ([said("gone", ground_truth=True), said("b")], ("b", None)),
        ([said("a", lead_time=None, import_id=5, ground_truth=False)], (None, NoLabel.COPIED)),
        ([said("a", lead_time=None, import_id=5, ground_truth=True)], ("a", None)),
        ([said("a", import_id=5)], ("a", None)),
        ([said("gone")], ("gone", NoLabel.UNLISTED)),
        ([said("gone"), said("gone"), said("a")], ("a", None)),
        ([said("None of these")], ("", NoLabel.NONE_FITS)),
        ([said("None of these"), said("a")], (None, NoLabel.TIED)),
    ],
)
def test_what_annotations_say(annotations, expected):
    kind = read_kind(config(["a", "b", "None of these"]))
    found = Task.of(read_annotations(annotations, kind.form, set()), kind.form)
    assert (found.answer and found.answer.text, found.no_label) == expected


KIND = read_kind(config(["a", "b"]))
VERDICT = {"result": from_sheet(KIND.form.answer.from_text("a"), KIND.form, "s", overrules=False, of_dispute=False)}
EDITED = {"updated_at": "2026-01-01T00:05:00Z"}


@pytest.mark.parametrize(
    ("fields", "annotator", "origin"),
    [
        ({"updated_by": 2}, "2", VoteOrigin.EDITOR),
        (EDITED, "1", VoteOrigin.EDITOR),
        ({}, "2", VoteOrigin.EDITOR),
        ({"lead_time": None}, "2", VoteOrigin.API),
        ({"completed_by": None}, None, VoteOrigin.EDITOR),
        ({"completed_by": {"id": 1, "email": "a@example.com"}} | EDITED, "a@example.com", VoteOrigin.EDITOR),
        ({"import_id": 5}, None, VoteOrigin.EDITOR),
        (VERDICT | {"lead_time": None}, "2", VoteOrigin.SHEET),
        (VERDICT | EDITED, "1", VoteOrigin.EDITOR),
        (
            {"result": marked(KIND.form.answer.from_text("a"), KIND.form, IMPORTED), "lead_time": None},
            None,
            VoteOrigin.IMPORT,
        ),
    ],
)
def test_a_vote_has_its_true_author_or_none(fields, annotator, origin):
    at = "2026-01-01T00:00:00Z"
    annotation = said("a", completed_by=2, updated_by=1, created_at=at, updated_at=at) | fields
    [vote] = read_annotations([annotation], KIND.form, set()).votes
    assert (vote.annotator, vote.origin, vote.at) == (annotator, origin, at)
    [exported] = exports.read_task({"annotations": [annotation]}, KIND.form, None).votes
    assert (exported.annotator, exported.origin) == (annotator, origin)


def test_a_csv_export_keeps_each_votes_author():
    header = ["annotation_id", "annotator", "id", "lead_time", "photo", "scene"]
    rows = [["1", author, "1", "2.5", "/data/1.jpg", "a"] for author in ("2", "a@example.com", "None", "")]
    [task] = csv_export.tasks_in(header, rows, ["scene"])
    assert [vote.annotator for vote in exports.read_task(task, KIND.form, None).votes] == [
        "2",
        "a@example.com",
        None,
        None,
    ]


MANY = [f"tag number {n}" for n in range(40)]
BOXES = [boxed("a", n / 50, 0.1, n / 50 + 0.01, 0.2) for n in range(40)]
LONG_IMPORTS = {
    "crowds": (boxes_config(["a", "b"]), Objects.of(BOXES, ["b"], [boxed("a", 0, 0.5, 1, 1)])),
    "only crowds": (boxes_config(["a", "b"]), Objects.of([], crowds=BOXES)),
    "unknown tags": (tags_config(MANY), TagSet(frozenset(MANY[:2]), frozenset(MANY[3:]))),
    "only unknown tags": (tags_config(MANY), TagSet(frozenset(), frozenset(MANY[1:]))),
}


def imported(items):
    at = "2026-01-01T00:00:00+00:00"
    return [{"id": 1, "result": items, "created_at": at, "updated_at": at, "parent_prediction": 7}]


@pytest.mark.parametrize("case", LONG_IMPORTS)
def test_a_trusted_import_keeps_a_label_of_any_length(case):
    kind, answer = read_kind(LONG_IMPORTS[case][0]), LONG_IMPORTS[case][1]
    assert len(answer.text) > LONGEST_MARK
    items = marked(answer, kind.form, IMPORTED)
    [vote] = read_annotations(imported(items), kind.form, set()).votes
    assert (vote.answer, vote.imported) == (answer, True)
    assert sum(len(json.dumps(item["meta"])) > LONGEST_MARK for item in items) == 1


@pytest.mark.parametrize("case", LONG_IMPORTS)
def test_an_import_that_bears_only_a_digest_is_read_from_its_items(case):
    kind, answer = read_kind(LONG_IMPORTS[case][0]), LONG_IMPORTS[case][1]
    meta = {"rsel-imported": hashlib.sha256(answer.text.encode()).hexdigest()}
    items = [item | {"meta": meta} for item in marked(answer, kind.form, IMPORTED)]
    [vote] = read_annotations(imported(items), kind.form, set()).votes
    assert (vote.answer, vote.imported) == (kind.form.read(items), True)
