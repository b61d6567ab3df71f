"""Reads the boxes or masks of a data set in any format, and matches them to our images."""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from rsel_backend.errors import InputError, UnreadableImage
from rsel_backend.formats.layout import ImageIndex, KnownClasses, LabelFile, Size
from rsel_backend.formats.objects.coco import read_coco
from rsel_backend.formats.objects.coordinates import drawn_as_stored, frame_of
from rsel_backend.formats.objects.cvat import read_cvat
from rsel_backend.formats.objects.entries import Contents, ImageEntry, Warnings
from rsel_backend.formats.objects.format_detection import (
    COCO,
    CVAT,
    LABELME,
    PNG,
    VOC,
    YOLO,
    DetectedFormat,
    detect_format,
)
from rsel_backend.formats.objects.labelme import read_labelme
from rsel_backend.formats.objects.placing import placed_boxes, placed_masks, without_boxes
from rsel_backend.formats.objects.png_masks import read_png_masks
from rsel_backend.formats.objects.voc import read_voc
from rsel_backend.formats.objects.yolo import read_yolo
from rsel_backend.formats.objects.yolo_config import YoloNames
from rsel_backend.formats.path_finder import NoSuchImage, PathFinder
from rsel_backend.labels.masks import MaskedObjects
from rsel_backend.labels.objects import MAX_OBJECTS, Objects
from rsel_backend.labels.shapes import Instance
from rsel_backend.text import count

_READERS = {VOC: read_voc, CVAT: read_cvat, LABELME: read_labelme}
_EACH_IMAGE = {YOLO: (".txt file", "An empty file"), PNG: ("mask file", "A black mask")}
_TASK_NUMBER = re.compile(r"(^|/)\d+-(?=[^/]*$)")


def read_objects(
    answer: type[Objects], source: Path, index: ImageIndex, *, of_model: bool = False, known: KnownClasses | None = None
) -> LabelFile:
    """With `of_model`, the objects are another model's, so their scores are kept and their origins are ignored."""
    warnings, finder, as_masks = Warnings(answer.shapes_name), index.finder, issubclass(answer, MaskedObjects)
    try:
        found = detect_format(source, finder.has_stem, warnings, as_masks=as_masks)
        if found.format == PNG:
            entries, classes, _ = read_png_masks(found.files, found.top, index, known, warnings)
        else:
            elsewhere = partial(_known_names, known, source, finder)
            entries, classes, _ = _contents(found, warnings, elsewhere, of_model=of_model, as_masks=as_masks)
    except OSError as error:
        raise InputError(f"cannot read {error.filename or source}: {error.strerror}") from error
    if not entries:
        warnings.add(f"{source} lists no images.")
    if as_masks:
        entries = without_boxes(entries, source, warnings)
    matched = _match(entries, finder, warnings) if entries else []
    if found.format in _EACH_IMAGE and (n_missing := len(index.paths) - len({position for position, _ in matched})):
        file, blank = _EACH_IMAGE[found.format]
        meaning = "without candidates" if of_model else f"not labelled. {blank} says that there are no objects"
        warnings.add(f"Found no {file} for {count(n_missing, 'image')}, taken as {meaning}.")
    if not of_model:
        matched = _without_prelabels(matched, warnings)
    _check_units([entry for _, entry in matched])
    settled = {position for position, entry in matched if entry.is_settled and entry.origin}
    given = LabelFile({}, list(dict.fromkeys(classes)), {}, [], settled=settled)
    for position, listed in sorted(_by_image(matched, index, warnings, of_model, as_masks).items()):
        people = [each for each in listed if of_model or each.origin != "accepted"]
        objects = _agreed(answer, people or listed, index.paths[position], of_model, warnings)
        if people:
            given.labels[position] = objects
        else:
            given.accepted[position] = objects, listed[0].confidence
    return given._replace(warnings=warnings.lines)


read_boxes, read_masks = partial(read_objects, Objects), partial(read_objects, MaskedObjects)


def _contents(
    found: DetectedFormat,
    warnings: Warnings,
    elsewhere: Callable[[], YoloNames | None],
    *,
    of_model: bool = False,
    as_masks: bool = False,
) -> Contents:
    if found.format == COCO:
        return read_coco(found.files, found.top, warnings, as_masks=as_masks)
    if found.format in _READERS:
        return _READERS[found.format](found.files, found.top, warnings)
    return read_yolo(found.files, found.top, found.names, elsewhere, warnings, of_model=of_model)


def _known_names(known: KnownClasses | None, source: Path, finder: PathFinder) -> YoloNames | None:
    """Names the class numbers of YOLO files that come without names, from --classes or from the other labels."""
    if known is None or all(name.isdecimal() for name in (*known.ordered, *known.labelled)):
        return None
    ordered, form, numbers = dict(enumerate(known.ordered)), None, dict[int, str]()
    if known.labels:
        with suppress(InputError):  # a table or an export of Label Studio, which numbers no classes
            form = (found := detect_format(known.labels, finder.has_stem, Warnings())).format
            numbers = dict(_contents(found, Warnings(), lambda: None).numbers)
    advice = f"Put a classes.txt in {source if source.is_dir() else source.parent}, with a name on each line"
    if form == YOLO and (clashes := [each for each in ordered if numbers.get(each, ordered[each]) != ordered[each]]):
        raise InputError(
            f"{source} has no names of classes, and {clashes[0]} is {ordered[clashes[0]]!r} in {known.source} but "
            f"{numbers[clashes[0]]!r} in {known.labels}. {advice}, or give both in one order."
        )
    if ordered:
        return YoloNames(known.source, ordered | numbers if form == YOLO else ordered)
    if not numbers and len(known.labelled) > 1:
        raise InputError(
            f"{source} has no names of classes, and {known.labels} does not number its own. "
            f"{advice}, or give --classes in the order of the numbers."
        )
    return YoloNames(known.labels or "", numbers or dict(enumerate(known.labelled)))


def _match(entries: list[ImageEntry], finder: PathFinder, warnings: Warnings) -> list[tuple[int, ImageEntry]]:
    """Pairs each entry with the position of its image, and skips those whose image we lack."""
    found, warning = finder.match([entry.names for entry in entries], any_folder=True)
    if all(isinstance(each, NoSuchImage) for each in found) and any(entry.origin for entry in entries):
        # Our own export puts the task's number before each name. Another tool's number may be part of the name.
        names = [[each._replace(path=_TASK_NUMBER.sub(r"\1", each.path)) for each in entry.names] for entry in entries]
        found, warning = finder.match(names, any_folder=True)
    if all(isinstance(each, NoSuchImage) for each in found):
        raise InputError(f"{entries[0].where}: neither this nor any other entry is about one of the images: {found[0]}")
    if warning:
        warnings.add(warning)
    for each, entry in zip(found, entries, strict=True):
        if isinstance(each, NoSuchImage):
            warnings.count("image", f"Passed over the {warnings.shapes} of {{}} that the folder lacks", entry.where)
        elif isinstance(each, InputError):
            raise InputError(f"{entry.where}: {each}")
    return [(each, entry) for each, entry in zip(found, entries, strict=True) if isinstance(each, int)]


def _without_prelabels(matched: list[tuple[int, ImageEntry]], warnings: Warnings) -> list[tuple[int, ImageEntry]]:
    for _, entry in matched:
        if entry.origin == "pre-label":
            warnings.count("pre-label", "Passed over {}", entry.where, "If you checked one, set its origin to person.")
        elif not entry.origin and any(each.score is not None and 0 < each.score < 1 for each in entry.objects):
            advice = f"They look like a model's {warnings.shapes}, which belong in --candidates. "
            advice += "Here they count as people's."
            warnings.count("image", "Found scores below 1 on {}", entry.where, advice)
        elif entry.tool and not entry.objects:
            advice = f"{entry.tool} exports an image that nobody has labelled in the same way: leave those out."
            warnings.count("image", f"Took {{}} with no {warnings.shapes} as having no objects", entry.where, advice)
    return [(position, entry) for position, entry in matched if entry.origin != "pre-label"]


def _check_units(entries: list[ImageEntry]) -> None:
    foreign = [entry for entry in entries if entry.in_pixels and entry.objects and not entry.origin]
    if foreign and 0 < max(max(each.edges) for entry in foreign for each in entry.objects) < 2:
        raise InputError(
            f"{foreign[0].where}: no object reaches past the second pixel, so they look like fractions from 0 to 1. "
            "This format takes pixels: multiply by the image's width and height."
        )


def _by_image(
    matched: list[tuple[int, ImageEntry]], index: ImageIndex, warnings: Warnings, of_model: bool, as_masks: bool
) -> dict[int, list[ImageEntry]]:
    """Groups the entries by image, with their objects placed on the upright image and cut to it."""
    sizes: dict[int, Size] = {}
    for position in dict.fromkeys(position for position, _ in matched):
        try:
            sizes[position] = index.size(position)
        except UnreadableImage as error:
            warnings.count("image", "Passed over {} that cannot be read", f"{index.paths[position]}: {error}")
    matched = [(position, entry) for position, entry in matched if position in sizes]
    as_stored = drawn_as_stored([(entry, sizes[position]) for position, entry in matched], warnings)
    by_image, place = defaultdict(list), placed_masks if as_masks else placed_boxes
    for position, entry in matched:
        placed, frame = [], frame_of(entry, sizes[position], as_stored, warnings)
        for listed in place(entry, frame, sizes[position], warnings):
            placed.append(listed)
            _check_count(entry, len(placed), of_model, warnings)
            if listed.crowd and not entry.origin:
                advice = "No model learns from what a crowd covers, or is scored on it."
                warnings.count("crowd", f"Kept {{}} (iscrowd 1) apart from the {warnings.shapes}", entry.where, advice)
        by_image[position].append(entry._replace(objects=placed))
    return by_image


def _agreed(answer: type[Objects], entries: list[ImageEntry], path: str, of_model: bool, warnings: Warnings) -> Objects:
    """Returns the one answer that all the entries about an image give."""
    first, answers = entries[0], [_objects(answer, entry, of_model) for entry in entries]
    differing = [entry for entry, own in zip(entries, answers, strict=True) if own != answers[0]]
    if not differing:
        return answers[0]
    for entry in differing:
        if (entry.file, entry.names) != (first.file, first.names):
            raise InputError(
                f"{first.where} and {entry.where} give different {warnings.shapes} for {path!r}. "
                "Keep one, or give only the file or folder that is about these images."
            )
    if first.tool == "Label Studio":  # each is one annotator's whole answer, so joining them would repeat every object
        warnings.count("image", "Took the first of several annotations for {}", first.where)
        return answers[0]
    warnings.count("image", f"Joined the {warnings.shapes} of {{}} listed more than once", first.where)
    unknown = frozenset().union(*(entry.unknown for entry in entries))
    joined = first._replace(objects=[each for entry in entries for each in entry.objects], unknown=unknown)
    _check_count(joined, len(joined.objects), of_model, warnings)
    return _objects(answer, joined, of_model)


def _check_count(entry: ImageEntry, n_placed: int, of_model: bool, warnings: Warnings) -> None:
    if n_placed > MAX_OBJECTS:
        raise InputError(
            f"{entry.where}: {len(entry.objects):,} {warnings.shapes}, and the limit is {MAX_OBJECTS:,} for an image. "
            + ("Keep those with the highest scores." if of_model else "Cut the image into tiles.")
        )


def _objects(answer_type: type[Objects], entry: ImageEntry, of_model: bool) -> Objects:
    placed = [(Instance(each.label, each.shape), each) for each in entry.objects if each.shape]
    scored = [(own, 1 if each.score is None else each.score) for own, each in placed if not each.crowd]
    answer = answer_type.of((own for own, _ in scored), entry.unknown, (own for own, each in placed if each.crowd))
    if not of_model:
        return answer
    if invalid := [score for _, score in scored if not 0 <= score <= 1]:
        raise InputError(f"{entry.where}: an object has the score {invalid[0]:g}. Scale the scores to run from 0 to 1.")
    return replace(answer, scores=Objects.scored(scored).scores)
