"""Scripted teams, with a model that improves from round to round, and drawn images that are easier than picks."""

import numpy as np
import pytest

from rsel_backend.labels.copying import Comparison, Rates, copying


def named(seed, people, n_shown=240, n_hidden=150, turn=1, n_classes=6, model=(0.4, 0.8)):
    """Each person has a rate of slips and a rate of copying. They take turns of `turn` images."""
    rng, made = np.random.default_rng(seed), []
    for at, p_right in enumerate([*np.linspace(*model, n_shown), *[0.93] * n_hidden]):
        name, in_view = list(people)[at // turn % len(people)], at < n_shown
        (slips, copies), (model_draw, slip_draw, luck, copy_draw) = people[name], rng.random(4)
        is_right, slipped = model_draw < p_right, slip_draw < slips
        agrees = not slipped if is_right else slipped and luck < 1 / (n_classes - 1)
        made.append(Comparison(name, at // 80 if in_view else 0, in_view, agrees or (in_view and copy_draw < copies)))
    return {name for name, found in copying(made).items() if found.is_clear}


CAREFUL, HASTY = (0.03, 0), (0.3, 0)


@pytest.mark.parametrize(
    ("people", "options"),
    [
        ({"a": CAREFUL, "b": CAREFUL, "c": CAREFUL}, {}),
        ({"a": CAREFUL, "b": CAREFUL, "c": CAREFUL}, {"turn": 40}),
        ({"a": CAREFUL, "b": HASTY, "c": HASTY}, {"model": (0.85, 0.95)}),
        ({"a": CAREFUL, "b": HASTY}, {"n_classes": 2}),
        ({"a": CAREFUL, "b": (0.83, 0)}, {"n_hidden": 12}),
        (dict.fromkeys("abcdefgh", CAREFUL), {}),
    ],
    ids=["equal", "in shifts", "careful among the hasty", "two classes", "beside a guesser", "many"],
)
def test_people_who_look_for_themselves_are_hardly_ever_named(people, options):
    assert sum(bool(named(seed, people, **options)) for seed in range(200)) <= 4


@pytest.mark.parametrize("copier", [(0.03, 1), (0.3, 1), (0.03, 0.9)], ids=["careful", "hasty", "mostly"])
@pytest.mark.parametrize("turn", [1, 20])
def test_a_copier_is_named_and_nobody_else(copier, turn):
    found = [named(seed, {"a": CAREFUL, "b": CAREFUL, "c": copier}, turn=turn) for seed in range(100)]
    assert found.count({"c"}) >= 90


def test_with_no_colleague_or_no_hidden_prelabel_there_is_nothing_to_compare():
    assert named(0, {"a": (0, 1)}) == named(0, {"a": (0, 1), "b": CAREFUL}, n_hidden=0) == set()
    assert copying([]) == {}
    found = copying([Comparison("a", 0, True, True), Comparison("b", 1, True, False), Comparison("b", 0, False, True)])
    assert found["a"] == (Rates(1, 1, 0, 1), Rates(0, 0, 1, 1), False)
