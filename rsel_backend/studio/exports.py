"""Read Label Studio's JSON export, which may come from a project whose controls have other names."""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from rsel_backend.errors import InputError
from rsel_backend.studio.annotations import items_of, read_annotations
from rsel_backend.studio.form import Form
from rsel_backend.studio.tasks import Task

MAX_BYTES = 500_000_000
# These types of result item hold classes. A box whose class is a <Labels> item has that item's edges too.
CHOSEN, DRAWN = ("choices", "taxonomy"), ("rectanglelabels", "labels")
OUTLINED = ("polygonlabels", "brushlabels", "bitmasklabels", "labels")
_SHAPES = {"polygonlabels", "brushlabels", "ellipselabels", "polygon", "brush", "ellipse"}
_PROMPTS = ("keypoint", "keypointlabels", "rectangle")
_LONG_AGO = "1970-01-01T00:00:00Z"

Exported = list[dict[str, Any]]


def is_export(file: Path) -> bool:
    """Whether the file is a list of tasks. A file of COCO results is a list too, but of boxes."""
    with file.open("rb") as opened:
        start = opened.read(65_536)
    return bool(
        re.match(rb"(\xef\xbb\xbf)?\s*\[\s*\{", start) and re.search(rb'"(data|annotations|annotation_id)"\s*:', start)
    )


def read_export(file: Path) -> Exported:
    if (size := file.stat().st_size) > MAX_BYTES:
        raise InputError(f"{file} has {size:,} bytes, and the limit is {MAX_BYTES:,}. Export it in several parts.")
    try:
        tasks = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid JSON: {error}") from None
    for number, task in enumerate(tasks, 1):
        if not (isinstance(task, dict) and isinstance(task.get("data"), dict)):
            raise InputError(f"{file}: task {number} has no data. In Label Studio, export as JSON, and not JSON-MIN.")
        annotations = task["annotations"] = task.get("annotations") or []
        if not (isinstance(annotations, list) and all(isinstance(each, dict) for each in annotations)):
            raise InputError(f"{file}: the annotations of task {number} are no list of objects. Export it again.")
    return tasks


def controls_in(tasks: Exported, types: tuple[str, ...]) -> dict[str, list[str]]:
    """Map the name of each control of these types to the classes that its annotations use."""
    found: dict[str, dict[str, None]] = {}
    for item in (item for task in tasks for each in task["annotations"] for item in _items(each)):
        if item.get("type") in types:
            found.setdefault(str(item.get("from_name")), {}).update(dict.fromkeys(_names(item)))
    return {name: sorted(own) for name, own in found.items()}


def read_task(task: dict[str, Any], form: Form, control: str | None) -> Task:
    """Read an exported task. If `control` is given, its items are read as if they were of the form's own control."""

    def moved(item: dict[str, Any]) -> dict[str, Any]:
        ours, names = form.control, list(_names(item))
        value = {name: each for name, each in item["value"].items() if name not in (*CHOSEN, *DRAWN, *OUTLINED)}
        return (
            item | ours.items([value | {ours.type: [name.split(" > ") if ours.nested else name for name in names]}])[0]
        )

    annotations = []
    for number, each in enumerate(task["annotations"]):
        result = [moved(item) for item in _items(each) if str(item.get("from_name")) == control]
        if form.prompt_tools:  # A click or a box that has no mask shows that the answer is incomplete.
            prompts = (item for item in _items(each) if item.get("type") in _PROMPTS)
            result += [item | {"to_name": form.control.image_name} for item in prompts]
        stamps = {key: each.get(key) or _LONG_AGO for key in ("created_at", "updated_at")}
        annotations.append(each | stamps | {"id": number} | ({} if control is None else {"result": result}))
    return Task.of(read_annotations(annotations, form, set()), form)


def drawn_on(task: dict[str, Any]) -> set[str]:
    """Return the names of the tags that the task's results are about."""
    return {str(item.get("to_name")) for each in task["annotations"] for item in _items(each)}


def other_shape(task: dict[str, Any], controls: Collection[str]) -> str | None:
    """Return the type of any object that is not a box of these controls, since the boxes alone are then incomplete."""
    items = (item for each in task["annotations"] if not each.get("was_cancelled") for item in _items(each))
    types = (str(item.get("type")) for item in items if str(item.get("from_name")) not in controls)
    return next((each for each in types if each in _SHAPES), None)


def unread_shape(task: dict[str, Any], controls: Collection[str]) -> str | None:
    """Like `other_shape`, for masks. A bare rectangle beside masks is taken for the prompt that drew one of them."""
    for each in (each for each in task["annotations"] if not each.get("was_cancelled")):
        masks = [item for item in _items(each) if _is_mask(item)]
        read = {str(item.get("id")) for item in masks if str(item.get("from_name")) in controls}
        for item in _items(each):
            kind, is_read = str(item.get("type")), str(item.get("from_name")) in controls
            if item["value"].get("height") and (kind == "rectanglelabels" or not masks):
                return "boxes"
            is_tool = kind in ("polygon", "brush", "bitmask") and str(item.get("id")) in read
            if kind in {*_SHAPES, "bitmask", "bitmasklabels"} and not (is_read or is_tool):
                return kind
    return None


def has_only_boxes(tasks: Exported) -> bool:
    items = [item for task in tasks for each in task["annotations"] for item in _items(each)]
    return any(item["value"].get("height") for item in items) and not any(map(_is_mask, items))


def _is_mask(item: dict[str, Any]) -> bool:
    return bool(item["value"].keys() & {"points", "rle", "imageDataURL"})


def _items(annotation: dict[str, Any]) -> Iterator[dict[str, Any]]:
    return (item for item in items_of(annotation) if isinstance(item.get("value"), dict))


def _names(item: dict[str, Any]) -> Iterator[str]:
    given = item["value"].get(str(item.get("type")))
    own = given if isinstance(given, list) else ()
    return filter(None, (" > ".join(map(str, each)) if isinstance(each, list) else str(each) for each in own))
