"""How boxes look in Label Studio: in percent, and rotated about their top left corner."""

import math
from typing import Any, Self

from rsel_backend.errors import InputError
from rsel_backend.kinds.objects.object_form import Item, ObjectForm, image_size, is_number, size_fields
from rsel_backend.labels.boxes import Box
from rsel_backend.labels.objects import Objects
from rsel_backend.studio.config_writing import new_boxes_config
from rsel_backend.studio.label_config import Markup


class BoxForm(ObjectForm):
    answer = Objects
    control_tags = ("RectangleLabels", "Labels")

    @classmethod
    def serving(cls, markup: Markup) -> Self:
        tools = [each for each in markup.neighbours if each.type == "rectangle"]
        if markup.type == "labels" and not tools:
            raise InputError("is not supported, since it names regions that are no boxes: add a <Rectangle> tag")
        return cls(cls.controls_of(markup, sorted(tools, key=lambda each: each.is_prompt_tool)[:1]))

    @classmethod
    def new_config(cls, classes: list[str]) -> str:
        return new_boxes_config(classes)

    def _shape(self, item: Item) -> Box | None:
        return enclosing_box(item["value"], image_size(item))

    def _drawn(self, shape: Box | None, size: tuple[int, int] | None) -> Item:
        left, top, right, bottom = shape or (0, 0, 0, 0)
        fractions = {"x": left, "y": top, "width": right - left, "height": bottom - top}
        value = {name: round(100 * fraction, 3) for name, fraction in fractions.items()} | {"rotation": 0}
        return {"value": value} | size_fields(size)

    def _region_id(self, number: int) -> str:
        return f"box-{number}"


def enclosing_box(value: dict[str, Any], size: tuple[int, int] | None) -> Box | None:
    """Returns the upright box around one that may be rotated. A rotation depends on the image's aspect ratio."""
    numbers: list[Any] = [*map(value.get, ("x", "y", "width", "height")), value.get("rotation") or 0]
    if not all(map(is_number, numbers)):
        return None
    (x, y, width, height), turn = (each / 100 for each in numbers[:4]), math.radians(numbers[4])
    if not (width and height):
        return None
    cos, sin, aspect = math.cos(turn), math.sin(turn), size[0] / size[1] if size else 1
    corners = [(across, down) for across in (0, width) for down in (0, height)]
    xs = [x + across * cos - down * sin / aspect for across, down in corners]
    ys = [y + across * sin * aspect + down * cos for across, down in corners]
    return Box.within(min(xs), min(ys), max(xs), max(ys))
