from collections import Counter

import pytest

from rsel_backend.evaluation.team import Annotator, SimulatedTeam
from rsel_backend.labels.tags import TagSet


def test_each_annotator_errs_at_their_own_rate_and_in_their_own_way():
    team = SimulatedTeam(["a", "b", "c"], [Annotator(0.2), Annotator(0, ("b", "a"), 0.4)])

    def shares(row, name):
        return {text: n / 2000 for text, n in Counter(each.text for each in team.answers([row] * 2000, name)).items()}

    assert shares(0, "1") == pytest.approx({"a": 0.8, "b": 0.1, "c": 0.1}, abs=0.03)
    assert shares(0, "2") == pytest.approx({"a": 0.6, "b": 0.4}, abs=0.03)
    assert shares(2, "2") == {"c": 1}
    assert team.n_decisions == 6000


def test_a_slip_gets_one_tag_wrong():
    team = SimulatedTeam([TagSet.from_text("a;b"), TagSet.from_text("c")], [Annotator(1)])
    assert {each.text for each in team.answers([0] * 50, "1")} == {"a", "b", "a;b;c"}
