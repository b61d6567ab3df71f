"""Converts a file's pixel coordinates to fractions of the upright image, whose size or EXIF rotation may differ."""

from collections.abc import Sequence

from rsel_backend.errors import InputError
from rsel_backend.formats.layout import Size
from rsel_backend.formats.objects.edges import Edges, Frame, enclosing, same_aspect
from rsel_backend.formats.objects.entries import ImageEntry, Warnings

# A box that passes the image's edge by less than this is taken for a rounding error.
SLACK_PIXELS, SLACK_FRACTION = 1.5, 0.02


def drawn_as_stored(sized: Sequence[tuple[ImageEntry, Size]], warnings: Warnings) -> bool:
    """Whether the tool drew on the pixels as they are stored, and not as their EXIF tag turns them.

    The stated size does not settle it, because some tools state the stored size and draw on the upright image.
    So the boxes must fit the image in only one of the two orientations.
    """
    sideways = [(entry, size) for entry, size in sized if entry.objects and _sideways(entry, size)]
    ambiguous = [(entry, size) for entry, size in sideways if entry.tool != "Label Studio"]  # it always draws upright
    if not ambiguous:
        return False
    shapes = warnings.shapes
    stored = all(_fit(entry, *entry.stated) for entry, _ in ambiguous if entry.stated)
    upright = all(_fit(entry, *entry.stated[::-1]) for entry, _ in ambiguous if entry.stated)
    if stored == upright:
        entry, size = ambiguous[0]
        raise InputError(
            f"{entry.where}: {_sizes(entry, size)} once its EXIF tag has turned it, and the {shapes} do not show "
            "which way up they were drawn. If upright, swap the width and height in the file. If not, remove the "
            "image's tag."
        )
    what = f"Turned the {shapes} of {{}} as the EXIF tag turns the image"
    what = what if stored else f"Took the {shapes} of {{}} as upright"
    for entry, _ in ambiguous:
        warnings.count("image", what, entry.where, "The stated size is sideways, and they fit only this way.")
    return stored


def frame_of(entry: ImageEntry, size: Size, as_stored: bool, warnings: Warnings) -> Frame:
    if not entry.in_pixels:
        return Frame(1, 1)
    width, height = entry.stated or size[:2]
    sideways = _sideways(entry, size)
    if not sideways and not same_aspect(width, height, size.width, size.height):
        raise InputError(
            f"{entry.where}: {_sizes(entry, size)}. It was cropped, stretched or turned since the {warnings.shapes} "
            "were drawn, or it is another image. Use the one that they were drawn on."
        )
    if entry.objects and sorted((width, height)) != sorted(size[:2]):
        where = f"{entry.where}: {_sizes(entry, size)}"
        warnings.count("image", f"Scaled the {warnings.shapes} of {{}} of another size", where)
    if sideways and not as_stored:
        width, height = height, width
    # Flips, half turns and turned squares do not change the size, so they follow the file's other images.
    same_size = entry.stated and (size.orientation < 5 or size.width == size.height)
    return Frame(width, height, size.orientation if as_stored and (sideways or same_size) else 1)


def as_fractions(edges: Edges, frame: Frame) -> Edges:
    (left, top, right, bottom), (width, height, orientation) = edges, frame
    return _upright((left / width, top / height, right / width, bottom / height), orientation)


def overhangs(edges: Edges, size: Size) -> bool:
    left, top, right, bottom = edges
    return max(max(-left, right - 1) * size.width, max(-top, bottom - 1) * size.height) > SLACK_PIXELS


def _sizes(entry: ImageEntry, size: Size) -> str:
    return "the file says {:g} x {:g}, but the image is {} x {}".format(*entry.stated or (0, 0), *size[:2])


def _sideways(entry: ImageEntry, size: Size) -> bool:
    """Whether the file states the size that the image has before its EXIF tag turns it by a quarter."""
    if not entry.stated or size.orientation < 5:
        return False
    width, height = entry.stated
    return (width - height) * (size.width - size.height) < 0 and same_aspect(height, width, size.width, size.height)


def _fit(entry: ImageEntry, width: float, height: float) -> bool:
    return all(max(each.edges[2] / width, each.edges[3] / height) <= 1 + SLACK_FRACTION for each in entry.objects)


def _upright(edges: Edges, orientation: int) -> Edges:
    xs, ys = (edges[1::2], edges[::2]) if orientation >= 5 else (edges[::2], edges[1::2])
    left, right = (1 - x if orientation in (2, 3, 6, 7) else x for x in xs)
    top, bottom = (1 - y if orientation in (3, 4, 7, 8) else y for y in ys)
    return enclosing([left, top, right, bottom])
