"""Rows that are almost the same as a labelled row, and features that do not show the classes."""

import numpy as np
import pytest

from rsel_backend import Campaign, TagCampaign
from rsel_backend.core.embeddings import Embeddings
from rsel_backend.core.learn.duplicates import NEAR, NearDuplicates
from rsel_backend.core.learn.names import Names
from tests.support.campaigns import campaign_on, with_embeddings
from tests.support.data import blobs

COLOURS = np.array(["red", "green"], object)


def shots(n_scenes, n_shots, seed=0):
    """Unrelated scenes, each shot several times in a row."""
    rng = np.random.default_rng(seed)
    scenes = np.repeat(rng.standard_normal((n_scenes, 64)), n_shots, axis=0)
    return (scenes + 0.1 * rng.standard_normal(scenes.shape)).astype(np.float32)


def prelabelled(kind, features, rows, truth):
    """Whether each of the other rows is right, and its confidence."""
    if kind == "classes":
        (campaign := Campaign(features)).label(rows, truth[rows])
        right = campaign.prelabel().labels == truth
    else:
        (campaign := TagCampaign(features, COLOURS.tolist())).label(rows, [[each] for each in truth[rows]])
        right = np.array([set(tags) == {each} for tags, each in zip(campaign.prelabel().labels, truth, strict=True)])
    return np.delete(right, rows), np.delete(campaign.prelabel().confidence, rows)


@pytest.mark.parametrize("seed", range(3))
def test_the_search_agrees_with_a_table_of_all_pairs(seed):
    rng, features = np.random.default_rng(seed), shots(15, 6, seed)
    labelled, answers = np.sort(rng.choice(90, 30, replace=False)), rng.integers(2, size=30)
    found = NearDuplicates.find(features, labelled, answers)
    near = np.corrcoef(features - features.mean(axis=0))[:, labelled] >= NEAR
    near[labelled, np.arange(30)] = False
    assert found.counts.tolist() == near.sum(axis=1).tolist()
    earlier = [np.flatnonzero(near[row, :place]) for place, row in enumerate(labelled)]
    shares = [(answers[own] == answers[place]).mean() for place, own in enumerate(earlier) if len(own)]
    assert found.agreement == pytest.approx((len(shares), sum(shares)))


def on_average(kind, make):
    """The share that is right and the mean confidence. A few labels can agree by luck, so it takes several pools."""
    runs = [prelabelled(kind, *make(seed)) for seed in range(5)]
    return np.mean([[each.mean() for each in run] for run in runs], axis=0)


def coins(n, seed):
    return COLOURS[np.random.default_rng(seed).integers(2, size=n)]


@pytest.mark.parametrize(("kind", "least_right"), [("classes", 0.35), ("tags", 0.05)])
def test_a_pair_that_differs_by_an_unseen_detail_does_not_pass_its_label_on(kind, least_right):
    truth = COLOURS[(np.arange(48) + np.arange(48) // 2) % 2]
    right, confidence = on_average(kind, lambda seed: (shots(24, 2, seed), np.arange(0, 48, 2), truth))
    assert right > least_right
    assert confidence < right + 0.15


@pytest.mark.parametrize("kind", ["classes", "tags"])
def test_labels_carry_over_once_people_have_shown_that_pairs_agree(kind):
    right, confidence = prelabelled(kind, shots(24, 3), np.r_[0:72:3, 1:36:3], COLOURS[np.arange(72) // 3 % 2])
    assert right.all()
    assert confidence.mean() > 0.7


@pytest.mark.parametrize("kind", ["classes", "tags"])
@pytest.mark.parametrize("step", [50, 17])
def test_frames_of_fixed_cameras_get_the_confidence_of_a_guess(kind, step):
    right, confidence = on_average(kind, lambda seed: (shots(4, 50, seed), np.arange(0, 200, step), coins(200, seed)))
    assert confidence < right + 0.15


def test_a_tight_cluster_takes_its_one_label():
    assert prelabelled("classes", shots(6, 20), np.arange(0, 120, 20), COLOURS[np.arange(120) // 20 % 2])[0].all()


def test_an_identical_row_always_gets_the_label():
    features, truth = np.repeat(shots(30, 1), 2, axis=0), COLOURS[np.arange(60) // 2 % 2]
    assert prelabelled("classes", features, np.arange(0, 60, 2), truth)[0].mean() > 0.95


def test_tuned_features_remember_a_label_so_its_near_duplicate_gets_little_confidence():
    first, labelled = shots(40, 2), np.arange(0, 80, 2)
    codes = np.arange(80) // 2 % 2
    tuned = np.hstack([0.2 * first, 3 * np.eye(2, dtype=np.float32)[codes]])
    (campaign := Campaign(first)).label(labelled, COLOURS[codes[labelled]])
    views = Embeddings(tuned, None, np.isin(np.arange(80), labelled[:32]), 80)
    assert with_embeddings(campaign, views).prelabel().confidence[1:64:2].max() < 0.7


@pytest.mark.parametrize("kind", [Campaign, TagCampaign])
def test_a_batch_asks_about_near_duplicates_until_it_is_known_whether_they_agree(kind):
    campaign, scenes = kind(shots(100, 4)), np.arange(400) // 4
    n_asked_again = []
    for _ in range(3):
        picks = campaign.propose(20)
        n_asked_again.append(np.isin(scenes[picks], scenes[list(campaign.labels)]).sum())
        colours = COLOURS[scenes[picks] % 2]
        campaign.label(picks, colours if kind is Campaign else colours[:, None])
    assert n_asked_again[:2] == [0, 5]
    assert n_asked_again[2] <= 1


def test_features_that_say_nothing_of_the_classes_give_no_confidence():
    right, confidence = on_average(
        "classes", lambda seed: (blobs(8, 50, 64, spread=1, seed=seed)[0], np.arange(20), coins(400, seed))
    )
    assert confidence < right + 0.1


@pytest.mark.parametrize(("deviation", "least", "most"), [(0.8, 0.2, 0.3), (3, 0.7, 1)])
def test_names_earn_confidence_only_if_their_logits_move_from_image_to_image(deviation, least, most):
    """Either way, the names prefer the same class all over a cluster."""
    features, truth = blobs(4, spread=0.3)
    moves = (truth[:, None] == np.unique(truth)) * 2 * deviation
    names = Names(list("abcd"), (moves + np.array([3, 0, 1, 0])).astype(np.float32), 4)
    views = Embeddings(features, names, np.zeros(len(truth), bool), len(truth), widths=(features.shape[1],))
    assert least < campaign_on(views).prelabel().confidence.mean() < most


def test_tags_whose_names_say_nothing_are_not_surely_absent():
    features, _ = blobs(4)
    logits = np.random.default_rng(0).standard_normal((len(features), 2)).astype(np.float32)
    views = Embeddings(features, Names(["a", "b"], logits, 2), np.zeros(160, bool), 160, widths=(features.shape[1],))
    assert with_embeddings(TagCampaign(features, ["a", "b"]), views).prelabel().confidence.max() < 0.3
