"""Read the clicks and boxes that the editor's smart tools send, and write the mask that answers them."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from rsel_backend.labels.shapes import Rect
from rsel_backend.studio.annotations import items_of
from rsel_backend.studio.form import Form, Result

MOST_GESTURES = 32
_ID = re.compile(r"[\w-]{1,64}")
# An answer's region is named after the gesture that began it. This key in its `meta` lists all that it answers.
_REGION, _ANSWERS = "rsel-click-", "rsel-prompts"


class Gesture(NamedTuple):
    """One click or box. Its coordinates are fractions of the upright image."""

    id: str
    label: str  # empty if no class was chosen
    point: tuple[float, float, bool] | None = None  # x, y, and whether it is on the object
    box: Rect | None = None

    @property
    def takes_away(self) -> bool:
        return self.point is not None and not self.point[2]


def read_gestures(context: object, drafts: object) -> list[Gesture]:
    """Return the newest gestures in a request's context, oldest first. Both arguments may be any JSON.

    Accepting one suggestion leaves its gestures on the image, and the editor then sends them along with those for the
    next object. They are left out here, once the task's draft has the region that answered them.
    """
    spent, found = answered_ids(item for each in _listed(drafts) for item in items_of(each)), dict[str, Gesture]()
    for item in items_of(context) if isinstance(context, dict) else ():
        if (gesture := _gesture(item)) and gesture.id not in spent:
            # A shape and its class can be two items.
            found[gesture.id] = gesture if gesture.label else found.get(gesture.id, gesture)
    return list(found.values())[-MOST_GESTURES:]


def as_suggestion(answer: Any, form: Form, gestures: list[Gesture]) -> Result:
    """A suggestion replaces the region that has its id, which is how a further click mends an accepted mask."""
    answers = {_ANSWERS: [each.id for each in gestures]}
    return [
        item | {"id": _REGION + gestures[0].id, "meta": item.get("meta", {}) | answers} for item in form.write(answer)
    ]


def answered_ids(result: Iterable[object]) -> set[str]:
    """Return the ids of the gestures that the regions in a result were suggested for."""
    metas = [meta for item in result if isinstance(item, dict) and isinstance(meta := item.get("meta"), dict)]
    return {str(each) for meta in metas if isinstance(ids := meta.get(_ANSWERS), list) for each in ids}


def has_several_people(drafts: object) -> bool:
    """Whether more than one person has a draft of the task. A request has them all, and does not say who sent it."""
    return len({str(each.get("created_username") or each.get("user")) for each in _listed(drafts)}) > 1


def _listed(drafts: object) -> list[dict[str, Any]]:
    return [each for each in drafts if isinstance(each, dict)] if isinstance(drafts, list) else []


def _gesture(item: dict[str, Any]) -> Gesture | None:
    name, value = item.get("id"), item.get("value")
    if not (isinstance(name, str) and _ID.fullmatch(name) and isinstance(value, dict)):
        return None
    ticks = [each for key, each in value.items() if key.endswith("labels") and isinstance(each, list) and each]
    label = str(ticks[0][0]) if ticks else ""
    # Only a box has a height. A point's width is that of its dot.
    numbers = [value.get(key) for key in (("x", "y", "width", "height") if "height" in value else ("x", "y"))]
    fractions = [each / 100 for each in numbers if isinstance(each, int | float) and abs(each) <= 200]
    if len(fractions) < len(numbers):
        return None
    x, y, *sides = fractions
    if not sides:
        return Gesture(name, label, point=(x, y, item.get("is_positive") is not False))
    (left, right), (top, bottom) = sorted((x, x + sides[0])), sorted((y, y + sides[1]))
    return Gesture(name, label, box=(left, top, right, bottom)) if all(sides) else None
