"""Writes boxes or masks as a COCO or YOLO data set, or masks as PNG files."""

import json
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any, cast

import numpy as np
import yaml

from rsel_backend.core.polygons import as_one_ring
from rsel_backend.formats.layout import Item, Layout, Size
from rsel_backend.formats.objects.coco_masks import as_polygons
from rsel_backend.formats.objects.png_masks import png_files
from rsel_backend.formats.objects.runs import as_rle
from rsel_backend.labels.boxes import DIGITS
from rsel_backend.labels.masks import Mask
from rsel_backend.labels.objects import Objects
from rsel_backend.labels.shapes import Instance, Shape

# Takes a shape, the size of its image and whether it is a crowd, and returns the keys of a COCO annotation for it.
Geometry = Callable[[Shape, Size, bool], dict[str, Any]]


def _coco(geometry: Geometry, items: Sequence[Item], classes: Sequence[str]) -> dict[str, bytes]:
    ids = _numbers(items, classes, start=1)
    return {
        f"annotations/instances_{split}.json" if split else "annotations.json": _coco_file(
            [item for item in items if item.split == split], ids, geometry
        )
        for split in {item.split for item in items} or [""]
    }


def _coco_file(items: Sequence[Item], ids: dict[str, int], geometry: Geometry) -> bytes:
    records = (record for item in items for record in _annotations(item, ids, geometry))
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


def _annotations(item: Item, ids: dict[str, int], geometry: Geometry) -> Iterator[dict[str, Any]]:
    objects = _objects(item)
    # Trainers know nothing of our key `unknown`. A crowd is COCO's own way to say that objects there lack boxes.
    unsure = tuple(Instance(name, objects.shape_type.whole()) for name in sorted(objects.unknown) if name in ids)
    for place, (each, score) in enumerate(zip_longest(objects.instances + objects.crowds + unsure, objects.scores)):
        is_crowd = place >= len(objects.instances)
        yield {
            "image_id": int(item.number),
            "category_id": ids[each.label],
            **geometry(each.shape, item.size, is_crowd),
            "iscrowd": int(is_crowd),
            "score": 1.0 if score is None else float(score),
        }


def _box_keys(box: Shape, size: Size, is_crowd: bool) -> dict[str, Any]:
    (left, width), (top, height) = _in_pixels(box, size)
    return {"bbox": [left, top, width, height], "area": round(width * height, DIGITS)}


def _mask_keys(shape: Shape, size: Size, is_crowd: bool, *, polygons: bool = False) -> dict[str, Any]:
    """A crowd is always written as runs, as in COCO itself."""
    mask = _on_image(shape, size)
    return {
        "segmentation": as_polygons(mask) if polygons and not is_crowd else as_rle(mask),
        "bbox": [mask.left, mask.top, mask.right - mask.left, mask.bottom - mask.top],
        "area": mask.n_pixels,
    }


def _on_image(shape: Shape, size: Size) -> Mask:
    """A mask may have been drawn on a larger copy of the image. One that shrinks to nothing keeps a pixel."""
    (left, top, *_), own = shape.bounds, (size.width, size.height)
    x, y = int(left * size.width), int(top * size.height)
    return cast(Mask, shape).resized(own) or cast(Mask, Mask.of(np.ones((1, 1), bool), own, (x, y)))


def _in_pixels(box: Shape, size: Size) -> Iterator[tuple[float, float]]:
    """Yields the start and length along each axis, with just enough digits to read the same box back."""
    left, top, right, bottom = box.bounds
    for start, end, side in (left, right, size.width), (top, bottom, size.height):
        digits = DIGITS + 1 - len(str(side))
        first, last = round(start * side, digits), round(end * side, digits)
        yield first, round(last - first, digits)


def _yolo(
    values: Callable[[Shape], Sequence[float]], settings: str, items: Sequence[Item], classes: Sequence[str]
) -> dict[str, bytes]:
    ids = _numbers(items, classes, start=0)
    texts = {
        posixpath.join("labels", item.split, f"{posixpath.splitext(item.file)[0]}.txt"): "".join(
            _line(ids[each.label], values(each.shape)) for each in _objects(item).instances
        )
        for item in items
    }
    # All names are quoted: parsers differ on which bare words are numbers or truth values.
    quoted = (yaml.safe_dump(name, default_style='"', allow_unicode=True, width=2**30).strip() for name in ids)
    splits = "".join(f"{split}: images/{split}\n" for split in sorted({item.split for item in items} - {""}))
    texts["data.yaml"] = (splits or "train: images\nval: images  # the same images: export with --split to score\n") + (
        f"{settings}nc: {len(ids)}\n"
        f"names:{'' if ids else ' {}'}\n" + "".join(f"  {number}: {name}\n" for number, name in enumerate(quoted))
    )
    texts["classes.txt"] = _listed(ids)
    return {path: text.encode(errors="replace") for path, text in texts.items()}


def _centre_and_size(box: Shape) -> Sequence[float]:
    left, top, right, bottom = box.bounds
    return (left + right) / 2, (top + bottom) / 2, right - left, bottom - top


def _ring(shape: Shape) -> Sequence[float]:
    mask = cast(Mask, shape)
    return (as_one_ring(mask.rings) / mask.size).ravel().tolist()


def _line(number: int, values: Sequence[float]) -> str:
    return f"{number} {' '.join(f'{each:.{DIGITS + 1}f}' for each in values)}\n"


def _png(items: Sequence[Item], classes: Sequence[str]) -> dict[str, bytes]:
    ids = _numbers(items, classes, start=1)
    # Without its number, a name such as "#1" or "10 cent" would be read as a comment, or as a number and a name.
    lines = (f"{number} {name}" for number, name in enumerate(["background", *ids]))
    files = {"classes.txt": _listed(lines).encode(errors="replace")}
    for item in items:
        masks = [(ids[each.label], _on_image(each.shape, item.size)) for each in _objects(item).instances]
        path = posixpath.join(item.split, f"{posixpath.splitext(item.file)[0]}.png")
        files[f"masks/{path}"], files[f"instances/{path}"] = png_files(masks, (item.size.width, item.size.height))
    return files


def _listed(names: Iterable[str]) -> str:
    return "".join(re.sub(r"[\r\n]", " ", name) + "\n" for name in names)


def _numbers(items: Sequence[Item], classes: Sequence[str], start: int) -> dict[str, int]:
    held = {box.label for objects in map(_objects, items) for box in objects.instances + objects.crowds}
    return {name: number for number, name in enumerate(dict.fromkeys([*classes, *sorted(held)]), start)}


def _objects(item: Item) -> Objects:
    return cast(Objects, item.answer)


LAYOUTS: dict[str, Layout] = {
    "coco": Layout(
        "COCO",
        partial(_coco, _box_keys),
        keeps_origins=True,
        marks_unboxed="Each such image lists those under `unknown`, and is covered by an `iscrowd` box of each.",
    ),
    "yolo": Layout(
        "YOLO", partial(_yolo, _centre_and_size, ""), keeps_origins=False, marks_unboxed=None, plain_images=True
    ),
}
_COCO_MASKS = LAYOUTS["coco"]._replace(
    files=partial(_coco, _mask_keys),
    marks_unboxed="Each such image lists those under `unknown`, and is covered by an `iscrowd` mask of each.",
    shape="mask",
)
MASK_LAYOUTS: dict[str, Layout] = {
    "coco": _COCO_MASKS,
    "coco-polygons": _COCO_MASKS._replace(
        title="COCO with polygons", files=partial(_coco, partial(_mask_keys, polygons=True))
    ),
    "yolo": LAYOUTS["yolo"]._replace(files=partial(_yolo, _ring, "task: segment\n"), shape="mask"),
    "png": Layout("PNG", _png, keeps_origins=False, marks_unboxed=None, plain_images=True, shape="mask"),
}
