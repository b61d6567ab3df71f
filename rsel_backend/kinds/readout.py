"""How a model's predictions read as labels of its kind. It stands apart from the kinds, whose learners load torch."""

from collections.abc import Callable
from typing import NamedTuple

from rsel_backend.errors import InputError
from rsel_backend.formats.layout import Layout
from rsel_backend.formats.objects.writing import LAYOUTS
from rsel_backend.labels.answer import Answer
from rsel_backend.labels.objects import Box, Objects
from rsel_backend.labels.tags import Tagging
from rsel_backend.model.running import Prediction


class Readout(NamedTuple):
    text: Callable[[Prediction], str]
    # For a kind whose labels fit no table: what is printed in place of one, and the answers that it takes.
    printed: tuple[Layout, Callable[[Prediction], Answer]] | None = None


def _drawing(prediction: Prediction) -> Objects:
    assert prediction.boxes is not None
    found = zip(prediction.labels, prediction.boxes / (prediction.size * 2), prediction.probabilities, strict=True)
    return Objects.scored((Box.within(name, *rect), chance) for name, rect, chance in found)


_READOUTS = {
    "classes": Readout(lambda prediction: prediction.labels[0]),
    "tags": Readout(lambda prediction: Tagging(frozenset(prediction.labels)).text),
    "boxes": Readout(lambda prediction: _drawing(prediction).text, (LAYOUTS["coco"], _drawing)),
}


def readout(kind: str) -> Readout:
    if kind not in _READOUTS:
        raise InputError(f"the model is of {kind!r}, which this release does not know: upgrade rsel-backend")
    return _READOUTS[kind]
