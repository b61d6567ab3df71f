from statistics import multimode

import pytest

from rsel_backend.labels.consensus import consensus
from rsel_backend.labels.votes import Vote, VoteOrigin

EARLY, MIDDLE, LATE = (f"2026-01-0{day}T00:00:00Z" for day in (1, 2, 3))
SETTLING = Vote("c", at=MIDDLE, settles=True)


def majority(answers):
    first, *tied = multimode(answers)
    return None if tied else first


@pytest.mark.parametrize(
    ("votes", "label"),
    [
        ([], None),
        ([Vote("a", annotator="x"), Vote("b", annotator="y")], None),
        ([Vote("a"), Vote("b"), Vote("b")], "b"),
        ([Vote("a", ground_truth=True), Vote("b"), Vote("b")], "a"),
        ([Vote("a", origin=VoteOrigin.IMPORT, ground_truth=True), Vote("b")], "b"),
        ([Vote("gone", ground_truth=True), Vote("b")], "b"),
        ([Vote("gone")], "gone"),
        ([Vote("a", at=EARLY, ground_truth=True), Vote("a", at=EARLY), SETTLING], "c"),
        ([Vote("a", at=EARLY, saved_at=LATE), SETTLING], None),
    ],
)
def test_a_label_is_derived_from_the_votes_that_count(votes, label):
    assert consensus(votes, majority, is_listed=lambda answer: answer != "gone").answer == label
