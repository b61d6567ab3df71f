"""One contract for every selector and kind of transfer."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from rsel_backend import Campaign
from tests.support.data import blobs

SELECTORS = ["joint", "paper", "ipm"]
every_selector = pytest.mark.parametrize("selector", SELECTORS)
every_transfer = pytest.mark.parametrize("transfer", ["refined", "representative"])


@every_selector
@every_transfer
def test_the_loop_learns_from_no_labels(selector, transfer):
    features, truth = blobs()
    campaign = Campaign(features, selector, transfer)
    assert set(campaign.prelabel().labels) == {None}
    for size in (1, 4, 7):
        picks = campaign.propose(size)
        assert len(set(picks.tolist()) - set(campaign.labels)) == size
        campaign.label(picks, truth[picks])
    result = campaign.prelabel()
    assert (result.labels == truth).all()
    assert (truth[result.representative] == truth).all()
    assert ((result.confidence > 0.5) & (result.confidence <= 1)).all()
    assert campaign.n_rounds == 3


@every_selector
def test_it_starts_from_thousands_of_labels(selector):
    features, truth = blobs(6, 400)
    source = np.flatnonzero(truth != "class 5")[:1_900]
    campaign = Campaign(features, selector)
    campaign.label(source, truth[source])
    result = campaign.prelabel()
    assert (result.labels == truth)[truth != "class 5"].all()
    assert result.novelty[truth == "class 5"].min() > result.novelty[truth != "class 5"].max()
    assert "class 5" in truth[campaign.propose(5)]


@every_transfer
def test_a_label_can_be_corrected_and_taken_back(transfer):
    features, truth = blobs(2)
    rows = [np.flatnonzero(truth == name)[0] for name in ("class 0", "class 1")]
    campaign = Campaign(features, transfer=transfer)
    campaign.label(rows, ["typo", "class 1"])
    campaign.label(rows[:1], ["class 0"])
    assert (campaign.prelabel().labels == truth).all()
    campaign.unlabel(rows[:1])
    assert set(campaign.prelabel().labels) == {"class 1"}


def test_a_labelled_row_keeps_its_own_label():
    features, truth = blobs(2)
    campaign = Campaign(features)
    campaign.label(range(30), ["odd one out", *truth[1:30]])
    result = campaign.prelabel()
    assert (result.labels[0], result.confidence[0], result.representative[0]) == ("odd one out", 1, 0)


@every_selector
def test_skipped_dropped_and_queued_rows_are_not_proposed(selector):
    features, truth = blobs(2, 6)
    campaign = Campaign(features, selector)
    campaign.label([0, 1], truth[:2])
    campaign.skip([2])
    campaign.drop([1, 3])
    assert sorted(campaign.propose(99, queued=[4])) == list(range(5, 12))
    assert campaign.prelabel().labels[:4].tolist() == [truth[0], None, truth[0], None]
    with pytest.raises(ValueError, match="row 3 was dropped"):
        campaign.label([3], ["x"])


@every_selector
def test_added_rows_join_the_pool(selector):
    features, truth = blobs(4)
    old = truth != "class 3"
    campaign = Campaign(features[old], selector)
    campaign.label(range(15), truth[old][:15])
    campaign.prelabel()
    added = campaign.add(features[~old])
    assert added.tolist() == list(range(120, 160))
    assert set(campaign.propose(3)) & set(added)


@every_selector
def test_near_copies_get_one_pick(selector):
    groups, _ = blobs(6, 10, dimensions=64, spread=0.3)
    noise = 1e-3 * np.random.default_rng(0).standard_normal((50, 64))
    features = np.vstack([np.random.default_rng(1).standard_normal(64) + noise, groups])
    assert (Campaign(features, selector).propose(6) < 50).sum() <= 1


@every_selector
@every_transfer
@pytest.mark.parametrize(
    "features",
    [np.zeros((9, 3)), np.vstack([np.ones((8, 3)), np.zeros(3)]), np.ones((1, 1)), np.eye(2), np.empty((0, 4))],
)
@pytest.mark.filterwarnings("error")
def test_degenerate_pools(selector, transfer, features):
    campaign = Campaign(features, selector, transfer)
    picks = campaign.propose(6)
    assert len(set(picks)) == min(6, len(features))
    for labels in (["a"] * len(picks), [str(row % 2) for row in picks]):
        campaign.label(picks, labels)
        result = campaign.prelabel()
        assert np.isfinite([result.confidence, result.novelty]).all()
    assert len(campaign.propose(99)) == len(features) - len(picks)


@every_selector
def test_a_saved_campaign_carries_on_alike(selector, tmp_path):
    features, truth = blobs(spread=1)
    campaign = Campaign(features[:150], selector, seed=3)
    for _ in range(2):
        picks = campaign.propose(6)
        campaign.label(picks, truth[picks])
    campaign.add(features[150:])
    campaign.skip(campaign.propose(1))
    campaign.drop([199])
    campaign.save(tmp_path / "campaign")

    loaded = Campaign.load(tmp_path / "campaign")

    assert loaded.labels == campaign.labels
    np.testing.assert_array_equal(loaded.prelabel().confidence, campaign.prelabel().confidence)
    np.testing.assert_array_equal(loaded.propose(5), campaign.propose(5))


def test_loading_another_file_is_refused(tmp_path):
    (tmp_path / "notes").write_text("not a campaign")
    with pytest.raises(ValueError, match=r"not written by Campaign\.save"):
        Campaign.load(tmp_path / "notes")


@pytest.mark.slow
def test_two_processes_pick_alike(capsys):
    program = (
        "import numpy as np; from rsel_backend import Campaign;"
        "c = Campaign(np.random.default_rng(0).random((200, 8)), seed=5); c.label(range(6), list('abcabc'));"
        "print(c.propose(8))"
    )
    exec(program, {})
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == capsys.readouterr().out


def test_a_large_pool_needs_no_square_table():
    features, truth = blobs(10, 3_000, spread=0.5)
    tracemalloc.start()
    campaign = Campaign(features)
    campaign.label(range(50), truth[:50])
    campaign.propose(20)
    campaign.prelabel()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(features) ** 2 / 2  # an eighth of one float32 table


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: Campaign([[0, 1], [1, np.inf]]), "features row 1 holds NaN or infinity"),
        (lambda _: Campaign(np.eye(2), "best"), "selector must be one of"),
        (lambda campaign: campaign.label([0, 1], ["a"]), "1 entries for 2 rows"),
        (lambda campaign: campaign.label([0, 1], ["a", None]), r"labels\[1\] is None"),
        (lambda campaign: campaign.label([0, -1], ["a", "b"]), "rows holds -1"),
        (lambda campaign: campaign.label([True, False], ["a", "b"]), "whole row numbers"),
        (lambda campaign: campaign.propose(2.5), "k must be a whole number"),
        (lambda campaign: campaign.add(np.eye(2)), "2 dimensions where 3"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, message):
    campaign = Campaign(np.eye(3))
    with pytest.raises(ValueError, match=message):
        call(campaign)
    assert (campaign.labels, len(campaign)) == ({}, 3)


@every_selector
def test_none_of_these_is_an_answer_but_no_class(selector, tmp_path):
    features, truth = blobs(3)
    known, strange = np.flatnonzero(truth != "class 2")[:8], np.flatnonzero(truth == "class 2")[:2]
    campaign = Campaign(features, selector)
    campaign.label([*known, *strange], ["class 0" if name == "class 2" else name for name in truth[[*known, *strange]]])
    campaign.label_none(strange)
    campaign.save(tmp_path / "saved")
    campaign = Campaign.load(tmp_path / "saved")
    labels = campaign.prelabel().labels
    assert (sorted(campaign.labels), set(labels[strange])) == (known.tolist(), {None})
    assert set(np.delete(labels, strange)) == {"class 0", "class 1"}
    assert sorted(campaign.propose(999)) == sorted(set(range(120)) - {*known, *strange})
    campaign.unlabel(strange)
    assert set(strange) < set(campaign.propose(999))


def test_memory_and_the_saved_file_follow_the_rows_that_are_left(tmp_path):
    features, truth = blobs(3, 100, dimensions=256)
    campaign, sizes = Campaign(features), []
    rows = np.arange(300)
    for _ in range(5):
        campaign.drop(rows)
        rows = campaign.add(features)
        campaign.label(rows[:9], truth[:9])
        assert (campaign.prelabel().labels[rows] == truth).all()
        campaign.save(tmp_path / "saved")
        sizes.append((tmp_path / "saved").stat().st_size)
    assert (len(campaign), max(sizes) < 1.01 * sizes[0]) == (1_800, True)


def test_a_campaign_saved_just_after_rows_came_and_went_carries_on_alike(tmp_path):
    features, truth = blobs(3, 2_100, spread=1)
    campaign = Campaign(features[:6_200])
    campaign.label(range(9), truth[:9])
    campaign.prelabel()
    campaign.drop([3, 77])
    campaign.add(features[6_200:])
    campaign.save(tmp_path / "saved")
    np.testing.assert_array_equal(
        Campaign.load(tmp_path / "saved").prelabel().confidence, campaign.prelabel().confidence
    )
