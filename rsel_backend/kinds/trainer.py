"""How a kind's labels become the model that users take away."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from rsel_backend.core.estimator import Fit
from rsel_backend.jobs.objective import class_tuner
from rsel_backend.labels.answer import Answer
from rsel_backend.model.classifier import SingleLabel
from rsel_backend.model.running import Prediction
from rsel_backend.model.student import ExportedModel, TrainingInput, train_student

ABSTAINING = (
    "`confidence` is the chance that the whole answer is right. `novelty` is above one half for an image that is like "
    "none that it learnt from. `abstain` is true for such an image, and for a doubtful one."
)


class Trainer:
    """By default it distils the labels and the pre-labels into a small classifier, which needs no pool."""

    uses_prelabels: ClassVar[bool] = True
    outputs: ClassVar[str] = (
        "`image` takes a batch of any size. For each image, `probabilities` has the chance of each class, and `chosen` "
        f"is true at the likeliest. {ABSTAINING}"
    )
    """What the model card says about the graph's outputs."""

    def make(self, given: TrainingInput, teacher: Fit | None, rows: Mapping[bytes, int]) -> ExportedModel:
        """The `teacher` gave the pre-labels, and has each image in one of `rows`."""
        places, targets = {name: place for place, name in enumerate(given.classes)}, {}
        for content, label in {**given.prelabels, **given.labels, **given.held_out}.items():
            targets[content] = np.zeros(len(places), np.float32)
            targets[content][places[label.answer.text]] = max(label.confidence, 1e-3)
        # `--small` asks for speed.
        return train_student(given, SingleLabel(), targets, class_tuner, may_enlarge=given.best is not False)

    def answer(self, answer_type: type[Answer], prediction: Prediction) -> Answer:
        """Read what the finished model says of an image."""
        return answer_type.from_classes(prediction.labels)
