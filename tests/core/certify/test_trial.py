"""The sequential proof: against its definition, and by simulation where it is hardest."""

import itertools
from math import log

import numpy as np
import pytest
from scipy.stats import binom

from rsel_backend.core.certify.driver import PlanDriver
from rsel_backend.core.certify.effort import OpenLabels, Recalibration, Standing, cheapest
from rsel_backend.core.certify.plan import Cohort, Goal
from rsel_backend.core.certify.proof import Promise, Sample, Verdict
from rsel_backend.core.certify.steps import Action, Attempt, Items, Unsettled
from rsel_backend.core.certify.terms import decided_outcome, prove_on_terms
from rsel_backend.core.certify.trial import Trial


def within_chance(n_broken, n_runs, risk=0.05):
    return binom.sf(n_broken - 1, n_runs, risk) > 0.001


def grown(n, n_joins, rng):
    """A trial of `n` labels, which came in groups of two with a draw in between."""
    trial = Trial.of(n - 2 * n_joins)
    for _ in range(n_joins):
        size = len(trial.times)
        before = trial.draw(1.2 + rng.exponential(2, size), 1, rng)[0]
        trial = Trial.of(size + 2).merged(np.arange(size), before.restarted())
        assert trial.scores(0) == pytest.approx([*before.scores(before.now), 0, 0])
    return trial


@pytest.mark.parametrize("seed", range(30))
def test_a_draw_never_raises_the_mean_of_the_exponential(seed):
    rng = np.random.default_rng(seed)
    rates, errors = 1.05 + rng.exponential(2, 7), (rng.random(7) < 0.5) * (rng.random(7) ** 3 if seed % 2 else 1.0)
    before = grown(7, seed % 3, rng).draw(rates, 2, rng)[0].without(rng.integers(7, size=1))
    waiting = np.flatnonzero(before._stretch()[1])

    def wealth(trial):
        return np.exp(trial.scores(trial.now, errors).sum())

    after = [wealth(before._after(np.array([place]), rates)) for place in waiting]
    assert np.average(after, weights=rates[waiting]) <= wealth(before) * (1 + 1e-12)


def test_draws_follow_the_rates():
    rng, rates = np.random.default_rng(0), np.array([2.0, 2, 4, 8])
    firsts = [Trial.of(4).draw(rates, 2, rng)[1][0] for _ in range(4_000)]
    assert np.bincount(firsts) / 4_000 == pytest.approx(rates / 16, abs=0.025)


@pytest.mark.parametrize("seed", range(40))
def test_the_evidence_is_that_of_the_worst_way_to_place_the_errors(seed):
    rng = np.random.default_rng(seed)
    trial = grown(9, seed % 3, rng).draw(1.2 + rng.exponential(2, 9), 3, rng)[0].without(rng.integers(9, size=2))
    trial = trial.draw(1.2 + rng.exponential(2, 9), 2, rng)[0]
    verdicts, allowed = rng.choice(list(Verdict), 9), int(rng.integers(3))
    kept = np.isin(verdicts, [Verdict.UNSAMPLED, Verdict.PENDING])
    known = np.isin(verdicts, [Verdict.RIGHT, Verdict.WRONG])
    worlds = [
        wrong
        for wrong in map(np.array, itertools.product([False, True], repeat=9))
        if (wrong[known] == (verdicts[known] == Verdict.WRONG)).all() and wrong[kept].sum() > allowed
    ]
    moments = [0, *trial.times[~trial.waiting]]
    naive = max(min((trial.scores(at)[wrong].sum() for wrong in worlds), default=np.inf) for at in moments)
    assert trial.evidence(verdicts, allowed) == pytest.approx(naive)


@pytest.mark.parametrize("seed", range(20))
def test_no_way_to_spread_fractions_of_errors_gives_less_than_the_evidence(seed):
    rng = np.random.default_rng(seed)
    trial = grown(7, seed % 3, rng).draw(1.2 + rng.exponential(2, 7), 4, rng)[0]
    verdicts, allowed, found = rng.choice(list(Verdict), 7), int(rng.integers(3)), rng.random(7)
    kept = np.isin(verdicts, [Verdict.UNSAMPLED, Verdict.PENDING])
    known = {Verdict.RIGHT: np.zeros(7), Verdict.WRONG: found}
    options = [known[each][[at]] if each in known else [0, 0.25, 0.5, 1] for at, each in enumerate(verdicts)]
    worlds = np.array(list(itertools.product(*options)))
    worlds = worlds[worlds[:, kept].sum(axis=1) >= allowed]
    naive = max(trial.scores(at, worlds).sum(axis=1).min(initial=np.inf) for at in [0, *trial.times[~trial.waiting]])
    assert trial.evidence(verdicts, allowed, found) == pytest.approx(naive if kept.sum() > allowed else np.inf)


def test_the_bound_is_nearly_tight_where_errors_hide_among_the_lowest_rates():
    """Errors that are found are mended, so a set breaks the promise only if the proof ends before it finds any."""
    rng, rates, n_broken = np.random.default_rng(0), np.append(np.full(150, 1.2), np.full(50, 6)), 0
    wrong = np.arange(200) < 11
    for _ in range(1_000):
        trial, places = Trial.of(200).draw(rates, 120, rng)
        verdicts = np.full(200, Verdict.PENDING)
        verdicts[places[: np.argmax(wrong[places])]] = Verdict.RIGHT
        n_broken += trial.evidence(verdicts, 10) >= -log(0.05)
    assert within_chance(n_broken, 1_000)
    assert n_broken > 15


def test_earlier_labels_are_drawn_only_once_the_new_ones_have_caught_up():
    rng = np.random.default_rng(0)
    first = Trial.of(300).draw(np.full(300, 1.5), 30, rng)[0]
    trial, places = Trial.of(400).merged(np.arange(300), first.restarted()).draw(np.full(400, 1.5), 40, rng)
    assert (places[:10] >= 300).all() and (places[10:] < 300).sum() > 15
    assert first.now in trial.times[places[9:12]]


@pytest.mark.slow
def test_all_the_releases_of_a_growing_set_share_one_risk():
    """The first labels are right, and each of three arrivals takes the set just under its target again."""
    rng, n_broken = np.random.default_rng(0), 0
    for _ in range(400):
        trial, wrong = Trial.of(0), np.empty(0, bool)
        for n_new in (100, 40, 40, 40):
            n = len(wrong) + n_new
            n_wrong = n // 20 + 1 - (wrong & trial.waiting).sum() if len(wrong) else 0
            trial = Trial.of(n).merged(np.arange(len(wrong)), trial.restarted() if len(wrong) else trial)
            wrong = np.append(wrong, np.arange(n_new) < n_wrong)
            found = np.where(wrong, Verdict.WRONG, Verdict.RIGHT)
            while trial.evidence(np.where(trial.waiting, Verdict.PENDING, found), n // 20) < -log(0.05):
                trial = trial.draw(np.full(n, 1.2), 3, rng)[0]
            if (wrong & trial.waiting).sum() > n // 20:
                n_broken += 1
                break
    assert within_chance(n_broken, 400) and n_broken > 2


def run(p_wrong, wrong, rng, skipping=0.0):
    """One attempt, looked at after every few looks. Returns how many wrong labels it keeps, and its decisions."""
    n, labels, verdicts, unsettled, skipped, n_looks = len(p_wrong), {}, {}, {}, set(), 0
    attempt = Attempt(0, False, Cohort(), range(n), ["a"] * n, Trial.of(n), p_wrong)
    while True:
        items = Items(labels, set(range(n)) - labels.keys(), verdicts=verdicts, unsettled=unsettled, skipped=skipped)
        driver = PlanDriver(Goal.of(0.95, 0.95), items, attempt)
        if (step := driver.ask(40, rng)).action is Action.STOP:
            return (wrong & driver.kept).sum() * driver.proven, n_looks
        attempt, asked = step.attempt or attempt, [*step.chosen, *step.drawn]
        n_looks += len(asked)
        for item, luck in zip(asked, rng.random(len(asked)), strict=True):
            if wrong[item] and item not in labels and luck < skipping:
                skipped.add(item)
            elif unsettled.pop(item, None):
                verdicts[item] = Verdict.WRONG if wrong[item] else Verdict.RIGHT
            else:
                labels[item], unsettled[item] = "b" if wrong[item] else "a", Unsettled(0.0, 1)
                verdicts[item] = Verdict.LOST if wrong[item] else Verdict.PENDING


@pytest.mark.parametrize(
    ("n_wrong", "skipping"),
    [
        (11, 0),
        pytest.param(11, 1, marks=pytest.mark.slow),
        pytest.param(13, 0, marks=pytest.mark.slow),
        pytest.param(14, 0.5, marks=pytest.mark.slow),
    ],
)
def test_a_set_just_under_the_target_with_confident_errors_is_seldom_passed(n_wrong, skipping):
    rng, p_wrong = np.random.default_rng(n_wrong), np.geomspace(0.001, 0.1, 200)
    kept = [run(p_wrong, np.arange(200) < n_wrong, rng, skipping)[0] for _ in range(200)]
    assert within_chance(sum(each > 10 for each in kept), 200)


@pytest.mark.slow
def test_true_error_probabilities_make_a_proof_cheaper_and_about_as_dear_as_was_expected():
    rng = np.random.default_rng(0)
    p_wrong = np.sort(rng.beta(0.15, 4.5, 2_000))
    # The plan takes the model to overstate its errors, so it is told higher probabilities than the true ones.
    told = np.interp(p_wrong, Recalibration(np.empty(0), np.empty(0, bool))(grid := np.linspace(0, 1, 2_000)), grid)
    errors = [rng.random(2_000) < p_wrong for _ in range(12)]
    informed, blind = (np.mean([run(each, wrong, rng)[1] for wrong in errors]) for each in (told, 0 * told + 0.05))
    assert informed < 0.85 * blind
    expected = cheapest(OpenLabels.of(p_wrong), Standing(-log(0.05 * 0.85), 101), p_slip=0)
    assert expected.effort.decisions == pytest.approx(informed, rel=0.3)


def test_doubtful_labels_that_are_often_right_do_not_make_the_sure_ones_seem_worse():
    """One slope for both would flatten, and so lift the many small probabilities."""
    p_wrong, wrong = np.repeat([0.12, 0.7], 300), np.append(np.arange(300) < 36, np.arange(300) < 105)
    sure, middling, doubtful = Recalibration(p_wrong, wrong)(np.array([0.005, 0.12, 0.7]))
    assert sure < 0.007
    assert (middling, doubtful) == pytest.approx((0.12, 0.35), abs=0.02)


def sample(wrong, n_drawn, n_answered, rng, classes=None):
    drawn, verdicts = rng.permutation(len(wrong))[:n_drawn], np.full(len(wrong), Verdict.UNSAMPLED)
    verdicts[drawn], answered = Verdict.PENDING, drawn[:n_answered]
    verdicts[answered] = np.where(wrong[answered], Verdict.WRONG, Verdict.RIGHT)
    free = ~np.isin(np.arange(len(wrong)), answered)
    return Sample(verdicts, free, [[each] for each in classes or "a" * len(wrong)], drawn)


def test_an_audit_stops_early_only_when_that_is_settled():
    rng, promise = np.random.default_rng(0), Promise(0.95, 0.95)
    cases = [(0, 40), (0, 130), (1, 5), (1, 40)]
    found = [
        decided_outcome(sample(np.full(2_000, bool(bad)), 300, n, rng), promise, each_class=False) for bad, n in cases
    ]
    assert found == [None, True, None, False]


def test_an_audit_that_may_stop_keeps_its_promise():
    rng, wrong, n_broken = np.random.default_rng(0), np.arange(1_000) % 18 == 0, 0
    for _ in range(300):
        found = sample(wrong, 200, 200, rng)
        proof = prove_on_terms(found, Promise(0.95, 0.95), "", each_class=False, stops=True, stopped=False)
        n_broken += wrong[proof.positions].sum() > 0.05 * len(proof.positions)
    assert within_chance(n_broken, 300)


@pytest.mark.parametrize("stops", [False, True])
def test_a_promise_in_each_class_leaves_out_a_small_bad_one(stops):
    classes = "aaaaaaaaaaaaaaaaaaab" * 150
    wrong = (np.array(list(classes)) == "b") & (np.arange(3_000) % 3 == 0)
    found = sample(wrong, 600, 600, np.random.default_rng(0), classes)
    together, apart = (
        prove_on_terms(found, Promise(0.95, 0.95), "", each_class=each, stops=stops, stopped=False).classes
        for each in (False, True)
    )
    assert (together[1].n_accepted > 100, apart[0].n_accepted > 2_000, apart[1].n_accepted) == (True, True, 0)
