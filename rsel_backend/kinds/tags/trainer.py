"""A model for tags. It learns each tag's chance, which says more than the pre-label does."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from rsel_backend.kinds.tags.estimator import Tagger
from rsel_backend.kinds.tags.objective import TagObjective, tag_tuner
from rsel_backend.kinds.tags.region_classifier import region_branch
from rsel_backend.kinds.trainer import ABSTAINING
from rsel_backend.labels.tags import Tagging
from rsel_backend.model.classifier import MultiLabel
from rsel_backend.model.measuring import Tally
from rsel_backend.model.student import ExportedModel, TrainingInput, train_student


class TagTrainer:
    takes_prelabels = True
    outputs = (
        "`image` takes a batch of any size. For each image, `probabilities` has the chance of each tag, and `chosen` "
        f"is true at those that apply. {ABSTAINING}"
    )

    def make(self, course: TrainingInput, teacher: object, rows: Mapping[bytes, int]) -> ExportedModel:
        targets, labels = dict[bytes, np.ndarray](), {**course.labels, **course.held_out}
        if course.prelabels:
            assert isinstance(teacher, Tagger)
            chances = teacher.guessed.decided.chances[:, list(map(teacher.tags.index, course.classes))]
            targets = {content: chances[rows[content]].astype(np.float32) for content in course.prelabels}
        given = TagObjective(course.classes).targets([each.text for each in labels.values()])
        targets |= dict(zip(labels, given.astype(np.float32), strict=True))
        return train_student(
            course, MultiLabel(), targets, tag_tuner, partial(region_branch, course.classes, course.material.words)
        )

    def tallies(self, guess: str, truth: str, standard: Mapping[str, float]) -> dict[str, Tally]:
        given, (true, unknown) = Tagging.of(guess).ticked, Tagging.of(truth)
        return {
            name: Tally(int(name in given & true), int(name in given), int(name in true))
            for name in (given | true) - unknown
        }
