"""The parts of an embedding job that depend on the kind of label."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from rsel_backend.core.classifier import ClassFit, LabelTransfer
from rsel_backend.core.embeddings import Embeddings, side_by_side
from rsel_backend.core.estimator import Dataset
from rsel_backend.core.learn.held_out import losses
from rsel_backend.core.learn.names import Names
from rsel_backend.core.pool.geometry import normalise
from rsel_backend.core.select.selectors import Selector
from rsel_backend.encoders.pretrained.image_text import ImageTextEncoder
from rsel_backend.jobs.encoding import Encoders, Report
from rsel_backend.jobs.tuning_calls import TunerFactory
from rsel_backend.labels.answer import Answer, OneClass

if TYPE_CHECKING:
    from rsel_backend.encoders.tuning import TunedLayers, Tuner

FIRST, IMAGE_TEXT, TUNED = "first encoder", "image-text encoder", "tuned encoder"
# The tuned encoder learns this share of each class's pre-labels, the surest first, but none with less confidence.
TRANSFERRED_SHARE, LEAST_CONFIDENCE = 0.7, 0.5


class ImageTextFeatures(NamedTuple):
    """The image-text model's features of some images, and how well the class names match them."""

    vectors: np.ndarray  # of unit length
    names: Names | None
    regions: np.ndarray | None = None

    def of(self, rows: np.ndarray) -> "ImageTextFeatures":
        names = self.names and self.names.of(rows)
        return ImageTextFeatures(self.vectors[rows], names, None if self.regions is None else self.regions[rows])


Comparison = Callable[[Sequence[Sequence[np.ndarray]], np.ndarray, float], int]
"""It takes combinations of embeddings, a mask of the rows trained on, and the lead needed. It returns the winner."""


class Objective(Protocol):
    @property
    def stacks(self) -> bool:
        """Whether the estimator weighs each untuned embedding by held-out labels, so that any can simply be added."""

    @property
    def has_student(self) -> bool:
        """Whether labels are classes, which are transferred to a sample of the pool to teach a student."""

    @property
    def tuner_factory(self) -> TunerFactory: ...

    def encoder(self, encoders: Encoders) -> ImageTextEncoder | None: ...

    def read(
        self, encoders: Encoders, contents: list[bytes], words: Mapping[str, str | None], listed: bool, report: Report
    ) -> ImageTextFeatures:
        """Read the features of images that the encoder has already embedded."""

    def targets(self, labels: Sequence[Any]) -> np.ndarray:
        """Turn labels into the targets that the tuner takes."""

    def combinations(self, untuned: list[str]) -> tuple[list[list[str]], list[list[str]]]:
        """Return the combinations to compare without the tuned embedding, and those with it. The default is first."""

    def comparison(self, labels: Mapping[int, Any], image_text: ImageTextFeatures | None) -> Comparison:
        """Return the function that compares combinations. It is pickled, and runs in the worker process."""


def class_tuner() -> "tuple[type[TunedLayers], type[Tuner]]":
    from rsel_backend.encoders.tuning import TunedLayers, Tuner

    return TunedLayers, Tuner


class ClassObjective:
    stacks = False
    has_student = True
    tuner_factory = staticmethod(class_tuner)

    def encoder(self, encoders: Encoders) -> ImageTextEncoder | None:
        return encoders.image_text

    def read(
        self, encoders: Encoders, contents: list[bytes], words: Mapping[str, str | None], listed: bool, report: Report
    ) -> ImageTextFeatures:
        assert encoders.image_text is not None
        with encoders.cache(encoders.image_text.key) as cache:
            vectors = normalise(np.stack(cache.all_of(contents)))
        phrases = {name: phrase for name in sorted(words) if (phrase := words[name])}
        if len(phrases) < 2:
            return ImageTextFeatures(vectors, None)
        texts = encoders.embed_phrases(list(phrases.values()), partial(report, "Reading the class names"))
        logits = encoders.image_text.sharpness * vectors @ texts.T
        return ImageTextFeatures(vectors, Names(list(phrases), logits, len(words), listed))

    def targets(self, labels: Sequence[Any]) -> np.ndarray:
        codes: dict[str, int] = {}
        return np.array([codes.setdefault(label.text, len(codes)) for label in labels])

    def combinations(self, untuned: list[str]) -> tuple[list[list[str]], list[list[str]]]:
        return [untuned, *([name] for name in untuned if len(untuned) > 1)], [[TUNED, untuned[-1]], [TUNED]]

    def comparison(self, labels: Mapping[int, Any], image_text: ImageTextFeatures | None) -> Comparison:
        return partial(best_combination, labels, image_text and image_text.names)


def best_combination(
    labels: Mapping[int, Answer],
    names: Names | None,
    combinations: Sequence[Sequence[np.ndarray]],
    trained: np.ndarray,
    least_lead: float,
) -> int:
    """Return the place of the best. The first wins unless another leads it by `least_lead` standard errors.

    Each is scored by the cross-validated loss of the label transfer, on labels that none of them was `trained` on.
    """
    return winner([held_out_losses(labels, names, each, trained) for each in combinations], least_lead)


def held_out_losses(
    labels: Mapping[int, Answer], names: Names | None, combination: Sequence[np.ndarray], trained: np.ndarray
) -> np.ndarray:
    return losses(_fit(labels, names, combination, trained).model.held_out())


def surest_prelabels(
    labels: Mapping[int, Answer], names: Names | None, teachers: Sequence[Sequence[np.ndarray]]
) -> dict[int, Answer]:
    """Transfer the labels by the best of these combinations of embeddings, and keep the surest rows of each class.

    One threshold for all classes would starve the hard ones.
    """
    untrained = np.zeros(len(teachers[0][0]), bool)
    found = _fit(labels, names, teachers[best_combination(labels, names, teachers, untrained, 0)], untrained).prelabels
    by_class: dict[Answer, list[int]] = {}
    for row in np.argsort(-found.confidence, kind="stable").tolist():
        if row not in labels:
            by_class.setdefault(found.labels[row], []).append(row)
    kept = (row for rows in by_class.values() for row in rows[: math.ceil(TRANSFERRED_SHARE * len(rows))])
    return {row: found.labels[row] for row in sorted(kept) if found.confidence[row] >= LEAST_CONFIDENCE}


def expected_error(labels: Mapping[int, Answer], features: np.ndarray) -> float:
    """Estimate the share of the unlabelled rows that these features alone would pre-label wrongly."""
    fit = _fit(labels, None, [features], np.zeros(len(features), bool))
    unlabelled = np.delete(fit.prelabels.confidence, list(labels))
    return 1 - float(unlabelled.mean()) if len(unlabelled) else 0.0


def _fit(
    labels: Mapping[int, Answer], names: Names | None, combination: Sequence[np.ndarray], trained: np.ndarray
) -> ClassFit[Answer]:
    embeddings = Embeddings(side_by_side(combination), names, trained, len(trained))
    data = Dataset(np.arange(len(trained)), len(trained), embeddings.features, labels)
    return ClassFit(data, LabelTransfer[Answer](OneClass, embeddings=embeddings), Selector())


def winner(table: Sequence[np.ndarray], least_lead: float) -> int:
    """`table` has each combination's losses on the same labels."""
    gains = table[0] - np.array(table)
    if gains.shape[1] < 2:
        return 0
    leads = gains.mean(axis=1) - least_lead * gains.std(axis=1) / np.sqrt(gains.shape[1] - 1)
    return int(leads.argmax())
