import numpy as np
import pytest

from rsel_backend.labels.answer import OneClass, Tally
from rsel_backend.model.measuring import ImageScore, accuracy
from rsel_backend.model.training_set import TrainingLabel, TrainingSet, hold_out


def measured_and_true(rng, n_classes, steepness, n_labels):
    """A model that is right more often on a class the more labels it has, and never on a class with none."""
    shares = np.arange(1, n_classes + 1.0) ** -steepness
    shares /= shares.sum()
    classes = {b"%d" % number: each for number, each in enumerate(rng.choice(n_classes, n_labels, p=shares))}
    labels = {content: TrainingLabel(OneClass(str(each))) for content, each in classes.items()}
    held_out = hold_out(TrainingSet({}, {}, labels, [], "random", ()), 0.15, int(rng.integers(1_000)))
    sizes = np.bincount([classes[each] for each in classes.keys() - held_out.barred], minlength=n_classes)
    chances = 0.98 * sizes / (sizes + 0.3)
    outcomes = [
        ImageScore("", {"": Tally(int(rng.random() < chances[classes[each]]), 1, 1)}, False)
        for each in held_out.measured
    ]
    passed_over = [labels[each].answer for each in held_out.passed_over]
    return accuracy(outcomes, "random", passed_over), shares @ chances


@pytest.mark.parametrize(("n_classes", "steepness", "n_labels"), [(5, 0, 200), (100, 0, 200), (300, 1.2, 300)])
def test_the_intervals_hold_the_truth_however_many_classes_are_rare(n_classes, steepness, n_labels):
    rng = np.random.default_rng(0)
    runs = [measured_and_true(rng, n_classes, steepness, n_labels) for _ in range(100)]
    for name in ("right", "recall"):
        assert sum(getattr(each, name).low <= truth <= getattr(each, name).high for each, truth in runs) >= 93


def test_a_class_that_has_given_half_of_its_labels_is_not_rare():
    labels = {bytes([each]): TrainingLabel(OneClass("ab"[each % 2])) for each in range(30)}
    held_out = hold_out(TrainingSet({}, {}, labels, [], "random", labels), 0.15, 0)
    assert (len(held_out.measured), held_out.passed_over) == (14, [])
