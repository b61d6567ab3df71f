"""An audit stays blind, and what it lacks is named with a way to get it."""

import pytest

from rsel_backend.errors import InputError, RselError
from rsel_backend.service.actions import auditing
from rsel_backend.service.loop.sync import Wake
from rsel_backend.service.state.audits import State
from tests.support.data import COLOURS
from tests.support.real_studio import result


def refusal(rig, *arguments):
    with pytest.raises(RselError) as raised:
        rig.run("accept", 1, "--yes", *arguments)
    return str(raised.value)


def advice(rig):
    rig.settle(Wake.EVERYTHING)
    return "{headline} {reason} {note} [{button}]".format(**rig.get("summary")["advice"])


def test_an_audit_comes_first_and_stays_blind_through_rounds_and_restarts(started):
    rig = started
    sample = rig.audit(80)
    assert (rig.studio.batch()[:80], rig.settle().n_to_audit) == (sample, 80)
    rig.agree(sample[:77])
    rig.restart()
    status = rig.settle()
    assert (status.round, status.audit, rig.studio.batch()[:3]) == (3, 1, sample[77:])
    assert not rig.studio.prelabels().keys() & sample
    with pytest.raises(InputError, match="still has 3 of 80"):
        rig.run("audit", 1)

    rig.run("audit", 1, "--cancel")
    assert (rig.settle().audit, rig.studio.prelabels().keys() >= set(sample[77:])) == (None, True)


@pytest.mark.slow
def test_a_cancelled_audit_certifies_nothing(started):
    rig = started
    sample = rig.audit(80)
    rig.run("audit", 1, "--cancel")
    rig.settle()
    rig.agree(sample)
    assert all("audit 1 was cancelled" in refusal(rig, *which) for which in ((), ("--audit", 1)))
    assert (rig.accepted(), rig.get("summary")["audits"][0]["checked"]) == ({}, None)
    assert "No audit is in the queue" in rig.run("audit", 1, "--cancel").stdout


def test_none_of_these_is_an_answer_and_a_wrong_prelabel(started):
    rig = started
    rig.studio.set_classes([*COLOURS, "None of these"])
    sample = rig.audit(80)
    rig.agree(sample[:10], lambda task: rig.studio.annotate(task, "None of these"))
    rig.agree(sample[10:])
    assert "10 of 80 audited pre-labels were wrong" in refusal(rig)
    checked = rig.get("summary")["audits"][0]["checked"]
    assert (checked["n"], checked["value"]) == (80, 70 / 80)


def skip(studio, task):
    studio.skip(task)


def tie(studio, task):
    studio.annotate(task)
    studio.annotate(task, studio.truth(task + 1), completed_by=3)


def leave_empty(studio, task):
    studio.annotate(task, result=[])


def peek(studio, task):
    for studio.person in (2, 1):
        studio.submit(task, shown={"id": 0, "result": result(studio.truth(task))})


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda *_: None, "10 tasks not yet labelled"),
        (lambda studio, task: studio.submit(task), "10 tasks waiting for another blind look"),
        (skip, "skipped: open each from the table"),
        (leave_empty, "no person's answer: open each"),
        (tie, "10 tasks waiting for another blind look"),
        (peek, "10 tasks waiting for another blind look"),
    ],
)
def test_following_the_advice_on_missing_answers_gets_the_certificate(started, spoil, words):
    rig = started
    sample = rig.audit(80)
    for task in sample[:10]:
        spoil(rig.studio, task)
    rig.agree(sample[10:])

    assert words in refusal(rig)
    assert advice(rig).startswith("Finish the audit")
    if "open each" in words:  # Once nobody else is at work, the stream serves these no more.
        rig.settle(after=300)
        assert all(f"#{task}" in text for task in sample[:10] for text in (refusal(rig), advice(rig)))
        rig.agree(sample[:10], rig.studio.submit)
    for rig.studio.person in (1, 2, 1, 2):
        rig.settle(Wake.CHANGES, after=20)
        for task in rig.studio.stream():
            if rig.studio.original(task) in sample:
                rig.studio.submit(task)
    assert advice(rig).startswith("Accept now")
    assert "Wrote 116" in rig.run("accept", 1, "--yes").stdout
    assert advice(rig).startswith("Every task has a label People make mistakes, and nothing has checked 4 of")


@pytest.mark.parametrize("lose", ["delete_task", "replace_image"])
def test_tasks_that_are_gone_cannot_be_answered_so_the_advice_is_a_new_audit(started, lose):
    rig = started
    rig.studio.add_tasks(200)
    rig.settle(Wake.CHANGES)
    sample = rig.audit(80)
    rig.agree(sample)
    for task in sample[:10]:
        getattr(rig.studio, lose)(task)
    assert "10 of the sample can no longer be answered" in refusal(rig)
    assert "Audit 1 certified nothing" in advice(rig)
    rig.agree(rig.audit(80))
    assert "Wrote 236" in rig.run("accept", 1, "--yes").stdout


@pytest.mark.slow
def test_the_advice_goes_from_labelling_to_an_audit_and_back_if_it_fails(rig):
    rig.studio.add_tasks(960)
    status = rig.settle()
    assert "Label the first batch" in advice(rig)
    rig.label(status.batch)
    assert "[plan]" in advice(rig)
    rig.studio.misleading = set(range(0, 1_000, 3))
    rig.run("audit", 1, "--size", 60)
    assert rig.get("summary")["advice"]["headline"] == "Wait for the audit"
    assert "60 tasks left of 60" in advice(rig)
    rig.agree(rig.audits()[0].sample)
    assert advice(rig).startswith("Accept now")
    refusal(rig)
    assert "Audit 1 certified nothing" in advice(rig)
    for _ in range(3):
        rig.settle(Wake.ROUND)
    assert "Audit 1" not in advice(rig)


def test_with_a_precision_it_stops_once_that_is_proven(started):
    rig = started
    sample = rig.audit(150, "--precision", 0.8)
    status = rig.work(until=lambda status: not status.n_to_audit, people=(1, 2))
    assert 16 <= status.n_labelled - 4 <= 40
    assert rig.studio.prelabels().keys() >= set(sample[40:])
    rig.label(rig.studio.stream()[:8])
    assert "stopped at its own precision" in refusal(rig, "--precision", 0.97)
    assert "at least 80% of these" in rig.run("accept", 1, "--yes").stdout
    assert len(rig.export()) == 200


def test_with_a_precision_it_stops_once_it_can_prove_nothing(started):
    rig = started
    rig.studio.misleading = set(rig.studio.stream())
    rig.audit(150, "--precision", 0.95)
    assert rig.work(until=lambda status: not status.n_to_audit, people=(1, 2)).n_labelled < 80
    assert "Audit 1 certified nothing" in advice(rig)
    rig.export()
    assert (rig.certificate["audits"][0]["outcome"], rig.certificate["overall_risk"]) == ("cancelled", 0.05)


def test_a_promise_in_each_class_accepts_none_of_a_bad_one(started):
    rig = started
    rig.studio.add_tasks(400)
    rig.settle(Wake.EVERYTHING)
    rig.studio.misleading = {task for task in rig.studio.stream() if task % 8 == 0}
    rig.agree(rig.audit(240, "--each-class"))
    assert "That is for each class" in rig.run("accept", 1, "--precision", 0.85, "--yes").stdout
    accepted = rig.accepted()
    assert ({task % 4 for task in accepted}, rig.certificate["certificates"][0]["each_class"]) == ({1, 2, 3}, True)


def test_every_version_of_ours_is_blanked_and_other_models_are_left_alone(started):
    rig = started
    for version in ("rsel-0", "rsel-held", "rsel-accepted-20260101-000000-000000", "theirs"):
        for task in rig.studio.tasks:
            rig.studio.create_prediction({"task": task, "result": result("red"), "score": 1, "model_version": version})
    sample = rig.audit(20)
    showing = [each for each in rig.studio.predictions.values() if each["result"]]
    assert {each["model_version"] for each in showing if each["task"] in sample} == {"theirs"}
    assert sum(each["model_version"] == "rsel-0" for each in showing) == 180


def test_an_answer_given_before_the_prelabel_was_hidden_does_not_count_even_on_a_cleared_form(started):
    rig = started
    assert "not serving this project" in rig.run("audit", 1, "--size", 80).stdout
    sample = list(rig.audits()[0].sample)
    for rig.studio.person in (2, 1):
        for task in sample[:10]:
            rig.studio.submit(task, shown=rig.studio.shown()[task] | {"result": []})
    assert "10 tasks waiting for another blind look" in refusal(rig)
    rig.settle(Wake.CHANGES)
    assert rig.audits()[0].state is State.OPEN
    rig.agree(sample[10:], rig.studio.submit)
    assert "10 tasks waiting for another blind look" in refusal(rig)


def cards_in(found):
    if isinstance(found, dict):
        yield from [found] * ("task" in found)
        found = list(found.values())
    for each in found if isinstance(found, list) else ():
        yield from cards_in(each)


def test_the_dashboard_and_export_hide_the_sample_even_before_the_backend_has_heard_of_it(started):
    rig = started
    rig.run("audit", 1, "--size", 150)
    sample = list(rig.audits()[0].sample)

    cards = list(
        cards_in([rig.get(path) for path in ("batch", "findings", *(f"tasks/{task}" for task in range(1, 201, 5)))])
    )
    hidden = [card for card in cards if card["task"] in sample]
    assert hidden
    assert all((card["label"], card["origin"]) == (None, "audit") for card in hidden)
    assert not any(card.keys() & {"prelabel", "confidence", "nearest", "representative"} for card in hidden)
    assert not {card["task"] for pick in rig.get("batch") for card in pick["members"]} & set(sample)
    found = rig.get("map")
    columns = zip(*(found[name] for name in ("tasks", "labels", "origins", "confidence", "novelty")), strict=True)
    assert {tuple(shown) for task, *shown in columns if task in sample} == {(-1, 4, 0, 0)}
    assert rig.get("summary")["totals"]["prelabelled"] == 46
    assert rig.export("--prelabels").keys() == rig.studio.tasks.keys() - sample

    rig.settle()
    rig.studio.misleading = {sample[0]}
    rig.studio.annotate(sample[0])  # A settled label is never suspect, so this one gets a single look.
    rig.agree(sample[1:])
    assert rig.get("findings")["suspects"] == []
    rig.run("audit", 1, "--cancel")
    rig.settle()
    assert [card["task"] for card in rig.get("findings")["suspects"]] == [sample[0]]


def test_of_two_audits_started_at_once_one_is_told(started, monkeypatch):
    draw = auditing.draw

    def overtaken(*arguments):
        monkeypatch.setattr(auditing, "draw", draw)
        started.run("audit", 1, "--size", 7)
        return draw(*arguments)

    monkeypatch.setattr(auditing, "draw", overtaken)
    with pytest.raises(RselError, match="audit 1 has just been started by another command"):
        started.run("audit", 1, "--size", 9)
    assert [len(audit.sample) for audit in started.audits()] == [7]


def test_a_cancelled_sample_has_left_the_front_by_the_time_that_the_next_is_open(started):
    rig = started
    rig.audit(80)
    rig.run("audit", 1, "--cancel")
    rig.run("audit", 1, "--size", 10)
    while rig.audits()[-1].state is State.DRAWN:
        rig.worker.turn()
    assert rig.studio.batch()[:10] == list(rig.audits()[-1].sample)
