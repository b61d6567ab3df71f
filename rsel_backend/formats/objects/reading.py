"""Read the boxes of a data set, whichever format it is in."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rsel_backend.errors import InputError, UnreadableImage
from rsel_backend.formats.layout import Album, Given, KnownClasses, Size
from rsel_backend.formats.objects.coco import read_coco
from rsel_backend.formats.objects.cvat import read_cvat
from rsel_backend.formats.objects.entries import Contents, ImageEntry, ObjectEntry
from rsel_backend.formats.objects.format_detection import COCO, CVAT, LABELME, VOC, YOLO, DetectedFormat, survey
from rsel_backend.formats.objects.frames import drawn_as_stored, in_shares, overhangs
from rsel_backend.formats.objects.labelme import read_labelme
from rsel_backend.formats.objects.matching import EntryMatcher
from rsel_backend.formats.objects.notes import Notes
from rsel_backend.formats.objects.voc import read_voc
from rsel_backend.formats.objects.yolo import read_yolo
from rsel_backend.formats.objects.yolo_names import YoloNames
from rsel_backend.labels.objects import MAX_BOXES, Box, Objects
from rsel_backend.text import count

Placed = list[tuple[Box, ObjectEntry]]


def read_boxes(source: Path, album: Album, *, of_model: bool = False, known: KnownClasses | None = None) -> Given:
    """With `of_model`, the boxes are another model's: scores are kept, and no origin sets an image apart."""
    notes, matcher = Notes(), EntryMatcher(album)
    try:
        found = survey(source, matcher.is_image, notes)
        entries, classes, _ = _contents(found, notes, of_model, lambda: _names_among(known, source, matcher))
    except OSError as error:
        raise InputError(f"cannot read {error.filename or source}: {error.strerror}") from error
    if not entries:
        notes.say(f"{source} lists no images.")
    matched = matcher.match(entries, notes) if entries else []
    if found.format == YOLO and (n_missing := len(album.paths) - len({position for position, _ in matched})):
        meaning = "without candidates" if of_model else "not labelled. An empty file says that there are no objects"
        notes.say(f"Found no .txt file for {count(n_missing, 'image')}, taken as {meaning}.")
    if not of_model:
        matched = _without_guesses(matched, notes)
    _check_units([entry for _, entry in matched])
    given = Given({}, list(dict.fromkeys(classes)), {}, [])
    for position, listings in sorted(_place(matched, album, notes).items()):
        people = [each for each in listings if of_model or each[0].origin != "accepted"]
        text = _agreed(people or listings, album.paths[position], of_model, notes).text
        if people:
            given.labels[position] = text
        else:
            given.accepted[position] = text, listings[0][0].confidence
    return given._replace(notes=notes.lines)


def _contents(
    found: DetectedFormat, notes: Notes, of_model: bool, elsewhere: Callable[[], YoloNames | None]
) -> Contents:
    if found.format == COCO:
        return read_coco(found.files, found.top, notes)
    if found.format == VOC:
        return read_voc(found.files, found.top)
    if found.format == CVAT:
        return read_cvat(found.files, found.top, notes)
    if found.format == LABELME:
        return read_labelme(found.files, found.top, notes)
    return read_yolo(found.files, found.top, found.names, elsewhere, notes, of_model=of_model)


def _names_among(known: KnownClasses | None, source: Path, matcher: EntryMatcher) -> YoloNames | None:
    """What the class numbers of YOLO files stand for, where no file of names comes with them."""
    if known is None or all(name.isdecimal() for name in (*known.ordered, *known.labelled)):
        return None
    ordered, form, numbers = dict(enumerate(known.ordered)), None, dict[int, str]()
    if known.labels:
        with suppress(InputError):  # a table or an export of Label Studio, which numbers no classes
            form = (found := survey(known.labels, matcher.is_image, Notes())).format
            numbers = dict(_contents(found, Notes(), False, lambda: None).numbers)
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


def _without_guesses(matched: list[tuple[int, ImageEntry]], notes: Notes) -> list[tuple[int, ImageEntry]]:
    for _, entry in matched:
        if entry.origin == "pre-label":
            notes.tally("pre-label", "Passed over {}", entry.where, "If you checked one, set its origin to person.")
        elif not entry.origin and any(mark.score is not None and 0 < mark.score < 1 for mark in entry.marks):
            advice = "They look like a model's boxes, which belong in --candidates. Here they count as people's."
            notes.tally("image", "Found scores below 1 on {}", entry.where, advice)
        elif entry.tool and not entry.marks:
            advice = f"{entry.tool} exports an image that nobody has labelled in the same way: leave those out."
            notes.tally("image", "Took {} with no boxes as having no objects", entry.where, advice)
    return [(position, entry) for position, entry in matched if entry.origin != "pre-label"]


def _check_units(entries: list[ImageEntry]) -> None:
    foreign = [entry for entry in entries if entry.in_pixels and entry.marks and not entry.origin]
    if foreign and 0 < max(max(mark.edges) for entry in foreign for mark in entry.marks) < 2:
        raise InputError(
            f"{foreign[0].where}: no box reaches past the second pixel, so they look like shares from 0 to 1. "
            "This format takes pixels: multiply by the image's width and height."
        )


def _place(
    matched: list[tuple[int, ImageEntry]], album: Album, notes: Notes
) -> dict[int, list[tuple[ImageEntry, Placed]]]:
    sizes: dict[int, Size] = {}
    for position in dict.fromkeys(position for position, _ in matched):
        try:
            sizes[position] = album.size(position)
        except UnreadableImage as error:
            notes.tally("image", "Passed over {} that cannot be read", f"{album.paths[position]}: {error}")
    matched = [(position, entry) for position, entry in matched if position in sizes]
    as_stored = drawn_as_stored([(entry, sizes[position]) for position, entry in matched], notes)
    listings = defaultdict(list)
    for position, entry in matched:
        placed: Placed = []
        for mark, edges in zip(entry.marks, in_shares(entry, sizes[position], as_stored, notes), strict=True):
            if not (box := Box.within(mark.label, *edges)):
                notes.tally("box", "Dropped {} with no area within the image", entry.where)
                continue
            if overhangs(edges, sizes[position]):
                notes.tally("box", "Cut {} at the edge of the image", entry.where)
            if mark.crowd and not entry.origin:
                advice = "No model learns from what a crowd covers, or is scored on it."
                notes.tally("crowd", "Kept {} (iscrowd 1) apart from the boxes", entry.where, advice)
            placed.append((box, mark))
        listings[position].append((entry, placed))
    return listings


def _agreed(listings: list[tuple[ImageEntry, Placed]], path: str, of_model: bool, notes: Notes) -> Objects:
    """One drawing from all the entries that are about one image."""
    first = listings[0][0]
    drawings = [_drawing(entry, placed, of_model) for entry, placed in listings]
    differing = [entry for (entry, _), drawing in zip(listings, drawings, strict=True) if drawing != drawings[0]]
    if not differing:
        return drawings[0]
    for entry in differing:
        if (entry.file, entry.names) != (first.file, first.names):
            raise InputError(
                f"{first.where} and {entry.where} give different boxes for {path!r}. "
                "Keep one, or give only the file or folder that is about these images."
            )
    if (
        first.tool == "Label Studio"
    ):  # each is one annotator's whole answer, so together they would hold every object twice
        notes.tally("image", "Took the first of several annotations for {}", first.where)
        return drawings[0]
    notes.tally("image", "Joined the boxes of {} listed more than once", first.where)
    joined = first._replace(unknown=frozenset().union(*(entry.unknown for entry, _ in listings)))
    return _drawing(joined, [each for _, placed in listings for each in placed], of_model)


def _drawing(entry: ImageEntry, placed: Placed, of_model: bool) -> Objects:
    if len(placed) > MAX_BOXES:
        raise InputError(
            f"{entry.where}: {len(placed):,} boxes, and the limit is {MAX_BOXES:,} for an image. "
            + ("Keep those with the highest scores." if of_model else "Cut the image into tiles.")
        )
    single = [(box, 1 if mark.score is None else mark.score) for box, mark in placed if not mark.crowd]
    drawing = Objects.of((box for box, _ in single), entry.unknown, (box for box, mark in placed if mark.crowd))
    if not of_model:
        return drawing
    if strays := [score for _, score in single if not 0 <= score <= 1]:
        raise InputError(f"{entry.where}: a box has the score {strays[0]:g}. Scale the scores to run from 0 to 1.")
    return replace(drawing, scores=Objects.scored(single).scores)
