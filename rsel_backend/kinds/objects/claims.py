"""A sheet asks what is in a box, or whether an image has all its boxes of a class."""

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rsel_backend.core.boxes.geometry import areas, ious
from rsel_backend.core.estimator import Spot
from rsel_backend.kinds.claims import Claims
from rsel_backend.labels.objects import Box, Objects

NO_OBJECT = "(no object)"
SAME_BOX = 0.5


def box_claim(box: Box) -> str:
    """With no label, it says that the box is around no object."""
    return json.dumps(box, ensure_ascii=False)


def all_drawn(name: str) -> str:
    return f"every {name} has a box"


def read_claim(claim: str) -> Box | None:
    """None for a claim that is about no box."""
    try:
        return Objects.parse(f"[{claim}]").boxes[0]
    except (ValueError, IndexError):
        return None


def with_verdict(drawing: Objects, said: Box) -> Objects:
    """The box that it is about gets its class, or goes. If there is none, it is added."""
    kept = list(zip(drawing.boxes, drawing.scores or [1.0] * len(drawing.boxes), strict=True))
    if (place := _place(drawing, said)) is not None:
        said = kept.pop(place)[0]._replace(label=said.label)
    new = Objects.scored([*kept, (said if said.label else None, 1.0)])
    return replace(drawing, boxes=new.boxes, scores=new.scores if drawing.scores else ())


def _place(drawing: Objects, said: Box) -> int | None:
    overlaps = ious(np.array([said.rect]), drawing.rects)[0]
    return int(overlaps.argmax()) if overlaps.max(initial=0) >= SAME_BOX else None


class BoxClaims(Claims):
    @property
    def classes(self) -> Sequence[str]:
        return list(self.form.listed)

    def options(self, shown: str | None = None) -> Sequence[str]:
        if shown is None:
            return [*self.classes, NO_OBJECT, *map(all_drawn, self.classes)]
        return [shown] if self._completed(shown) else [*self.classes, NO_OBJECT]

    def opposite(self, subject: str) -> str | None:
        return NO_OBJECT if subject in self.classes else None

    def prompt(self, subject: str) -> str:
        if name := self._completed(subject):
            return f"Mark each image where some {name} has no box, and draw that in Label Studio."
        if subject == NO_OBJECT:
            return "These spots have no box. Give each that holds an object its class."
        return "Give each box that holds something else its class. Mark those that fit no one object."

    def subject(self, claim: str) -> str:
        return (box.label or NO_OBJECT) if (box := read_claim(claim)) else claim

    def spot(self, claim: str) -> Spot | None:
        return box.rect if (box := read_claim(claim)) else None

    def about(self, subject: str, shown: str | None) -> str:
        box = read_claim(shown or "")
        return box_claim(box._replace(label=subject if subject in self.classes else "")) if box else subject

    def question(self, claim: str) -> object:
        return self.spot(claim) or claim

    def instance(self, subject: str, answer: Objects, truly: bool) -> str | None:
        fitting = [box for box in answer.boxes if (box.label == subject) == truly and subject in self.classes]
        # The largest, since the image's edge cuts many of the others.
        largest = max(fitting, key=lambda box: areas(np.array(box.rect)), default=None)
        return box_claim(largest._replace(label=subject)) if largest else None

    def holds(self, claim: str, answer: Objects) -> bool | None:
        if (said := read_claim(claim)) is None:
            return None if self._completed(claim) in (None, *answer.unknown) else True
        return said.label == ("" if (place := _place(answer, said)) is None else answer.boxes[place].label)

    def settled(self, claim: str, answer: Objects | None) -> Objects | None:
        """One box of an image that nobody has labelled is no answer: the person was not shown the others."""
        if answer is None:
            return None
        if said := read_claim(claim):
            return with_verdict(answer, said)
        return replace(answer, unknown=answer.unknown - {name}) if (name := self._completed(claim)) else None

    def _completed(self, subject: str) -> str | None:
        return next((name for name in self.classes if all_drawn(name) == subject), None)
