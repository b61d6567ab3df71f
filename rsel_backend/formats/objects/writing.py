"""Writes boxes as a COCO or YOLO data set."""

import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any, cast

import yaml

from rsel_backend.formats.layout import Item, Layout, Size
from rsel_backend.labels.boxes import DIGITS, Box
from rsel_backend.labels.objects import Objects
from rsel_backend.labels.shapes import Instance


def _coco(items: Sequence[Item], classes: Sequence[str]) -> dict[str, bytes]:
    ids = _numbers(items, classes, start=1)
    return {
        f"annotations/instances_{split}.json" if split else "annotations.json": _coco_file(
            [item for item in items if item.split == split], ids
        )
        for split in {item.split for item in items} or [""]
    }


def _coco_file(items: Sequence[Item], ids: dict[str, int]) -> bytes:
    records = (record for item in items for record in _annotations(item, ids))
    found = {
        "info": {"description": "Exported by rsel"},
        "licenses": [],
        "categories": [{"id": number, "name": name} for name, number in ids.items()],
        "images": [_image(item) for item in items],
        # Ids start at 1, since COCOeval takes a match with the id 0 for no match.
        "annotations": [{"id": number} | record for number, record in enumerate(records, 1)],
    }
    # The file is ASCII, since pycocotools opens the file in the system's encoding.
    return json.dumps(found).encode() + b"\n"


def _image(item: Item) -> dict[str, Any]:
    unknown = sorted(_objects(item).unknown)
    return {
        "id": int(item.number),
        "file_name": item.file,
        "width": item.size.width,
        "height": item.size.height,
        "origin": item.origin,
        "confidence": None if item.confidence is None else float(item.confidence),
        "settled": item.is_settled,
    } | ({"unknown": unknown} if unknown else {})


def _annotations(item: Item, ids: dict[str, int]) -> Iterator[dict[str, Any]]:
    objects = _objects(item)
    # Trainers know nothing of our key `unknown`. A crowd is COCO's own way to say that objects there lack boxes.
    unsure = tuple(Instance(name, Box(0, 0, 1, 1)) for name in sorted(objects.unknown) if name in ids)
    for place, (box, score) in enumerate(zip_longest(objects.instances + objects.crowds + unsure, objects.scores)):
        (left, width), (top, height) = _in_pixels(box, item.size)
        yield {
            "image_id": int(item.number),
            "category_id": ids[box.label],
            "bbox": [left, top, width, height],
            "area": round(width * height, DIGITS),
            "iscrowd": int(place >= len(objects.instances)),
            "score": 1.0 if score is None else float(score),
        }


def _in_pixels(box: Instance, size: Size) -> Iterator[tuple[float, float]]:
    """Yields the start and length along each axis, with just enough digits to read the same box back."""
    left, top, right, bottom = box.shape.bounds
    for start, end, side in (left, right, size.width), (top, bottom, size.height):
        digits = DIGITS + 1 - len(str(side))
        first, last = round(start * side, digits), round(end * side, digits)
        yield first, round(last - first, digits)


def _yolo(items: Sequence[Item], classes: Sequence[str]) -> dict[str, bytes]:
    ids = _numbers(items, classes, start=0)
    texts = {
        posixpath.join("labels", item.split, f"{posixpath.splitext(item.file)[0]}.txt"): "".join(
            _line(box, ids) for box in _objects(item).instances
        )
        for item in items
    }
    # All names are quoted: parsers differ on which bare words are numbers or truth values.
    quoted = (yaml.safe_dump(name, default_style='"', allow_unicode=True, width=2**30).strip() for name in ids)
    splits = "".join(f"{split}: images/{split}\n" for split in sorted({item.split for item in items} - {""}))
    texts["data.yaml"] = (splits or "train: images\nval: images  # the same images: export with --split to score\n") + (
        f"nc: {len(ids)}\n"
        f"names:{'' if ids else ' {}'}\n" + "".join(f"  {number}: {name}\n" for number, name in enumerate(quoted))
    )
    texts["classes.txt"] = "".join(re.sub(r"[\r\n]", " ", name) + "\n" for name in ids)
    return {path: text.encode(errors="replace") for path, text in texts.items()}


def _line(box: Instance, ids: dict[str, int]) -> str:
    left, top, right, bottom = box.shape.bounds
    values = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    return f"{ids[box.label]} {' '.join(f'{each:.{DIGITS + 1}f}' for each in values)}\n"


def _numbers(items: Sequence[Item], classes: Sequence[str], start: int) -> dict[str, int]:
    held = {box.label for objects in map(_objects, items) for box in objects.instances + objects.crowds}
    return {name: number for number, name in enumerate(dict.fromkeys([*classes, *sorted(held)]), start)}


def _objects(item: Item) -> Objects:
    return cast(Objects, item.answer)


LAYOUTS: dict[str, Layout] = {
    "coco": Layout(
        "COCO",
        _coco,
        keeps_origins=True,
        marks_unboxed="Each such image lists those under `unknown`, and is covered by an `iscrowd` box of each.",
    ),
    "yolo": Layout("YOLO", _yolo, keeps_origins=False, marks_unboxed=None, plain_images=True),
}
