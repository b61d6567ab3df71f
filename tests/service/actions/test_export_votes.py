"""The votes that go beside an export's labels."""

import csv
import json
import zipfile
from io import BytesIO

import pytest

from rsel_backend.cli.inputs import ImageSet
from rsel_backend.errors import InputError
from rsel_backend.kinds.registry import kind_named
from rsel_backend.labels.votes import Team
from tests.support.boxed import MIDDLE, boxes_config, boxes_result

FLAGS = ("blind", "reviewer", "set_aside", "overruled", "settled")


def rows(file):
    return list(csv.DictReader(file.read_text().splitlines()))


@pytest.fixture
def voted(rig):
    """User 3 is a reviewer, user 4 is set aside, and user 9 has left."""
    rig.studio.add_people(2)
    rig.studio.people[1]["email"] = "=b@example.com"
    votes = {1: {1: "red", 2: "red"}, 2: {1: "red", 2: "red", 3: "blue"}, 3: {4: "grey", 9: "green"}}
    for task, own in votes.items():
        for rig.studio.person, label in own.items():
            rig.studio.annotate(task, label)
    rig.store.audit_book(rig.project()).set_team(Team(frozenset("3"), frozenset("4")))
    return rig


def test_each_vote_says_who_gave_it_and_how(voted, tmp_path):
    labels = voted.export()
    assert [(each["label"], each["settled"]) for each in labels.values()] == [
        ("red", "1"),
        ("blue", "1"),
        ("green", "0"),
    ]
    assert list(labels[1]) == ["task", "image", "label", "origin", "confidence", "path", "settled"]
    votes = rows(voted.folder / "out.votes.csv")
    assert [
        (each["task"], each["annotator"], each["label"], *filter(lambda name: each[name] == "1", FLAGS))
        for each in votes
    ] == [
        ("1", "annotator1@example.com", "red", "blind", "settled"),
        ("1", "'=b@example.com", "red", "blind", "settled"),
        ("2", "annotator1@example.com", "red", "blind", "settled"),
        ("2", "'=b@example.com", "red", "blind", "settled"),
        ("2", "annotator3@example.com", "blue", "blind", "reviewer", "settled"),
        ("3", "annotator4@example.com", "grey", "blind", "set_aside"),
        ("3", "9", "green", "blind"),
    ]
    assert (votes[0]["at"], votes[0]["origin"]) == (voted.studio.tasks[1]["annotations"][0]["updated_at"], "editor")
    voted.run("export", 1, "-o", tmp_path / "typed.jsonl")
    assert [json.loads(line)["settled"] for line in (tmp_path / "typed.jsonl").open()] == [True, True, False]
    assert rows(tmp_path / "typed.votes.csv") == votes
    voted.settle()
    voted.press("export", format="csv")
    with zipfile.ZipFile(BytesIO(voted.http().get("export").content)) as packed:
        assert list(csv.DictReader(packed.read("labels.votes.csv").decode().splitlines())) == votes


@pytest.mark.parametrize("form", ["folders", "huggingface"])
def test_the_votes_are_read_back_to_the_same_labels(voted, tmp_path, form):
    voted.run("export", 1, "-o", folder := tmp_path / "set", "--format", form)
    images = ImageSet(folder)
    for file in folder.glob("*.csv"):
        given = images.read_labels(file)
        found = {each.text: at in given.settled for at, each in given.labels.items()}
        assert found == {"red": True, "blue": True, "green": False}
    voters = {vote.annotator for case in images.read_labels(folder / "votes.csv").cases.values() for vote in case.votes}
    assert voters == {"annotator1@example.com", "=b@example.com", "annotator3@example.com", "9"}


@pytest.mark.parametrize("form", ["coco", "yolo"])
def test_boxes_have_their_votes_too_and_one_persons_two_looks_stay_two(rig, tmp_path, form):
    rig.studio.project["label_config"] = boxes_config(["cat"])
    for task in (1, 1, 2):
        rig.studio.annotate(task, result=boxes_result([("cat", *MIDDLE)]))
    rig.run("export", 1, "-o", folder := tmp_path / "set", "--format", form)
    images = ImageSet(folder, kind_named("boxes"))
    given, voted = images.read_labels(folder), images.read_labels(folder / "votes.csv")
    assert (voted.labels, voted.settled) == (given.labels, {0})
    assert given.settled == ({0} if form == "coco" else set())


def test_somebody_elses_table_of_votes_is_not_written_over(voted):
    (voted.folder / "out.votes.csv").write_text("path,annotator,label\n")
    with pytest.raises(InputError, match=r"will not write over .*out\.votes\.csv"):
        voted.export()
