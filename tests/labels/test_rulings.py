"""When a ruling changes a label, and when it holds."""

from dataclasses import replace

import pytest

from rsel_backend.labels.answer import OneClass
from rsel_backend.labels.consensus import consensus
from rsel_backend.labels.reliability import Reliability
from rsel_backend.labels.rulings import awaits_ruling, make_rulings, ruled
from rsel_backend.labels.votes import Vote

CAT, DOG = Vote(OneClass("cat"), "a"), Vote(OneClass("dog"), "b")
TIE = consensus([CAT, DOG], OneClass.merge)


def ruling_on(case, p_cat, frozen=()):
    found = Reliability({0: case}, 2, {0: {"cat": p_cat, "dog": 1 - p_cat}})
    return make_rulings({0: case}, found, frozen).get(0)


def test_a_label_changes_only_on_clear_evidence():
    case, labels = TIE, []
    for p_cat in (0.5, 0.53, 0.8, 0.47, 0.53, 0.47, 0.2, 0.53):
        case = ruled(case, ruling_on(case, p_cat))
        labels.append(case.answer and case.answer.text)
    assert labels == [None, None, "cat", "cat", "cat", "cat", "dog", "dog"]


def test_a_frozen_label_stays():
    case = ruled(TIE, ruling_on(TIE, 0.9, frozen={0}))
    assert ruling_on(case, 0.01, frozen={0}).label == "cat"


@pytest.mark.parametrize("votes", [[CAT, DOG, replace(DOG, annotator="c")], [CAT, replace(DOG, ground_truth=True)]])
def test_a_ruling_is_void_once_the_votes_change(votes):
    ruling = ruling_on(TIE, 0.9)
    assert awaits_ruling(TIE, None) and not awaits_ruling(TIE, ruling)
    assert ruled(consensus(votes, OneClass.merge), ruling).answer == DOG.answer


def test_ground_truth_is_not_ruled_on():
    assert ruling_on(consensus([CAT, replace(DOG, ground_truth=True)], OneClass.merge), 0.999) is None
