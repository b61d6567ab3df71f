import numpy as np
import pytest

from rsel_backend.core.boxes.calibration import Calibration, Candidates, Truth, joined, recall_by_class
from rsel_backend.core.boxes.novelty import novel_groups
from rsel_backend.core.boxes.picking import Target, pick_images
from rsel_backend.core.pool.geometry import normalise
from rsel_backend.core.select.selectors import Selector

ROW = np.array([[place / 10, 0, (place + 1) / 10, 1] for place in range(10)])


def images(rng, chance, n=150):
    """Ten candidates each, of two classes. `chance` gives the truth from a class and a score."""
    for _ in range(n):
        classes, scores = rng.integers(0, 2, 10), rng.uniform(0.1, 0.9, 10)
        real = rng.random(10) < chance(classes, scores)
        yield Candidates.of(ROW, classes, scores), Truth(ROW[real], classes[real])


def test_chances_fit_the_labels_and_a_class_that_is_found_badly_is_drawn_less():
    def chance(classes, scores):
        odds = scores / (1 - scores) * np.where(classes, 0.1, 6)
        return odds / (1 + odds)

    found, truths = zip(*images(np.random.default_rng(0), chance), strict=True)
    made = Calibration.fit(found, truths, 2, 0.5)
    assert np.mean([np.abs(made.probabilities(each) - chance(each.classes, each.ours)) for each in found]) < 0.03
    assert made.thresholds[0] < made.thresholds[1] < 0.5
    n_right, n_drawn, n_true = made.tallies
    assert n_right[0] > 0.8 * n_drawn[0] > 400 and n_drawn[1] < 0.1 * n_true[1]
    assert made.tallies[2].sum() == sum(len(each.classes) for each in truths)


def test_a_box_that_both_models_have_is_one():
    ours = Candidates.of(ROW[:2], np.array([0, 0]), [0.6, 0.5])
    theirs = Candidates.of(ROW[[0, 1, 2]] + 0.01, np.array([0, 1, 0]), theirs=[0.9, 0.8, 0.7])
    both = joined(ours, theirs, np.zeros((2, 2)), their_edges=True)
    assert (both.theirs.tolist(), both.ours.round(2).tolist()) == ([0.9, 0, 0.8, 0.7], [0.6, 0.5, 0.34, 0.34])
    assert np.allclose(both.rects[:2], [ROW[0] + 0.01, ROW[1]])


def test_each_class_leans_on_the_model_that_is_good_at_it():
    rng, classes, seen = np.random.default_rng(0), np.repeat([0, 1], 5), []
    for _ in range(30):
        # Each model finds the objects of one class, and guesses at the other.
        real, guessed = rng.random(10) < 0.5, rng.random(10) < 0.3
        own, other = (np.where(classes == good, real, guessed) for good in (0, 1))
        pair = Candidates.of(ROW, classes, 0.6).part(own), Candidates.of(ROW, classes, theirs=0.8).part(other)
        seen.append((*pair, Truth(ROW[real], classes[real])))
    ours, theirs, truths = zip(*seen, strict=True)
    recalls = np.stack([recall_by_class(each, truths, 2) for each in (ours, theirs)])
    found = [joined(*pair, recalls, their_edges=True) for pair in zip(ours, theirs, strict=True)]
    n_right, n_drawn, n_true = Calibration.fit(found, truths, 2, 0.5).tallies
    assert n_right.tolist() == n_drawn.tolist() == n_true.tolist()


def cluster(rng, axis, n):
    return normalise(np.eye(8, dtype=np.float32)[[axis] * n] + rng.normal(0, 0.03, (n, 8)).astype(np.float32))


@pytest.mark.parametrize("selector", [Selector("joint"), Selector("ipm")])
def test_an_image_is_worth_its_new_objects_for_its_work(selector):
    rng = np.random.default_rng(0)
    # Thirty images have known objects alone. Three have a new one too, and the last of those is the least work.
    points = np.vstack([cluster(rng, 0, 66), cluster(rng, 1, 3)])
    target = Target(points, np.append(np.repeat(np.arange(33), 2), [30, 31, 32]), np.ones(69, np.float32))
    work = np.append(np.ones(30), [3, 3, 1])
    picks = pick_images(target, work, cluster(rng, 0, 3), 33, rng, selector)
    assert (picks[0], sorted(picks)) == (32, list(range(33)))
    assert pick_images(target, np.ones(33), cluster(rng, 0, 3), 1, rng, selector)[0] >= 30


def test_regions_like_no_labelled_box_make_groups():
    rng = np.random.default_rng(0)
    points = np.vstack([cluster(rng, axis, n) for axis, n in enumerate((20, 10, 6, 2))])
    groups = novel_groups(points, np.repeat([1, 0.6, 0.9, 1], (20, 10, 6, 2)), cluster(rng, 0, 3))
    assert [sorted(each) for each in groups] == [list(range(30, 36)), list(range(20, 30))]


def test_a_class_found_in_two_images_is_not_called_sure():
    found = [Candidates.of(ROW, np.zeros(10, int), 0.9)] * 2
    made = Calibration.fit(found, [Truth(ROW, np.zeros(10, int))] * 2, 2, 0.5)
    assert list(map(str, made.measured(0))) == ["100% (16 to 100) of 20 in 2 images"] * 2
    assert made.measured(1) == Calibration(*made[:-1]).measured(0) == (None, None)
