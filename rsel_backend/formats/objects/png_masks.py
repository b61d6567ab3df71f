"""Reads and writes masks that are image files beside the images."""

import io
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from rsel_backend.errors import InputError
from rsel_backend.formats.layout import ImageIndex, KnownClasses
from rsel_backend.formats.objects.entries import Contents, ImageEntry, ObjectEntry, Warnings
from rsel_backend.formats.objects.mask_classes import Meaning, meaning_for_class, meaning_of, only_class
from rsel_backend.formats.objects.mask_parts import Raster, parts_of
from rsel_backend.formats.objects.mask_paths import MaskPath, read_paths
from rsel_backend.formats.objects.mask_pixels import WHITE, MaskFile, read_mask_file
from rsel_backend.formats.objects.parsing import at
from rsel_backend.formats.objects.value_names import ValueNames, find_names
from rsel_backend.formats.path_finder import Name
from rsel_backend.labels.masks import Mask, Size, numbered_masks, painted
from rsel_backend.labels.objects import MAX_OBJECTS

# Pascal VOC's colours, which deal a number's bits out to red, green and blue in turn, from the brightest bit down.
_PALETTE = bytes(
    sum((number >> 3 * bit + channel & 1) << 7 - bit for bit in range(3))
    for number in range(256)
    for channel in range(3)
)

Labelled = Iterator[tuple[str, Mask]]


def read_png_masks(
    files: list[Path], top: Path, index: ImageIndex, known: KnownClasses | None, warnings: Warnings
) -> Contents:
    names = find_names([top, *sorted({file.parent for file in files})[:10], top / ".."], known, warnings)
    paths = _paths(files, top, index, names, warnings)
    masks = {file: read_mask_file(file) for file in paths}
    instances = {path.image: file for file, path in paths.items() if path.has_instances and not path.label}
    plain = [masks[file] for file, path in paths.items() if not (path.label or path.has_instances)]
    meaning, groups = meaning_of(plain, names, warnings), defaultdict(list)
    for file, path in paths.items():
        if instances.get(path.image) != file:
            groups[path.image, path.root].append(file)
    entries = []
    for (image, _), own in groups.items():
        found: list[tuple[str, Mask]] = []
        for file in own:
            mask, path = masks[file], paths[file]
            own_meaning = meaning_for_class(mask, path.label, names, warnings) if path.label else meaning
            found += _objects(mask, path, own_meaning, image in instances)
        objects = _told_apart(masks[instances[image]], found) if image in instances else iter(found)
        entries.append(_entry(masks[own[0]], image, objects))
    for image in sorted(instances.keys() - {image for image, _ in groups}):
        with at((mask := masks[instances[image]]).file):
            label = only_class(names, warnings)
        entries.append(_entry(mask, image, ((label, region) for region in _instances(mask))))
    used = sorted({each.label for entry in entries for each in entry.objects})
    return Contents(entries, [*(names.classes if isinstance(names.source, Path) else ()), *used])


def _paths(
    files: list[Path], top: Path, index: ImageIndex, names: ValueNames, warnings: Warnings
) -> dict[Path, MaskPath]:
    if not (others := [file for file in files if not index.finder.is_ours(file)]):
        raise InputError(
            f"{files[0]} is one of the images to label, and no mask of one. Keep masks in a folder called masks, "
            "or outside the images' folder, or end their names in _mask."
        )
    folders = {folder for path in index.paths for folder in path.split("/")[:-1]}
    within = [file.relative_to(top).as_posix() for file in others]
    found = dict(zip(others, read_paths(within, index.finder.has_stem, folders, names.classes), strict=True))
    if not any(found.values()):
        raise InputError(
            f"{others[0]}: neither this nor any other mask is named after one of the images. The mask of "
            f"{index.paths[0]!r} is masks/NAME.png, NAME_mask.png or masks/CLASS/NAME.png."
        )
    for file in (file for file, path in found.items() if not path):
        warnings.count("mask file", "Passed over {} with no image's name", file)
    return {file: path for file, path in found.items() if path}


def _objects(mask: MaskFile, path: MaskPath, meaning: Meaning, is_whole: bool) -> Labelled:
    """With `is_whole`, each class stays one region, since another file tells its objects apart."""
    for value, region in mask.regions.items():
        if not (label := meaning.label_of(mask, value)):
            continue
        if is_whole or meaning.are_instances or path.is_one_object:
            yield label, region
        elif len(parts := list(islice(parts_of(region), MAX_OBJECTS + 1))) <= MAX_OBJECTS:
            yield from ((label, part) for part in parts)
        else:
            raise InputError(
                f"{mask.file} has more than {MAX_OBJECTS:,} separate parts, which is the limit for an image. "
                "Remove the specks, or cut the image into tiles."
            )


def _instances(mask: MaskFile) -> list[Mask]:
    """Pascal VOC draws a border of 255 around each object."""
    is_void = len(mask.regions) > 1 and mask.type != "16-bit" and WHITE - 1 not in mask.regions
    return [region for value, region in mask.regions.items() if not (is_void and value == WHITE)]


def _told_apart(numbers: MaskFile, regions: list[tuple[str, Mask]]) -> Labelled:
    """Gives each instance the class that covers most of it. What no instance covers is split into its parts."""
    if any(region.size != numbers.size for _, region in regions):
        raise InputError(f"{numbers.file} is of another size than the mask of that image's classes.")
    places = painted(list(enumerate((region for _, region in regions), 1)), numbers.size)
    for each in _instances(numbers):
        window, pixels = places[each.top : each.bottom, each.left : each.right], each.crop
        if (n_pixels := np.bincount(window[pixels])[1:]).any():
            yield regions[n_pixels.argmax()][0], each
        window[pixels] = 0
    for place, rest in numbered_masks(places, numbers.size):
        yield from ((regions[place - 1][0], part) for part in islice(parts_of(rest), MAX_OBJECTS + 1))


def _entry(mask: MaskFile, image: str, objects: Labelled) -> ImageEntry:
    # The edges are those of the whole file, whose size shows which way up it was drawn.
    listed = [ObjectEntry(label, (0, 0, *mask.size), parts=(Raster.of(each),)) for label, each in objects]
    home = mask.file.absolute().parent.parent / "images" / posixpath.basename(image)
    return ImageEntry(mask.file, str(mask.file), (Name(image, True, (home,)),), listed, stated=mask.size)


def png_files(objects: Sequence[tuple[int, Mask]], size: Size) -> tuple[bytes, bytes]:
    """Returns the masks of class numbers and of instance numbers. Where objects overlap, the smaller lies on top."""
    ordered = sorted(objects, key=lambda each: -each[1].n_pixels)
    numbers = painted([(number, mask) for number, (_, mask) in enumerate(ordered, 1)], size)
    classes = np.array([0, *(number for number, _ in ordered)], np.uint16)[numbers]
    if classes.max() >= WHITE:
        return _png(Image.fromarray(classes)), _png(Image.fromarray(numbers))
    image = Image.fromarray(classes.astype(np.uint8))
    image.putpalette(_PALETTE)
    return _png(image), _png(Image.fromarray(numbers))


def _png(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()
