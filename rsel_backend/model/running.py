"""Run an exported model on images. This needs no torch, and every decision is made inside the graph."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from joblib import cpu_count

from rsel_backend.encoders.graphs.onnx_runtime import one_core_session
from rsel_backend.encoders.presets import PRESETS
from rsel_backend.errors import InputError, UnreadableImage
from rsel_backend.labels.masks import Mask, numbered_masks
from rsel_backend.media.decoding import FULL_SIZE, decode_with_size
from rsel_backend.media.sources import ImageKey, ImageSource, as_sources, key_of, reader
from rsel_backend.model.description import DESCRIPTION, GRAPH, read_description
from rsel_backend.progress import Bar

SHRUNK_SIZE = 2 * PRESETS["balanced"].side
IMAGES_AHEAD = 512


@dataclass(frozen=True)
class Prediction:
    """What a model says of one image."""

    labels: list[str]
    """Its class, its tags, or the class of each box."""
    confidence: float
    """The probability that all of the labels are right."""
    abstains: bool
    """Whether the model is unsure, or the image is unlike those that it was trained on."""
    novelty: float | None
    """From 0 to 1, or None for boxes and masks."""
    probabilities: np.ndarray
    """One for each of the model's classes, or for each box."""
    boxes: np.ndarray | None
    """(boxes, 4): left, top, right and bottom, in pixels of the upright image."""
    size: tuple[int, int]
    """The width and height of the upright image."""
    masks: list[Mask] | None = None
    """The mask in each box, with its `pixels` as a boolean array and its area as `n_pixels`."""


@dataclass(frozen=True)
class Predicted:
    """An image is known by its path as it was given or, if it is in memory, by its place in the list."""

    classes: list[str]
    """The model's classes."""
    predictions: dict[ImageKey, Prediction]
    """The images that were read, in the order given."""
    failures: dict[ImageKey, str]
    """The other images, each with the reason."""


def predict_images(
    model: str | PathLike[str], paths: Iterable[ImageSource], *, shrink: bool | None = None, progress: bool = True
) -> Predicted:
    """Run a trained model on images, without loading torch. An image that cannot be read does not stop the rest.

    Args:
        model: The folder that `rsel train` wrote.
        paths: Paths of image files, PIL images, or uint8 arrays in RGB order.
        shrink: Whether to decode a large JPEG at a part of its size. That is faster, and is how a model of
            classes or tags saw its training images, so it is their default.
        progress: Whether to show a progress bar.
    """
    folder, sources = Path(model), as_sources(paths, "predict_images")
    result = Predicted(read_description(folder).classes, {}, {})
    outcomes = Runner(folder, result.classes, shrink=shrink).run([reader(each) for each in sources])
    with closing(outcomes), Bar("Predicting", shown=progress) as bar:  # type: ignore[type-var]
        for place, (source, outcome) in enumerate(zip(sources, outcomes, strict=True)):
            if isinstance(outcome, str):
                result.failures[key_of(source, place)] = outcome
            else:
                result.predictions[key_of(source, place)] = outcome
            bar.update(place + 1, len(sources))
    return result


class Runner:
    def __init__(self, folder: Path, classes: Sequence[str], *, shrink: bool | None = None) -> None:
        try:
            self._session = one_core_session(folder / GRAPH)
        except Exception as error:  # ONNX Runtime's errors have no common base.
            raise InputError(f"cannot load {folder / GRAPH}, which may be cut short: copy it again. {error}") from None
        self._classes, self._names = classes, [each.name for each in self._session.get_outputs()]
        if self._session.get_modelmeta().custom_metadata_map.get("n_classes") != str(len(classes)):
            raise InputError(f"{folder / GRAPH} is not for the {len(classes)} classes of {DESCRIPTION}: restore both")
        if shrink and "boxes" in self._names:
            raise InputError("a model that finds objects needs an image's detail: leave out --shrink")
        self._least_side = FULL_SIZE if "boxes" in self._names or shrink is False else SHRUNK_SIZE

    def run(self, files: Sequence[Callable[[], bytes]]) -> Iterator[Prediction | str]:
        """Yield each file's prediction, or the reason that it has none, in order."""
        pool = ThreadPoolExecutor(cpu_count(), "rsel-predict")
        try:
            for start in range(0, len(files), IMAGES_AHEAD):
                yield from pool.map(self._predict, files[start : start + IMAGES_AHEAD])
        finally:
            pool.shutdown(cancel_futures=True)

    def _predict(self, fetch: Callable[[], bytes]) -> Prediction | str:
        try:
            image, size = decode_with_size(fetch(), self._least_side)
        except UnreadableImage as error:
            return str(error)
        results = self._session.run(None, {"image": np.asarray(image)[None]})
        found: dict[str, Any] = {name: each[0] for name, each in zip(self._names, results, strict=True)}
        return Prediction(
            [self._classes[code] for code in (found["classes"] if "boxes" in found else found["chosen"].nonzero()[0])],
            float(found["confidence"]),
            bool(found["abstain"]),
            float(found["novelty"]) if "novelty" in found else None,
            found["probabilities"],
            found.get("boxes"),
            size,
            [mask for _, mask in numbered_masks(found["masks"], size)] if "masks" in found else None,
        )
