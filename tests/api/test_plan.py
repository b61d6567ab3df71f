import io
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import binom

from rsel_backend import Campaign
from rsel_backend.core.estimator import Prelabels, mapped
from rsel_backend.errors import InputError
from rsel_backend.labels.answer import OneClass


def pool(n=600, noise=0.25, seed=0):
    rng = np.random.default_rng(seed)
    codes = rng.integers(4, size=n)
    return np.eye(4, 12)[codes] + rng.normal(0, noise, (n, 12)), np.array(list("abcd"), object)[codes]


def finish(campaign, plan, truth, k=20):
    """Returns the stages that it went through."""
    stages = []
    while len(rows := plan.next(k)):
        assert len(set(rows)) == len(rows) <= k
        assert not any(campaign.state.cases[row].is_settled for row in rows if row in campaign.state.cases)
        campaign.label(rows, truth[rows])
        stages += [plan.stage] * (stages[-1:] != [plan.stage])
    return stages


class Stubborn:
    """An estimator that learns nothing."""

    def __init__(self, labels, confidence):
        self.labels, self.confidence = mapped(labels, OneClass), confidence

    def fit(self, data, selector):
        n = data.n_rows
        prelabels = Prelabels(self.labels[:n], self.confidence[:n], *[np.zeros(n)] * 3)
        return SimpleNamespace(prelabels=prelabels, opinions={}, pick=lambda _, targets, queued, k: targets[::-1][:k])


def use(campaign, estimator):
    """Returns the estimator that the campaign had."""
    loop = campaign.state.loop
    earlier, loop.estimator = loop.estimator, estimator
    loop.use(loop.context)
    return earlier


def test_from_no_labels_to_a_proven_set():
    features, truth = pool()
    plan = (campaign := Campaign(features)).finish(accuracy=0.95, confidence=0.95)
    assert (plan.proven, plan.next(5).tolist()) == (False, plan.next(5).tolist())
    stages = finish(campaign, plan, truth)
    assert (stages[0], stages[-1], plan.stage, plan.proven) == ("teaching", "proving", "proven", True)
    assert len(campaign.labels) < 200
    assert np.mean(plan.labels == truth) >= 0.95
    assert plan.forecast() == (0, 0, 0)


@pytest.mark.parametrize(("n", "accuracy"), [(1, 0.95), (2, 0.4), (19, 0.95), (60, 0.95), (150, 0.999), (150, 0.5)])
def test_it_ends_on_labels_that_cannot_be_learnt(n, accuracy):
    features, truth = pool(n, noise=50)
    plan = (campaign := Campaign(features)).finish(accuracy)
    finish(campaign, plan, truth)
    assert plan.proven
    assert np.mean(plan.labels == truth) >= accuracy


def test_forecasts_rise_with_the_accuracy():
    features, truth = pool(1_500, noise=0.33)
    plan = (campaign := Campaign(features)).finish()
    for _ in range(4):
        campaign.label(rows := plan.next(20), truth[rows])
    lax, usual, strict = (plan.forecast(each) for each in (0.9, None, 0.98))
    assert lax.decisions < usual.decisions < strict.decisions
    assert usual.low < usual.decisions < usual.high <= 2 * 1_500


@pytest.mark.slow
def test_a_saved_campaign_goes_on_with_the_same_proof():
    features, truth = pool()
    plan = (campaign := Campaign(features)).finish()
    while len(rows := plan.next(10)) and plan.stage != "proving":
        campaign.label(rows, truth[rows])
    campaign.save(file := io.BytesIO())
    file.seek(0)
    again = (loaded := Campaign.load(file)).finish()
    assert again.next(10).tolist() == rows.tolist()
    finish(campaign, plan, truth)
    finish(loaded, again, truth)
    assert (loaded.labels, again.labels.tolist()) == (campaign.labels, plan.labels.tolist())


@pytest.mark.slow
def test_a_proof_that_goes_badly_is_dropped_for_a_model_that_has_learnt_better():
    features, truth = pool(2_000)
    plan = (campaign := Campaign(features)).finish()
    guesses = np.where(np.arange(2_000) % 4, truth, "e")
    own = use(campaign, Stubborn(guesses, np.full(2_000, 0.999)))
    while len(rows := plan.next(20)) and plan.stage != "proving":
        campaign.label(rows, truth[rows])
    use(campaign, own)
    finish(campaign, plan, truth)
    assert (campaign.state.attempt.number, plan.proven) == (1, True)
    assert len(campaign.labels) < 500


def test_rows_that_come_or_labels_that_are_corrected_open_it_again():
    features, truth = pool(900)
    plan = (campaign := Campaign(features[:600])).finish()
    finish(campaign, plan, truth)
    campaign.add(features[600:])
    campaign.drop([599])
    assert not plan.proven
    finish(campaign, plan, truth)
    assert np.flatnonzero(~plan.labels.astype(bool)).tolist() == [599]
    frozen = campaign.state.attempt
    drawn = [row for row in np.array(frozen.items)[np.argsort(frozen.trial.times)] if row != 599][:30]
    campaign.label(drawn, ["e"] * 30)
    assert not plan.proven


def test_too_many_skips_end_it_with_a_warning_and_no_proof():
    features, truth = pool(200)
    plan = (campaign := Campaign(features)).finish()
    with pytest.warns(UserWarning, match="Too many rows were skipped"):
        while len(rows := plan.next(20)):
            campaign.label(rows[::2], truth[rows[::2]])
            campaign.skip(rows[1::2])
    assert (plan.proven, plan.stage) == (False, "stuck")
    campaign.unlabel(list(campaign.state.loop.skipped))
    finish(campaign, plan, truth)
    assert plan.proven


def test_a_set_with_no_labels_is_not_proven():
    (campaign := Campaign(np.eye(3))).label_none(range(3))
    with pytest.warns(UserWarning, match="No row has a label"):
        assert not len((plan := campaign.finish()).next(5))
    assert (plan.proven, plan.stage) == (False, "stuck")


def test_in_each_class_a_small_bad_one_is_corrected():
    features, truth = pool(1_200)
    guesses = np.where(np.arange(1_200) < 16, "e", truth)
    truth[:8] = "e"
    shares = []
    for each_class in (False, True):
        plan = (campaign := Campaign(features)).finish(0.9, each_class=each_class)
        use(campaign, Stubborn(guesses, np.full(1_200, 0.99)))
        finish(campaign, plan, truth)
        shares.append(np.mean(truth[plan.labels == "e"] == "e"))
    assert shares[0] < 0.9 <= shares[1]


@pytest.mark.parametrize("arguments", [(95,), (0,), (0.9, 1), ("high",), (float("nan"),)])
def test_a_bad_promise_is_refused(arguments):
    with pytest.raises(InputError, match="must be a share"):
        Campaign([[0, 1]]).finish(*arguments)


def worst_case(seed, stormy):
    """All that is wrong is confident, and there is just too much of it. Returns whether the promise was broken."""
    rng, n = np.random.default_rng(seed), 260
    truth, confidence = np.full(n, "a", object), 1 - np.geomspace(0.001, 0.05, n)
    truth[: 11 + seed % 3] = "b"
    campaign = Campaign(np.ones((200, 2)), seed=seed)
    plan, slips = campaign.finish(), []
    use(campaign, Stubborn(np.full(n, "a", object), confidence))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("warnings.warn", lambda *_, **__: None)
        while len(rows := plan.next(60)) or slips:
            campaign.label(rows, truth[rows])
            campaign.label(slips, truth[slips])
            if slips := (stormy and rows[(truth[rows] == "b") & (rng.random(len(rows)) < 0.6)].tolist()) or []:
                if seed % 2:
                    campaign.label(slips, ["a"] * len(slips))  # and corrected later
                else:
                    campaign.unlabel(slips)
                    (campaign.skip if seed % 4 else campaign.drop)(slips)
                    slips = []
            if stormy and len(campaign) < 206:
                campaign.add(np.ones((2, 2)))
                campaign.drop([100 + len(campaign) % 50])
    live = campaign.state.loop.rows.numbers
    return plan.proven and np.mean(plan.labels[live] == truth[live]) < 0.95


@pytest.mark.slow
@pytest.mark.parametrize("stormy", [False, True], ids=["calm", "skips, corrections, and rows that come and go"])
def test_the_promise_holds_at_the_worst_case(stormy):
    n_broken = sum(worst_case(seed, stormy) for seed in range(500))
    print(f"{n_broken} of 500 runs ended under the target")
    assert binom.sf(n_broken - 1, 500, 0.05) > 0.001
