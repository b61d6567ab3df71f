"""How masks look in Label Studio: as polygons, brush strokes or bitmasks, with smart tools beside them for prompts."""

from typing import Self

from rsel_backend.errors import InputError
from rsel_backend.kinds.objects.form import enclosing_box
from rsel_backend.kinds.objects.object_form import Item, ObjectForm, image_size, is_number, size_fields
from rsel_backend.labels.masks import Mask, MaskedObjects, Size, masks_of
from rsel_backend.labels.objects import Objects
from rsel_backend.studio.config_writing import new_masks_config
from rsel_backend.studio.label_config import Markup
from rsel_backend.studio.mask_tools import WRITERS, read_mask
from rsel_backend.studio.smart_tools import answered_ids


class MaskForm(ObjectForm):
    """It reads the masks of any tool that goes with a Labels tag, and writes with the first."""

    answer = MaskedObjects
    control_tags = ("BrushLabels", "PolygonLabels", "BitmaskLabels", "Labels")

    @classmethod
    def serving(cls, markup: Markup) -> Self:
        tools = [each for each in markup.neighbours if each.type in WRITERS]
        if markup.type == "labels" and not tools:
            raise InputError("is not supported, since it has no tool that draws masks: add a <Polygon> or <Brush> tag")
        prompt_tools = tuple(each.name for each in markup.neighbours if each.is_prompt_tool)
        return cls(cls.controls_of(markup, tools), prompt_tools=prompt_tools)

    @classmethod
    def new_config(cls, classes: list[str]) -> str:
        return new_masks_config(classes)

    @classmethod
    def new_config_with(cls, tool: str, classes: list[str]) -> str:
        return new_masks_config(classes, tool)

    @property
    def tool_type(self) -> str:
        """It is "polygon", "brush" or "bitmask"."""
        return (self.tool or self.control).type.removesuffix("labels")

    def read(self, result: object) -> Objects | None:
        """Clicks and boxes are no objects, but one that has no mask shows that an object is missing.

        Somebody then forgot to accept a suggestion, or drew that box before the project had masks. This is no answer.
        To call only its class unknown would count a pre-label as right in a class that nobody has judged.
        """
        if (answer := super().read(result)) is None or not isinstance(result, list):
            return answer
        if not (prompts := list(filter(self._marks_object, result))):
            return answer
        masks = masks_of(answer.instances)
        answered = answered_ids(result) if masks else set()
        open_prompts = (each for each in prompts if str(each.get("id")) not in answered)
        return answer if all(_touches(each, masks) for each in open_prompts) else None

    def _marks_object(self, item: object) -> bool:
        match item:
            case {"type": "rectangle" | "rectanglelabels", "value": {"width": width}, "to_name": image} if width:
                return bool(image == self.control.image_name)
            case {"type": "keypoint" | "keypointlabels", "is_positive": True, "to_name": image}:
                return bool(image == self.control.image_name)
            case {"from_name": name, **rest}:
                return name in self.prompt_tools and rest.get("is_positive") is not False
        return False

    def _shape(self, item: Item) -> Mask | None:
        return read_mask(item, image_size(item))

    def _drawn(self, shape: Mask | None, size: Size | None) -> Item:
        # A brush is laid over the image pixel by pixel, so it must be of the image's size.
        mask = shape.resized(size) if shape and size and self.tool_type != "polygon" else shape
        return WRITERS[self.tool_type](mask) | size_fields(mask and (size or mask.size))

    def _region_id(self, number: int) -> str:
        return f"mask-{number}"


def _touches(prompt: Item, masks: list[Mask]) -> bool:
    """Whether a click is on one of the masks, or a box holds a pixel of one."""
    value = prompt.get("value")
    if not (isinstance(value, dict) and is_number(value.get("x")) and is_number(value.get("y"))):
        return False
    left, top, right, bottom = enclosing_box(value, image_size(prompt)) or (value["x"] / 100, value["y"] / 100) * 2
    for mask in masks:
        x, to_x = max(int(left * mask.width), mask.left), min(int(right * mask.width) + 1, mask.right)
        y, to_y = max(int(top * mask.height), mask.top), min(int(bottom * mask.height) + 1, mask.bottom)
        if x < to_x and y < to_y and mask.within(x, y, to_x, to_y).any():
            return True
    return False
