"""The exported model for tags. It learns each tag's probability, which says more than the pre-label does."""

from collections.abc import Mapping
from functools import partial
from typing import cast

import numpy as np

from rsel_backend.core.estimator import Fit
from rsel_backend.kinds.tags.estimator import TagFit
from rsel_backend.kinds.tags.objective import TagObjective, tag_tuner
from rsel_backend.kinds.tags.region_classifier import region_branch
from rsel_backend.kinds.trainer import ABSTAINING, Trainer
from rsel_backend.labels.tags import TagSet
from rsel_backend.model.classifier import MultiLabel
from rsel_backend.model.student import ExportedModel, TrainingInput, train_student


class TagTrainer(Trainer):
    outputs = (
        "`image` takes a batch of any size. For each image, `probabilities` has the chance of each tag, and `chosen` "
        f"is true at those that apply. {ABSTAINING}"
    )

    def make(self, given: TrainingInput, teacher: Fit | None, rows: Mapping[bytes, int]) -> ExportedModel:
        targets, labels = dict[bytes, np.ndarray](), {**given.labels, **given.held_out}
        if given.prelabels:
            assert isinstance(teacher, TagFit)
            chances = teacher.scores.decided.chances[:, list(map(teacher.tags.index, given.classes))]
            targets = {content: chances[rows[content]].astype(np.float32) for content in given.prelabels}
        ticks = TagObjective(given.classes).targets([cast(TagSet, each.answer) for each in labels.values()])
        targets |= dict(zip(labels, ticks.astype(np.float32), strict=True))
        branch = partial(region_branch, given.classes, given.data.words)
        return train_student(given, MultiLabel(), targets, tag_tuner, branch)
