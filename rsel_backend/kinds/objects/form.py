"""How boxes look in Label Studio: in percent, rotated about their top left corner, as one result item or two."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any, Self

from rsel_backend.errors import InputError
from rsel_backend.labels.boxes import Box
from rsel_backend.labels.objects import Objects
from rsel_backend.labels.shapes import Instance, Rect
from rsel_backend.studio.config_writing import new_boxes_config
from rsel_backend.studio.form import Form, Result
from rsel_backend.studio.label_config import Control, Markup

MAX_NUMBER = 1e9


class BoxForm(Form[Objects]):
    """Its controls are a RectangleLabels alone, or a Labels and the Rectangle that goes with it."""

    answer = Objects
    control_tags = ("RectangleLabels", "Labels")

    @classmethod
    def serving(cls, markup: Markup) -> Self:
        shapes = [tag.get("name", "") for tag in markup.beside if tag.tag.lower() == "rectangle"]
        if markup.type == "labels" and not shapes:
            raise InputError("is not supported, since it names regions that are no boxes: add a <Rectangle> tag")
        if markup.control.get("choice") == "multiple":
            raise InputError('allows several classes for a box, which is not supported: set choice="single"')
        control = markup.read()
        if markup.type == "labels":
            return cls((control, replace(control, name=shapes[0], type="rectangle", choices=())))
        return cls((control,))

    @classmethod
    def new_config(cls, classes: list[str]) -> str:
        return new_boxes_config(classes)

    @property
    def rectangle(self) -> Control | None:
        return self.controls[1] if len(self.controls) > 1 else None

    def read(self, result: object) -> Objects | None:
        """Returns None if a box has no class and the config lists several."""
        if not isinstance(result, list):
            return None
        found = self._regions(result)
        if any(not box.label for box, _, _ in found):
            return None
        return replace(Objects.of(box for box, _, _ in found), size=next((size for *_, size in found if size), None))

    def suggested(self, result: object) -> Objects | None:
        """A box with no score counts as a sure one."""
        found = self._regions(result)
        return Objects.scored((box, score) for box, score, _ in found) if found else None

    def write(self, answer: Objects) -> Result:
        items = []
        for place, (label, box) in enumerate(answer.instances):
            if label in self.listed:
                score = {"score": answer.scores[place]} if answer.scores else {}
                items += [item | score for item in self._items(f"box-{place + 1}", box.bounds, [label], answer.size)]
        return items

    @property
    def placeholder_result(self) -> Result:
        """A box with no size and no class, which is not read as an object."""
        return self._items("box-0", (0, 0, 0, 0), [], None)

    def unasked(self, answer: Objects, names: Collection[str]) -> Objects:
        return replace(answer, unknown=answer.unknown | set(names).difference(answer.labels))

    def unseen(self, answer: Objects, names: Collection[str]) -> Objects:
        """The pre-label's boxes were shown, but nobody could add those that it missed."""
        return replace(answer, unknown=answer.unknown.union(names))

    def _regions(self, result: object) -> list[tuple[Instance, float, tuple[int, int] | None]]:
        """Returns each object with its score and the image's size. If the config has one class, it is the default."""
        names, only = [each.name for each in self.controls], next(iter(self.listed)) if len(self.listed) == 1 else ""
        regions: dict[object, list[dict[str, Any]]] = {}
        for place, item in enumerate(result if isinstance(result, list) else ()):
            if isinstance(item, dict) and item.get("from_name") in names and isinstance(item.get("value"), dict):
                # Only a box and its label share an id on purpose.
                shared = self.rectangle and isinstance(item.get("id"), str)
                regions.setdefault(item["id"] if shared else place, []).append(item)
        found = []
        for items in regions.values():
            ticks = [each for item in items if isinstance(each := item["value"].get(self.control.type), list) and each]
            score = next((item["score"] for item in items if _is_number(item.get("score"))), 1)
            if box := next(filter(None, (_enclosing(item["value"], _size(item)) for item in items)), None):
                label = str(ticks[0][0]) if ticks else only
                found.append((Instance(label, box), min(max(score, 0), 1), _size(items[0])))
        return found

    def _items(self, region: str, rect: Rect, labels: list[str], size: tuple[int, int] | None) -> Result:
        left, top, right, bottom = rect
        fractions = {"x": left, "y": top, "width": right - left, "height": bottom - top}
        value = {name: round(100 * fraction, 3) for name, fraction in fractions.items()} | {"rotation": 0}
        items = [
            *(self.rectangle.items([value]) if self.rectangle else ()),
            *self.control.items([value | {self.control.type: labels}]),
        ]
        # Label Studio's own exports leave out a box that lacks the image's size.
        sides = {"original_width": size[0], "original_height": size[1], "image_rotation": 0} if size else {}
        return [item | {"id": region} | sides for item in items]


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < MAX_NUMBER


def _size(item: dict[str, Any]) -> tuple[int, int] | None:
    width, height = item.get("original_width", 0), item.get("original_height", 0)
    return (int(width), int(height)) if _is_number(width) and _is_number(height) and min(width, height) >= 1 else None


def _enclosing(value: dict[str, Any], size: tuple[int, int] | None) -> Box | None:
    """Returns the upright box around one that may be rotated. A rotation depends on the image's aspect ratio."""
    numbers: list[Any] = [*map(value.get, ("x", "y", "width", "height")), value.get("rotation") or 0]
    if not all(map(_is_number, numbers)):
        return None
    (x, y, width, height), turn = (each / 100 for each in numbers[:4]), math.radians(numbers[4])
    if not (width and height):
        return None
    cos, sin, aspect = math.cos(turn), math.sin(turn), size[0] / size[1] if size else 1
    corners = [(across, down) for across in (0, width) for down in (0, height)]
    xs = [x + across * cos - down * sin / aspect for across, down in corners]
    ys = [y + across * sin * aspect + down * cos for across, down in corners]
    return Box.within(min(xs), min(ys), max(xs), max(ys))
