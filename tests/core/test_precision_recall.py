"""Estimates for a finished set, beside the truth of simulated ones."""

from dataclasses import astuple

import numpy as np
import pytest

from rsel_backend.core.certify.trial import Trial
from rsel_backend.core.precision_recall import DIGITS, Draw, Errors, Estimate, estimate_classes

N_RUNS = 100


def estimated(trial, is_settled, given, wrong, missed, parts=None):
    """The estimate for one class, given each frozen label's counts."""
    draw = Draw.of(trial, parts or [range(len(given))], is_settled)
    settled, unchecked = np.flatnonzero(is_settled).tolist(), np.flatnonzero(~is_settled).tolist()
    errors = {place: Errors({"a": wrong[place]}, {"a": missed[place]}) for place in settled}
    true = [{"a": count} for count in (given - wrong + missed)[settled].tolist()]
    return estimate_classes(["a"], draw, errors, true, [(place, {"a": given[place]}) for place in unchecked])[0]


def world(rng, name, n=600):
    """Each frozen label's count, false positives and misses, and the doubt that steers its rate."""
    doubt = rng.beta(1, 4, n)
    true = rng.binomial(1, 0.04 if name == "rare" else 0.4, n) if name in ("tags", "rare") else rng.poisson(8, n)
    if name == "clustered":  # Confident labels are wholly wrong.
        p_error = (rng.random(n) < 0.1 * (1 - doubt)).astype(float)
    else:  # The last third, which is another slice or a later arrival, is worse.
        p_error = 0.4 * doubt * np.where(np.arange(n) < 2 * n // 3, 1, 2.5)
    missed, wrong = rng.binomial(true, p_error), rng.poisson(0.5 * true.mean() * p_error)
    if name in ("tags", "rare"):
        wrong = np.minimum(wrong, 1 - true)
    return true - missed + wrong, wrong, missed, doubt


def drawn_on(rng, trial, doubt, is_wrong, n_batches):
    """As a plan does: rates change, doubtful labels leave by choice, and it stops early if a batch goes well."""
    for batch in range(2 * n_batches):
        trial, drawn = trial.draw(1.35 + 8 * doubt ** rng.uniform(1, 2), 10, rng)
        waiting = np.flatnonzero(trial.waiting)
        trial = trial.without(waiting[np.argsort(-doubt[waiting])[:4]])
        if batch + 1 >= n_batches and is_wrong[drawn].mean() <= is_wrong.mean():
            break
    return trial, drawn[-4:]


def finished(seed, name, design):
    """Return a simulated set's estimate, and its true precision and recall."""
    rng = np.random.default_rng(seed)
    given, wrong, missed, doubt = world(rng, name)
    trial, is_wrong, everything = Trial.of(len(given)), wrong + missed > 0, np.arange(len(given))
    first, last = np.split(everything, [2 * len(given) // 3])
    stages = {"plain": [(everything, 8)], "slices": [(first, 4), (last, 7)], "arrivals": [(first, 7), (everything, 2)]}
    for places, n_batches in stages[design]:
        own, unanswered = drawn_on(rng, trial.part(places).restarted(), doubt[places], is_wrong[places], n_batches)
        trial = trial.merged(places, own.restarted() if design == "arrivals" and places is first else own)
    is_settled = ~trial.waiting
    is_settled[places[unanswered]] = False
    found = estimated(trial, is_settled, given, wrong, missed, [first, last] if design == "slices" else None)
    n_right = (given - wrong).sum() + missed[is_settled].sum()
    return found, [n_right / (n_right + each[~is_settled].sum()) for each in (wrong, missed)]


SLOW_CASES = [("rare", "plain"), ("boxes", "plain"), ("boxes", "slices"), ("boxes", "arrivals"), ("tags", "arrivals")]


@pytest.mark.parametrize(
    ("name", "design"),
    [("tags", "plain"), ("clustered", "plain"), *(pytest.param(*each, marks=pytest.mark.slow) for each in SLOW_CASES)],
)
def test_the_interval_holds_the_truth_95_times_in_100(name, design):
    runs = [finished(seed, name, design) for seed in range(N_RUNS)]
    for place, measure in enumerate(("precision", "recall")):
        value, low, high = np.array([astuple(getattr(found, measure)) for found, _ in runs]).T
        truth = np.round([own[place] for _, own in runs], DIGITS)
        coverage, bias, width = np.mean((low <= truth) & (truth <= high)), np.mean(value - truth), np.mean(high - low)
        print(f"{name}, {design}, {measure}: coverage {coverage}, bias {bias:+.3f}, width {width:.3f}")
        assert coverage >= 0.95
        assert name == "rare" or (abs(bias) < 0.02 and width < 0.3)


def test_hard_labels_that_are_drawn_more_often_do_not_lower_the_estimate():
    """Half of the sample is wrong, but none of the labels that are left."""
    is_hard, ones = np.arange(1_000) < 60, np.ones(1_000, int)
    trial, drawn = Trial.of(1_000).draw(np.where(is_hard, 30, 1.35), 100, np.random.default_rng(0))
    trial = trial.without(np.flatnonzero(is_hard))
    found = estimated(trial, ~trial.waiting, ones, is_hard * 1, 0 * ones)
    assert is_hard[drawn].mean() > 0.4 and found.precision.value > 0.99 and found.precision.high == 1


def test_settled_labels_are_right_and_with_no_draw_there_are_only_bounds():
    draw = Draw.of(Trial.of(2), [range(2)], np.zeros(2, bool))
    settled = [{"a": 1}] * 18 + [{"b": 1}] * 2
    a, b, c = estimate_classes("abc", draw, {}, settled, [(0, {"a": 1}), (None, {"a": 1})])
    assert (a.n_given, a.precision, a.recall) == (20, Estimate(None, 0.9, 1), Estimate(None, 0.9, 1))
    assert (str(b.precision), str(b.recall), c.precision, c.recall) == ("100% (100 to 100)", "50 to 100%", None, None)
    assert estimate_classes("a", draw, {}, settled, [])[0].recall == Estimate(1, 1, 1)
