"""Plans for boxes, with a simulated detector and scripted people."""

import io

import numpy as np
import pytest
from scipy.stats import binom

from rsel_backend import Campaign
from rsel_backend.errors import InputError
from rsel_backend.labels.checks import draft_of
from rsel_backend.labels.objects import Objects
from tests.api.test_plan import pool, use
from tests.support.drawing import Detector, Person, as_objects, campaign_of, mean_f1, scenes, shifted, work

PAIR = [Person("a"), Person("b")]


def started(n, n_objects=6.6, seed=0, accuracy=0.9, **detector):
    truths = scenes(n, n_objects, seed)
    campaign = campaign_of(truths, seed, **detector)
    return campaign, campaign.finish(accuracy), truths


def test_drafts_cut_the_edits_and_never_show_a_label_under_test():
    campaign, plan, truths = started(150, accuracy=0.8)
    work(campaign, plan, truths, PAIR, until=lambda: campaign.state.attempt is not None)
    forecast, state, rng = plan.forecast(), campaign.state, np.random.default_rng(0)
    frozen, n_edits, n_checks = dict(zip(state.attempt.items, state.attempt.labels, strict=True)), 0, 0
    while not plan.proven:
        for person in PAIR:
            rows = plan.next(20, annotator=person.name)
            drafts = list(map(as_objects, plan.drafts(rows)))
            for row, draft in zip(rows, drafts, strict=True):
                if draft is not None:
                    (first,) = state.cases[row].looks
                    assert first.annotator != person.name and first.answer != frozen[row]
                    assert draft.n_edits(first.answer) <= 1 and not draft.scores
            answers = [person.answer(truths[row], draft, rng) for row, draft in zip(rows, drafts, strict=True)]
            n_edits += sum(map(lambda draft, new: draft.n_edits(new) if draft else new.n_parts, drafts, answers))
            n_checks += sum(draft is not None for draft in drafts)
            campaign.label(rows, answers, annotator=person.name, from_drafts=True)
    assert plan.agreement.n_by_check == n_checks > 5 and plan.agreement.n_compared >= 10
    assert mean_f1(plan, truths) >= 0.8 and n_edits / 2 < forecast.edits < 2 * n_edits
    assert (plan.forecast(), plan.forecast().edits) == ((0, 0, 0), 0)


def test_a_void_check_is_no_vote_even_after_loading_and_the_next_look_is_blind():
    campaign, plan, truths = started(150, accuracy=0.8)
    state, rows = campaign.state, []

    def is_planted(row):
        return (
            plan.drafts([row]) != [None] and row in state.cases and draft_of(state.cases[row].looks[0].answer).has_error
        )

    while not (checked := list(filter(is_planted, rows))):
        campaign.label(rows, [truths[row] for row in rows], from_drafts=True)
        rows = plan.next(20)
    row, file = checked[0], io.BytesIO()
    campaign.save(file)
    use(loaded := Campaign.load(io.BytesIO(file.getvalue())), Detector(truths))
    draft = loaded.finish(0.8).drafts([row])
    assert draft == plan.drafts([row])
    loaded.label([row], [as_objects(draft[0])], from_drafts=True)
    loaded.save(file := io.BytesIO())
    use(loaded := Campaign.load(io.BytesIO(file.getvalue())), Detector(truths))
    plan = loaded.finish(0.8)
    assert loaded.labels[row] == loaded.votes[row][None] == truths[row].to_python()
    assert plan.agreement.n_planted_missed == 1
    # Submitting the check again corrects it, and never replaces the drawing.
    loaded.label([row], [Objects.of(shifted(box, 0.02) for box in as_objects(draft[0]).instances)], from_drafts=True)
    assert (loaded.labels[row], len(loaded.state.cases[row].void)) == (truths[row].to_python(), 1)
    # Somebody who works alone gets other rows in between.
    while row not in (rows := plan.next(20)):
        assert len(rows)
        loaded.label(rows, [truths[each] for each in rows])
    assert plan.drafts([row]) == [None]


def test_picks_show_their_prelabels_and_a_row_that_was_not_given_has_no_draft():
    features, truth = pool(200)
    campaign = Campaign(features)
    plan = campaign.finish()
    rows = plan.next(20)
    assert plan.drafts(rows) == [None] * 20
    campaign.label(rows, truth[rows], from_drafts=True)
    picks = plan.next(10)
    assert plan.drafts(picks) == campaign.prelabel().labels[picks].tolist() and plan.forecast().edits is None
    campaign.label(picks, truth[picks], from_drafts=True)
    assert [len(campaign.state.cases[row].looks) for row in (rows[0], picks[0])] == [1, 0]
    with pytest.raises(InputError, match="awaits no answer"):
        plan.drafts(picks)
    with pytest.raises(InputError, match="from_drafts is set"):
        campaign.label(picks, truth[picks], from_drafts=True)


def test_a_caller_that_ignores_drafts_gives_blind_looks():
    campaign, plan, truths = started(80, accuracy=0.7)
    work(campaign, plan, truths, PAIR, with_drafts=False)
    assert plan.proven and plan.agreement.n_compared == plan.agreement.n_settled > 0
    assert all(vote.is_blind for votes in campaign.state.votes.values() for vote in votes)


@pytest.mark.slow
def test_circuit_boards_take_half_of_the_images_and_under_a_third_of_the_drawing():
    shares = []
    for seed in range(6):
        campaign, plan, truths = started(500, seed=seed)
        done = work(campaign, plan, truths, PAIR, seed)
        assert plan.proven and mean_f1(plan, truths) >= 0.9
        shares.append((len(campaign.labels) / 500, done["edits"] / sum(each.n_parts for each in truths)))
    print(f"Images seen, and edits over drawing every box: {np.round(shares, 3).tolist()}")
    assert (np.mean(shares, axis=0) <= (0.55, 0.3)).all()


@pytest.mark.slow
def test_two_people_who_each_overlook_a_few_of_forty_cells_finish():
    campaign, plan, truths = started(120, 40, error=0.08)
    work(campaign, plan, truths, [Person("a", 0.07, 0.04), Person("b", 0.07, 0.04)])
    assert plan.proven and mean_f1(plan, truths) >= 0.9 and not len(plan.unsettleable)
    assert plan.agreement.n_by_check and len(campaign.labels) < 120


@pytest.mark.slow
@pytest.mark.parametrize(("names", "error"), [("ab", 0.4), ("a", 0.05)], ids=["no model learns it", "one person"])
def test_vague_edges_are_out_of_reach_long_before_all_is_drawn(names, error):
    campaign, plan, truths = started(1000, 4, error=error, power=0)
    with pytest.warns(UserWarning, match="out of this team's reach.*of their objects"):
        done = work(campaign, plan, truths, [Person(name, jitter=0.3) for name in names])
    assert (plan.stage, plan.proven) == ("stuck", False) and done["looks"] < 800 and len(campaign.labels) < 400


@pytest.mark.slow
def test_the_promise_holds_with_a_lazy_checker():
    """One person overlooks a box in seven, and the other submits every draft as it is. The model is a little short."""
    n_runs, n_broken, n_void = 12, 0, 0
    for seed in range(n_runs):
        campaign, plan, truths = started(200, seed=seed, error=0.13, power=0)
        work(campaign, plan, truths, [Person("a", misses=0.15), Person("b", is_lazy=True)], seed)
        found = plan.agreement
        n_broken += plan.proven and mean_f1(plan, truths) < 0.9
        n_void += found.n_planted_missed
        assert plan.proven and not (found.n_planted_missed >= 10 and found.allows_checks(0.9))
    print(f"{n_broken} of {n_runs} runs ended under the target, and {n_void} checks were void")
    assert n_void >= n_runs and binom.sf(n_broken - 1, n_runs, 0.05) > 0.01
