"""An accepted label with no box has no result item to hold our mark."""

from contextlib import closing

import httpx
import pytest

from rsel_backend.kinds.registry import read_kind
from rsel_backend.labels.boxes import boxed
from rsel_backend.labels.objects import Objects
from rsel_backend.labels.votes import VoteOrigin
from rsel_backend.studio import exports
from rsel_backend.studio.annotations import ACCEPTED_EMPTY_ID
from rsel_backend.studio.client import StudioClient, StudioError
from rsel_backend.studio.form import NoLabel
from rsel_backend.studio.marked import MarkedLabels
from rsel_backend.studio.tasks import TaskMirror
from tests.support.boxed import boxes_config, boxes_result
from tests.support.fake_studio import URL, FakeStudio

FORM, RED = read_kind(boxes_config(["red"])).form, ("red", 0.1, 0.1, 0.4, 0.4)
LABELS = {1: Objects(), 2: Objects.of([boxed(*RED)]), 3: Objects(), 4: Objects()}
OURS, LATER = {"result": [], "import_id": ACCEPTED_EMPTY_ID}, {"updated_at": "2026-01-01T00:05:00Z"}
# Earlier releases wrote this box of no size.
PLACEHOLDER = {
    "id": "rsel-accepted",
    "from_name": "scene",
    "to_name": "shot",
    "type": "rectanglelabels",
    "value": {"x": 0, "y": 0, "width": 0, "height": 0, "rotation": 0, "rectanglelabels": []},
    "meta": {"rsel-accepted": "[]"},
}


@pytest.fixture
def fake():
    return FakeStudio(4)


@pytest.fixture
def client(fake):
    with closing(StudioClient(URL, "secret", httpx.MockTransport(fake))) as opened:
        yield opened


def mirrored(client):
    (mirror := TaskMirror(client, 1, FORM, set())).read_all()
    return mirror


@pytest.mark.parametrize(
    ("fields", "no_label", "votes"),
    [
        (OURS, NoLabel.ACCEPTED, []),
        ({"result": [PLACEHOLDER], "parent_prediction": 7}, NoLabel.ACCEPTED, []),
        (OURS | LATER | {"lead_time": 2, "updated_by": 2}, None, [("2", VoteOrigin.EDITOR)]),
        (OURS | {"result": boxes_result([RED])}, None, [("1", VoteOrigin.API)]),
        (OURS | {"import_id": 31}, NoLabel.COPIED, []),  # exported, and imported into another project
        ({"result": [], "parent_prediction": 7}, NoLabel.COPIED, []),
        ({"result": []}, None, [("1", VoteOrigin.API)]),
    ],
)
def test_it_is_told_from_other_empty_annotations(fields, no_label, votes):
    stamps = dict.fromkeys(("created_at", "updated_at"), "2026-01-01T00:00:00Z")
    found = exports.read_task({"annotations": [stamps | {"completed_by": 1} | fields]}, FORM, None)
    assert (found.no_label, [(vote.annotator, vote.origin) for vote in found.votes]) == (no_label, votes)
    assert found.accepted == (Objects() if no_label is NoLabel.ACCEPTED else None)


def test_a_write_that_was_cut_short_is_finished_and_needs_no_store_or_prediction(fake, client, monkeypatch):
    monkeypatch.setattr("rsel_backend.studio.marked.EMPTY_PER_READ", 2)
    accepted, fake.lose_answer_to = MarkedLabels(client, 1, FORM), "/api/tasks/3/annotations/"
    with pytest.raises(StudioError):
        accepted.write(LABELS, "rsel-accepted-1", again=False)
    fake.tasks[3].update(uncounted=True, is_labeled=False)
    assert accepted.write(LABELS, "rsel-accepted-1", again=True) == 4
    assert [[len(each["result"]) for each in task["annotations"]] for task in fake.tasks.values()] == [
        [0],
        [1],
        [0],
        [0],
    ]
    fake.predictions.clear()
    found = mirrored(client).tasks
    assert {task: each.accepted for task, each in found.items() if each.finished and not each.votes} == LABELS


def test_it_is_taken_back_and_written_again_and_gives_way_to_a_person(fake, client):
    accepted = MarkedLabels(client, 1, FORM)
    accepted.write(LABELS, "rsel-accepted-1", again=False)
    assert accepted.remove({1}) == (1, 0) and mirrored(client).tasks[1].untouched
    assert accepted.write({1: Objects()}, "rsel-accepted-1", again=True) == 1
    theirs = fake.annotate(3, result=boxes_result([RED]))
    assert accepted.remove_superseded(mirrored(client).superseded)
    assert fake.tasks[3]["annotations"] == [theirs]
    fake.draft(4)
    assert accepted.remove() == (2, 1)
    assert [task for task, each in mirrored(client).tasks.items() if each.annotated] == [3, 4]
