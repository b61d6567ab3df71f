"""Scripted teams, whose first answers are checked at random and whenever the model doubts them."""

import numpy as np
import pytest

from rsel_backend.labels.answer import OneClass
from rsel_backend.labels.consensus import consensus
from rsel_backend.labels.habits import habits
from rsel_backend.labels.reliability import Reliability
from rsel_backend.labels.tags import TagSet
from rsel_backend.labels.votes import Vote, VoteOrigin

CLASSES = "uvwxyz"


def person(slips=0.03, confuses=0.0, seconds=4.0):
    def answer(rng, true):
        if true < 2 and rng.random() < confuses:
            return 1 - true, seconds
        return (true + rng.integers(1, 6)) % 6 if rng.random() < slips else true, seconds

    return answer


def findings(seed, people, n=400, answer_type=OneClass, firsts=None):
    """Only the `firsts` take first looks. An image is looked at until two people agree, or all have seen it."""
    rng, cases, opinions = np.random.default_rng(seed), {}, {}
    answers = [answer_type.from_classes([name]) for name in CLASSES]
    for item, true in enumerate(rng.integers(6, size=n)):
        guess = true if rng.random() < 0.85 else (true + rng.integers(1, 6)) % 6
        opinions[item], votes = {answers[guess].text: 0.85}, []
        for name in sorted(rng.permutation(list(people)).tolist(), key=lambda each: each not in (firsts or people)):
            given, seconds = people[name](rng, true)
            votes.append(Vote(answers[given], name, origin=VoteOrigin.ASKED, seconds=seconds * rng.lognormal(0, 0.4)))
            cases[item] = consensus(votes, answer_type.merge)
            if cases[item].is_settled or (len(votes) == 1 and rng.random() > (0.25 if given == guess else 0.9)):
                break
    found = habits(Reliability(cases, 6, opinions).annotators(), cases, 6)
    return {
        (name, what)
        for name, own in found.items()
        for what in ["hasty" if own.is_hasty else own.better and "careless", *(each.classes for each in own.confused)]
        if what
    }


@pytest.mark.parametrize(
    ("people", "options"),
    [
        ({"a": person(), "b": person(), "c": person(seconds=1)}, {}),
        (dict.fromkeys("abcdef", person(0.1)), {}),
        (dict.fromkeys("abc", person(confuses=0.25)), {}),
        (dict.fromkeys("abc", person(0.05)), {"firsts": "a"}),
        (dict.fromkeys("abc", person()), {"answer_type": TagSet}),
    ],
    ids=["one is quick", "many", "a pair that is hard for all", "one takes all first looks", "tags"],
)
def test_equals_are_hardly_ever_accused(people, options):
    assert sum(bool(findings(seed, people, **options)) for seed in range(25)) <= 1


@pytest.mark.parametrize("answer_type", [OneClass, TagSet])
def test_the_hasty_one_and_the_confused_pair_are_named(answer_type):
    people = {"a": person(), "b": person(confuses=0.5), "c": person(0.25, seconds=1.5)}
    found = [findings(seed, people, answer_type=answer_type) for seed in range(20)]
    assert found.count({("b", ("u", "v")), ("c", "hasty")}) >= 16
    assert not any(name == "a" for own in found for name, _ in own)


def test_somebody_slow_who_guesses_is_careless_and_confuses_no_pair():
    assert findings(0, {"a": person(), "b": person(), "c": person(5 / 6)}) == {("c", "careless")}


def test_mistakes_in_tags_are_listed_class_by_class():
    true, given = TagSet.from_text("u;v"), TagSet.from_text("w")
    votes = [Vote(answer, name, origin=VoteOrigin.ASKED) for name, answer in {"a": given, "b": true, "c": true}.items()]
    record = Reliability({7: consensus(votes, TagSet.merge)}, 6).annotators()[0]
    assert record.confusions == [("u", "", [7]), ("v", "", [7]), ("", "w", [7])]
