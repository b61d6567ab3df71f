"""What the contract suite needs to know of each kind. A new kind adds a `Sample` here."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from rsel_backend.kinds.classes import Classes, Clips
from rsel_backend.kinds.objects.kind import Boxes
from rsel_backend.kinds.tags.kind import Tags
from rsel_backend.kinds.timeline import Timelines
from rsel_backend.labels.boxes import boxed
from rsel_backend.labels.objects import Objects
from rsel_backend.labels.tags import TagSet
from tests.support.boxed import MIDDLE, boxes_config, boxes_result, one_square
from tests.support.data import swatch
from tests.support.films import film, scenes
from tests.support.real_studio import config, result, tags_config, timeline_config, timeline_result


class Sample(NamedTuple):
    kind: type
    config: Callable  # from class names
    result: Callable  # what a person submits for a file that shows one class throughout
    file: Callable  # from a colour and a seed


def _film(colour, seed):
    return film(scenes((colour, 1), seed=seed))


def _taxonomy_result(name):
    return [result(name)[0] | {"type": "taxonomy", "value": {"taxonomy": [[name]]}}]


def _taxonomy(names, attribute=""):
    return config(names).replace("Choices", "Taxonomy").replace("<Taxonomy", f"<Taxonomy {attribute}")


SAMPLES = {
    "choices": Sample(Classes, config, result, swatch),
    "taxonomy": Sample(Classes, _taxonomy, _taxonomy_result, swatch),
    "clips": Sample(Clips, lambda names: config(names).replace("<Image", "<Video"), result, _film),
    "timeline": Sample(Timelines, timeline_config, lambda name: timeline_result([(1, 24, name)]), _film),
    "tags": Sample(Tags, tags_config, result, swatch),
    "tags in a taxonomy": Sample(Tags, lambda names: _taxonomy(names, 'maxUsages="3"'), _taxonomy_result, swatch),
    "boxes": Sample(Boxes, boxes_config, lambda name: boxes_result([(name, *MIDDLE)]), one_square),
    "boxes with labels apart": Sample(
        Boxes, partial(boxes_config, pair=True), lambda name: boxes_result([(name, *MIDDLE)], pair=True), one_square
    ),
}


def an_answer(kind, name):
    """With that one class."""
    if isinstance(kind, Boxes):
        return Objects.of([boxed(name, *MIDDLE)])
    if isinstance(kind, Tags):
        return TagSet(frozenset([name]))
    if not isinstance(kind, Timelines):
        return kind.form.answer.from_text(name)
    return kind.form.read([item | {"from_name": kind.form.control.name} for item in timeline_result([(1, 9, name)])])
