"""From a file's pixels to shares of the upright image."""

from collections.abc import Sequence

from rsel_backend.errors import InputError
from rsel_backend.formats.layout import Size
from rsel_backend.formats.objects.entries import Edges, ImageEntry, around
from rsel_backend.formats.objects.notes import Notes

# Less than this past the edge is rounding.
SLACK_PIXELS, SLACK_SHARE = 1.5, 0.02


def drawn_as_stored(sized: Sequence[tuple[ImageEntry, Size]], notes: Notes) -> bool:
    """Whether the tool drew on the pixels as they are stored, and not as their EXIF tag turns them.

    A size that is stated sideways does not tell: some tools, like Label Studio, state that and draw upright. So the
    boxes must tell, by fitting only one way round.
    """
    doubtful = [(entry, size) for entry, size in sized if entry.marks and _sideways(entry, size)]
    doubtful = [(entry, size) for entry, size in doubtful if entry.tool != "Label Studio"]
    if not doubtful:
        return False
    stored = all(_fit(entry, *entry.stated) for entry, _ in doubtful if entry.stated)
    upright = all(_fit(entry, *entry.stated[::-1]) for entry, _ in doubtful if entry.stated)
    if stored == upright:
        entry, size = doubtful[0]
        raise InputError(
            f"{entry.where}: {_sizes(entry, size)} once its EXIF tag has turned it, and the boxes do not show which "
            "way up they were drawn. If upright, swap the width and height in the file. If not, remove the image's tag."
        )
    what = "Turned the boxes of {} as the EXIF tag turns the image" if stored else "Took the boxes of {} as upright"
    for entry, _ in doubtful:
        notes.tally("image", what, entry.where, "The stated size is sideways, and they fit only this way.")
    return stored


def in_shares(entry: ImageEntry, size: Size, as_stored: bool, notes: Notes) -> list[Edges]:
    if not entry.in_pixels:
        return [mark.edges for mark in entry.marks]
    width, height = entry.stated or size[:2]
    sideways = _sideways(entry, size)
    if not sideways and not _same_shape(width, height, size.width, size.height):
        raise InputError(
            f"{entry.where}: {_sizes(entry, size)}. It was cropped, stretched or turned since the boxes were drawn, "
            "or it is another image. Use the one that they were drawn on."
        )
    if entry.marks and sorted((width, height)) != sorted(size[:2]):
        notes.tally("image", "Scaled the boxes of {} of another size", f"{entry.where}: {_sizes(entry, size)}")
    if sideways and not as_stored:
        width, height = height, width
    # A flip, a half turn and the turn of a square leave no trace in the size, but the same tool drew them.
    traceless = entry.stated and (size.orientation < 5 or size.width == size.height)
    orientation = size.orientation if as_stored and (sideways or traceless) else 1
    shares = [(e[0] / width, e[1] / height, e[2] / width, e[3] / height) for e in (m.edges for m in entry.marks)]
    return [_upright(each, orientation) for each in shares]


def overhangs(edges: Edges, size: Size) -> bool:
    left, top, right, bottom = edges
    return max(max(-left, right - 1) * size.width, max(-top, bottom - 1) * size.height) > SLACK_PIXELS


def _sizes(entry: ImageEntry, size: Size) -> str:
    return "the file says {:g} x {:g}, but the image is {} x {}".format(*entry.stated or (0, 0), *size[:2])


def _same_shape(width: float, height: float, other_width: int, other_height: int) -> bool:
    """To within a pixel of the smaller."""
    return abs(width * other_height - height * other_width) <= max(width, height, other_width, other_height)


def _sideways(entry: ImageEntry, size: Size) -> bool:
    if not entry.stated or size.orientation < 5:
        return False
    width, height = entry.stated
    return (width - height) * (size.width - size.height) < 0 and _same_shape(height, width, size.width, size.height)


def _fit(entry: ImageEntry, width: float, height: float) -> bool:
    return all(max(mark.edges[2] / width, mark.edges[3] / height) <= 1 + SLACK_SHARE for mark in entry.marks)


def _upright(edges: Edges, orientation: int) -> Edges:
    xs, ys = (edges[1::2], edges[::2]) if orientation >= 5 else (edges[::2], edges[1::2])
    left, right = (1 - x if orientation in (2, 3, 6, 7) else x for x in xs)
    top, bottom = (1 - y if orientation in (3, 4, 7, 8) else y for y in ys)
    return around([left, top, right, bottom])
