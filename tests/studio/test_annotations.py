import pytest

from rsel_backend.kinds.registry import read_kind
from rsel_backend.studio.annotations import read_annotations
from rsel_backend.studio.form import NoLabel
from tests.support.real_studio import config, result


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
    found = read_annotations(annotations, kind, set())
    assert (found.answer and kind.to_text(found.answer), found.no_label) == expected
