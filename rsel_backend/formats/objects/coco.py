"""Reads COCO's JSON, including the variants that LVIS, CVAT, Roboflow and Label Studio write."""

import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from rsel_backend.errors import InputError
from rsel_backend.formats.layout import MAX_PAIRS, Origin
from rsel_backend.formats.objects.coco_masks import read_segmentation
from rsel_backend.formats.objects.edges import Edges, enclosing, rotated
from rsel_backend.formats.objects.entries import Contents, ImageEntry, ObjectEntry, Tool, Warnings, is_set, says_crowd
from rsel_backend.formats.objects.mask_parts import Part, Polygon
from rsel_backend.formats.objects.parsing import at, class_name, number, read_bytes, read_json, shown, stated_size
from rsel_backend.formats.path_finder import Name

Record = dict[str, Any]


def is_coco(file: Path) -> bool:
    """Looks for the keys without parsing the file, so that a broken one is reported instead of skipped."""
    data = read_bytes(file)
    captions = b'"caption"' in data and b'"categories"' not in data and b'"bbox"' not in data
    return b'"images"' in data and (b'"file_name"' in data or b'"categories"' in data) and not captions


def read_coco(files: list[Path], top: Path, warnings: Warnings, *, as_masks: bool) -> Contents:
    parts = [_read(file, top, warnings, as_masks) for file in files]
    numbers = parts[0].numbers if all(part.numbers == parts[0].numbers for part in parts) else {}
    entries = [each for part in parts for each in part.entries]
    return Contents(entries, [name for part in parts for name in part.classes], numbers)


def _read(file: Path, top: Path, warnings: Warnings, as_masks: bool) -> Contents:
    found = _data_set(file)
    names, images = _categories(file, found), _images(file, top, found)
    numbered, mask_advice = not names, _why_masks_are_crowds(found)
    if found.get("annotations") is None:
        warnings.add(f'{file} has no "annotations", so all its images count as having no objects.')
    for where, record in _records(file, found, "annotations"):
        with at(where):
            image, category = _key(record, "image_id"), _key(record, "category_id")
            if image not in images:
                raise InputError(f"no image has the id {shown(image)}. List that image, or remove the annotation.")
            if category not in names:
                if not numbered:
                    raise InputError(
                        f"no category has the id {shown(category)}. Theirs run from {next(iter(names))} to "
                        f"{next(reversed(names))}: check that both count from the same number."
                    )
                names[category] = class_name(category)
                warnings.add(f'{file} has no "categories", so its classes are named by their numbers.')
            score = None if record.get("score") is None else number(record["score"], "the score")
            crowd, is_mask = is_set(record.get("iscrowd")), isinstance(record.get("segmentation"), dict)
            if crowd and is_mask and mask_advice and not says_crowd(_attributes(record)):
                warnings.count("mask", "Took {} with iscrowd 1 for one object each", where, mask_advice)
                crowd = False
            entry, parts = images[image], read_segmentation(record.get("segmentation")) if as_masks else ()
            listed = ObjectEntry(names[category], _reach(parts) if parts else _edges(record), score, crowd, parts)
            # Our export covers the image with a crowd of each class that is unknown there.
            if not (crowd and listed.label in entry.unknown and _edges(record) == (0, 0, *(entry.stated or ()))):
                entry.objects.append(listed)
    _add_unchecked_classes(file, found, names, images, warnings)
    entries = list(images.values())
    unused_titles = _titles(found) - {each.label for entry in entries for each in entry.objects}
    names = {key: name for key, name in names.items() if name not in unused_titles}
    by_id = sorted(names, key=lambda key: (len(key), key))
    return Contents(entries, list(names.values()), {} if numbered else dict(enumerate(map(names.__getitem__, by_id))))


def _add_unchecked_classes(
    file: Path, found: Record, names: dict[str, str], images: dict[str, ImageEntry], warnings: Warnings
) -> None:
    """LVIS checks only a few classes in each image, and lists those that are absent or only partly drawn."""
    records = [each for each in _records(file, found, "images") if "neg_category_ids" in each[1] and "id" in each[1]]
    if len(records) * len(names) > MAX_PAIRS:
        raise InputError(
            f"{file} has {len(records):,} images and {len(names):,} classes, each checked in only some images, and the "
            f"limit is {MAX_PAIRS:,} pairs of them. Keep the images and categories that you need."
        )
    every = frozenset(names.values())
    for where, record in records:
        with at(where):
            entry = images[key := _key(record, "id")]
        absent, partial = (
            {names[str(each)] for each in ids if str(each) in names} if isinstance(ids, list) else set()
            for ids in (record["neg_category_ids"], record.get("not_exhaustive_category_ids"))
        )
        images[key] = entry._replace(unknown=every - absent - {each.label for each in entry.objects} | partial)
        if images[key].unknown:
            warnings.count("image", "Left unknown the classes that were not fully checked in {}", where)


def _why_masks_are_crowds(found: Record) -> str:
    """Returns an explanation if the file is from a tool that sets `iscrowd` on every run-length mask."""
    reason = "sets it because of how the mask is stored."
    if _is_cvat(found):
        return f'CVAT {reason} If you marked crowds with is_crowd, export as "CVAT for images", which keeps them.'
    supercategories = {str(each.get("supercategory")) for each in found.get("categories") or ()}
    return f"supervision {reason}" if supercategories == {"common-objects"} else ""


def _is_cvat(found: Record) -> bool:
    """CVAT writes one blank licence, and gives each annotation `attributes` that hold `occluded`."""
    records = found["annotations"] if isinstance(found.get("annotations"), list) else ()
    return found.get("licenses") == [{"name": "", "id": 0, "url": ""}] or any(
        isinstance(each, dict) and "occluded" in _attributes(each) for each in records
    )


def _attributes(record: Record) -> Record:
    return record["attributes"] if isinstance(record.get("attributes"), dict) else {}


def _data_set(file: Path) -> Record:
    found = read_json(file)
    if isinstance(found, dict) and isinstance(found.get("images"), list):
        return found
    listed = found.get("annotations") if isinstance(found, dict) else found
    first = listed[0] if isinstance(listed, list) and listed and isinstance(listed[0], dict) else {}
    if "image_id" in first:
        raise InputError(
            f'{file} is a list of COCO results, which names no files. Put it as "annotations" in an object with the '
            '"images" and "categories" of the data set that it was made for.'
        )
    if "data" in first:
        raise InputError(f"{file} looks like Label Studio's own JSON. Export the project as COCO, YOLO or Pascal VOC.")
    if "image" in first and "annotations" in first:
        raise InputError(f"{file} looks like Create ML's JSON. Save the labels as COCO, YOLO or Pascal VOC.")
    raise InputError(
        f'{file} is not a COCO data set: it needs an object with "images", "categories" and "annotations".'
    )


def _records(file: Path, found: Record, part: str) -> Iterator[tuple[str, Record]]:
    records = found.get(part)
    if records is not None and not isinstance(records, list):
        raise InputError(f'{file}: "{part}" must be a list.')
    for place, record in enumerate(records or ()):
        if not isinstance(record, dict):
            raise InputError(f"{file}, {part}[{place}]: {shown(record)} is not an object.")
        yield f"{file}, {part}[{place}]", record


def _key(record: Record, field: str) -> str:
    """Returns an id as text, which is the same for 1, 1.0 and "1"."""
    if type(value := record.get(field)) not in (str, int, float):
        raise InputError(f'"{field}" is {"missing" if value is None else shown(value)}. It must be a number or text.')
    return re.sub(r"^(\d+)\.0+$", r"\1", str(value).strip())


def _categories(file: Path, found: Record) -> dict[str, str]:
    names: dict[str, str] = {}
    for where, record in _records(file, found, "categories"):
        with at(where):
            key, name = _key(record, "id"), class_name(record.get("name"))
            if names.setdefault(key, name) != name:
                raise InputError(f"{name!r} has the id {key}, as {names[key]!r} does. Give each its own.")
    return names


def _titles(found: Record) -> set[str]:
    """Roboflow lists the data set's own title as a category, above all the others."""
    first, *rest = found.get("categories") or [{}]
    is_root = rest and first.get("supercategory") == "none" != first["name"]
    is_title = is_root and all(each.get("supercategory") == first["name"] for each in rest)
    return {class_name(first["name"])} if is_title else set()


def _images(file: Path, top: Path, found: Record) -> dict[str, ImageEntry]:
    from_studio = isinstance(info := found.get("info"), dict) and info.get("contributor") == "Label Studio"
    tool: Tool = "Label Studio" if from_studio else "CVAT" if _is_cvat(found) else ""
    within, split, root = os.path.relpath(file.parent, top), file.stem.rpartition("_")[2], file.absolute().parent.parent
    # The images of annotations/instances_val.json may also be in val/ or images/val/.
    folders = [file.parent, file.parent / "images", file.parent / "data", root / split, root / "images" / split]
    folders = [each for each in folders if each.is_dir()]
    images: dict[str, ImageEntry] = {}
    for where, record in _records(file, found, "images"):
        with at(where):
            if not (isinstance(path := record.get("file_name") or record.get("coco_url"), str) and path):
                raise InputError('"file_name" is missing. It must give the path of the image.')
            homes = tuple(folder / path.replace("\\", "/") for folder in folders)
            name = Name(path if within == "." else posixpath.join(within, path), homes=homes)
            stated = stated_size(record.get("width"), record.get("height"))
            entry = ImageEntry(file, f"{where} {shown(path)}", (name,), [], stated=stated, tool=tool)
            key = path if record.get("id") is None else _key(record, "id")
            if (earlier := images.setdefault(key, _with_our_keys(entry, record))).names != entry.names:
                raise InputError(f"{path!r} has the id {key}, as {earlier.names[0].path!r} does. Give each its own.")
    return images


def _with_our_keys(entry: ImageEntry, record: Record) -> ImageEntry:
    """Reads the keys that our export adds. A value that we would not write is ignored as another tool's."""
    origin, confidence, unknown = (record.get(key) for key in ("origin", "confidence", "unknown"))
    origin = origin.strip().casefold() if isinstance(origin, str) else ""
    return entry._replace(
        origin=origin if origin in get_args(Origin) else "",
        confidence=float(confidence) if isinstance(confidence, int | float) and 0 <= confidence <= 1 else None,
        is_settled=record.get("settled") is True,
        unknown=frozenset(map(class_name, unknown if isinstance(unknown, list) else ())),
    )


def _reach(parts: tuple[Part, ...]) -> Edges:
    """Runs cover their whole image, so their size shows which way up they were drawn."""
    return enclosing([n for part in parts for n in (part.edges if isinstance(part, Polygon) else part.size or ())])


def _edges(record: Record) -> Edges:
    box, outlines = record.get("bbox"), record.get("segmentation")
    if isinstance(box, list) and len(box) == 4:
        left, top, width, height = (number(each, 'an entry of "bbox"') for each in box)
        # CVAT gives a box as it was before its rotation, except that a box with an outline already encloses it.
        degrees = None if outlines else _attributes(record).get("rotation", record.get("rotation"))
        return rotated(enclosing([left, top, left + width, top + height]), number(degrees or 0, '"rotation"'))
    if not box and isinstance(outlines, list) and all(isinstance(o, list) and len(o) % 2 == 0 for o in outlines):
        points = [number(each, 'an entry of "segmentation"') for outline in outlines for each in outline]
        if points:
            return enclosing(points)
    raise InputError(f'"bbox" is {"missing" if box is None else shown(box)}. It must be [x, y, width, height].')
