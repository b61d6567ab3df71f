"""What a study does differently for one kind of label or another."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from rsel_backend.core.learn.names import Names
from rsel_backend.core.pool.geometry import normalise
from rsel_backend.encoders.pretrained.image_text import ImageTextEncoder
from rsel_backend.jobs.calls import TunerFactory
from rsel_backend.jobs.comparison import best_blend
from rsel_backend.jobs.encoding import Encoders, Report

if TYPE_CHECKING:
    from rsel_backend.encoders.tuning import TunedLayers, Tuner

FIRST, IMAGE_TEXT, TUNED = "first encoder", "image-text encoder", "tuned encoder"


class ImageTextFeatures(NamedTuple):
    """What the image-text model makes of some images."""

    vectors: np.ndarray  # of unit length
    names: Names | None
    regions: np.ndarray | None = None


Judge = Callable[[Sequence[Sequence[np.ndarray]], np.ndarray, float], int]
"""Gives the place of the best blend, from the blends, the rows that were trained on, and the lead that it takes."""


class Objective(Protocol):
    @property
    def tuner_factory(self) -> TunerFactory: ...

    def encoder(self, encoders: Encoders) -> ImageTextEncoder | None: ...

    def read(
        self, encoders: Encoders, contents: list[bytes], words: Mapping[str, str | None], listed: bool, report: Report
    ) -> ImageTextFeatures:
        """Of images that the encoder has seen."""

    def targets(self, labels: Sequence[Any]) -> np.ndarray:
        """What the school's tuner takes."""

    def blends(self, untuned: list[str]) -> tuple[list[list[str]], list[list[str]]]:
        """Those to weigh, the usual one first: without the tuned view, and with it."""

    def judge(self, labels: Mapping[int, Any], meaning: ImageTextFeatures | None) -> Judge:
        """It is run in the workshop."""


def class_tuner() -> "tuple[type[TunedLayers], type[Tuner]]":
    from rsel_backend.encoders.tuning import TunedLayers, Tuner

    return TunedLayers, Tuner


class ClassObjective:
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
        meanings = encoders.embed_phrases(list(phrases.values()), partial(report, "Reading the class names"))
        logits = encoders.image_text.sharpness * vectors @ meanings.T
        return ImageTextFeatures(vectors, Names(list(phrases), logits, len(words), listed))

    def targets(self, labels: Sequence[Any]) -> np.ndarray:
        codes: dict[object, int] = {}
        return np.array([codes.setdefault(label, len(codes)) for label in labels])

    def blends(self, untuned: list[str]) -> tuple[list[list[str]], list[list[str]]]:
        return [untuned, *([view] for view in untuned if len(untuned) > 1)], [[TUNED, untuned[-1]], [TUNED]]

    def judge(self, labels: Mapping[int, Any], meaning: ImageTextFeatures | None) -> Judge:
        return partial(best_blend, labels, meaning and meaning.names)
