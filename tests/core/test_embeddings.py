"""Class names, embeddings of part of a pool, and confidence that is learnt."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from rsel_backend import Campaign
from rsel_backend.core import classifier
from rsel_backend.core.embeddings import Embeddings, StudentRows
from rsel_backend.core.hyperparameters import DEFAULTS
from rsel_backend.core.learn.confidence import WEIGHTS, Cases, accuracy_interval, corrected_for_picks, learnt_confidence
from rsel_backend.core.learn.names import Names
from rsel_backend.core.learn.student import TOLERATED_DOUBT, distil, most_doubted
from rsel_backend.core.learn.transfer import Labelled
from rsel_backend.core.pool.pool import Pool
from tests.support.campaigns import campaign_on, fit_of, with_embeddings
from tests.support.data import blobs


def embeddings(features, truth=None, shift=0, trained=()):
    """With `truth`, names that are right four times in five; or, shifted, that name the next class."""
    names = None
    if truth is not None:
        classes, codes = np.unique(truth, return_inverse=True)
        noise = np.random.default_rng(1).standard_normal((len(codes), len(classes)))
        logits = 2 * (2.2 * np.eye(len(classes))[(codes + shift) % len(classes)] + noise)
        names = Names(classes.tolist(), logits.astype(np.float32), len(classes))
    return Embeddings(features, names, np.isin(np.arange(len(features)), trained), len(features))


def accuracy(campaign, truth):
    return (campaign.prelabel().labels == truth).mean()


@pytest.mark.parametrize("options", [{}, {"selector": "ipm"}, {"selector": "paper"}, {"transfer": "representative"}])
def test_names_alone_prelabel_and_are_no_labels(options):
    features, truth = blobs(6, spread=0.6)
    campaign = campaign_on(named := embeddings(features, truth), **options)
    assert (
        accuracy(campaign, truth) > 0.95 > (np.array(named.names.classes)[named.names.logits.argmax(1)] == truth).mean()
    )
    assert campaign.labels == {}
    assert 0.5 < campaign.prelabel().confidence.mean() < 0.95
    for _ in range(2):
        campaign.label(picks := campaign.propose(4), truth[picks])
        campaign.label_none(campaign.propose(1))
    assert len(campaign.labels) == 8
    assert accuracy(campaign, truth) > 0.6


def test_the_probe_starts_from_what_the_pool_makes_of_the_names():
    features, truth = blobs(6, spread=0.6)
    named = embeddings(features, truth)
    campaign = campaign_on(named._replace(names=named.names._replace(n_listed=12)))
    campaign.label([0], truth[:1])
    fit = fit_of(campaign)
    scores, classes = fit.model.predictions.scores, np.array([truth[0], *np.setdiff1d(truth, truth[:1])])
    others = truth != truth[0]
    by_probe, by_names = (
        classes[1 + each[:, 1:].argmax(axis=1)] == truth for each in (scores, fit.model.zero_shot.table)
    )
    assert by_probe[others].mean() > 0.95 > by_names[others].mean() + 0.05
    assert scores[:, 1:].sum(axis=1).max() < 0.6  # Half of the listed classes have no name, so half is left to them.


def test_labels_overrule_names_that_mislead():
    features, truth = blobs(6, spread=0.9)
    plain, misled = Campaign(features), campaign_on(embeddings(features, truth, shift=1))
    for campaign in (plain, misled):
        campaign.label(range(15), truth[:15])
    assert fit_of(misled).model.predictions.named == 0
    assert accuracy(misled, truth) >= accuracy(plain, truth) - 0.01


def test_names_keep_a_long_tail_and_steer_picks_to_a_rare_class():
    features, truth = blobs(4, size=200, spread=0.9)
    kept = (truth != "class 0") | (np.cumsum(truth == "class 0") <= 4)
    features, truth = features[kept], truth[kept]
    sharp = embeddings(features, truth)
    campaign = campaign_on(
        sharp._replace(names=sharp.names._replace(logits=sharp.names.logits + 6 * (truth[:, None] == np.unique(truth))))
    )
    assert (campaign.prelabel().labels == "class 0").sum() <= 8
    assert "class 0" in truth[campaign.propose(3)]
    assert "class 0" not in truth[Campaign(features).propose(3)]


@pytest.mark.parametrize("n_labels", [0, 12])
def test_embeddings_of_some_rows_serve_those_and_the_rest_are_still_prelabelled(n_labels):
    features, truth = blobs(4, size=60, spread=0.5)
    campaign, rows = Campaign(features), np.arange(2, 240, 2)
    campaign.drop([0, 1])
    campaign.label(range(2, 2 + n_labels), truth[2 : 2 + n_labels])
    campaign.label_none([20, 21])
    campaign.skip([22])
    with_embeddings(campaign, embeddings(features, truth).of(rows), rows)

    result, picks = campaign.prelabel(), campaign.propose(10, queued=[24, 25])

    assert result.labels[[0, 1, 20, 21]].tolist() == [None] * 4
    assert (result.labels == truth).sum() >= 230 and np.median(result.novelty[3::2]) < 0.5
    assert set(picks) <= set(rows) - {20, 22, 24, *campaign.labels}
    assert len(set(campaign.propose(200))) == 200
    assert len(campaign.assign(picks)) == 240


def taught_pool(spread, n_labels=8, **options):
    """Every other row has embeddings that part the classes cleanly. The first encoder's features have this spread."""
    features, truth = blobs(4, size=300, spread=spread)
    campaign, rows = Campaign(features, **options), np.arange(0, len(truth), 2)
    clean = (truth[:, None] == np.unique(truth)) + np.random.default_rng(0).normal(0, 0.05, (len(truth), 4))
    labelled = np.concatenate([rows[truth[rows] == name][: n_labels // 4] for name in np.unique(truth)])
    campaign.label(labelled, truth[labelled])
    alone = campaign.prelabel().labels == truth
    return with_embeddings(campaign, embeddings(clean.astype(np.float32)).of(rows), rows), truth, alone


def test_a_student_passes_on_what_the_embedded_rows_teach_and_knows_when_it_errs():
    campaign, truth, alone = taught_pool(spread=2)
    result, doubts = campaign.prelabel(), campaign.state.loop.fit.doubts
    right, unseen = result.labels == truth, list(range(1, len(truth), 2))
    assert list(doubts) == unseen and right[unseen].mean() > alone[unseen].mean() + 0.05
    assert np.mean(list(doubts.values())) == pytest.approx(1 - right[unseen].mean(), abs=0.06)
    assert right[sorted(doubts, key=doubts.get)[:200]].mean() > right[unseen].mean() + 0.05
    assert (result.confidence[unseen] <= 1 - np.array(list(doubts.values())) + 1e-6).all()


def test_a_student_with_tuned_features_is_judged_on_rows_that_they_were_not_trained_on():
    """The tuned features of the trained rows give their class away. The last rows have arrived since."""
    campaign, truth, alone = taught_pool(spread=4)
    embedded, rows = campaign.state.loop.context.job_result, np.arange(len(truth) - 9)
    trained, noise = (rows % 2 == 0) & (rows % 8 > 0), np.random.default_rng(1).normal(0, 0.35, (len(rows), 4))
    features = (truth[rows, None] == np.unique(truth)) + np.where(trained[:, None], noise / 9, noise)
    with_embeddings(campaign, embedded.embeddings, embedded.rows, StudentRows("", rows, features.astype("f4"), trained))
    result, doubts = campaign.prelabel(), campaign.state.loop.fit.doubts
    right, unseen = result.labels == truth, rows[1::2].tolist()
    assert list(doubts) == unseen and right[unseen].mean() > 0.9 > 0.7 > alone[unseen].mean()
    assert np.mean(list(doubts.values())) == pytest.approx(1 - right[unseen].mean(), abs=0.04)
    assert all(result.labels) and len(set(campaign.propose(20))) == 20


def test_a_student_does_not_judge_the_rows_that_nobody_doubted_by_the_doubted_ones():
    """Half of each class was doubted, so most of it was taught. The teacher is unsure there, and nowhere else."""
    features, groups = blobs(8, size=300, spread=0.5)
    numbers, rng = np.unique(groups, return_inverse=True)[1], np.random.default_rng(0)
    is_hard = numbers % 2 == 1
    is_taught = rng.random(len(numbers)) < np.where(is_hard, 0.9, 0.2)
    taught, sure = Labelled(np.flatnonzero(is_taught), numbers[is_taught] // 2), np.where(is_hard, 0.7, 0.99)
    found = distil(Pool.build(features), taught, sure[is_taught], np.zeros(is_taught.sum(), bool), rng).confidence
    assert found[~is_taught & ~is_hard].mean() > 0.9 > 0.8 > found[~is_taught & is_hard].mean()


def test_no_student_overrules_a_representative_where_that_was_asked_for():
    result = taught_pool(spread=2, transfer="representative")[0].prelabel()
    assert not result.overruled.any() and (result.labels == result.labels[result.representative]).all()


def test_a_withheld_label_does_not_teach_the_student(monkeypatch):
    (campaign, *_), taught = taught_pool(spread=0.5), []
    monkeypatch.setattr(
        classifier, "distil", lambda pool, rows, *more: taught.extend(rows.rows) or distil(pool, rows, *more)
    )
    withheld, kept, *_ = campaign.labels
    campaign.state.loop.use(campaign.state.loop.context._replace(withheld={withheld}))
    assert campaign.state.loop.fit.doubts and kept in taught and withheld not in taught


def test_rows_that_were_left_in_doubt_can_be_picked():
    assert (taught_pool(spread=2)[0].propose(20) % 2).sum() > 5
    assert not (taught_pool(spread=0.3)[0].propose(20) % 2).any()


@pytest.mark.parametrize("seed", range(10))
def test_the_most_doubted_rows_are_the_fewest_that_must_go(seed):
    doubts = np.random.default_rng(seed).random(20 * seed) ** 8
    left, wanted = dict(enumerate(doubts)), []
    while sum(left.values()) > TOLERATED_DOUBT * 200:
        wanted.append(max(left, key=left.get))
        del left[wanted[-1]]
    assert most_doubted(doubts, 200).tolist() == wanted


def test_picks_leave_a_few_embedded_rows_once_half_of_those_are_labelled():
    features, truth = blobs(4, size=60, spread=0.5)
    campaign, rows = Campaign(features), np.arange(0, 240, 4)
    with_embeddings(campaign, embeddings(features, truth).of(rows), rows)
    campaign.label(rows[::2], truth[rows[::2]])
    assert set(campaign.propose(10)) <= set(rows)
    campaign.label(rows[1:2], truth[rows[1:2]])
    assert not set(campaign.propose(10)) <= set(rows)


def test_confidence_learns_how_right_this_projects_prelabels_are():
    """Two labels in five follow no pattern, which no fixed weights can know."""
    features, truth = blobs(4, size=250, spread=0.5)
    rng = np.random.default_rng(0)
    truth = np.where(rng.random(len(truth)) < 0.4, rng.permutation(truth), truth)
    errors = []
    for learn in (False, True):
        campaign = Campaign(features, _hyper=replace(DEFAULTS, learn_confidence=learn))
        campaign.label(range(200), truth[:200])
        result = campaign.prelabel()
        chances, right = result.confidence[200:], (result.labels == truth)[200:]
        errors.append(abs(chances.mean() - right.mean()))
    low, high = accuracy_interval(chances, fit_of(campaign).spread)
    assert errors[1] < 0.06 < errors[0]
    assert low < right.mean() < high < low + 0.35


def test_labels_that_are_no_harder_than_the_pool_leave_the_confidence_alone():
    probabilities = np.random.default_rng(0).uniform(0.6, 1, 1_000)
    for held_out in (np.empty(0), np.full(50, probabilities[200:].mean()), np.full(50, 0.99)):
        assert corrected_for_picks(probabilities, held_out, np.arange(200)) == pytest.approx(probabilities)


def test_the_more_errors_picks_have_taken_the_surer_are_the_other_prelabels():
    probabilities, held_out = np.full(1_000, 0.9), np.full(50, 0.5)
    few, half = (corrected_for_picks(probabilities, held_out, np.arange(n))[-1] for n in (5, 500))
    assert few == pytest.approx(0.9, abs=0.005)
    # The pool is 30% wrong and the rest 10%, so the log odds rise by two thirds.
    assert half == pytest.approx(1 / (1 + np.exp(-2 / 3) / 9))


def judged_pool(seed):
    """Rows whose evidence is their log odds of being right. Also returns whether each is."""
    rng = np.random.default_rng(seed)
    odds = rng.normal(4, 2, 8_000)
    found = np.zeros((len(odds), len(WEIGHTS)))
    found[:, 0], found[:, 1] = 1, (odds - WEIGHTS[0]) / WEIGHTS[1]
    return found, rng.random(len(odds)) < expit(odds), rng


def expected_over_made(found, right, labelled, seem_right, dissent=0.1):
    held_out = Cases(found[labelled], seem_right, labelled, np.zeros(len(labelled)))
    probabilities = learnt_confidence(found, labelled, held_out, dissent)[0].probabilities
    return np.delete(1 - probabilities, labelled).sum() / np.delete(~right, labelled).sum()


def test_picks_that_people_get_wrong_do_not_spread_doubt_over_the_sure_rows():
    ratios = []
    for found, right, rng in map(judged_pool, range(10)):
        picks = np.argsort(found[:, 1] + rng.normal(0, 3, len(found)))[:300]
        ratios.append(expected_over_made(found, right, picks, right[picks] & (rng.random(300) > 0.2)))
    assert np.mean(ratios) == pytest.approx(1, abs=0.3)


def test_errors_on_picks_are_the_models_own_unless_people_have_differed():
    found, right, rng = judged_pool(0)
    right &= rng.random(len(right)) > 0.2
    picks = np.argsort(found[:, 1] + rng.normal(0, 3, len(found)))[:300]
    never, seldom, often = (expected_over_made(found, right, picks, right[picks], each) for each in (0, 0.005, 0.1))
    assert never == pytest.approx(seldom, rel=0.05) and never > 1.5 * often


def test_random_labels_still_show_that_the_sure_rows_are_often_wrong():
    ratios = []
    for found, right, rng in map(judged_pool, range(10)):
        right &= rng.random(len(right)) > 0.2
        ratios.append(expected_over_made(found, right, np.arange(300), right[:300]))
    assert np.mean(ratios) == pytest.approx(1, abs=0.2)


def test_labels_that_the_features_were_tuned_on_are_never_held_out():
    features, truth = blobs(3, size=1_500)
    campaign = campaign_on(embeddings(features, trained=range(80)))
    campaign.label(range(100), truth[:100])
    held = np.concatenate([fold.pool.features[fold.rows] for fold in fit_of(campaign).model.held_out()])
    assert sorted(held[:, 0]) == sorted(features[80:100, 0])


def test_names_of_the_labelled_classes_alone_leave_room_for_others():
    features, truth = blobs(30, size=20, dimensions=32, spread=0.5)
    whole, met = embeddings(features, truth), np.isin(np.unique(truth), truth[:25])
    names = Names(np.unique(truth)[met].tolist(), 3 * whole.names.logits[:, met], met.sum(), complete=False)
    campaign = campaign_on(whole._replace(names=names))
    campaign.label(range(25), truth[:25])
    assert abs(campaign.prelabel().confidence.mean() - accuracy(campaign, truth)) < 0.15
