"""Promises that hold in each slice, and about critical classes."""

import io
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

from rsel_backend import Campaign
from rsel_backend.core.certify.status import shared_risk
from rsel_backend.errors import InputError
from tests.api.test_plan import Stubborn, finish, use


def stubborn(guesses, seed=0, n=None):
    campaign = Campaign(np.ones((n or len(guesses), 2)), seed=seed)
    use(campaign, Stubborn(np.array(guesses, object), np.full(len(guesses), 0.999)))
    return campaign


def test_a_small_bad_slice_hides_in_the_whole_set_but_not_in_its_own_promise():
    lines, truth = np.repeat(["small", "large"], [40, 760]), np.full(800, "a", object)
    truth[:12] = "b"
    right = []
    for each in (None, lines):
        plan = (campaign := stubborn(["a"] * 800)).finish(0.9, each=each, reviewers=[None])
        finish(campaign, plan, truth, 40)
        assert plan.proven and len(campaign.labels) < 300
        right.append(np.mean(plan.labels[:40] == truth[:40]))
    assert right[0] < 0.9 <= right[1]


def test_a_rare_class_is_missed_unless_it_is_critical():
    guesses = np.repeat(["crack", "fine"], [100, 900]).astype(object)
    truth = np.repeat(["crack", "fine"], [130, 870]).astype(object)
    recalls = []
    for critical in ((), "crack"):
        plan = (campaign := stubborn(guesses)).finish(0.9, critical=critical, recall=0.9, reviewers=[None])
        finish(campaign, plan, truth, 40)
        assert plan.proven
        recalls.append(np.mean(plan.labels[:130] == "crack"))
    assert recalls[0] < 0.9 <= recalls[1]


def test_a_critical_class_that_is_never_missed_needs_only_a_sample():
    truth = np.repeat(["crack", "fine"], [300, 700]).astype(object)
    plan = (campaign := stubborn(truth)).finish(0.9, critical=["crack"], recall=0.9, reviewers=[None])
    finish(campaign, plan, truth, 40)
    assert plan.proven and len(campaign.labels) < 300


def test_a_new_slice_joins_the_proof_of_a_saved_campaign():
    days, truth = np.repeat(["Monday", "Tuesday", "Wednesday"], 200), np.full(600, "a", object)
    plan = (campaign := stubborn(truth, n=400)).finish(0.9, each=days[:400], reviewers=[None])
    finish(campaign, plan, truth)
    before = set(campaign.labels)
    campaign.save(file := io.BytesIO())
    file.seek(0)
    use(campaign := Campaign.load(file), Stubborn(truth, np.full(600, 0.999)))
    assert campaign.finish(0.9, each=days[:400]).proven and not campaign.finish(0.9).proven
    campaign.add(np.ones((200, 2)))
    finish(campaign, plan := campaign.finish(0.9, each=days), truth)
    assert (plan.proven, campaign.state.attempt.number) == (True, 0)
    assert min(set(campaign.labels) - before) >= 400


def test_a_slice_that_was_proven_with_draws_still_open_is_not_asked_about_when_another_joins():
    """The backend draws ahead, so its plans can end before the last draws are answered."""
    days, truth = np.repeat(["Monday", "Tuesday"], 200), np.full(400, "a", object)
    plan = (campaign := stubborn(truth, n=200)).finish(0.9, each=days[:200], reviewers=[None])
    finish(campaign, plan, truth)
    before, attempt = set(campaign.labels), campaign.state.attempt
    trial, _ = attempt.trial.draw(np.full(len(attempt.items), 1.5), 5, np.random.default_rng(0))
    campaign.state.attempt = replace(attempt, trial=trial)
    assert plan.proven
    campaign.add(np.ones((200, 2)))
    finish(campaign, plan := campaign.finish(0.9, each=days), truth)
    assert plan.proven and min(set(campaign.labels) - before) >= 200


def test_a_label_that_moves_to_another_slice_is_not_covered():
    lines, truth = np.repeat(["A", "B"], 200), np.full(400, "a", object)
    plan = (campaign := stubborn(truth)).finish(0.9, each=lines, reviewers=[None])
    finish(campaign, plan, truth)
    lines[moved := min(set(range(200)) - set(campaign.labels))] = "B"
    plan = campaign.finish(0.9, each=lines)
    assert not plan.proven
    finish(campaign, plan, truth)
    assert plan.proven and moved in campaign.labels


def test_slices_never_spend_more_than_the_whole_risk():
    risks = {}
    for lot in range(300):
        earlier, risks = risks, shared_risk(risks, [*risks, *(f"{lot}-{each}" for each in range(lot % 4))])
        assert risks.items() >= earlier.items() and sum(risks.values()) < 1 and all(risks.values())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"each": ["A"] * 5}, "a value for each of the 200 rows"),
        ({"each": "line"}, "a value for each"),
        ({"each": range(200)}, "at most 100"),
        ({"each": ["A"] * 200, "each_class": True}, "cannot be joined"),
        ({"critical": ["a"], "recall": 95}, "recall must be a share"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        Campaign(np.ones((200, 2))).finish(**arguments)


def is_broken(seed):
    """Each of the two slices, or else the critical class, has just too many errors, and all are confident."""
    lines, guesses = np.tile(["A", "B"], 120), np.repeat(["a", "b"], [140, 100]).astype(object)
    truth, by_slice = guesses.copy(), seed % 2
    truth[: 2 * (13 + seed % 3) if by_slice else 12 + seed % 3] = "b"
    scope = {"each": lines} if by_slice else {"critical": ["b"], "recall": 0.9}
    plan = (campaign := stubborn(guesses, seed)).finish(0.9 if by_slice else 0.5, reviewers=[None], **scope)
    finish(campaign, plan, truth, 60)
    is_right, groups = plan.labels == truth, [lines == "A", lines == "B"] if by_slice else [truth == "b"]
    return plan.proven and min(is_right[each].mean() for each in groups) < 0.9


@pytest.mark.slow
def test_the_promises_hold_at_the_worst_case():
    n_broken = sum(map(is_broken, range(300)))
    print(f"{n_broken} of 300 runs ended under the target")
    assert binom.sf(n_broken - 1, 300, 0.05) > 0.001
