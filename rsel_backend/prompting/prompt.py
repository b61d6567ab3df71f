"""What a person or a detector gives to point at one object."""

from collections.abc import Sequence
from typing import NamedTuple

from rsel_backend.encoders.pretrained.sam import BOTTOM_RIGHT, NEGATIVE, POSITIVE, TOP_LEFT
from rsel_backend.labels.shapes import Rect


class Prompt(NamedTuple):
    """Its coordinates are fractions of the upright image."""

    points: Sequence[tuple[float, float, bool]] = ()  # x, y, and whether the point is on the object
    box: Rect | None = None

    @property
    def points_at_something(self) -> bool:
        return self.box is not None or any(is_positive for _, _, is_positive in self.points)

    @property
    def tokens(self) -> list[tuple[float, float, int]]:
        """Each point with its role, in the order that SAM 2 was trained on."""
        corners = [(*self.box[:2], TOP_LEFT), (*self.box[2:], BOTTOM_RIGHT)] if self.box else []
        return [*corners, *((x, y, POSITIVE if is_positive else NEGATIVE) for x, y, is_positive in self.points)]
