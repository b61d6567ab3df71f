"""Places the objects that a file lists on their upright image, as boxes or as masks."""

from collections.abc import Iterator, Sequence

from rsel_backend.errors import InputError
from rsel_backend.formats.layout import Size
from rsel_backend.formats.objects.coordinates import as_fractions, overhangs
from rsel_backend.formats.objects.edges import Frame
from rsel_backend.formats.objects.entries import ImageEntry, ObjectEntry, Warnings
from rsel_backend.formats.objects.mask_parts import are_boxes, drawn_mask
from rsel_backend.formats.objects.parsing import at
from rsel_backend.labels.boxes import Box

OUTLINE_ADVICE = "`rsel outline` turns boxes into masks, which you can import as a model's suggestions and review."


def placed_boxes(entry: ImageEntry, frame: Frame, size: Size, warnings: Warnings) -> Iterator[ObjectEntry]:
    for listed in entry.objects:
        if not (box := Box.within(*(edges := as_fractions(listed.edges, frame)))):
            warnings.count("box", "Dropped {} with no area within the image", entry.where)
            continue
        if overhangs(edges, size):
            warnings.count("box", "Cut {} at the edge of the image", entry.where)
        yield listed._replace(shape=box)


def placed_masks(entry: ImageEntry, frame: Frame, size: Size, warnings: Warnings) -> Iterator[ObjectEntry]:
    for listed in entry.objects:
        with at(entry.where):
            mask = drawn_mask(listed.parts, frame, (size.width, size.height))
        if mask:
            yield listed._replace(shape=mask)
        else:
            warnings.count("mask", "Dropped {} with no pixel within the image", entry.where)


def without_boxes(entries: Sequence[ImageEntry], source: object, warnings: Warnings) -> list[ImageEntry]:
    """Keeps the objects that have an outline. A box is no mask, and would teach a model that objects are square."""
    every = [(entry, each) for entry in entries for each in entry.objects]
    if every and all(are_boxes(each.parts) and not (entry.origin and each.parts) for entry, each in every):
        raise InputError(f"{source} has only boxes, and no masks. {OUTLINE_ADVICE}")
    for entry, each in every:
        if not each.parts:
            advice = f"Its class counts as unknown in that image. {OUTLINE_ADVICE}"
            warnings.count("box", "Passed over {} with no mask", entry.where, advice)
        elif are_boxes(each.parts) and not entry.origin:
            warnings.count("rectangle", "Filled {} among the outlines, each as a mask", entry.where)
    return [
        entry._replace(
            objects=[each for each in entry.objects if each.parts],
            unknown=entry.unknown | {each.label for each in entry.objects if not each.parts},
        )
        for entry in entries
    ]
