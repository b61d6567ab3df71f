"""The parts of an embedding job that depend on the kind of label."""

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
from rsel_backend.jobs.calls import TunerFactory
from rsel_backend.jobs.encoding import Encoders, Report
from rsel_backend.labels.answer import Answer, OneClass

if TYPE_CHECKING:
    from rsel_backend.encoders.tuning import TunedLayers, Tuner

FIRST, IMAGE_TEXT, TUNED = "first encoder", "image-text encoder", "tuned encoder"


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
        """Whether the estimator teaches a student from a sample, so that only doubted images need be added to that."""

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
        codes: dict[object, int] = {}
        return np.array([codes.setdefault(label, len(codes)) for label in labels])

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
    table = []
    for combination in combinations:
        embeddings = Embeddings(side_by_side(combination), names, trained, len(trained))
        data = Dataset(np.arange(len(trained)), len(trained), embeddings.features, labels)
        fit = ClassFit(data, LabelTransfer[Answer](OneClass, embeddings=embeddings), Selector())
        table.append(losses(fit.model.held_out()))
    return winner(table, least_lead)


def winner(table: Sequence[np.ndarray], least_lead: float) -> int:
    """`table` has each combination's losses on the same labels."""
    gains = table[0] - np.array(table)
    if gains.shape[1] < 2:
        return 0
    leads = gains.mean(axis=1) - least_lead * gains.std(axis=1) / np.sqrt(gains.shape[1] - 1)
    return int(leads.argmax())
