"""Convert Label Studio's CSV export, which has a row for each annotation, to the tasks of its JSON export."""

import json
import re
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from rsel_backend.errors import InputError
from rsel_backend.studio.exports import Exported

_OWN_COLUMNS = {"id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement", "history", ""}
_USUAL_CONTROLS = {"label", "labels", "choice", "choices", "class", "tags"}
_IMAGE = re.compile(r"\w+://|/data/|/tasks/\d+/|.*\.(jpe?g|png|webp|gif|bmp|tiff?|avif|heic)$", re.IGNORECASE)
_ITEM_TYPE = re.compile(r"choices|taxonomy|rating|\w*labels")


def is_csv_export(header: Sequence[str]) -> bool:
    return {"annotation_id", "annotator", "lead_time"}.issubset(map(_own_name, header))


def tasks_in(header: Sequence[str], rows: Sequence[Sequence[str]], controls: Collection[str]) -> Exported:
    """`controls` are the names of the project's own, if there is a project."""
    names = [_own_name(name) if _own_name(name) in _OWN_COLUMNS else name for name in header]
    records = [dict(zip(names, row, strict=True)) for row in rows]
    cells = {name: {each[name] for each in records} - {""} for name in names if name not in _OWN_COLUMNS}
    images = [name for name, own in cells.items() if own and all(map(_IMAGE.match, own))]
    if records and not images:
        raise InputError("has no column with the images' addresses. In Label Studio, export as JSON.")
    answers = _answer_columns({name: own for name, own in cells.items() if name not in images}, controls)
    tasks: dict[tuple[str, ...], dict[str, Any]] = {}
    for each in records:
        data = {name.casefold(): each[name] for name in images}
        task = tasks.setdefault((each.get("id", ""), *data.values()), {"data": data, "annotations": []})
        result = [item for name in answers for item in _items(name, unicodedata.normalize("NFC", each[name]))]
        if each["annotation_id"] or result:
            # Label Studio writes the word None for an annotation whose author has been deleted.
            author = None if each["annotator"] == "None" else each["annotator"]
            task["annotations"].append(
                {"result": result, "lead_time": each["lead_time"] or None, "completed_by": author}
            )
    return list(tasks.values())


def drop_bulk_annotations(tasks: Exported) -> int:
    """Drop the annotations that have no lead time, and return how many. In a CSV, nothing else marks a model's labels.

    If no annotation has a lead time, they all came in through the API, and all are kept.
    """
    times = [each["lead_time"] for task in tasks for each in task["annotations"]]
    if not any(times):
        return 0
    for task in tasks:
        task["annotations"] = [each for each in task["annotations"] if each["lead_time"]]
    return times.count(None)


def _own_name(name: str) -> str:
    return name.casefold().replace(" ", "_")


def _answer_columns(cells: dict[str, set[str]], controls: Collection[str]) -> list[str]:
    """A single choice is written as plain text, so its column looks like a field of the task's data."""
    filled = [name for name, own in cells.items() if own]
    found = [name for name in filled if name in controls] or [
        name for name in filled if name.casefold() in _USUAL_CONTROLS or any(map(_values, cells[name]))
    ]
    if not found and len(filled) > 1:
        raise InputError(
            f"has the columns {', '.join(map(repr, filled[:10]))}, and any could hold the labels. "
            "Call that one label, or export as JSON."
        )
    return found or filled


def _items(control: str, cell: str) -> list[dict[str, Any]]:
    items = []
    for value in _values(cell) or ([{"choices": [cell]}] if cell else []):
        size = {key: value[key] for key in ("original_width", "original_height") if key in value}
        items.append({"from_name": control, "type": next(filter(_ITEM_TYPE.fullmatch, value)), "value": value} | size)
    return items


def _values(cell: str) -> list[dict[str, Any]]:
    """Return the values of the result items, if the cell holds JSON. A box and its class may be in two columns."""
    with suppress(ValueError, RecursionError):
        parsed = json.loads(cell)
        values = parsed if isinstance(parsed, list) else [parsed]
        return [each for each in values if isinstance(each, dict) and any(map(_ITEM_TYPE.fullmatch, each))]
    return []
