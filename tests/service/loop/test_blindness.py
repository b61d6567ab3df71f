"""Answers that were not given blind never settle a task, by whatever way they reach Label Studio."""

from rsel_backend.labels.votes import Team
from rsel_backend.service.loop.sync import Wake
from tests.support.tagged import TagRig
from tests.support.teams import case_of, dispute, say, wrong_class

OWNER_REVIEWS = Team(reviewers=frozenset({"1"}))


def test_labels_that_a_program_wrote_with_a_reviewers_token_prove_nothing(rig):
    for task in rig.studio.tasks:
        rig.studio.annotate(task, lead_time=None)
    rig.settle(Wake.EVERYTHING)
    rig.run("finish", 1, "--accuracy", 0.95, "--reviewer", "annotator1@example.com")
    assert (rig.settle(Wake.CHANGES).proven, bool(rig.studio.stream())) == (None, True)


def test_a_look_that_is_edited_to_agree_with_another_settles_nothing(started):
    [task] = dispute(started, started.studio.stream()[-1:])
    started.studio.edit(task, wrong_class(started, task))
    assert ((case := case_of(started, task)).has_dissent, case.is_settled) == (False, False)


def test_an_answer_from_a_cleared_form_is_no_look_once_its_prediction_is_deleted(started):
    task = started.studio.stream()[-1]
    answer = say(started, 2, task, parent_prediction=started.studio.shown()[task]["id"])
    assert case_of(started, task).looks == []
    started.studio.set_annotations(task, [answer | {"parent_prediction": None}])
    started.restart()
    assert (len((case := case_of(started, task)).votes), case.looks) == (1, [])


def test_a_reviewers_verdict_on_one_tag_does_not_settle_the_others(rig):
    tagged = TagRig(rig, 120)
    tagged.odd |= {task: {"red", "green"} for task in (9, 18, 27)}
    rig.settle(Wake.EVERYTHING)
    rig.studio.person = 2
    tagged.label(range(1, 90))
    rig.store.audit_book(rig.project()).set_team(OWNER_REVIEWS)
    rig.studied(Wake.ROUND, after=100)
    sheet = rig.post("sheets", 1, reader="a", purpose="suspects")
    rig.post(f"sheets/{sheet['id']}/confirm", 1, labels={each["task"]: sheet["label"] for each in sheet["tiles"]})
    cases = [case_of(rig, each["task"]) for each in sheet["tiles"]]
    assert {(case.votes[-1].sheet, case.is_settled) for case in cases} == {(sheet["id"], False)}


def test_a_settled_label_is_not_offered_for_a_verdict(rig):
    rig.studio.add_tasks(40)
    rig.studio.misleading |= {9, 18}
    rig.label(range(1, 70))
    say(rig, 2, 9)
    rig.studied(Wake.ROUND, after=100)
    assert [each["task"] for each in rig.post("sheets", reader="a", purpose="suspects")["tiles"]] == [18]
