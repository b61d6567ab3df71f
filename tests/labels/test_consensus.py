from dataclasses import replace
from itertools import cycle
from statistics import multimode

import numpy as np
import pytest

from rsel_backend.labels.agreement import agreement
from rsel_backend.labels.answer import OneClass
from rsel_backend.labels.consensus import consensus
from rsel_backend.labels.tags import TagSet
from rsel_backend.labels.votes import Team, Vote, VoteOrigin

EARLY, MIDDLE, LATE = (f"2026-01-0{day}T00:00:00Z" for day in (1, 2, 3))
OVERRULING = Vote("c", at=MIDDLE, overrules=True)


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
        ([Vote("a", at=EARLY, ground_truth=True), Vote("a", at=EARLY), OVERRULING], "c"),
        ([Vote("a", at=EARLY, saved_at=LATE), OVERRULING], None),
    ],
)
def test_a_label_is_derived_from_the_votes_that_count(votes, label):
    assert consensus(votes, majority, is_listed=lambda answer: answer != "gone").answer == label


def looks(*given, answer=OneClass):
    """Each is written as `annotator:answer`."""
    pairs = (each.split(":") for each in given)
    return [Vote(answer.from_text(text), name, origin=VoteOrigin.EDITOR) for name, text in pairs]


@pytest.mark.parametrize(
    ("given", "settled"),
    [
        ("x:a", None),
        ("x:a y:a", "a"),
        ("x:a y:b", None),
        ("x:a y:b z:b", "b"),
        ("x:a x:a", "a"),
        ("x:a x:b x:b", "b"),
        ("x:a y:b x:a", None),  # Repeating oneself does not outvote a colleague.
        ("x:a y:b x:b", "b"),
        ("x:a y:a z:b w:b", None),
        ("x:a y:a reviewer:b", "b"),
        ("x:a ignored:a", None),
    ],
)
def test_an_answer_is_settled_by_two_people_or_a_reviewer(given, settled):
    case = consensus(looks(*given.split()), OneClass.merge, Team(frozenset({"reviewer"}), frozenset({"ignored"})))
    assert (case.answer.text if case.is_settled else None) == settled


@pytest.mark.parametrize(
    "seen",
    [
        {"saw_prelabel": True},
        {"was_edited": True},
        {"annotator": None},
        {"ground_truth": True, "annotator": None},
        *({"origin": each} for each in (VoteOrigin.SHEET, VoteOrigin.IMPORT, VoteOrigin.API, VoteOrigin.DISPUTE)),
    ],
)
def test_a_vote_that_is_not_blind_neither_settles_nor_outvotes_those_that_are(seen):
    first, second, *others = looks("x:a", "y:a", "p:b", "q:b", "r:b")
    assert not consensus([replace(first, **seen), second], OneClass.merge).is_settled
    case = consensus([*(replace(each, **seen) for each in others), first, second], OneClass.merge)
    assert (case.answer.text, case.is_settled) == ("a", True)


@pytest.mark.parametrize("origin", [VoteOrigin.DISPUTE, VoteOrigin.SHEET, VoteOrigin.API])
def test_a_reviewer_who_has_seen_a_label_settles_only_a_dispute(origin):
    verdict = Vote(OneClass("a"), "reviewer", LATE, origin=origin, saw_prelabel=True, overrules=True)
    case = consensus([verdict], OneClass.merge, Team(frozenset({"reviewer"})))
    assert case.is_settled == (origin is VoteOrigin.DISPUTE)


def test_tags_are_settled_one_by_one():
    votes = looks("x:cat;dog", "y:cat;fox", "z:dog;fox", answer=TagSet)
    assert not consensus(votes[:2], TagSet.merge).is_settled
    case = consensus(votes, TagSet.merge)
    assert (case.answer.text, case.is_settled) == ("cat;dog;fox", True)


def test_an_image_is_given_up_after_six_looks():
    votes = looks(*["x:a", "y:b"] * 3)
    assert [consensus(votes[:n], OneClass.merge).is_unsettleable for n in (5, 6)] == [False, True]


@pytest.mark.parametrize(
    ("n_classes", "slips"), [(2, [0.2] * 3), (2, [0.1] * 3), (6, [0.2] * 3), (4, [0.75, 0.05, 0.05])]
)
def test_the_estimate_of_how_often_settled_answers_differ_is_what_settling_twice_gives(n_classes, slips):
    rng = np.random.default_rng(0)

    def settled(true):
        votes, people = [], cycle(rng.permutation(3))
        while not (case := consensus(votes, OneClass.merge)).is_settled:
            person = next(people)
            votes += looks(
                f"{person}:{(true + rng.integers(1, n_classes) * (rng.random() < slips[person])) % n_classes}"
            )
        return case

    first, second = ([settled(at % n_classes) for at in range(3_000)] for _ in range(2))
    differ = np.mean([one.answer != other.answer for one, other in zip(first, second, strict=True)])
    found = agreement(first + second, n_classes)
    assert found.settled_differ == pytest.approx(differ, rel=0.25) and differ < found.looks_differ
