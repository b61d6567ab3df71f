import numpy as np
import pytest

from rsel_backend import Campaign
from rsel_backend.core.campaign import review
from rsel_backend.core.pool import layout
from rsel_backend.core.pool.geometry import nearest
from tests.support.data import blobs

FEATURES, TRUTH = blobs(8, 50, dimensions=64, spread=0.7)


def test_flipped_labels_are_the_most_suspect():
    answers = np.concatenate([np.roll(TRUTH[:12], 1), TRUTH[12:120]])
    campaign = Campaign(FEATURES)
    campaign.label(range(120), answers)
    flipped = np.flatnonzero(answers != TRUTH[:120])
    found = {each.row: each.likelier for each in review(campaign).suspects if each.score > 0}
    assert found == {row: TRUTH[row] for row in flipped}


def test_a_class_with_no_label_is_the_first_group():
    campaign, known = Campaign(FEATURES), np.flatnonzero(TRUTH != "class 0")[:60]
    campaign.label(known, TRUTH[known])
    group = review(campaign).novel_groups[0]
    assert (set(TRUTH[group]), len(group) > 40) == ({"class 0"}, True)


def test_copies_are_grouped_under_their_own_row_numbers():
    campaign = Campaign(np.vstack([FEATURES, FEATURES[[5, 5, 9]] + 0.05]))
    campaign.drop([0, 1])
    assert [group.tolist() for group in review(campaign).duplicates] == [[5, 400, 401], [9, 402]]


def test_members_and_nearest_labels_share_the_class():
    campaign = Campaign(FEATURES)
    picks = campaign.propose(8)
    members = review(campaign).members(picks.tolist())
    assert [set(TRUTH[rows]) for rows in members] == [{name} for name in TRUTH[picks]]
    campaign.label(picks, TRUTH[picks])
    assert TRUTH[review(campaign).nearest_labelled(300, 3)[0]] == TRUTH[300]


def test_the_map_keeps_classes_together_beyond_its_landmarks(monkeypatch):
    monkeypatch.setattr(layout, "N_LANDMARKS", 150)
    places = review(Campaign(FEATURES)).places().astype(np.float32)
    assert (TRUTH[nearest(places, places, 2)[0][:, 1]] == TRUTH).mean() > 0.98


@pytest.mark.parametrize("features", [np.ones((1, 3)), np.zeros((20, 3)), np.eye(9), np.eye(2)[np.arange(30) % 2]])
def test_degenerate_pools(features):
    campaign = Campaign(features)
    campaign.label([0], ["only"])
    found = review(campaign)
    assert np.isfinite(found.places()).all()
    assert (found.suspects, len(found.nearest_labelled(0, 5))) == ([], 0)
    assert all(len(group) > 1 for group in found.duplicates + found.novel_groups)
