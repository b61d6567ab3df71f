"""Objects are stored, scored, merged and judged on sheets through their shape, whichever it is."""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

from rsel_backend.kinds.objects.claims import NO_OBJECT, ObjectClaims, object_claim
from rsel_backend.kinds.objects.presenter import BoxPresenter
from rsel_backend.labels.boxes import Box, boxed
from rsel_backend.labels.objects import Objects
from rsel_backend.labels.shapes import Instance


class Mask(NamedTuple):
    """Some cells of a grid of 3 x 3, which are numbered from 0 to 8."""

    cells: str

    @property
    def stored(self):
        return [self.cells]

    @classmethod
    def from_stored(cls, values):
        return cls(values[0])

    @property
    def bounds(self):
        ys, xs = np.divmod([int(cell) for cell in self.cells], 3)
        return xs.min() / 3, ys.min() / 3, (xs.max() + 1) / 3, (ys.max() + 1) / 3

    @property
    def outline(self):
        return "".join(Box(*Mask(cell).bounds).outline for cell in self.cells)

    @property
    def area(self):
        return len(self.cells) / 9

    @classmethod
    def intersections(cls, first, second):
        shared = [len(set(one.cells) & set(other.cells)) / 9 for one in first for other in second]
        return np.reshape(shared, (len(first), len(second)))

    @classmethod
    def merge(cls, versions):
        votes = "".join(each.cells for each in versions)
        return cls("".join(cell for cell in "012345678" if 2 * votes.count(cell) > len(versions)))


class Masks(Objects):
    shape_type = Mask


def cat(cells):
    return Instance("cat", Mask(cells))


# These have the same bounds, so only their shapes can tell them apart.
CROSS, CORNERS = cat("13457"), cat("0268")


def test_a_shape_is_stored_with_its_score():
    answer = Masks.scored([(CROSS, 0.75), (CORNERS, 0.5)])
    assert answer.text == '[["cat", "0268", 0.5], ["cat", "13457", 0.75]]'
    assert Masks.from_text(answer.text).with_scores == [(CORNERS, 0.5), (CROSS, 0.75)]


def test_objects_are_scored_by_their_shapes_and_not_their_bounds():
    truth = Masks.of([CROSS])
    assert CROSS.shape.bounds == CORNERS.shape.bounds
    assert truth.ious([cat("134"), CORNERS])[0] == pytest.approx([0.6, 0])
    assert Masks.of([cat("134")]).agrees(truth) and Masks.of([CORNERS]).faults(truth) == {"cat"}
    assert Masks.of([cat("134"), CORNERS]).tallies(truth) == {"cat": (1, 2, 1)}
    assert Masks.of([cat("134"), cat("02")]).tallies(Masks.of([CROSS], crowds=[CORNERS])) == {"cat": (1, 1, 1)}


def test_annotators_are_merged_by_their_shapes():
    votes = [Masks.of([cat("1345"), CORNERS]), Masks.of([cat("1457"), CORNERS]), Masks.of([cat("34578")])]
    assert Masks.merge(votes) == Masks.of([CROSS, CORNERS])


def test_sheets_and_pages_go_through_the_shape():
    claims = ObjectClaims(SimpleNamespace(answer=Masks, listed=["cat", "dog"]))
    label, shown = Masks.of([CROSS, CORNERS]), object_claim(cat("134"))
    assert claims.spot(shown) == (0, 0, 2 / 3, 2 / 3)
    assert claims.applied(claims.about("dog", shown), label) == Masks.of([CROSS._replace(label="dog"), CORNERS])
    assert claims.applied(claims.about(NO_OBJECT, shown), label) == Masks.of([CORNERS])
    assert claims.instance("cat", label, True) == object_claim(CROSS)
    assert BoxPresenter().outlines(Masks.of([CROSS])) == [("cat", CROSS.shape.outline)]


def test_the_stored_forms_of_a_box_do_not_change():
    box = boxed("é", 0.1, 0.2, 0.5, 1.2)
    text = '{"boxes": [["é", 0.1, 0.2, 0.5, 1.0, 0.5]], "crowds": [["é", 0.1, 0.2, 0.5, 1.0]], "size": [4, 3]}'
    assert Objects((box,), crowds=(box,), scores=(0.5,), size=(4, 3)).text == Objects.parse(text).text == text
    assert object_claim(box) == '["é", 0.1, 0.2, 0.5, 1.0]'
    assert repr(box) == "Box(label='é', left=0.1, top=0.2, right=0.5, bottom=1.0)"
