import numpy as np
import pytest

from rsel_backend.encoders.tuned_graph import PATCH_SCORES
from rsel_backend.model.classifier import REGION_SCORES, Classifier
from rsel_backend.model.image_text_branch import needs_branch


def needs(truth, full, small):
    """Each classifier gives the tags that are true in its table."""
    classifiers = (Classifier([], {name: 1}, np.zeros(1), 0.5, None, 0, 0) for name in (REGION_SCORES, PATCH_SCORES))
    return needs_branch(*classifiers, {REGION_SCORES: full - 0.5, PATCH_SCORES: small - 0.5}, truth.astype(np.float32))


def missing(truth, n_images):
    return truth & (np.arange(len(truth)) >= n_images)[:, None]


@pytest.mark.parametrize(
    ("n_images", "n_missed", "is_needed"),
    [(300, 0, False), (300, 3, False), (300, 30, True), (30, 0, False), (30, 1, True), (9, 0, True)],
)
def test_the_branch_goes_only_if_enough_images_show_that_little_is_lost(n_images, n_missed, is_needed):
    """One miss in 30 loses under two points of F1, but its standard error is as large."""
    truth = np.eye(20, dtype=bool)[np.arange(n_images) % 20]
    assert needs(truth, truth, missing(truth, n_missed)) == is_needed


def test_a_branch_that_harms_goes_and_unknown_tags_do_not_count():
    truth = np.eye(3, dtype=bool)[np.arange(60) % 3]
    assert not needs(truth, missing(truth, 20), truth)
    assert needs(truth, truth, truth | [True, False, False])
    assert not needs(np.where([True, False, False], -1, truth), truth, truth | [True, False, False])
    assert needs(np.zeros_like(truth), truth, truth)
