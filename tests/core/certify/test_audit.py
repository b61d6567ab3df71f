from itertools import combinations

import numpy as np
import pytest
from scipy.stats import binom

from rsel_backend import Campaign
from rsel_backend.core.certify.audit import AuditSample
from rsel_backend.core.certify.bound import failure_probability, least_sample, most_wrong
from rsel_backend.core.certify.proof import Promise
from tests.support.data import blobs

N_ROWS, N_AUDITS = 3_000, 200
PROMISE = Promise(0.95, 0.95)
# More false certificates than this, at a true rate of 5%, would come once in a thousand runs.
MOST_FALSE = binom.isf(0.001, N_AUDITS, 0.05)


def spread(share, n_rows=N_ROWS):
    """Wrong rows at even steps, so that every run from the top is just about that wrong."""
    return np.diff(np.ceil(np.arange(n_rows + 1) * share)) > 0


POOLS = {
    "just under the target throughout": spread(0.052),
    "a little further under": spread(0.06),
    "confident errors first": np.arange(N_ROWS) < 150,
    "clean, then just bad enough": np.concatenate([np.zeros(1_000, bool), np.ones(52, bool), spread(0.052, 1_948)]),
    "shuffled confidence": np.random.default_rng(0).random(N_ROWS) < 0.055,
    "well ordered": np.random.default_rng(1).random(N_ROWS) < np.linspace(0, 0.7, N_ROWS) ** 2,
}


def draw(wrong, seed, n=300):
    rows = np.arange(len(wrong))
    audit = AuditSample.draw(rows, np.full(len(rows), "said", object), -rows, n, np.random.default_rng(seed))
    return audit, {row: "other" if wrong[row] else "said" for row in audit.sample.tolist()}


def is_false(certificate, wrong):
    return wrong[certificate.rows].sum() > (1 - certificate.precision) * len(certificate.rows)


@pytest.mark.parametrize("seed", range(5))
def test_the_chance_of_failure_is_that_of_listing_every_sample(seed):
    rng = np.random.default_rng(seed)
    found, lengths = np.sort(rng.choice(4, 3, replace=False)), np.sort(rng.integers(5, 15, 3))
    fails = [(np.searchsorted(sample, lengths) <= found).any() for sample in combinations(range(14), 5)]
    assert failure_probability(14, 5, found, lengths) == pytest.approx(np.mean(fails), abs=1e-9)


@pytest.mark.parametrize("n_sampled", [100, 300, 2_000])
def test_the_bounds_spend_nearly_all_of_the_risk(n_sampled):
    bounds = np.array(most_wrong(20_000, n_sampled, 0.95, 0.05))
    assert 0.015 < failure_probability(20_000, n_sampled, np.arange(len(bounds)), bounds + 1) <= 0.05 + 1e-9


@pytest.mark.parametrize("n_rows", [40, 90, 196, 100_000])
@pytest.mark.parametrize("precision", [0.8, 0.95])
def test_the_advised_size_of_an_audit_is_about_the_least_that_can_pass(n_rows, precision):
    least = least_sample(n_rows, precision, 0.05, 10_000)
    passing = next((size for size in range(1, min(n_rows, 400)) if most_wrong(n_rows, size, precision, 0.05)), None)
    assert least is passing is None or (
        passing <= least <= 1.1 * passing and most_wrong(n_rows, least, precision, 0.05)
    )


@pytest.mark.parametrize("name", POOLS)
def test_the_promise_holds(name):
    wrong = POOLS[name]
    audits = (draw(wrong, seed) for seed in range(N_AUDITS))
    assert sum(is_false(audit.certify(answers, PROMISE), wrong) for audit, answers in audits) <= MOST_FALSE


def test_it_holds_for_one_who_skips_the_wrong_rows_asks_at_every_step_and_takes_right_rows_away():
    wrong, n_false = spread(0.045), 0
    taken = np.flatnonzero(~wrong)[::7].tolist()
    for seed in range(N_AUDITS):
        audit, answers = draw(wrong, seed)
        order = sorted(answers, key=answers.get, reverse=True)
        steps = (audit.certify({row: answers[row] for row in order[:n]}, PROMISE, taken) for n in (200, 285, 295, 300))
        n_false += any(is_false(certificate, wrong) for certificate in steps)
    assert n_false <= MOST_FALSE


def test_a_good_pool_is_mostly_accepted_despite_an_error_at_the_very_top():
    wrong = np.arange(N_ROWS) >= 2_700
    audit, answers = draw(wrong, 0)
    answers[min(answers)] = "other"
    assert len(audit.certify(answers, PROMISE).rows) > 2_300


@pytest.mark.parametrize(
    ("share", "n", "n_answered", "advice"),
    [
        (0, 300, 100, "200 audit rows have no settled answer"),
        (0, 40, 40, "about 59 with no error"),
        (0.3, 300, 300, "Label more rounds"),
        (0, N_ROWS, N_ROWS, "none is left"),
    ],
)
def test_an_empty_certificate_says_what_would_help(share, n, n_answered, advice):
    audit, answers = draw(spread(share), 0, n)
    certificate = audit.certify(dict(list(answers.items())[:n_answered]), PROMISE)
    assert (len(certificate.rows), len(certificate.labels)) == (0, 0)
    assert advice in certificate.advice


@pytest.fixture
def started():
    features, truth = blobs(4, 200)
    campaign = Campaign(features)
    campaign.label(range(20), truth[:20])
    return campaign, truth


def settle(campaign, answers):
    while len(rows := campaign.next_looks(100)):
        campaign.label(rows, answers[rows])


def test_one_look_proves_nothing_unless_it_is_a_reviewers(started):
    campaign, truth = started
    campaign.label(rows := campaign.audit(150), truth[rows], annotator="first")
    assert (len(campaign.certify().rows), campaign.certify().n_unanswered) == (0, 150)
    campaign.label(rows := campaign.audit(150, reviewers=["first"]), truth[rows], annotator="first")
    certificate = campaign.certify()
    assert (len(certificate.rows), certificate.agreement.n_by_reviewer) == (480, 150)


def test_slips_in_the_sample_are_overruled_by_other_people_and_do_not_count_against_the_prelabels(started):
    campaign, truth = started
    answers, rows = truth.copy(), campaign.audit(150)
    answers[rows[::5]] = "slip"
    campaign.label(rows, answers[rows], annotator="hasty")
    for name, n_expected in (("second", 150), ("third", 30)):
        rows = campaign.next_looks(200, annotator=name)
        assert len(rows) == n_expected
        campaign.label(rows, truth[rows], annotator=name)
    certificate = campaign.certify()
    assert (certificate.n_wrong, len(certificate.rows), certificate.agreement.looks_differ) == (0, 630, 0.2)


def test_later_rounds_and_saving_change_nothing_that_was_frozen(started, tmp_path):
    campaign, truth = started
    rows = campaign.audit(150)
    settle(campaign, truth)
    first = campaign.certify()
    assert sorted([*first.rows, *rows]) == list(range(20, 800))

    campaign.label(range(20), ["renamed"] * 20)
    campaign.label(first.rows[:1], ["renamed"])
    campaign.skip(first.rows[1:2])
    campaign.drop(first.rows[2:3])
    campaign.add(np.ones((5, 16)))
    campaign.propose(5)
    campaign.save(tmp_path / "saved")

    second = Campaign.load(tmp_path / "saved").certify()
    np.testing.assert_array_equal(second.rows, first.rows[3:])
    np.testing.assert_array_equal(second.labels, truth[second.rows])


def test_classes_can_be_left_out_and_each_has_its_evidence(started):
    campaign, truth = started
    rows = campaign.audit(200, exclude=["class 0"])
    answers = truth.copy()
    answers[rows[truth[rows] == "class 1"][:2]] = "class 2"
    settle(campaign, answers)
    certificate = campaign.certify(precision=0.9)
    assert "class 0" not in {*truth[rows], *certificate.labels}
    assert [(each.label, each.n_wrong) for each in certificate.classes] == [
        ("class 1", 2),
        ("class 2", 0),
        ("class 3", 0),
    ]
    assert sum(each.n_accepted for each in certificate.classes) == len(certificate.rows) > 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda campaign: campaign.certify(), "no audit"),
        (lambda campaign: campaign.audit(0), "n must be"),
        (lambda campaign: campaign.audit(5, exclude=["klass 0"]), "no class 'klass 0'"),
        (lambda campaign: (campaign.audit(5), campaign.certify(95)), "precision must be a share"),
        (lambda _: Campaign(np.eye(3)).audit(1), "no pre-labels"),
    ],
)
def test_misuse_is_named(started, call, message):
    with pytest.raises(ValueError, match=message):
        call(started[0])


def test_none_of_these_is_a_wrong_prelabel_and_a_dropped_row_gets_advice_that_can_be_followed(started):
    campaign, truth = started
    rows = campaign.audit(100)
    while len(asked := campaign.next_looks(100)):
        campaign.label_none(np.intersect1d(asked, rows[:10]))
        campaign.label(others := np.setdiff1d(asked, rows[:10]), truth[others])
    certificate = campaign.certify()
    assert (certificate.n_wrong, certificate.n_unanswered, len(certificate.rows)) == (10, 0, 0)
    campaign.drop(rows[:10])
    certificate = campaign.certify()
    assert (certificate.n_wrong, certificate.n_unanswered, "Start a new audit" in certificate.advice) == (0, 10, True)


def test_a_certificate_lists_every_audit_and_precision_and_their_risks_add_up(started, tmp_path):
    campaign, truth = started
    campaign.audit(5)
    campaign.audit(20)
    settle(campaign, truth)
    assert [campaign.certify(0.99).overall_risk for _ in range(2)] == [0.1, 0.1]
    campaign.save(tmp_path / "saved")
    certificate = Campaign.load(tmp_path / "saved").certify(0.8, 0.9)
    assert certificate.audits == [[], [(0.99, 0.95, 0), (0.8, 0.9, 760)]]
    assert certificate.overall_risk == 0.25
