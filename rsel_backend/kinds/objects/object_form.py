"""What the forms of boxes and masks share: each object is a region, which is one result item or two."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from rsel_backend.errors import InputError
from rsel_backend.labels.objects import Objects
from rsel_backend.labels.shapes import Instance, Shape
from rsel_backend.studio.form import Form, Result
from rsel_backend.studio.label_config import Control, Markup

MAX_NUMBER = 1e9

Item = dict[str, Any]


class Region(NamedTuple):
    instance: Instance
    score: float
    size: tuple[int, int] | None  # of the image


class ObjectForm(Form[Objects]):
    """Its controls are one that both draws and names, such as RectangleLabels, or a Labels and the tools beside it."""

    @classmethod
    def controls_of(cls, markup: Markup, tools: Sequence[Markup]) -> tuple[Control, ...]:
        """The control, followed by the `tools` if it cannot draw by itself."""
        if markup.control.get("choice") == "multiple":
            noun = cls.answer.shape_name
            raise InputError(f'allows several classes for a {noun}, which is not supported: set choice="single"')
        control, own = markup.read(), tools if markup.type == "labels" else ()
        return control, *(replace(control, name=each.name, type=each.type, choices=()) for each in own)

    @abstractmethod
    def _shape(self, item: Item) -> Shape | None:
        """Returns None if the item has no shape with an area. Raises a `ValueError` if its shape cannot be read."""

    @abstractmethod
    def _drawn(self, shape: Any, size: tuple[int, int] | None) -> Item:
        """The part of an item that holds the shape. With no shape, it is a region that is not read as an object."""

    @abstractmethod
    def _region_id(self, number: int) -> str: ...

    @property
    def tool(self) -> Control | None:
        """The control that draws, if it is not the one that names."""
        return self.controls[1] if len(self.controls) > 1 else None

    def read(self, result: object) -> Objects | None:
        """Returns None if a shape is broken, or has no class while the config lists several."""
        found = self._regions(result) if isinstance(result, list) else None
        if found is None or any(not each.instance.label for each in found):
            return None
        size = next((each.size for each in found if each.size), None)
        return replace(self.answer.of(each.instance for each in found), size=size)

    def suggested(self, result: object) -> Objects | None:
        """An object with no score counts as a sure one."""
        found = self._regions(result) if isinstance(result, list) else None
        return self.answer.scored((each.instance, each.score) for each in found) if found else None

    def write(self, answer: Objects) -> Result:
        items = []
        for place, (label, shape) in enumerate(answer.instances):
            if label in self.listed:
                score = {"score": answer.scores[place]} if answer.scores else {}
                items += [item | score for item in self._items(place + 1, shape, [label], answer.size)]
        return items

    @property
    def placeholder_result(self) -> Result:
        """A region with no area and no class, which is not read as an object."""
        return self._items(0, None, [], None)

    def unasked(self, answer: Objects, names: Collection[str]) -> Objects:
        return replace(answer, unknown=answer.unknown | set(names).difference(answer.labels))

    def unseen(self, answer: Objects, names: Collection[str]) -> Objects:
        """The pre-label's objects were shown, but nobody could add those that it missed."""
        return replace(answer, unknown=answer.unknown.union(names))

    @property
    def only_class(self) -> str:
        """If the config has one class, a region that has none is of that class. Otherwise this is empty."""
        return next(iter(self.listed)) if len(self.listed) == 1 else ""

    def _regions(self, result: list) -> list[Region] | None:
        names, regions = [each.name for each in self.controls], dict[object, list[Item]]()
        for place, item in enumerate(result):
            if isinstance(item, dict) and item.get("from_name") in names and isinstance(item.get("value"), dict):
                # Only a shape and its label share an id on purpose.
                shared = self.tool and isinstance(item.get("id"), str)
                regions.setdefault(item["id"] if shared else place, []).append(item)
        found = []
        for items in regions.values():
            ticks = [each for item in items if isinstance(each := item["value"].get(self.control.type), list) and each]
            score = next((item["score"] for item in items if is_number(item.get("score"))), 1)
            try:
                shape = next(filter(None, map(self._shape, items)), None)
            except ValueError:
                return None
            if shape:
                label = str(ticks[0][0]) if ticks else self.only_class
                found.append(Region(Instance(label, shape), min(max(score, 0), 1), image_size(items[0])))
        return found

    def _items(self, number: int, shape: Shape | None, labels: list[str], size: tuple[int, int] | None) -> Result:
        drawn = self._drawn(shape, size)
        items = [
            *(self.tool.items([drawn["value"]]) if self.tool else ()),
            *self.control.items([drawn["value"] | {self.control.type: labels}]),
        ]
        return [drawn | item | {"id": self._region_id(number)} for item in items]


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < MAX_NUMBER


def image_size(item: Item) -> tuple[int, int] | None:
    width, height = item.get("original_width", 0), item.get("original_height", 0)
    return (int(width), int(height)) if is_number(width) and is_number(height) and min(width, height) >= 1 else None


def size_fields(size: tuple[int, int] | None) -> Item:
    """Label Studio's own exports leave out a region that lacks the image's size."""
    return {"original_width": size[0], "original_height": size[1], "image_rotation": 0} if size else {}
