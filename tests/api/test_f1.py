"""The promise for tags and boxes, which counts each label by its F1."""

import numpy as np
import pytest
from scipy.stats import binom

from rsel_backend import TagCampaign
from rsel_backend.labels.boxes import boxed
from rsel_backend.labels.objects import Objects
from rsel_backend.labels.tags import TagSet
from tests.api.test_plan import Stubborn, finish, use

TAGS = frozenset("abcdefghij")
LEFT, RIGHT = boxed("cell", 0, 0, 0.4, 0.4), boxed("cell", 0.5, 0.5, 0.9, 0.9)


@pytest.mark.parametrize(
    ("given", "truth", "error"),
    [
        (TagSet(), TagSet(), 0),
        (TagSet(frozenset("a")), TagSet(), 1),
        (TagSet(frozenset("ab")), TagSet(frozenset("bcd")), 0.6),
        (TagSet(frozenset("ab")), TagSet(frozenset("b"), unknown=frozenset("a")), 0),
        (Objects(), Objects(), 0),
        (Objects(), Objects.of([LEFT]), 1),
        (Objects.of([LEFT]), Objects.of([LEFT, RIGHT]), 1 / 3),
        (Objects.of([LEFT, boxed("cell", 0, 0, 0.41, 0.4)]), Objects.of([LEFT]), 1 / 3),
        (Objects.of([LEFT]).judged_by({"iou": 0.9}), Objects.of([boxed("cell", 0, 0, 0.3, 0.4)]), 1),
    ],
)
def test_the_error_is_one_minus_the_f1(given, truth, error):
    assert given.error(truth) == pytest.approx(error)


def run(truth, confidence, seed=0, **goal):
    """The model gives every image all ten tags. Returns the set's mean F1, and the share that people saw."""
    campaign = TagCampaign(np.ones((len(truth), 2)), sorted(TAGS), seed=seed)
    use(campaign, estimator := Stubborn(np.empty(0, object), np.full(len(truth), confidence)))
    estimator.labels = np.full(len(truth), TagSet(TAGS), object)
    finish(campaign, plan := campaign.finish(0.9, reviewers=[None], **goal), np.array(truth, object), 60)
    assert plan.proven
    scores = [
        2 * len(own & true) / (len(own) + len(true)) if own else 1 for own, true in zip(plan.labels, truth, strict=True)
    ]
    return np.mean(scores), len(campaign.labels) / len(truth)


def test_labels_that_are_all_a_little_wrong_need_only_a_sample():
    truth = [TAGS - {"a"}] * 600
    f1, seen = run(truth, 0.4)
    assert f1 > 0.9 and seen < 0.3
    assert run(truth, 0.4, whole_labels=True)[1] >= 0.9


@pytest.mark.slow
def test_the_promise_holds_at_the_worst_case():
    """The mean is just too low, through a few confident labels that are wholly wrong, or many that are partly so."""
    worlds = [frozenset()] * 31 + [TAGS] * 269, [frozenset()] * 18 + [TAGS - {"a"}] * 250 + [TAGS] * 32
    n_broken = sum(run(worlds[seed % 2], 0.99, seed)[0] < 0.9 for seed in range(200))
    print(f"{n_broken} of 200 runs ended under the target")
    assert binom.sf(n_broken - 1, 200, 0.05) > 0.001
