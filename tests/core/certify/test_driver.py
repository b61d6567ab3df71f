"""The plan's driver, on a model that is told what to predict."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from rsel_backend.core.certify.driver import PlanDriver, seeded
from rsel_backend.core.certify.plan import Cohort, Goal, Stage
from rsel_backend.core.certify.proof import Verdict
from rsel_backend.core.certify.steps import Action, Items

N, GOAL = 400, Goal.of(0.9, 0.95)
EVEN = Cohort("even", frozenset(range(0, N, 2)))


def items_after(answered, **inputs):
    """Every pre-label is "a", and so is every answer."""
    items = Items(
        labels=dict.fromkeys(answered, "a"),
        unanswered=set(range(N)).difference(answered),
        prelabels=dict.fromkeys(range(N), ("a", 0.99)),
        verdicts=dict.fromkeys(answered, Verdict.RIGHT),
    )
    return items._replace(**inputs)


def step_of(items, attempt=None, goal=GOAL):
    return PlanDriver(goal, items, attempt).next_step(10, seeded(0))


@pytest.fixture
def frozen():
    return step_of(items_after(range(40))).attempt


def test_it_trains_until_there_are_enough_labels_and_every_item_has_a_prelabel():
    assert step_of(items_after(range(39))).n_picks == 10
    assert step_of(items_after(range(40), prelabels={41: ("a", 0.99)})).action is Action.TRAIN
    assert step_of(items_after(range(40))).action is Action.FREEZE
    assert step_of(items_after(range(39), can_pick=False)).action is Action.FREEZE


def test_a_set_with_no_labels_to_give_is_not_proven():
    assert step_of(Items({}, ()))[:2] == (Action.STOP, Stage.STUCK)


def test_it_draws_again_once_half_a_batch_is_left_in_the_queue(frozen):
    first = step_of(items_after(range(40)), frozen)
    steps = [
        step_of(items_after([*range(40), *first.drawn[:n]], queued=first.drawn[n:]), first.attempt)
        for n in (len(first.drawn) - 6, len(first.drawn) - 5)
    ]
    assert [each.action for each in steps] == [Action.WAIT, Action.ASK]
    assert steps[1].drawn and set(steps[1].drawn).isdisjoint(first.drawn)


def test_an_exposed_item_is_not_drawn_and_is_asked_for_once_nobody_holds_it(frozen):
    exposed = step_of(items_after(range(40)), frozen).drawn[:2]
    first = step_of(items_after(range(40), exposed=exposed, held=exposed), frozen)
    assert first.drawn and set(first.drawn).isdisjoint(exposed)
    second = step_of(items_after([*range(40), *first.drawn], held=exposed[1:]), first.attempt)
    assert second.chosen == exposed[:1] and set(second.drawn).isdisjoint(exposed)


@pytest.mark.parametrize(
    ("goal", "has_new_class"),
    [(replace(GOAL, each_class=True), False), (replace(GOAL, cohort=EVEN), False), (GOAL, True)],
)
def test_an_attempt_is_dropped_when_it_cannot_prove_the_goal_and_the_next_gets_less_risk(frozen, goal, has_new_class):
    items = items_after(range(40), has_new_class=has_new_class, can_pick=False)
    back = step_of(items, frozen, goal)
    assert (back.action, step_of(items, back.attempt, goal).attempt.number) == (Action.GO_BACK, 1)


def test_items_outside_the_cohort_are_neither_drawn_nor_counted():
    goal, answered, attempt = replace(GOAL, cohort=EVEN), list(range(40)), None
    while (step := step_of(items_after(answered), attempt, goal)).action is not Action.STOP:
        assert step.action in (Action.FREEZE, Action.ASK)
        answered, attempt = [*answered, *step.drawn, *step.chosen], step.attempt or attempt
    driver = PlanDriver(goal, items_after(answered), attempt)
    assert (step.stage, attempt.cohort, set(attempt.items)) == (Stage.PROVEN, EVEN, EVEN.members - set(range(40)))
    assert EVEN.members.issuperset(answered[40:])
    assert (driver.n_labels, driver.most_wrong) == (200, 20)


def test_a_newer_model_ranks_the_labels_that_it_agrees_with_but_adds_no_errors_to_them(frozen):
    prelabels = dict.fromkeys(range(N), ("a", 0.95)) | {40: ("a", 0.5), 41: ("b", 0.8)}
    doubted, changed, *others = PlanDriver(GOAL, items_after(range(40), prelabels=prelabels), frozen).frozen_p_wrong
    assert (doubted / others[0], changed, doubted + sum(others)) == pytest.approx((10, 0.8, 0.01 * (N - 41)))
    surer = items_after(range(40), prelabels=dict.fromkeys(range(N), ("a", 0.999)))
    assert PlanDriver(GOAL, surer, frozen).frozen_p_wrong == pytest.approx(0.001)


def decisions_to_prove(p_wrong, is_wrong, seed):
    """One look settles an answer."""
    labels, verdicts, attempt = {}, {}, None
    prelabels = {item: ("a", 1 - each) for item, each in enumerate(p_wrong)}
    while True:
        items = Items(labels, prelabels.keys() - labels.keys(), prelabels, verdicts, can_pick=False)
        step = PlanDriver(Goal.of(0.95, 0.95), items, attempt).next_step(50, seeded(seed))
        if step.action is Action.STOP:
            return len(labels)
        attempt = step.attempt or attempt
        for item in [*step.drawn, *step.chosen]:
            labels[item], verdicts[item] = ("b", Verdict.WRONG) if is_wrong[item] else ("a", Verdict.RIGHT)


def test_a_model_that_overstates_its_errors_does_not_keep_the_proof_from_drawing(monkeypatch):
    rng = np.random.default_rng(0)
    odds = rng.normal(-4.4, 1.2, 5_000)
    is_wrong = rng.random(len(odds)) < expit(odds)

    def mean_decisions():
        return np.mean([decisions_to_prove(expit(odds + 0.7), is_wrong, seed) for seed in range(6)])

    by_default = mean_decisions()
    monkeypatch.setattr("rsel_backend.core.certify.part.OPTIMISM", 0)
    assert by_default < 0.85 * mean_decisions()
