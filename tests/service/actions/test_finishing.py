"""A project's plan, from `rsel finish` to the export, whatever happens on the way."""

import random

import pytest

from rsel_backend.core.certify.driver import PlanDriver
from rsel_backend.core.certify.plan import Cohort, Forecast, Goal
from rsel_backend.errors import InputError
from rsel_backend.service.actions import acceptance
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.actions.finishing import start_plan
from rsel_backend.service.loop.second_looks import GRACE_SECONDS
from rsel_backend.service.loop.sync import Wake
from tests.support.real_studio import result
from tests.support.rig import AS_REVIEWER


@pytest.fixture
def planned(started):
    """Its annotator is a reviewer, which halves the answers. test_settling.py is about second looks."""
    started.set_options(batch_size=10)
    started.run("finish", 1, "--accuracy", 0.9, *AS_REVIEWER)
    return started


def proving(status):
    return status.n_to_audit > 0


def share_right(rig):
    lines = rig.export()
    return sum(line["label"] == rig.studio.truth(task) for task, line in lines.items()) / len(lines)


def test_it_ends_in_a_whole_set_with_a_certificate(planned):
    rig, forms = planned, []
    rig.run("finish", 1, "--accuracy", 0.9, "--no-reviewer")

    def answer(task):
        if any(rig.studio.original(task) in audit.sample for audit in rig.audits()):
            forms.append(rig.studio.shown()[task]["result"])
        rig.studio.submit(task)

    status = rig.work(answer=answer, people=(1, 2))
    (audit,) = rig.audits()
    assert (rig.studio.stream(), status.n_labelled + status.n_accepted, share_right(rig)) == ([], 200, 1)
    rig.settle(after=GRACE_SECONDS)  # Somebody may have a copy open that the proof no longer needs.
    assert status.n_labelled < 90 and rig.studio.temporary_copies() == []
    assert len(forms) > len(audit.sample) and not any(forms)
    (certificate,) = rig.certificate["certificates"]
    terms = {"each_class": False, "scope": {"field": None, "critical": [], "recall": 0.95, "by_f1": False}}
    assert certificate["whole_set"] == {"accuracy": 0.9, "n_labels": 200, "most_wrong": 20} | terms
    assert "a mistake that the whole team shares" in certificate["assumes"] and not certificate["reviewers"]
    assert certificate["agreement"]["n_settled"] == certificate["agreement"]["n_compared"] >= 25
    assert certificate["cohort"] == {"name": "all", "members": None}
    assert certificate["precision"] == pytest.approx(1 - 20 / status.n_accepted)
    assert (rig.certificate["overall_risk"], rig.get("summary")["advice"]["headline"]) == (0.05, "Done")
    assert "already" in rig.run("accept", 1).stdout

    rig.run("accept", 1, "--undo", "--yes")
    assert rig.settle(Wake.EVERYTHING).plan is None
    assert "at least 90% of all 200 labels" in rig.run("accept", 1, "--yes").stdout
    assert len(rig.export()) == 200


@pytest.mark.slow
def test_undo_finds_annotations_that_label_studio_has_not_counted(planned):
    n_accepted = planned.work().n_accepted
    assert "Proven" in planned.run("status").stdout
    for task in planned.studio.tasks.values():
        task["uncounted"] = True
    assert f"Removed {n_accepted} accepted" in planned.run("accept", 1, "--undo", "--yes").stdout


def test_the_forecast_is_for_three_accuracies_at_the_annotators_pace(planned):
    planned.work(until=lambda status: status.n_labelled > 20)
    annotations = (each for task in planned.studio.tasks.values() for each in task["annotations"])
    for number, each in enumerate(annotations):
        each["created_at"] = f"2020-01-01T00:{number // 2:02}:{number % 2 * 30:02}Z"
    status = planned.settle(Wake.EVERYTHING)
    assert [each.accuracy for each in status.outlooks] == [0.9, 0.95, 0.98]
    assert [each.minutes for each in status.outlooks] == [round(each.decisions / 2) for each in status.outlooks]
    assert status.outlooks[0].decisions < status.outlooks[2].decisions
    first = status.outlooks[0]
    assert f"{first.low} to {first.high} more decisions" in planned.get("summary")["advice"]["headline"]
    assert "to 90%, now teaching" in planned.run("status").stdout


@pytest.mark.slow
def test_the_forecast_runs_down_to_the_end_though_more_is_drawn_than_is_needed(planned):
    rig, told = planned, []
    rig.set_options(batch_size=20)
    rig.work(until=proving, size=20)

    def answer(task):
        told.append(rig.store.statuses()[0].outlooks[0].decisions)
        rig.studio.submit(task)

    rig.work(answer=answer, size=1)
    assert told[0] > 15 and told[-1] <= 3, told


def test_a_forecast_is_made_anew_once_a_third_of_it_is_used(planned, monkeypatch):
    rig = planned
    monkeypatch.setattr(PlanDriver, "forecast", lambda *_: Forecast(9, 6, 12))
    rig.label(rig.studio.stream()[:10])
    told = [rig.label(rig.studio.stream()[:1]).outlooks[0].decisions for _ in range(5)]
    assert told == [8, 7, 9, 8, 7]


def test_a_restart_goes_on_with_the_same_sample(planned):
    rig = planned
    rig.work(until=proving)
    sample = list(rig.audits()[0].sample)
    rig.restart()
    assert rig.settle().plan.stage == "proving"
    assert set(map(rig.studio.original, rig.studio.stream()[: len(sample)])) == set(sample)
    rig.work()
    assert [each.state for each in rig.audits()] == ["written"]


@pytest.mark.slow
def test_a_write_that_is_cut_short_is_finished(planned, monkeypatch):
    rig = planned
    with monkeypatch.context() as patched:
        patched.setattr(acceptance, "write", lambda *_: 1 / 0)
        rig.work(until=lambda status: status.error)
    rig.restart()
    rig.settle()
    assert {len(rig.studio.tasks[task]["annotations"]) for task in rig.accepted()} == {1}
    assert len(rig.export()) == 200


@pytest.mark.slow
def test_stopping_and_starting_again_shares_one_risk(planned):
    rig = planned
    rig.work(until=lambda status: proving(status) and status.n_labelled > 46)
    for refused in (["audit", 1], ["audit", 1, "--cancel"], ["accept", 1]):
        with pytest.raises(InputError, match="being finished"):
            rig.run(*refused)
    assert "is stopped" in rig.run("finish", 1, "--stop").stdout
    assert (rig.settle().n_to_audit, rig.run("finish", 1, "--stop").stdout) == (0, "No plan is under way.\n")
    rig.run("finish", 1, "--accuracy", 0.9, "--no-write")
    rig.work()
    assert [(each.state, each.terms.turn) for each in rig.audits()] == [("cancelled", 0), ("accepted", 1)]
    assert (len(rig.export()), rig.certificate["overall_risk"], bool(rig.studio.stream())) == (200, 0.05, True)


@pytest.mark.slow
def test_a_new_goal_keeps_the_proof_unless_it_is_for_each_class(planned):
    rig = planned
    rig.work(until=lambda status: proving(status) and status.n_labelled > 46)
    rig.run("finish", 1, "--accuracy", 0.92)
    rig.settle()
    assert [each.state for each in rig.audits()] == ["open"]
    rig.run("finish", 1, "--accuracy", 0.8, "--each-class")
    rig.work()
    rig.export()
    assert [each.state for each in rig.audits()] == ["cancelled", "written"]
    assert rig.certificate["certificates"][0]["whole_set"]["each_class"]


@pytest.mark.slow
def test_it_takes_the_place_of_a_budget(started):
    assert started.set_options(budget=0).batch == []
    started.run("finish", 1, "--accuracy", 0.8, *AS_REVIEWER)
    assert started.settle().batch
    assert started.work().n_accepted > 100


@pytest.mark.slow
def test_the_set_is_the_tabs_readable_tasks(started):
    started.studio.tabs, started.studio.in_tab = [{"id": 7, "data": {"title": "Part"}}], set(range(1, 151))
    started.studio.tasks[broken := started.studio.stream()[-1]]["data"]["photo"] = "/data/gone.png"
    started.studio.in_tab.add(broken)
    started.set_options(tab="Part", batch_size=10)
    started.settle(Wake.EVERYTHING)
    started.run("finish", 1, "--accuracy", 0.8, *AS_REVIEWER)
    assert started.work().plan is None
    assert started.export().keys() >= started.studio.in_tab - {broken}
    assert all(task in started.studio.in_tab for task in started.accepted())


@pytest.mark.slow
def test_a_proof_covers_its_cohort_alone(started):
    rig, members = started, frozenset(sorted(started.studio.tasks)[::2])
    rig.set_options(batch_size=20)
    start_plan(ProjectContext(rig.settings, rig.new_client(), 1), Goal.of(0.8, 0.95, cohort=Cohort("monday", members)))
    rig.work(until=proving, size=20)
    rig.restart()
    assert rig.work(size=20).plan is None
    (audit,), accepted, exported = rig.audits(), rig.accepted().keys(), rig.export().keys()
    assert audit.sample and accepted and audit.sample.keys() | accepted <= members < exported
    (certificate,) = rig.certificate["certificates"]
    assert (certificate["cohort"]["name"], set(certificate["cohort"]["members"])) == ("monday", members)
    assert (certificate["whole_set"]["n_labels"], certificate["whole_set"]["most_wrong"]) == (100, 20)
    proof = rig.certificate["coverage"]["proof"]
    assert (proof["accuracy"], proof["n_labels"], proof["n_tasks"]) == (0.8, 100, 200)


@pytest.mark.slow
def test_a_set_too_small_to_accept_any_of_ends_too(rig):
    rig.settle()
    rig.run("finish", 1, "--accuracy", 0.99, *AS_REVIEWER)
    assert rig.work().plan is None
    assert (len(rig.export()), rig.certificate["certificates"][0]["whole_set"]["most_wrong"]) == (40, 0)


@pytest.mark.slow
def test_errors_that_the_model_cannot_see_are_corrected_by_hand(planned):
    planned.studio.misleading = set(random.Random(0).sample(planned.studio.stream(), 70))
    planned.work(size=10)
    assert share_right(planned) >= 0.9
    assert len(planned.export()) == 200


def test_answers_given_with_the_prelabel_in_view_prove_nothing(planned):
    rig = planned

    def answer(task):
        rig.studio.submit(task, shown={"id": 0, "result": result(rig.studio.truth(task))})

    rig.work(until=proving, answer=answer, size=10)
    for rig.studio.person in (2, 1, 2):
        for task in rig.studio.stream()[:10]:
            answer(task)
        status = rig.settle(Wake.CHANGES)
    assert (status.plan.stage, status.n_accepted, status.n_to_audit) == ("proving", 0, len(rig.audits()[-1].sample))


@pytest.mark.parametrize("seed", [0, *(pytest.param(each, marks=pytest.mark.slow) for each in range(1, 6))])
def test_it_ends_and_covers_what_is_exported_whatever_happens(planned, seed):
    rig, studio, chance, left_out = planned, planned.studio, random.Random(seed), set()
    if seed:
        rig.run("finish", 1, "--accuracy", 0.9, "--no-reviewer")
    rig.work(until=proving)

    def answer(task):
        if task not in studio.tasks:
            return
        other = chance.choice([each for each in studio.stream() if each != task] or [task])
        match chance.randrange(24):
            case 0:
                studio.annotate(task, was_cancelled=True, result=[])
                return left_out.add(studio.original(task))
            case 1:
                return studio.delete_task(task)
            case 2:
                studio.add_tasks(chance.choice([1, 12]))
            case 3 if other != task:
                studio.delete_task(other)
            case 4:
                studio.draft(other)
                left_out.add(other)
            case 5:
                studio.submit(task, "red")
                return studio.edit(task, studio.truth(task))
            case 6:
                rig.restart()
        studio.submit(task)

    status = rig.work(answer=answer)
    assert status.plan is None
    if rig.store.audit_book(rig.project()).frozen(rig.audits()[-1]).cohort.members:  # The latest arrivals had to wait.
        rig.run("finish", 1, "--accuracy", 0.9)
        assert rig.work().plan is None
    lines = rig.export()
    (certificate,) = rig.certificate["certificates"]
    assert studio.tasks.keys() - lines.keys() - set(studio.temporary_copies()) <= left_out
    assert (certificate["whole_set"]["n_labels"], certificate["n_exported"]) == (len(lines), certificate["n_accepted"])
    assert share_right(rig) == 1
