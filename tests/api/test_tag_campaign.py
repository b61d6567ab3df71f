import numpy as np
import pytest

from rsel_backend import TagCampaign
from rsel_backend.errors import InputError
from tests.support.tagged import mixtures


def label(campaign, truth, rows):
    campaign.label(rows, [truth[row] for row in rows])


def share_right(labels, truth):
    return np.mean([given == wanted for given, wanted in zip(labels, truth, strict=True)])


@pytest.mark.parametrize("selector", ["joint", "ipm"])
def test_a_few_rounds_learn_every_tag_and_meet_a_rare_one(selector):
    features, truth = mixtures(shares=(0.5, 0.3, 0.2, 0.02))
    campaign = TagCampaign(features, selector=selector)
    assert set(campaign.prelabel().labels) == {None}
    for _ in range(4):
        picks = campaign.propose(10)
        assert len({*picks.tolist()} - campaign.labels.keys()) == 10
        label(campaign, truth, picks)
    found = campaign.prelabel()
    assert (len(found.tags), found.chances.shape, share_right(found.labels, truth) > 0.97) == (4, (400, 4), True)


@pytest.mark.parametrize("labels", [[[]], [["a"]], [["a"], ["a"]], [[], []], [["a", "b"], [], ["c"]]])
@pytest.mark.parametrize("listed", [[], ["a", "never seen"]])
@pytest.mark.parametrize("features", [np.ones((6, 3)), mixtures(6)[0]], ids=["alike", "unlike"])
def test_tags_seen_once_or_never_break_nothing(features, listed, labels):
    campaign = TagCampaign(features, listed)
    campaign.label(range(len(labels)), labels)
    found = campaign.prelabel()
    assert list(found.labels[: len(labels)]) == list(map(frozenset, labels))
    assert not any("never seen" in each for each in found.labels if each)
    assert ((found.confidence >= 0) & (found.confidence <= 1)).all()
    assert sorted(campaign.propose(99)) == list(range(len(labels), 6))


def test_labels_from_before_a_tag_was_added_do_not_teach_that_it_is_absent():
    features, truth = mixtures()
    recalls = []
    for is_told in (False, True):
        campaign = TagCampaign(features)
        label(campaign, [each - {"tag 0"} for each in truth], range(150))
        if is_told:
            campaign.add_tag("tag 0")
        label(campaign, truth, range(150, 180))
        given = campaign.prelabel().labels
        recalls.append(np.mean(["tag 0" in given[row] for row in range(180, 400) if "tag 0" in truth[row]]))
    assert recalls[0] < 0.5 < 0.95 < recalls[1]


def test_rows_come_and_go():
    features, truth = mixtures(100)
    campaign = TagCampaign(features[:60])
    label(campaign, truth, range(40))
    campaign.drop([0, 50])
    campaign.skip([51])
    campaign.unlabel([1])
    assert campaign.add(features[60:]).tolist() == list(range(60, 100))
    assert set(campaign.propose(999).tolist()) == {1, *range(40, 100)} - {50, 51}
    labels = campaign.prelabel().labels
    assert (labels[0], labels[50], share_right(labels[60:], truth[60:]) > 0.9) == (None, None, True)


def test_a_plan_ends_in_whole_sets_that_are_right():
    features, truth = mixtures(600, noise=0.5)
    campaign = TagCampaign(features)
    plan = campaign.finish(0.9, 0.999)
    while len(rows := plan.next(20)):
        label(campaign, truth, rows)
    assert (share_right(plan.labels, truth) >= 0.9, len(campaign.labels) < 250) == (True, True)


@pytest.mark.parametrize(("labels", "message"), [(["cat"], "a list of tags"), ([], "0 entries"), ([[True]], "names")])
def test_bad_labels_are_refused(labels, message):
    with pytest.raises(InputError, match=message):
        TagCampaign(np.eye(3)).label([0], labels)
