"""A check is a second look that starts from the first person's drawing, with an error planted in it.

The draft is a function of the drawing alone, so nothing has to be stored. A change to how it is made would misjudge
the checks that people have already given.
"""

from dataclasses import replace
from functools import lru_cache
from hashlib import sha256
from random import Random
from typing import NamedTuple

import numpy as np

from rsel_backend.core.boxes.geometry import best_pairs
from rsel_backend.labels.objects import FIXABLE, SAME_OBJECT, Objects
from rsel_backend.labels.shapes import Instance

# A drawing with fewer objects is as quickly drawn again.
LEAST_OBJECTS = 3
# This share of the other drawings is drawn again too, since only two blind looks show how far people agree.
BLIND_SHARE = 0.1
# The shares of drafts with each error. The rest have none. A missing object is what a glance most often overlooks.
LEFT_OUT, RENAMED, ADDED = 0.45, 0.15, 0.15
PLACES_TO_TRY = 20


class Draft(NamedTuple):
    """What a check starts from. A renamed object is both `removed` and `added`."""

    answer: Objects
    digest: str  # of the drawing
    is_offered: bool  # whether a second look at that drawing may be a check
    removed: Instance | None = None
    added: Instance | None = None

    @property
    def has_error(self) -> bool:
        return bool(self.removed or self.added)

    def error_is_in(self, answer: Objects) -> bool:
        """Whether that answer still has the planted error. A mended object need not be just as it was first drawn."""
        if (planted := self.added or self.removed) is None:
            return False
        rows, _ = best_pairs(answer.ious([each for each in self.answer.instances if each != self.added]), SAME_OBJECT)
        is_there = answer.ious([planted])[:, 0] >= FIXABLE
        names = {answer.instances[row].label for row in np.setdiff1d(np.flatnonzero(is_there), rows).tolist()}
        if self.added and self.removed:
            return self.added.label in names
        return bool(names) == bool(self.added)


def draft_of(drawing: Objects) -> Draft:
    draft = _planted(drawing)
    # A class can become unknown after the check was given, so that must not change what was planted.
    is_offered = draft.is_offered and not (drawing.unknown or drawing.crowds)
    return draft._replace(answer=replace(draft.answer, size=drawing.size), is_offered=is_offered)


@lru_cache(maxsize=4096)
def _planted(drawing: Objects) -> Draft:
    objects, plain = drawing.instances, type(drawing).of(drawing.instances)
    digest = sha256(plain.text.encode(errors="replace")).hexdigest()[:16]
    if len(objects) < LEAST_OBJECTS:
        return Draft(plain, digest, is_offered=False)
    # Of Python's and NumPy's generators, only `Random.random` is promised to give the same numbers in every version.
    rng = Random(int(digest, 16))
    is_offered, which, chosen = rng.random() >= BLIND_SHARE, rng.random(), objects[int(rng.random() * len(objects))]
    removed = added = None
    if LEFT_OUT <= which < LEFT_OUT + RENAMED and (names := sorted(drawing.classes - {chosen.label})):
        removed, added = chosen, chosen._replace(label=names[int(rng.random() * len(names))])
    elif LEFT_OUT + RENAMED <= which < LEFT_OUT + RENAMED + ADDED:
        added = _elsewhere(chosen, drawing, rng)
    if which < LEFT_OUT + RENAMED + ADDED and not added:
        removed = chosen
    return Draft(plain.of([*(each for each in objects if each != removed), added]), digest, is_offered, removed, added)


def _elsewhere(original: Instance, drawing: Objects, rng: Random) -> Instance | None:
    """A copy of the object at a place where the drawing has none, if one can be found."""
    left, top, right, bottom = original.shape.bounds
    for _ in range(PLACES_TO_TRY):
        across, down = rng.random() * (1 - right + left) - left, rng.random() * (1 - bottom + top) - top
        if shape := original.shape.moved(across, down):
            copy = original._replace(shape=shape)
            if drawing.ious([copy]).max() < FIXABLE:
                return copy
    return None
