"""What the contract suite needs to know of each kind. A new kind adds a `Sample` here."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from docs.examples.rating import SCALE, Ratings
from rsel_backend.kinds.classes import Classes, Clips
from rsel_backend.kinds.kind import Kind
from rsel_backend.kinds.objects.kind import Boxes, Masks
from rsel_backend.kinds.registry import KINDS, read_kind
from rsel_backend.kinds.tags.kind import Tags
from rsel_backend.kinds.timeline import Timelines
from rsel_backend.labels.boxes import boxed
from rsel_backend.labels.objects import Objects
from rsel_backend.labels.tags import TagSet
from tests.support.boxed import MIDDLE, boxes_config, boxes_result, one_square
from tests.support.data import swatch
from tests.support.films import film, scenes
from tests.support.mask_forms import masks_config, middle_result
from tests.support.real_studio import config, result, tags_config, timeline_config, timeline_result

EXAMPLES = [Ratings]
"""The kinds that the product does not register."""


class Sample(NamedTuple):
    """The suite's images are red, green, blue and grey. By default each colour is a class, and pink is not listed."""

    kind: type
    config: Callable  # from class names to a label config, whose control is named "scene" and whose image is "$photo"
    result: Callable  # from a class name to what a person submits for a file that shows that class throughout
    file: Callable  # from a colour and a seed to a file's bytes
    wanted: str | None = None  # the kind's name, if an earlier kind serves the config unless this one is asked for
    fixed_classes: Sequence[str] = ()  # all the classes in order, if a config cannot choose their names
    stand_ins: Mapping[str, str] = {}  # the fixed class for each colour, and a class that is not listed for pink
    ties: Sequence[str] = ()  # the classes that one vote for red and one for green may merge to, besides red

    def served(self, names: Sequence[str]) -> Kind:
        return read_kind(self.config(names), wanted=self.wanted)

    def classes(self, names: Sequence[str]) -> list[str]:
        """What the config for these names lists."""
        return list(self.fixed_classes or names)

    def class_of(self, colour: str) -> str:
        return self.stand_ins[colour] if self.fixed_classes else colour

    def result_for(self, colour: str) -> list[dict]:
        return self.result(self.class_of(colour))


@contextmanager
def examples_registered() -> Iterator[None]:
    shipped = list(KINDS)
    KINDS.extend(EXAMPLES)
    try:
        yield
    finally:
        KINDS[:] = shipped


def _film(colour, seed):
    return film(scenes((colour, 1), seed=seed))


def _taxonomy_result(name):
    return [result(name)[0] | {"type": "taxonomy", "value": {"taxonomy": [[name]]}}]


def _taxonomy(names, attribute=""):
    return config(names).replace("Choices", "Taxonomy").replace("<Taxonomy", f"<Taxonomy {attribute}")


def _rating_config(_names):
    return '<View><Image name="shot" value="$photo"/><Rating name="scene" toName="shot"/></View>'


def _rating_result(name):
    return [result(name)[0] | {"type": "rating", "value": {"rating": int(name)}}]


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
    "masks": Sample(Masks, masks_config, middle_result, one_square),
    "rating": Sample(
        Ratings,
        _rating_config,
        _rating_result,
        swatch,
        wanted="rating",
        fixed_classes=SCALE,
        stand_ins={"red": "4", "green": "2", "blue": "5", "grey": "1", "pink": "6"},
        ties=["2"],
    ),
}


def an_answer(kind, name):
    """With that one class."""
    if isinstance(kind, Boxes):
        return Objects.of([boxed(name, *MIDDLE)])
    if isinstance(kind, Masks):
        return read_kind(masks_config([name])).form.read(middle_result(name))
    if isinstance(kind, Tags):
        return TagSet(frozenset([name]))
    if not isinstance(kind, Timelines):
        return kind.form.answer.from_text(name)
    return kind.form.read([item | {"from_name": kind.form.control.name} for item in timeline_result([(1, 9, name)])])
