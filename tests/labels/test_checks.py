"""Drafts with planted errors, and drawings that are settled object by object."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from rsel_backend.labels.agreement import agreement
from rsel_backend.labels.boxes import boxed
from rsel_backend.labels.checks import draft_of
from rsel_backend.labels.consensus import consensus
from rsel_backend.labels.objects import Objects
from rsel_backend.labels.votes import EQUALS, Team, Vote, VoteOrigin
from tests.support.drawing import Person, scene, scenes, shifted

DRAWINGS = scenes(400)
CROWD = scene(40, np.random.default_rng(0))


def planted(drawing):
    draft = draft_of(drawing)
    return {(1, 1): "renamed", (1, 0): "left out", (0, 1): "added", (0, 0): "none"}[
        bool(draft.removed), bool(draft.added)
    ]


def drawing_with(error):
    return next(each for each in DRAWINGS if draft_of(each).is_offered and planted(each) == error and each.n_parts == 6)


def look(person, answer, of=None):
    return Vote(answer, person, origin=VoteOrigin.ASKED, check_of=draft_of(of).digest if of else "")


def case_of(*votes, team=EQUALS, by_f1=True):
    return consensus(votes, Objects.merge, team, by_f1=by_f1)


def without(drawing, *places):
    return Objects.of(box for at, box in enumerate(drawing.instances) if at not in places)


def test_a_draft_is_at_most_one_edit_from_its_drawing_and_some_looks_stay_blind():
    checkable = [each for each in DRAWINGS if each.n_parts >= 3]
    assert not any(draft_of(each).is_offered for each in DRAWINGS if each.n_parts < 3)
    assert 0.85 < np.mean([draft_of(each).is_offered for each in checkable]) < 0.95
    assert all(draft_of(each).answer.n_edits(each) == draft_of(each).has_error for each in checkable)
    shares = {name: n / len(checkable) for name, n in Counter(map(planted, checkable)).items()}
    assert shares == pytest.approx({"left out": 0.45, "renamed": 0.15, "added": 0.15, "none": 0.25}, abs=0.06)


def test_a_stored_drawing_gives_the_same_draft_in_every_release():
    """Checks that people have given are judged against a draft that is made anew."""
    tops = 0.01, 0.03, 0.08, 0.14
    stored = [Objects.of(boxed("ab"[at % 2], at / 5, top, at / 5 + 0.1, top + 0.1) for at in range(4)) for top in tops]
    assert [(draft.digest, draft.removed, draft.added) for draft in map(draft_of, stored)] == [
        ("266bf1ac1beef910", boxed("b", 0.6, 0.01, 0.7, 0.11), None),
        ("24e2b06a527d944b", None, None),
        ("19729bd07ca70ccb", None, boxed("b", 0.79759, 0.70406, 0.89759, 0.80406)),
        ("e73187172bf6a02a", boxed("a", 0.4, 0.14, 0.5, 0.24), boxed("b", 0.4, 0.14, 0.5, 0.24)),
    ]


@pytest.mark.parametrize("error", ["left out", "renamed", "added"])
def test_a_check_that_leaves_the_error_in_is_void_and_one_that_mends_it_settles(error):
    drawing = drawing_with(error)
    first, draft = look("a", drawing), draft_of(drawing).answer
    assert case_of(first).draft.answer == draft
    # Nudging every box is no way to pass.
    lazy = look("b", Objects.of(shifted(box, 0.05) for box in draft.instances), drawing)
    void = case_of(first, lazy)
    assert (void.answer, void.votes, void.void, void.is_settled, void.draft) == (
        drawing,
        (first,),
        (lazy,),
        False,
        None,
    )
    assert void.times_seen("c") < void.times_seen("b") < void.times_seen("a")
    mended = case_of(first, look("b", Person("b").answer(drawing, draft, np.random.default_rng(0)), drawing))
    assert mended.is_settled and mended.rests_on_check and mended.answer.agrees(drawing)
    found = agreement([mended, case_of(first, lazy, look("c", drawing))], 3)
    assert (found.n_by_check, found.n_planted, found.n_planted_missed, found.n_compared) == (1, 2, 1, 1)


@pytest.mark.parametrize("error", ["left out", "renamed", "added"])
def test_a_void_check_stays_void_when_a_class_is_added(error):
    drawing = drawing_with(error)
    lazy, older = look("b", draft_of(drawing).answer, drawing), replace(drawing, unknown=frozenset(["new"]))
    case = case_of(look("a", older), lazy)
    assert (case.void, case.answer, draft_of(older).is_offered) == ((lazy,), older, False)


@pytest.mark.parametrize("error", ["renamed", "added"])
def test_a_planted_box_that_is_edited_and_not_mended_is_still_in(error):
    draft = draft_of(drawing_with(error))
    edited = shifted(draft.added, 0.5) if error == "renamed" else draft.added._replace(label="another")
    assert draft.error_is_in(Objects.of(edited if box == draft.added else box for box in draft.answer.instances))


def test_a_check_that_changes_more_is_a_look_and_the_next_is_blind():
    drawing = drawing_with("none")
    votes = look("a", drawing), look("b", without(drawing, 0), drawing)
    assert (case_of(*votes).is_settled, len(case_of(*votes).looks), case_of(*votes).draft) == (False, 2, None)
    assert case_of(*votes, look("c", without(drawing, 0))).answer == without(drawing, 0)


def test_leaving_out_a_box_that_was_made_up_is_no_missed_error():
    drawing = drawing_with("left out")
    truth = draft_of(drawing).answer
    case = case_of(look("a", drawing), look("b", truth, drawing), look("b", truth), look("c", truth))
    assert case.answer == truth and len(case.void) == 1 and agreement([case], 3).n_planted == 0


def test_a_check_goes_with_its_drawing_and_settles_no_whole_label():
    drawing = drawing_with("none")
    first, check = look("a", drawing), look("b", drawing, drawing)
    assert case_of(first, check).is_settled and not case_of(first, check, by_f1=False).is_settled
    assert case_of(first, by_f1=False).draft is None
    assert case_of(first, check, team=Team(set_aside=frozenset("a"))).votes == ()
    assert case_of(edited := replace(first, was_edited=True), check).votes == (edited,)
    assert not case_of(first, check, team=Team(reviewers=frozenset("b"))).by_reviewer


def test_a_few_disputed_objects_of_many_settle_by_f1_and_are_counted():
    votes = look("a", without(CROWD, 0, 1)), look("b", without(CROWD, 2))
    case = case_of(*votes)
    assert (case.is_settled, case.answer, case.error) == (True, CROWD, pytest.approx(1.5 / 80))
    assert not case_of(*votes, by_f1=False).is_settled
    assert not case_of(votes[0], look("b", without(CROWD, 2, 3, 4))).is_settled
    assert agreement([case] * 200, 3).n_settled_wrongly(0) >= 200 * case.error - 0.5


def test_two_people_settle_objects_on_which_no_two_looks_wholly_agree():
    drawing = drawing_with("none")
    case = case_of(*(look(person, without(drawing, at)) for at, person in enumerate("abab")))
    assert (case.answer, case.is_settled, case.error) == (drawing, True, 0)


def test_an_object_with_vague_edges_is_not_settled_as_absent():
    box = boxed("open", 0.5, 0.5, 0.5625, 0.5625)
    offsets = (0, 0), (0.5, 0), (0, 0.5), (-0.5, 0), (0, -0.5), (0.4, 0.4)
    votes = [look(person, Objects.of([shifted(box, *each)])) for person, each in zip("abcabc", offsets, strict=True)]
    assert not any(case_of(*votes[:n]).is_settled for n in range(2, 7)) and case_of(*votes).is_unsettleable


def test_a_prelabels_scores_give_its_expected_error_and_edits():
    boxes = CROWD.instances[:4]
    sure, unsure = (Objects.scored(zip(boxes, [1, 1, 1, last], strict=True)) for last in (1, 0.5))
    assert (sure.expected_error(1), sure.expected_edits(1)) == (0, 0)
    assert (unsure.expected_error(0.5), unsure.expected_edits(0.5)) == pytest.approx((0.75 / 7.75, 0.5))
    # What the scores do not explain is a missed object.
    assert (sure.expected_error(np.exp(-1)), sure.expected_edits(np.exp(-1))) == pytest.approx((1 / 9, 1))
