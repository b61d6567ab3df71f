"""Checks of drawings in the stream of the fake Label Studio."""

import csv
from itertools import chain, repeat

import numpy as np
import pytest

from rsel_backend.core.certify.plan import Goal, Scope
from rsel_backend.kinds.objects.estimator import BoxFit
from rsel_backend.kinds.registry import read_kind
from rsel_backend.labels import plan_items
from rsel_backend.labels.checks import draft_of
from rsel_backend.service.loop.sync import Wake
from rsel_backend.service.state.audits import StoredPlan
from tests.service.loop.test_second_looks import LATER, Looks
from tests.support.boxed import boxes_config
from tests.support.drawing import NAMES, Detector, Person, scenes

PLANTED = next(each for each in scenes(50) if draft_of(each).is_offered and draft_of(each).removed)


def form_of(studio):
    return read_kind(studio.project["label_config"]).form


def shown(studio, task):
    found = studio.shown().get(task)
    return form_of(studio).read(found["result"]) if found and found["result"] else None


def submit(studio, task, answer):
    """As the editor does: a box that stays keeps its id, and has come from the prediction."""
    form, prediction, items = form_of(studio), studio.shown().get(task), []
    for number, box in enumerate(answer.instances):
        drawn = form.write(type(answer).of([box]))
        ids = [
            item["id"] for item in (prediction["result"] if prediction else ()) if item["value"] == drawn[-1]["value"]
        ]
        items += [
            item | {"id": ids[0] if ids else f"new{number}", "origin": "prediction" if ids else "manual"}
            for item in drawn
        ]
    studio.annotate(task, result=items, parent_prediction=prediction and prediction["id"])


@pytest.fixture
def looks(rig, monkeypatch, request):
    """A plan is on, login 1 has drawn task 1 blind, and it is owed a second look."""
    monkeypatch.setattr(plan_items, "LEAST_BLIND_PAIRS", 0)
    rig.studio.project["label_config"] = boxes_config(NAMES, pair=getattr(request, "param", False))
    made = Looks(rig)
    made.book.set_plan(made.book.ledger(), StoredPlan(Goal.of(0.9, 0.95, scope=Scope(by_f1=True)), writes=True))
    rig.studio.annotate(1, result=form_of(rig.studio).write(PLANTED))
    made.settle()
    return made


def ask(looks, *, colleague):
    if colleague:
        looks.studio.annotate(2, result=[], completed_by=2, updated_by=2)
    looks.request(1)
    looks.settle(after=LATER)
    return looks.studio.next_task(2 if colleague else 1)


@pytest.mark.parametrize("looks", [False, True], ids=["one control", "labels apart"], indirect=True)
@pytest.mark.parametrize("colleague", [True, False], ids=["a colleague", "alone, on a copy"])
def test_the_draft_is_served_and_a_check_that_mends_it_settles(looks, colleague):
    served, studio = ask(looks, colleague=colleague), looks.studio
    assert (studio.original(served), served == 1, shown(studio, served)) == (1, colleague, draft_of(PLANTED).answer)
    written = dict(studio.shown()[served])
    looks.rig.restart()
    looks.settle()
    assert studio.shown()[served] == written
    submit(studio, served, PLANTED)
    looks.settle()
    case = looks.synced.tasks[1].consensus
    assert (case.answer, case.rests_on_check, shown(studio, 1)) == (PLANTED, True, None)
    looks.assert_nothing_left()


def test_a_void_check_is_no_label_and_no_exported_vote_and_a_blind_look_follows(looks):
    studio, rig = looks.studio, looks.rig
    submit(studio, ask(looks, colleague=True), draft_of(PLANTED).answer)
    looks.settle(after=LATER)
    looks.settle(after=LATER)
    assert (looks.synced.tasks[1].label, looks.lookers(1), looks.front(1), looks.front(2)) == (PLANTED, [1], [], [1])
    rig.run("export", 1, "-o", rig.folder / "set.csv")
    assert [row["task"] for row in csv.DictReader((rig.folder / "set.votes.csv").open())] == ["1", "2"]
    submit(studio, studio.next_task(2), PLANTED)
    looks.settle()
    case = looks.synced.tasks[1].consensus
    assert (case.is_settled, case.rests_on_check, len(case.void)) == (True, False, 1)


def test_a_task_whose_checked_drawing_is_deleted_is_drawn_again(looks):
    submit(looks.studio, ask(looks, colleague=True), PLANTED)
    looks.settle()
    looks.book.set_plan(looks.book.ledger(), None)
    del looks.studio.tasks[1]["annotations"][0]
    looks.rig.restart()
    looks.settle(after=LATER)
    assert looks.synced.tasks[1].label is None and 1 in looks.synced.owed


@pytest.mark.parametrize("plan", [None, StoredPlan(Goal.of(0.9, 0.95), writes=True)], ids=["no plan", "whole labels"])
def test_only_a_plan_for_f1_asks_for_checks(looks, plan):
    assert ask(looks, colleague=True) == 1 and shown(looks.studio, 1)
    looks.book.set_plan(looks.book.ledger(), plan)
    looks.request(1)
    assert looks.front(2) == [1]


def started_plan(rig, monkeypatch, n_tasks, accuracy):
    """Return a function that answers a task, for a project with a simulated detector."""
    studio, rng = rig.studio, np.random.default_rng(0)
    studio.project["label_config"] = boxes_config(NAMES)
    studio.backends[0]["extra_params"] = {"merge_copies": False, "batch_size": 10}
    studio.add_tasks(n_tasks - len(studio.tasks))
    detector = Detector(truths := scenes(n_tasks), error=0.1)
    monkeypatch.setattr(BoxFit, "prelabels", property(lambda fit: detector.fit(fit.data, None).prelabels))
    rig.restart()
    rig.worker.setup(1, None)
    rig.settle()
    rig.run("finish", 1, "--accuracy", accuracy)

    def answer(task):
        submit(studio, task, Person("", 0.06).answer(truths[studio.original(task) - 1], shown(studio, task), rng))

    return answer


@pytest.mark.slow
def test_a_plan_ends_though_some_looks_wait_for_a_colleague_who_has_left(rig, monkeypatch):
    """The others are served ordinary tasks whenever no look is left for them, and each of those is then owed looks."""
    studio, answer = rig.studio, started_plan(rig, monkeypatch, 150, 0.8)
    status = rig.work(lambda status: status.plan.stage == "proving", answer, size=2, people=(1, 2))
    for people in chain([(1, 2)] * 8, [(3,)], repeat((1, 2), 150)):
        for studio.person in people:
            answer(studio.stream()[0])
        if not (status := rig.settle(Wake.CHANGES, after=2)).plan or not studio.stream():
            break
    assert status.proven == 0.8 and status.n_accepted > 50


@pytest.mark.slow
def test_two_people_whose_edges_differ_finish_a_project_with_checks(rig, monkeypatch):
    answer, statuses = started_plan(rig, monkeypatch, 200, 0.85), []

    def is_done(status):
        statuses.append(status)
        return not status.plan

    status = rig.work(is_done, answer, people=(1, 2))
    found = rig.audits()[-1].acceptance.basis.agreement
    assert status.proven == 0.85 and status.n_accepted > 50
    assert found.n_by_check > 5 and found.n_planted > 0 and found.n_planted_missed == 0
    assert any("edits of objects" in str(each) for status in statuses for each in status.outlooks)
