"""Works out what the numbers on YOLO's lines mean.

After its class, a line has a box, a polygon, or a box and its key points. A score may follow, and then a track id.
Nothing marks which, and one line often fits several readings, so all the lines of a data set are judged together.
"""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rsel_backend.errors import InputError
from rsel_backend.formats.objects.edges import Edges, centred, enclosing
from rsel_backend.formats.objects.entries import Warnings
from rsel_backend.formats.objects.mask_parts import Polygon

# A box may hang over the edge, but not by a whole image.
MAX_FRACTION = 2
# A sample of this many lines, and of this many points on each, is enough to tell polygons from key points.
MAX_SAMPLED_LINES, MAX_SAMPLED_POINTS = 200, 200
# This many key points, joined in order, nearly always cross their own path. An outline does not.
MANY_POINTS = 8
# Track ids start at 1, so a column of whole numbers that are all at least this may be scores in percent.
MIN_PERCENT = 10


class Line(NamedTuple):
    file: Path
    place: int
    values: list[float]  # after the class

    @property
    def where(self) -> str:
        return f"{self.file}, line {self.place}"


class LineLayout(NamedTuple):
    """What a data.yaml declares about the lines."""

    key_points: int | None = None  # how many values they take up
    polygons: bool = False
    outlines: bool = False  # whether even a polygon with the corners of a box is an outline


class LineObject(NamedTuple):
    """Its coordinates are fractions of the image."""

    edges: Edges
    score: float | None
    parts: tuple[Polygon, ...]


def parse_lines(lines: Sequence[Line], declared: LineLayout, warnings: Warnings, *, of_model: bool) -> list[LineObject]:
    for line in lines:
        _check_fractions(line, 4)
    # This counts the values between each line's box and its score, or is None for a polygon.
    between: list[int | None]
    if declared.key_points is not None:
        between = [_declared_points(line, declared.key_points) for line in lines]
    elif not declared.polygons and _have_visibility(lines):
        between = [(len(line.values) - 4) // 3 * 3 for line in lines]
    else:
        lines = _without_track_ids(lines, warnings, of_model)
        between = _between(lines, declared.polygons, of_model)
    return [_object(line, n_between, declared) for line, n_between in zip(lines, between, strict=True)]


def _object(line: Line, n_between: int | None, declared: LineLayout) -> LineObject:
    values = line.values
    if n_between is None:
        end = len(values) // 2 * 2
        _check_fractions(line, end)
        edges, outline, rest = enclosing(values[:end]), values[:end], values[end:]
    else:
        edges, rest = centred(*values[:4]), values[4 + n_between :]
        outline = values[4 : 4 + n_between] if n_between % 2 == 0 and _box_then_polygon(values) else []
        if n_between and rest and rest[-1].is_integer():  # a track id after key points
            rest = rest[:-1]
    if len(rest) > 1:
        raise InputError(f"{line.where}: it ends with {rest[-1]:g} in place of a track id, which is a whole number.")
    if rest and not 0 <= rest[0] <= 1:
        raise InputError(
            f"{line.where}: a box has the score {rest[0]:g}. Scale the scores to run from 0 to 1. "
            "If that is an angle, write the box as its four corners."
        )
    parts = (Polygon(outline, _is_parallelogram(outline) and not declared.outlines),) if outline else ()
    return LineObject(edges, rest[0] if rest else None, parts)


def _check_fractions(line: Line, n_values: int) -> None:
    if (largest := max(line.values[:n_values])) > MAX_FRACTION:
        raise InputError(
            f"{line.where}: {largest:g} looks like pixels, but YOLO takes fractions from 0 to 1. "
            "Divide by the image's width and height."
        )


def _declared_points(line: Line, n_values: int) -> int:
    if len(line.values) == 4:
        return 0
    if not 0 <= len(line.values) - 4 - n_values <= 2:
        raise InputError(
            f"{line.where}: {len(line.values) - 4} values follow the box, but `kpt_shape` asks for {n_values}. "
            "Correct `kpt_shape`, or remove it if these are not key points."
        )
    return n_values


def _have_visibility(lines: Sequence[Line]) -> bool:
    """Whether annotated key points follow the boxes, each as x, y and a visibility of 0, 1 or 2."""
    long = [line.values for line in lines if len(line.values) > 5]
    flags = [values[6::3] for values in long]
    if not long or not all(flags) or not set(chain(*flags)) <= {0, 1, 2}:
        return False
    if 2 in chain(*flags) or not any(any(values[4:]) for values in long):
        return True
    # An outline that runs along the image's edge has a 0 or a 1 here and there too.
    fits = all(_share_inside(values, 3) > 0.5 and not _is_parallelogram(values) for values in long[:MAX_SAMPLED_LINES])
    return fits or min(map(len, flags)) > 2


def _without_track_ids(lines: Sequence[Line], warnings: Warnings, of_model: bool) -> Sequence[Line]:
    """Drops track ids. CVAT gives them only to the shapes of a track, from 0. Ultralytics counts from 1."""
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
    if sure or 0 in parities:  # otherwise it may be a score of 1, which gives the same result
        for line in tracked:
            warnings.count("line", "Took the last number of {} for a track id", line.where)
    return [line._replace(values=line.values[:-1]) if has_id(line.values) else line for line in lines]


def _may_end_in_first_id(line: Line) -> bool:
    """Whether a final 0 or 1 is more likely a track id than a coordinate."""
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
    if of_model and lines and all(MIN_PERCENT <= line.values[4] <= 100 for line in lines):
        raise InputError(
            f"{lines[0].where}: it ends with the score {lines[0].values[4]:g} in percent, or with a track id. "
            "Scale the scores to run from 0 to 1, or track with save_conf=True."
        )


def _between(lines: Sequence[Line], polygons: bool, of_model: bool) -> list[int | None]:
    long = [line for line in lines if len(line.values) > 5]
    sample = long[:: len(long) // MAX_SAMPLED_LINES + 1]
    if long and all(_box_then_polygon(line.values) for line in sample):
        return [(len(line.values) - 4) // 2 * 2 for line in lines]
    lengths = {len(line.values) for line in long}
    n_values = None if polygons or len(lengths) != 1 else _key_points(sample, of_model)
    return [n_values if len(line.values) > 5 else 0 for line in lines]


def _box_then_polygon(values: list[float]) -> bool:
    outline = values[4 : len(values) // 2 * 2]
    return len(outline) >= 6 and all(
        abs(a - b) < 0.002 for a, b in zip(enclosing(outline), centred(*values[:4]), strict=True)
    )


def _key_points(lines: list[Line], of_model: bool) -> int | None:
    """Returns how many values the key points take on these equally long lines, or None if they are polygons."""
    rows, n_after = [line.values for line in lines], len(lines[0].values) - 4
    # A model gives each key point a third value, its confidence.
    inside = {size: np.array([_share_inside(row, size) for row in rows]) for size in (2, 3) if n_after % size < 2}
    # If both readings fit equally well, the one with more points in the box is less likely a coincidence.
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
    """Returns the share of key points, of `size` values each, in or near the box, or 0 if that leaves the image."""
    if not _is_in_image(values):
        return 0
    points = np.reshape(values[4 : 4 + (len(values) - 4) // size * size], (-1, size))[:, :2]
    points = points[points.any(axis=1)]  # a hidden key point is written as 0, 0
    return float(_near(points, values).mean()) if len(points) else 1


def _is_in_image(values: list[float]) -> bool:
    left, top, right, bottom = centred(*values[:4])
    return min(left, top) >= -0.05 and max(right, bottom) <= 1.05


def _near(points: np.ndarray, values: list[float]) -> np.ndarray:
    return (abs(points - values[:2]) <= 0.6 * np.abs(values[2:4]) + 0.005).all(axis=-1)


def _is_parallelogram(values: list[float]) -> bool:
    """A rotated box is a parallelogram once its corners are fractions of the image."""
    return len(values) in (8, 9) and all(
        abs(values[axis] + values[4 + axis] - values[2 + axis] - values[6 + axis]) < 0.002 for axis in (0, 1)
    )


def _is_no_outline(values: list[float]) -> bool:
    """Whether, as a polygon, the line would cross itself or have its second corner (a box's size) far away."""
    corners = np.reshape(values[: min(len(values) // 2, MAX_SAMPLED_POINTS) * 2], (-1, 2))
    if not _near(corners[1], values):
        return True
    sides = np.roll(corners, -1, axis=0) - corners
    offsets = corners[None] - corners[:, None]
    # The sign says on which side of an edge a corner lies. Two edges cross if each separates the other's ends.
    side = sides[:, None, 0] * offsets[..., 1] - sides[:, None, 1] * offsets[..., 0]
    parted = side * np.roll(side, -1, axis=1) < -1e-12
    return bool((parted & parted.T).any())
