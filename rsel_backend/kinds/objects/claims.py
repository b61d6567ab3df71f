"""A sheet asks for the class of one object, or whether an image has all its objects of a class."""

import json
from collections.abc import Sequence
from dataclasses import replace

from rsel_backend.core.estimator import Spot
from rsel_backend.core.polygons import main_rings
from rsel_backend.kinds.claims import Claims
from rsel_backend.labels.masks import Mask
from rsel_backend.labels.objects import Objects
from rsel_backend.labels.shapes import Instance
from rsel_backend.media.close_up import packed_outline

NO_OBJECT = "(no object)"
# A claim is about the instance that it overlaps most, if their IoU is at least this.
SAME_INSTANCE = 0.5


def object_claim(instance: Instance) -> str:
    """An instance with no label claims that its shape holds no object."""
    return json.dumps(instance.stored, ensure_ascii=False)


def all_drawn(name: str, answer_type: type[Objects] = Objects) -> str:
    return f"every {name} has a {answer_type.shape_name}"


def read_claim(claim: str, answer_type: type[Objects] = Objects) -> Instance | None:
    """Returns None for a claim that is not about one object."""
    try:
        return answer_type.parse(f"[{claim}]").instances[0]
    except (ValueError, IndexError):
        return None


def with_verdict(answer: Objects, said: Instance) -> Objects:
    """Relabels or removes the object that the verdict is about, or adds it if the answer lacks it."""
    kept = answer.with_scores
    if (place := _place(answer, said)) is not None:
        said = kept.pop(place)[0]._replace(label=said.label)
    return answer.with_instances([*kept, (said if said.label else None, 1.0)])


def _place(answer: Objects, said: Instance) -> int | None:
    overlaps = answer.ious([said])[:, 0]
    return int(overlaps.argmax()) if overlaps.max(initial=0) >= SAME_INSTANCE else None


class ObjectClaims(Claims):
    @property
    def classes(self) -> Sequence[str]:
        return list(self.form.listed)

    def options(self, shown: str | None = None) -> Sequence[str]:
        if shown is None:
            return [*self.classes, NO_OBJECT, *(all_drawn(name, self.form.answer) for name in self.classes)]
        return [shown] if self._completed(shown) else [*self.classes, NO_OBJECT]

    def opposite(self, subject: str) -> str | None:
        return NO_OBJECT if subject in self.classes else None

    def prompt(self, subject: str) -> str:
        shape = self.form.answer.shape_name
        if name := self._completed(subject):
            return f"Mark each image where some {name} has no {shape}, and draw that in Label Studio."
        if subject == NO_OBJECT:
            return f"These spots have no {shape}. Give each that holds an object its class."
        return f"Give each {shape} that holds something else its class. Mark those that fit no one object."

    def subject(self, claim: str) -> str:
        return (said.label or NO_OBJECT) if (said := self._read(claim)) else claim

    def spot(self, claim: str) -> Spot | None:
        return said.shape.bounds if (said := self._read(claim)) else None

    def outline(self, claim: str) -> str | None:
        if not ((said := self._read(claim)) and isinstance(said.shape, Mask)):
            return None
        pixels = said.shape.crop
        return packed_outline([ring / pixels.shape[::-1] for ring in main_rings(pixels)])

    def about(self, subject: str, shown: str | None) -> str:
        said = self._read(shown or "")
        return object_claim(said._replace(label=subject if subject in self.classes else "")) if said else subject

    def question(self, claim: str) -> object:
        return self.spot(claim) or claim

    def instance(self, subject: str, answer: Objects, truly: bool) -> str | None:
        fitting = [each for each in answer.instances if (each.label == subject) == truly and subject in self.classes]
        # The largest is shown, since the image's edge cuts many of the others.
        largest = max(fitting, key=lambda each: each.shape.area, default=None)
        return object_claim(largest._replace(label=subject)) if largest else None

    def holds(self, claim: str, answer: Objects) -> bool | None:
        if (said := self._read(claim)) is None:
            return None if self._completed(claim) in (None, *answer.unknown) else True
        return said.label == ("" if (place := _place(answer, said)) is None else answer.instances[place].label)

    def applied(self, claim: str, answer: Objects | None) -> Objects | None:
        """A verdict on one object does not label an unlabelled image, since the person was not shown the others."""
        if answer is None:
            return None
        if said := self._read(claim):
            return with_verdict(answer, said)
        return replace(answer, unknown=answer.unknown - {name}) if (name := self._completed(claim)) else None

    def _read(self, claim: str) -> Instance | None:
        return read_claim(claim, self.form.answer)

    def _completed(self, subject: str) -> str | None:
        """Returns the class of which the subject says that all objects are drawn, if it says that."""
        return next((name for name in self.classes if all_drawn(name, self.form.answer) == subject), None)
