"""What a kind does to make a model, and to score it. Labels are text here."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from rsel_backend.jobs.objective import class_tuner
from rsel_backend.model.classifier import SingleLabel
from rsel_backend.model.measuring import Tally
from rsel_backend.model.student import ExportedModel, TrainingInput, train_student

ABSTAINING = (
    "`confidence` is the chance that the whole answer is right. `novelty` is above one half for an image that is like "
    "none that it learnt from. `abstain` is true for such an image, and for a doubtful one."
)


class Trainer(Protocol):
    outputs: str  # of the graph, for the card
    takes_prelabels: bool

    def make(self, course: TrainingInput, teacher: object, rows: Mapping[bytes, int]) -> ExportedModel:
        """`teacher` gave the pre-labels, and has the images in those `rows`."""

    def tallies(self, guess: str, truth: str, standard: Mapping[str, float]) -> dict[str, Tally]: ...


class ClassTrainer:
    takes_prelabels = True
    outputs = (
        "`image` takes a batch of any size. For each image, `probabilities` has the chance of each class, and `chosen` "
        f"is true at the likeliest. {ABSTAINING}"
    )

    def make(self, course: TrainingInput, teacher: object, rows: Mapping[bytes, int]) -> ExportedModel:
        places, targets = {name: place for place, name in enumerate(course.classes)}, {}
        for content, label in {**course.prelabels, **course.labels, **course.held_out}.items():
            targets[content] = np.zeros(len(places), np.float32)
            targets[content][places[label.text]] = max(label.confidence, 1e-3)
        return train_student(course, SingleLabel(), targets, class_tuner)

    def tallies(self, guess: str, truth: str, standard: Mapping[str, float]) -> dict[str, Tally]:
        return {name: Tally(int(guess == truth), int(name == guess), int(name == truth)) for name in (guess, truth)}
