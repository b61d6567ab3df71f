"""Split votes and doubtful labels in a campaign. The votes are scripted."""

import io

import numpy as np
import pytest

from rsel_backend import Campaign, TagCampaign
from rsel_backend.core.classifier import LabelTransfer
from tests.support.data import blobs

FEATURES, TRUTH = blobs(4, 30)


def other(rows):
    return [f"class {(int(name[-1]) + 1) % 4}" for name in TRUTH[rows]]


@pytest.fixture
def campaign():
    """Two careful people have labelled the first 60 rows between them."""
    campaign = Campaign(FEATURES)
    for start, name in enumerate("ab"):
        campaign.label(rows := range(start, 60, 2), TRUTH[rows], annotator=name)
    return campaign


def reloaded(campaign):
    campaign.save(file := io.BytesIO())
    return Campaign.load(io.BytesIO(file.getvalue()))


def test_the_model_breaks_a_tie(campaign):
    campaign.label([60, 61], [TRUTH[60], *other([61])], annotator="a")
    campaign.label([60, 61], [*other([60]), TRUTH[61]], annotator="b")
    assert [campaign.labels[row] for row in (60, 61)] == TRUTH[60:62].tolist()
    assert not {60, 61} & set(campaign.propose(60).tolist())


def test_one_careful_person_outweighs_two_who_guess():
    rng = np.random.default_rng(0)
    campaign = Campaign(rng.standard_normal((120, 8)))  # The features say nothing.
    for name in "abxy":
        campaign.label(range(119), TRUTH[:119] if name in "ab" else rng.choice(TRUTH, 119), annotator=name)
    for name in "axy":
        campaign.label([119], [TRUTH[119]] if name == "a" else other([119]), annotator=name)
    assert campaign.labels == dict(enumerate(TRUTH))


def test_a_split_with_no_evidence_stays_a_tie():
    campaign = Campaign(FEATURES)
    campaign.label([0], ["cat"], annotator="a")
    campaign.label([0], ["dog"], annotator="b")
    assert campaign.labels == {}


@pytest.mark.parametrize("answer", ["a new class", None])
def test_the_model_has_no_say_about_an_answer_that_it_has_no_examples_of(campaign, answer):
    campaign.label([60], [TRUTH[60]], annotator="a")
    if answer:
        campaign.label([60], [answer], annotator="b")
    else:
        campaign.label_none([60], annotator="b")
    assert 60 not in campaign.labels and 60 in campaign.propose(60)


def test_a_label_is_always_somebodys_answer(campaign):
    campaign.label([60], other([60]), annotator="a")
    campaign.label([60], [next(name for name in TRUTH if name not in (TRUTH[60], *other([60])))], annotator="b")
    assert campaign.labels.get(60) != TRUTH[60]


@pytest.mark.parametrize("reviewers", [[], ["c"]])
def test_a_settled_answer_stands_and_teaches(campaign, reviewers):
    campaign.label([60], [TRUTH[60]], annotator="a")
    campaign.finish(reviewers=reviewers)
    for name in reviewers or "bc":
        campaign.state.roster.give([60], name)
        campaign.label([60], other([60]), annotator=name)
    assert [campaign.prelabel().labels[60]] == other([60]) and not campaign.state.loop.context.withheld


def test_a_doubtful_vote_stays_the_label_but_does_not_teach(campaign):
    before = campaign.prelabel()
    campaign.label(rows := list(range(60, 70)), other(rows), annotator="c")
    found = campaign.prelabel()
    assert found.labels[rows].tolist() == [campaign.labels[row] for row in rows] == other(rows)
    assert found.representative[rows].tolist() == rows
    np.testing.assert_array_equal(found.confidence[70:], before.confidence[70:])
    campaign.set_aside(["c"])
    assert campaign.prelabel().labels.tolist() == TRUTH.tolist() and not campaign.state.loop.context.withheld


def test_a_withheld_label_is_still_listed_as_suspect(campaign):
    campaign.label([60], other([60]), annotator="a")
    campaign.prelabel()
    assert {each.row for each in campaign.state.loop.fit.suspects} == campaign.state.loop.context.withheld == {60}


def test_one_person_who_answers_once_is_taken_on_trust(monkeypatch):
    campaign = Campaign(FEATURES)
    monkeypatch.delattr(type(campaign.state.loop), "opinions")
    campaign.label(range(60), [*other([0]), *TRUTH[1:60]])
    campaign.prelabel()
    assert len(campaign.state.loop.fit.model.source.rows) == 60


def test_labels_need_no_model_unless_votes_are_split_and_rulings_are_saved(campaign, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(LabelTransfer, "fit")
        assert len(campaign.labels) == 60
    campaign.label([0, 60], other([0, 60]), annotator="c")
    unruled, labels = reloaded(campaign), campaign.labels
    assert labels[0] == TRUTH[0] and unruled.labels == labels
    with monkeypatch.context() as patch:
        patch.delattr(LabelTransfer, "fit")
        loaded = reloaded(campaign)
        assert loaded.labels == labels and loaded.state.loop.context.withheld == {60}
    assert loaded.propose(5).tolist() == campaign.propose(5).tolist()


def test_tags_of_a_person_who_guesses_are_not_learnt_from():
    rng, campaign, tags = np.random.default_rng(0), TagCampaign(FEATURES), sorted(set(TRUTH))
    for name in "ab":
        campaign.label(range(40), TRUTH[:40, None].tolist(), annotator=name)
    guesses = [[tag for tag in tags if rng.random() < 0.5] for _ in range(70)]
    campaign.label(range(70), guesses, annotator="c")
    found = campaign.prelabel()
    assert campaign.state.loop.context.withheld == set(range(40, 70))
    assert [sorted(each) for each in found.labels[40:]] == guesses[40:] + TRUTH[70:, None].tolist()
