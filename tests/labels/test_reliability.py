"""Annotators' records and labels' probabilities, on scripted votes."""

from collections import defaultdict

import numpy as np
import pytest

from rsel_backend.labels import reliability
from rsel_backend.labels.answer import OneClass
from rsel_backend.labels.consensus import consensus
from rsel_backend.labels.reliability import Reliability
from rsel_backend.labels.tags import TagSet
from rsel_backend.labels.votes import Team, Vote, VoteOrigin

CLASSES = "abcde"


def scripted(seed, slips, n=300, p_second=0.3, sharpness=2.0, copier=None, p_shown=0.0):
    """Return cases, the opinions of a calibrated model, and the true classes."""
    rng, cases, opinions, truth = np.random.default_rng(seed), {}, {}, {}
    for item in range(n):
        table = np.exp(sharpness * rng.standard_normal(len(CLASSES)))
        table /= table.sum()
        true, votes = rng.choice(len(CLASSES), p=table), []
        for name in rng.permutation(list(slips)).tolist():
            given = (true + rng.integers(1, 5)) % 5 if rng.random() < slips[name] else true
            is_shown = bool(rng.random() < p_shown)
            given = table.argmax() if is_shown and name == copier else given
            votes.append(Vote(OneClass(CLASSES[given]), name, saw_prelabel=is_shown))
            if rng.random() > p_second:
                break
        cases[item], truth[item] = consensus(votes, OneClass.merge), OneClass(CLASSES[true])
        opinions[item] = dict(zip(CLASSES, table.tolist(), strict=True))
    return cases, opinions, truth


def naive(cases, opinions):
    """The same EM with a loop for every sum. Each opinion names every class, so no answer is left unnamed."""
    r, n_ways = reliability, len(CLASSES) - 1
    votes = [(item, (v.annotator, v.saw_prelabel), v.answer.text) for item, case in cases.items() for v in case.votes]
    error, copying = defaultdict(lambda: r.USUAL_ERROR), defaultdict(lambda: r.USUAL_COPYING)
    counts = {(at, true): 0.0 for at in range(len(votes)) for true in CLASSES}
    for _ in range(r.N_ITERATIONS):
        own, whole = {}, {}
        for at, true in counts:
            item, source, given = votes[at]
            others = [(who, said, counts[each, true]) for each, (_, who, said) in enumerate(votes) if each != at]
            n_alike = sum(n for _, said, n in others if said == given)
            n_mistakes = sum(n for _, said, n in others if said != true)
            share = (n_alike + r.EVEN_WEIGHT) / (n_mistakes + r.EVEN_WEIGHT * n_ways)
            usual = 1 - error[at] if given == true else error[at] * share
            in_cell = sum(n for who, said, n in others if (who, said) == (source, given))
            in_row = sum(n for who, _, n in others if who == source)
            p_copy = copying[source] * source[1]
            own[at, true] = (1 - p_copy) * (in_cell + r.CLASS_WEIGHT * usual) / (in_row + r.CLASS_WEIGHT)
            whole[at, true] = own[at, true] + p_copy * (given == max(CLASSES, key=opinions[item].get))
        table = {item: {true: max(p, r.LEAST_PRIOR) for true, p in opinions[item].items()} for item in cases}
        for (at, true), likelihood in whole.items():
            table[votes[at][0]][true] *= likelihood
        table = {item: {true: p / sum(row.values()) for true, p in row.items()} for item, row in table.items()}
        counts = {(at, true): table[votes[at][0]][true] * own[at, true] / whole[at, true] for at, true in counts}
        judged = [sum(counts[at, true] for true in CLASSES) for at in range(len(votes))]
        wrong = [judged[at] - counts[at, given] for at, (_, _, given) in enumerate(votes)]
        team = (sum(wrong) + r.USUAL_WEIGHT * r.USUAL_ERROR) / (sum(judged) + r.USUAL_WEIGHT)
        for at, (_, source, _) in enumerate(votes):
            places = [each for each, (_, who, _) in enumerate(votes) if who == source]
            n_wrong, n_judged = (sum(values[each] for each in places) for values in (wrong, judged))
            error[at] = (n_wrong - wrong[at] + r.TEAM_WEIGHT * team) / (n_judged - judged[at] + r.TEAM_WEIGHT)
            n = len(places)
            copying[source] = (n - n_judged + r.COPYING_WEIGHT * r.USUAL_COPYING) / (n + r.COPYING_WEIGHT)
    return table


@pytest.mark.parametrize("seed", range(3))
def test_it_matches_a_naive_version(seed):
    cases, opinions, _ = scripted(seed, {"a": 0.05, "b": 0.2, "c": 0.6}, 14, 0.6, 1.0, "b", 0.4)
    found = Reliability(cases, len(CLASSES), opinions)
    for item, wanted in naive(cases, opinions).items():
        assert {each.text: p for each, p in found.probabilities(item).items()} == pytest.approx(wanted, abs=1e-4)


def test_the_order_of_items_and_of_votes_makes_no_difference():
    cases, opinions, truth = scripted(0, {"a": 0.05, "b": 0.2, "c": 0.6}, 60)
    turned = {item: cases[item]._replace(votes=cases[item].votes[::-1]) for item in reversed(cases)}
    first, second = (Reliability(each, 5, opinions) for each in (cases, turned))
    assert all(first.p_wrong(*each) == pytest.approx(second.p_wrong(*each)) for each in truth.items())


@pytest.mark.parametrize("slips", [(0.03, 0.03, 0.03), (0.15, 0.15, 0.15), (0.02, 0.1, 0.8)])
def test_probabilities_are_calibrated(slips):
    cases, opinions, truth = scripted(0, dict(zip("abc", slips, strict=True)), 2_000)
    found = Reliability(cases, 5, opinions)
    p_wrong = np.array([found.p_wrong(item, case.votes[0].answer) for item, case in cases.items()])
    is_wrong = np.array([case.votes[0].answer != truth[item] for item, case in cases.items()])
    assert found.p_slip == pytest.approx(np.mean(slips), abs=0.02)
    assert p_wrong[p_wrong < 0.5].mean() == pytest.approx(is_wrong[p_wrong < 0.5].mean(), abs=0.015)
    assert p_wrong[p_wrong > 0.5].mean() == pytest.approx(is_wrong[p_wrong > 0.5].mean(), abs=0.15)


def test_intervals_cover_the_share_of_right_answers():
    covered = []
    for seed in range(20):
        cases, opinions, truth = scripted(seed, {"a": 0.02, "b": 0.1, "c": 0.8}, 120)
        for name, (_, low, high) in (
            (each.name, each.accuracy) for each in Reliability(cases, 5, opinions).annotators()
        ):
            votes = [(vote, truth[item]) for item, case in cases.items() for vote in case.votes]
            share = np.mean([vote.answer == true for vote, true in votes if vote.annotator == name])
            covered.append(low <= min(share, 0.995) <= high)
            assert high - low < 0.45
    assert np.mean(covered) >= 0.9


def test_votes_that_nothing_checks_prove_nothing():
    cases, _, _ = scripted(0, {"a": 0.5}, 200)
    (record,) = Reliability(cases, 5).annotators()
    assert record.n_answers == 200 and record.accuracy.low < 0.01


@pytest.mark.parametrize("p_second", [0, 0.3])
def test_a_person_who_copies_prelabels_gains_nothing_by_agreeing_with_the_model(p_second):
    cases, opinions, _ = scripted(0, {"a": 0.05, "b": 0.05, "c": 0.05}, 600, p_second, copier="c", p_shown=1)
    accuracy = {each.name: each.accuracy.value for each in Reliability(cases, 5, opinions).annotators()}
    of_model = np.mean([max(each.values()) for each in opinions.values()])
    assert accuracy["c"] == pytest.approx(of_model, abs=0.06)
    assert min(accuracy["a"], accuracy["b"]) > accuracy["c"] + 0.1


def test_a_reviewers_answer_is_certain_and_shows_a_confusion():
    votes = [Vote(OneClass("a"), "one"), Vote(OneClass("b"), "chief", origin=VoteOrigin.ASKED)]
    found = Reliability({7: consensus(votes, OneClass.merge, Team(frozenset({"chief"})))}, 5, {7: {"a": 0.99}})
    assert found.probabilities(7) == {OneClass("b"): 1}
    assert found.annotators()[0].confusions == [("b", "a", [7])]


def test_tags_are_judged_by_the_votes_alone():
    def case(item):
        right, wrong = TagSet(frozenset({CLASSES[item % 5]})), TagSet(frozenset(CLASSES))
        return consensus([Vote(right, "a"), Vote(right, "b"), Vote(wrong if item % 2 else right, "c")], TagSet.merge)

    records = Reliability({item: case(item) for item in range(40)}, 5).annotators()
    assert [each.accuracy.value for each in records] == pytest.approx([1, 1, 0.5], abs=0.01)


def test_there_may_be_no_votes():
    assert Reliability({}, 0).annotators() == [] and Reliability({}, 0).p_slip == reliability.USUAL_ERROR


def test_answers_that_a_kind_lets_agree_are_no_mistakes():
    class Rating(OneClass):
        def agrees(self, truth):
            return abs(int(self.name) - int(truth.name)) <= 1

    case = consensus([Vote(Rating("3"), "a"), Vote(Rating("4"), "b")], Rating.merge)
    assert all(each.accuracy.value > 0.99 for each in Reliability(dict.fromkeys(range(9), case), 5).annotators())
