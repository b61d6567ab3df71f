"""A promise of each aspect, such as a tag."""

import numpy as np
import pytest

from rsel_backend.core.certify.proof import Promise, Sample, Verdict
from rsel_backend.core.certify.terms import prove_on_terms

N, ASPECTS = 600, list("abcdefgh")


def proof_of(wrong, drawn, precision, stops=False):
    """`wrong` is (labels, aspects)."""
    verdicts = np.full(N, Verdict.UNSAMPLED)
    verdicts[drawn] = np.where(wrong[drawn].any(axis=1), Verdict.WRONG, Verdict.RIGHT)
    faults = {place: [ASPECTS[at] for at in np.flatnonzero(wrong[place])] for place in drawn.tolist()}
    sample = Sample(verdicts, np.ones(N, bool), [()] * N, drawn, faults, ASPECTS)
    return prove_on_terms(sample, Promise(precision, 0.8), "", each_class=True, stops=stops, stopped=False)


@pytest.mark.parametrize("stops", [False, True])
def test_it_holds_when_one_aspect_is_just_too_often_wrong(stops):
    rng, wrong, n_misled = np.random.default_rng(0), np.zeros((N, len(ASPECTS)), bool), 0
    wrong[::9, 3] = True
    for _ in range(300):
        accepted = proof_of(wrong, rng.permutation(N)[:120], 0.9, stops).positions
        n_misled += wrong[accepted].sum(axis=0).max() > 0.1 * len(accepted)
    assert n_misled <= 300 * 0.2 / len(ASPECTS) + 8


def test_errors_that_are_spread_pass_and_the_worst_aspects_are_named():
    wrong, drawn = np.arange(N)[:, None] % 40 == np.arange(len(ASPECTS)), np.arange(0, N, 3)
    assert len(proof_of(wrong, drawn, 0.88).positions) == N - len(drawn)
    wrong[::2, 6] = True
    assert "too many were wrong: 100 about g, 5 about a, " in proof_of(wrong, drawn, 0.88).advice
