"""A plan with annotators who make mistakes, and who come and go."""

import io
from itertools import cycle
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import binom

from rsel_backend import Campaign
from rsel_backend.core.estimator import Prelabels, mapped
from rsel_backend.errors import InputError
from rsel_backend.labels.answer import OneClass

CLASSES = np.array(list("abcd"), object)


def campaign_predicting(guesses, seed=0, confidence=0.99):
    """Its model learns nothing, so that a test decides which pre-labels are wrong."""
    n = len(guesses)
    prelabels = Prelabels(mapped(np.array(guesses, object), OneClass), np.full(n, confidence), *[np.zeros(n)] * 3)
    fit = SimpleNamespace(prelabels=prelabels, opinions={}, pick=lambda _, targets, queued, k: targets[::-1][:k])
    campaign = Campaign(np.ones((n, 2)), seed=seed)
    campaign.state.loop.estimator = SimpleNamespace(fit=lambda data, selector: fit)
    return campaign


def work(campaign, plan, team, k=40, turns=10_000):
    """`team` has a function from a row to an answer for each name. Returns each look as (name, row)."""
    looks, n_idle = [], 0
    for name, _ in zip(cycle(team), range(turns), strict=False):
        rows = plan.next(k, annotator=name).tolist()
        if (n_idle := 0 if rows else n_idle + 1) == len(team):
            break
        campaign.label(rows, list(map(team[name], rows)), annotator=name)
        looks += [(name, row) for row in rows]
    return looks


def slipping(truth, rate, rng):
    return lambda row: rng.choice(CLASSES[truth[row] != CLASSES]) if rng.random() < rate else truth[row]


@pytest.fixture
def truth():
    return CLASSES[np.arange(600) % 4]


def test_a_second_look_goes_to_someone_else(truth):
    plan = (campaign := campaign_predicting(truth)).finish()
    looks = work(campaign, plan, dict.fromkeys("xyz", truth.__getitem__))
    assert plan.proven and len(set(looks)) == len(looks)
    assert (plan.agreement.n_settled > 50, plan.agreement.n_by_one_person) == (True, 0)


def test_someone_who_works_alone_is_asked_again_but_not_in_the_next_batch(truth):
    plan, batches = (campaign := campaign_predicting(truth)).finish(), []
    while len(rows := plan.next(20)):
        campaign.label(rows, truth[rows])
        batches.append(set(rows))
    assert plan.proven and plan.agreement.n_by_one_person == plan.agreement.n_settled > 50
    assert all(batches[at].isdisjoint(batches[at + 1]) for at in range(5))


def test_a_second_look_with_a_prelabel_in_view_is_refused(truth):
    plan = (campaign := campaign_predicting(truth)).finish()
    with pytest.raises(InputError, match="must be blind"):
        for _ in range(10):
            campaign.label(rows := plan.next(20), truth[rows], saw_prelabel=True)


def test_an_answer_that_is_changed_to_a_colleagues_settles_nothing(truth):
    (campaign := campaign_predicting(truth)).finish()
    for name, label in (("x", "a"), ("y", "b")):
        campaign.state.roster.give([0], name)
        campaign.label([0], [label], annotator=name)
    campaign.label([0], ["a"], annotator="y")
    assert (campaign.labels, campaign.state.cases[0].is_settled) == ({0: "a"}, False)


def test_a_reviewer_settles_the_rows_that_others_could_not(truth):
    plan = (campaign := campaign_predicting(truth)).finish(reviewers=["z"])
    for name in "xy" * 3:
        campaign.state.roster.give([0], name)
        campaign.label([0], ["a" if name == "x" else "b"], annotator=name)
    assert plan.unsettleable.tolist() == [0]
    campaign.label([0], ["c"], annotator="z")
    assert (plan.unsettleable.tolist(), campaign.labels, plan.agreement.n_by_reviewer) == ([], {0: "c"}, 1)


def test_a_colleague_is_given_up_even_if_each_turn_starts_from_a_file():
    campaign = Campaign(np.eye(3))
    campaign.label(rows := campaign.finish().next(3, annotator="x"), CLASSES[rows], annotator="x")
    campaign.label([0], ["a"], annotator="y")
    for _ in range(10):
        campaign.save(file := io.BytesIO())
        plan = (campaign := Campaign.load(io.BytesIO(file.getvalue()))).finish()
        campaign.label(rows := plan.next(3, annotator="x"), CLASSES[rows], annotator="x")
    assert plan.proven


def test_the_model_is_told_how_often_people_have_differed_even_from_a_file():
    campaign = Campaign(np.eye(12))
    campaign.label(range(10), CLASSES[np.arange(10) % 2], annotator="x")
    campaign.label([0, 1], ["a", "b"], annotator="y")
    assert campaign.state.loop.context.dissent == 0
    campaign.label([2], ["b"], annotator="y")
    campaign.save(file := io.BytesIO())
    assert [each.state.loop.context.dissent for each in (campaign, Campaign.load(io.BytesIO(file.getvalue())))] == [
        0.1
    ] * 2


def test_rows_that_one_person_has_are_not_given_to_another(truth):
    plan = campaign_predicting(truth).finish()
    assert set(plan.next(20, annotator="x")).isdisjoint(plan.next(20, annotator="y"))


def test_a_colleague_is_waited_for_and_then_given_up(truth):
    plan = (campaign := campaign_predicting(truth)).finish()
    work(campaign, plan, dict.fromkeys("xy", truth.__getitem__), turns=3)
    unanswered, has_theirs = set(plan.next(40, annotator="y")), []
    while not plan.proven and len(has_theirs) < 10:
        campaign.label(rows := plan.next(200, annotator="x"), truth[rows], annotator="x")
        has_theirs.append(not unanswered.isdisjoint(rows))
    assert plan.proven and has_theirs[:4] == [False, False, False, True]


def test_a_reviewer_needs_no_second_look_and_the_plan_says_so(truth):
    plan = (campaign := campaign_predicting(truth)).finish(reviewers=["x"])
    looks = work(campaign, plan, {"x": truth.__getitem__})
    assert plan.proven and len(set(looks)) == len(looks) == plan.agreement.n_by_reviewer


def test_an_unasked_answer_corrects_and_an_asked_one_is_another_look(truth):
    campaign = campaign_predicting(truth[:10])
    for answer in "ab":
        campaign.label([0], [answer])
    assert (campaign.labels, len(campaign.state.votes[0])) == ({0: "b"}, 1)
    work(campaign, plan := campaign.finish(), {None: truth.__getitem__})
    assert (plan.proven, campaign.labels[0]) == (True, "a")
    assert [vote.answer.text for vote in campaign.state.votes[0]] == ["b", "a", "a"]


@pytest.mark.slow
def test_labels_that_were_given_beforehand_are_tested_too(truth):
    campaign, given = campaign_predicting(truth), np.where(np.arange(600) % 9, truth, "e")
    campaign.label(range(600), given, annotator="import")
    plan = campaign.finish()
    assert not plan.proven
    work(campaign, plan, dict.fromkeys("xy", truth.__getitem__), k=100)
    assert plan.proven and np.mean(plan.labels == truth) >= 0.95


def test_votes_can_be_set_aside_and_taken_back(truth):
    campaign = campaign_predicting(truth)
    campaign.label([0, 1], ["d", "d"], annotator="x")
    campaign.label([0], ["a"], annotator="y")
    campaign.set_aside(["x"])
    assert (campaign.labels, len(campaign.finish().next(5, annotator="x"))) == ({0: "a"}, 0)
    campaign.set_aside([])
    assert campaign.labels[1] == "d" and campaign.votes[0] == {"x": "d", "y": "a"}


def test_images_that_two_people_never_agree_on_are_listed_and_count_as_wrong(truth):
    plan, odd = (campaign := campaign_predicting(truth[:30])).finish(0.95), [0, 4, 8]
    team = {"x": truth.__getitem__, "y": lambda row: "b" if row in odd else truth[row]}
    with pytest.warns(UserWarning, match="could not settle|out of this team's reach"):
        work(campaign, plan, team)
    assert (plan.proven, sorted(plan.unsettleable)) == (False, odd)
    work(campaign, plan := campaign.finish(0.85), team)
    assert plan.proven and all(plan.labels)


def test_a_target_out_of_reach_is_said_early_with_its_cause():
    truth, rng = CLASSES[np.arange(3_000) % 4], np.random.default_rng(0)
    plan = (campaign := campaign_predicting(truth)).finish(0.95)
    team = dict.fromkeys("xyz", lambda row: rng.choice(["a", "b"]) if truth[row] in "ab" else truth[row])
    with pytest.warns(UserWarning, match=r"95% is out of this team's reach, which is about \d+%.*about: a or b"):
        looks = work(campaign, plan, team, turns=30)
    assert (plan.proven, plan.stage, len(looks) < 900) == (False, "stuck", True)
    assert plan.agreement.reach < 0.95


def test_a_saved_campaign_knows_its_team_and_what_was_asked_again():
    features, truth = np.eye(4)[np.arange(40) % 4], CLASSES[np.arange(40) % 4]
    plan = (campaign := Campaign(features)).finish(reviewers=["z"])
    campaign.label(range(40), truth, annotator="x")
    rows = plan.next(5, annotator="x")
    campaign.save(file := io.BytesIO())
    file.seek(0)
    (loaded := Campaign.load(file)).label(rows, truth[rows], annotator="x")
    assert (loaded.state.team.reviewers, {len(loaded.state.votes[row]) for row in rows}) == ({"z"}, {2})


def worst_case(seed):
    """Just too many labels are wrong, all are confident, and each fools the first person who looks at it.

    Half of the runs have them among people's labels. Returns whether the promise was broken.
    """
    n, n_looks = 200, np.zeros(200, int)
    settled = np.where(np.arange(n) < 11, "b", "a").astype(object)
    campaign = campaign_predicting(["a"] * n, seed, confidence=0.999)
    if seed % 2:
        campaign.label(range(100), ["a"] * 100, annotator="sheet")

    def answer(row):
        n_looks[row] += 1
        return "a" if n_looks[row] == 1 else settled[row]

    work(campaign, plan := campaign.finish(), dict.fromkeys("xyz", answer), k=100)
    return plan.proven and np.mean(plan.labels == settled) < 0.95


@pytest.mark.slow
def test_the_promise_holds_when_the_first_look_shares_every_error():
    n_broken = sum(map(worst_case, range(500)))
    print(f"{n_broken} of 500 runs ended under the target")
    assert binom.sf(n_broken - 1, 500, 0.05) > 0.001


@pytest.mark.parametrize("odd_one", ["random", "copier"])
def test_one_bad_annotator_of_three_does_not_get_bad_prelabels_passed(truth, odd_one):
    rng, guesses = np.random.default_rng(0), np.where(np.arange(600) % 11, truth, "d")
    plan = (campaign := campaign_predicting(guesses)).finish()
    odd = guesses.__getitem__ if odd_one == "copier" else lambda row: rng.choice(CLASSES)
    work(campaign, plan, {"x": odd, "y": slipping(truth, 0.02, rng), "z": slipping(truth, 0.02, rng)}, k=100)
    assert plan.proven and np.mean(plan.labels == truth) >= 0.95
    assert min(campaign.annotators(), key=lambda record: record.accuracy.value).name == "x"
