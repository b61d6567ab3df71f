import numpy as np
import pytest

from rsel_backend import Campaign
from rsel_backend.core.pool import layout
from rsel_backend.core.pool.geometry import nearest
from rsel_backend.kinds.review import TaskReview
from tests.support.campaigns import fit_of
from tests.support.data import blobs

FEATURES, TRUTH = blobs(8, 50, dimensions=64, spread=0.7)


def review(campaign):
    return TaskReview(fit_of(campaign), np.arange(len(campaign)))


def first_group(campaign):
    return [member.task for member in review(campaign).novel_groups()[0]]


def test_flipped_labels_are_the_most_suspect():
    answers = np.concatenate([np.roll(TRUTH[:12], 1), TRUTH[12:120]])
    campaign = Campaign(FEATURES)
    campaign.label(range(120), answers)
    flipped = np.flatnonzero(answers != TRUTH[:120])
    found = {each.task: each.likelier for each in review(campaign).suspects()}
    assert found == {row: TRUTH[row] for row in flipped}


def test_a_class_with_no_label_is_the_first_group():
    campaign, known = Campaign(FEATURES), np.flatnonzero(TRUTH != "class 0")[:60]
    campaign.label(known, TRUTH[known])
    group = first_group(campaign)
    assert (set(TRUTH[group]), len(group) > 40) == ({"class 0"}, True)


def test_members_and_nearest_labels_share_the_class():
    campaign = Campaign(FEATURES)
    picks = campaign.propose(8)
    members = review(campaign).members(picks.tolist())
    assert [set(TRUTH[rows]) for rows in members.values()] == [{name} for name in TRUTH[picks]]
    campaign.label(picks, TRUTH[picks])
    assert TRUTH[review(campaign).reasons(300, picks.tolist(), 3).nearest[0]] == TRUTH[300]


def test_the_map_keeps_classes_together_beyond_its_landmarks(monkeypatch):
    monkeypatch.setattr(layout, "N_LANDMARKS", 150)
    places = fit_of(Campaign(FEATURES)).layout().astype(np.float32)
    assert (TRUTH[nearest(places, places, 2)[0][:, 1]] == TRUTH).mean() > 0.98


@pytest.mark.parametrize("features", [np.ones((1, 3)), np.zeros((20, 3)), np.eye(9), np.eye(2)[np.arange(30) % 2]])
def test_degenerate_pools(features):
    campaign = Campaign(features)
    campaign.label([0], ["only"])
    found = review(campaign)
    assert np.isfinite(fit_of(campaign).layout()).all()
    assert (found.suspects(), len(found.reasons(0, [0], 5).nearest)) == ([], 0)
    assert all(len(group) > 1 for group in found.novel_groups())


def test_right_labels_among_classes_that_overlap_are_seldom_listed():
    features, truth = blobs(6, 100, dimensions=32, spread=2.2)
    campaign = Campaign(features)
    campaign.label(range(260), truth[:260])
    assert np.mean(campaign.prelabel().labels[260:] == truth[260:]) < 0.9
    assert len(review(campaign).suspects()) <= 0.03 * 260


def test_a_class_with_no_label_stays_the_first_group_as_labels_come():
    features, truth = blobs(6, 150, dimensions=32, spread=1.3)
    campaign, known = Campaign(features), np.flatnonzero(truth != "class 0")
    for n_labels in (30, 200, 700):
        campaign.label(known[:n_labels], truth[known[:n_labels]])
        assert np.mean(truth[first_group(campaign)] == "class 0") > 0.9
