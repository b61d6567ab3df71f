"""Tell what the numbers on YOLO's lines are.

After its class, a line has a box, a polygon, or a box and its key points. A score may follow, and then a track id.
Nothing marks which, and one line often fits several readings, so all the lines of a data set are judged together.
"""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rsel_backend.errors import InputError
from rsel_backend.formats.objects.entries import Edges, around
from rsel_backend.formats.objects.notes import Notes
from rsel_backend.formats.objects.parsing import at

# A box may hang over the edge, but not by a whole image.
MAX_SHARE = 2
# No more lines, or points of a line, than these are needed to tell polygons from key points.
MOST_JUDGED, MOST_POINTS = 200, 200
# Key points, joined in their order, cross their own path once there are as many as this. An outline does not.
MANY_POINTS = 8
# A tracker counts from 1, and a detector keeps few boxes with a score under 10%.
LEAST_PERCENT = 10


class Line(NamedTuple):
    file: Path
    place: int
    values: list[float]  # after the class

    @property
    def where(self) -> str:
        return f"{self.file}, line {self.place}"


class Declared(NamedTuple):
    """What a data.yaml says of the lines."""

    key_points: int | None = None  # how many values they take up
    polygons: bool = False


def objects_in(
    lines: Sequence[Line], declared: Declared, notes: Notes, *, of_model: bool
) -> list[tuple[Edges, float | None]]:
    """Each line's box in shares, and its score."""
    for line in lines:
        with at(line.where):
            _check_shares(line.values[:4])
    # For each line, how many values lie between its box and its score. None for a polygon.
    between: list[int | None]
    if declared.key_points is not None:
        between = [_declared_points(line, declared.key_points) for line in lines]
    elif not declared.polygons and _have_visibility(lines):
        between = [(len(line.values) - 4) // 3 * 3 for line in lines]
    else:
        lines = _without_track_ids(lines, notes, of_model)
        between = _between(lines, declared.polygons, of_model)
    objects = []
    for line, n_between in zip(lines, between, strict=True):
        with at(line.where):
            objects.append(_object(line.values, n_between))
    return objects


def _object(values: list[float], n_between: int | None) -> tuple[Edges, float | None]:
    if n_between is None:
        end = len(values) // 2 * 2
        _check_shares(values[:end])
        edges, rest = around(values[:end]), values[end:]
    else:
        edges, rest = _box(values), values[4 + n_between :]
        if n_between and rest and rest[-1].is_integer():  # a track id after key points
            rest = rest[:-1]
    if len(rest) > 1:
        raise InputError(f"it ends with {rest[-1]:g}, where a track id would be. That must be a whole number.")
    if rest and not 0 <= rest[0] <= 1:
        raise InputError(
            f"a box has the score {rest[0]:g}. Scale the scores to run from 0 to 1. "
            "If that is an angle, write the box as its four corners."
        )
    return edges, rest[0] if rest else None


def _box(values: list[float]) -> Edges:
    x, y, width, height = values[:4]
    return around([x - width / 2, y - height / 2, x + width / 2, y + height / 2])


def _check_shares(values: list[float]) -> None:
    if (largest := max(values)) > MAX_SHARE:
        raise InputError(
            f"{largest:g} looks like pixels, but YOLO takes shares from 0 to 1. Divide by the image's width and height."
        )


def _declared_points(line: Line, n_values: int) -> int:
    if len(line.values) == 4:
        return 0
    if not 0 <= len(line.values) - 4 - n_values <= 2:
        raise InputError(
            f"{line.where}: {len(line.values) - 4} values follow the box, but `kpt_shape` asks for {n_values}. "
            "Mend `kpt_shape`, or remove it if these are not key points."
        )
    return n_values


def _have_visibility(lines: Sequence[Line]) -> bool:
    """Whether people's key points follow the boxes: each is x, y and 0, 1 or 2 for how well it is seen."""
    long = [line.values for line in lines if len(line.values) > 5]
    flags = [values[6::3] for values in long]
    if not long or not all(flags) or not set(chain(*flags)) <= {0, 1, 2}:
        return False
    if 2 in chain(*flags) or not any(any(values[4:]) for values in long):
        return True
    # An outline that runs along the image's edge has a 0 or a 1 here and there too.
    fits = all(_share_inside(values, 3) > 0.5 and not _is_parallelogram(values) for values in long[:MOST_JUDGED])
    return fits or min(map(len, flags)) > 2


def _without_track_ids(lines: Sequence[Line], notes: Notes, of_model: bool) -> Sequence[Line]:
    """CVAT gives an id only to the shapes of a track, and counts from 0. Ultralytics counts from 1."""
    long = [line for line in lines if len(line.values) > 4]
    sure = [line for line in long if line.values[-1].is_integer() and line.values[-1] > 1]
    # A tracker gives no id to a box that it has not yet confirmed, so that line ends with its score.
    are_scored = any(len(line.values) == 5 and not line.values[-1].is_integer() for line in long)
    others = [line for line in long if len(line.values) > 5 or not are_scored]
    if not sure and not (others and all(map(_may_end_in_first_id, others))):
        return lines
    parities = {len(line.values) % 2 for line in sure or others}

    def has_id(values: list[float]) -> bool:
        return len(values) > 4 and values[-1].is_integer() and values[-1] >= 0 and len(values) % 2 in parities

    tracked = [line for line in long if has_id(line.values)]
    _check_ids([line for line in tracked if len(line.values) == 5], of_model)
    if sure or 0 in parities:  # or else it may be a score of 1, which is read the same
        for line in tracked:
            notes.tally("line", "Took the last number of {} for a track id", line.where)
    return [line._replace(values=line.values[:-1]) if has_id(line.values) else line for line in lines]


def _may_end_in_first_id(line: Line) -> bool:
    *values, last = line.values
    if len(values) % 2 == 0:
        return last in (0, 1)
    if len(values) == 5:  # a box and its score, or else a triangle
        return last == 1 and _is_in_image(values)
    # The other reading is a last corner on the bottom edge, which would seldom lie far from all the others.
    *xs, x = values[::2]
    is_near = max(values[1::2]) >= 0.9 and min(xs) - 0.1 <= x <= max(xs) + 0.1
    return last == 1 and (_is_parallelogram(values) or not is_near) and not _is_parallelogram(line.values)


def _check_ids(lines: list[Line], of_model: bool) -> None:
    """A whole number straight after a box could also be an angle, or a score in percent."""
    first: dict[tuple[Path, float], Line] = {}
    for line in (each for each in lines if each.values[4] > 1):
        if (earlier := first.setdefault((line.file, line.values[4]), line)).values != line.values:
            raise InputError(
                f"{line.where}: it ends with {line.values[4]:g}, as line {earlier.place} does, so that is no track id. "
                "Scale a score to run from 0 to 1. If it is an angle, write the box as its four corners."
            )
    if of_model and lines and all(LEAST_PERCENT <= line.values[4] <= 100 for line in lines):
        raise InputError(
            f"{lines[0].where}: it ends with the score {lines[0].values[4]:g} in percent, or with a track id. "
            "Scale the scores to run from 0 to 1, or track with save_conf=True."
        )


def _between(lines: Sequence[Line], polygons: bool, of_model: bool) -> list[int | None]:
    long = [line for line in lines if len(line.values) > 5]
    judged = long[:: len(long) // MOST_JUDGED + 1]
    if long and all(_box_then_polygon(line.values) for line in judged):
        return [(len(line.values) - 4) // 2 * 2 for line in lines]
    lengths = {len(line.values) for line in long}
    n_values = None if polygons or len(lengths) != 1 else _key_points(judged, of_model)
    return [n_values if len(line.values) > 5 else 0 for line in lines]


def _box_then_polygon(values: list[float]) -> bool:
    outline = values[4 : len(values) // 2 * 2]
    return len(outline) >= 6 and all(abs(a - b) < 0.002 for a, b in zip(around(outline), _box(values), strict=True))


def _key_points(lines: list[Line], of_model: bool) -> int | None:
    """How many values they take up on these lines, which are of one length. None if the lines are polygons."""
    rows, n_after = [line.values for line in lines], len(lines[0].values) - 4
    # A model gives each key point a third value, its confidence.
    inside = {size: np.array([_share_inside(row, size) for row in rows]) for size in (2, 3) if n_after % size < 2}
    # Of two readings that fit as well, that with more points in the box is less likely to do so by chance.
    fit = {size: (shares.mean(), n_after // size) for size, shares in inside.items()}
    size = max(fit, key=fit.__getitem__)
    may_be_pose = (inside[size] > 0.6) & ~np.array([_is_parallelogram(row) for row in rows])
    no_outline = np.array([_is_no_outline(row) for row in rows])
    if (may_be_pose & no_outline).mean() >= 0.5:
        if not of_model or list(fit.values()).count(fit[size]) == 1:  # the two differ only in the score
            return n_after // size * size
    elif may_be_pose.mean() < 0.7 or (n_after + 4 >= 2 * MANY_POINTS and no_outline.mean() < 0.2):
        return None
    raise InputError(
        f"{lines[0].where}: the lines do not show whether they are polygons, or boxes with key points of 2 or 3 "
        "values. Say which in a data.yaml beside them: `task: segment`, or a `kpt_shape` such as [17, 3]."
    )


def _share_inside(values: list[float], size: int) -> float:
    """Of the key points, if each has `size` values: those in or near the box. 0 if that is not within the image."""
    if not _is_in_image(values):
        return 0
    points = np.reshape(values[4 : 4 + (len(values) - 4) // size * size], (-1, size))[:, :2]
    points = points[points.any(axis=1)]  # one that is not seen lies at 0, 0
    return float(_near(points, values).mean()) if len(points) else 1


def _is_in_image(values: list[float]) -> bool:
    left, top, right, bottom = _box(values)
    return min(left, top) >= -0.05 and max(right, bottom) <= 1.05


def _near(points: np.ndarray, values: list[float]) -> np.ndarray:
    return (abs(points - values[:2]) <= 0.6 * np.abs(values[2:4]) + 0.005).all(axis=-1)


def _is_parallelogram(values: list[float]) -> bool:
    """As a turned box is, in shares."""
    return len(values) in (8, 9) and all(
        abs(values[axis] + values[4 + axis] - values[2 + axis] - values[6 + axis]) < 0.002 for axis in (0, 1)
    )


def _is_no_outline(values: list[float]) -> bool:
    """Read as a polygon, it crosses itself, or its second corner, which would be the box's size, lies far off."""
    corners = np.reshape(values[: min(len(values) // 2, MOST_POINTS) * 2], (-1, 2))
    if not _near(corners[1], values):
        return True
    sides = np.roll(corners, -1, axis=0) - corners
    offsets = corners[None] - corners[:, None]
    # On which side of each edge every corner lies. Two edges cross if each has the other's ends on either side.
    side = sides[:, None, 0] * offsets[..., 1] - sides[:, None, 1] * offsets[..., 0]
    parted = side * np.roll(side, -1, axis=1) < -1e-12
    return bool((parted & parted.T).any())
