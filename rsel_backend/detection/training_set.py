"""Which labelled images a detector learns from, at what size, and which it is tried on."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rsel_backend.core.boxes.geometry import areas
from rsel_backend.detection import calls
from rsel_backend.detection.calls import AUGMENTATIONS, PatchRequest
from rsel_backend.detection.network_shape import N_HEADS
from rsel_backend.detection.patch_source import PatchSource
from rsel_backend.errors import RselError
from rsel_backend.jobs.encoding import Report
from rsel_backend.jobs.worker import Executor
from rsel_backend.labels.objects import Objects, rects_of

LEAST_PATCHES, USUAL_PATCHES, MOST_PATCHES = 256, 512, 16_384  # of an image
# Sides of boxes, in patches: what the smallest class should have, and what the large and the middling can bear.
SMALL_SIDE, LARGE_SIDE, MIDDLING_SIDE = 2.2, 24, 2
# Of all labelled images together; and what turned views may bring that up to.
MOST_LEARNT, MOST_WITH_TURNS = 600_000, 600_000
# Each of two heads holds out one image in so many.
HELD_OUT_ONE_IN, LEAST_TO_HOLD_OUT = 5, 6


class Trained(NamedTuple):
    weights: bytes
    held_out: dict[bytes, int | None]  # for each image that it learnt from, the head that did not


def patches_for(labels: Mapping[bytes, Objects], classes: Sequence[str]) -> int:
    """How many an image is cut into. It is a power of two, so that it seldom changes as labels come."""
    boxes = [box for each in labels.values() for box in each.boxes if box.label in classes]
    if not boxes:
        return USUAL_PATCHES
    sides, names = np.sqrt(areas(rects_of(boxes))), np.array([box.label for box in boxes], object)
    smallest = min(np.median(sides[names == name]) for name in set(names))
    most = max(LARGE_SIDE / np.quantile(sides, 0.9), MIDDLING_SIDE / np.median(sides))
    return int(np.clip(2 ** np.round(2 * np.log2(min(SMALL_SIDE / smallest, most))), LEAST_PATCHES, MOST_PATCHES))


def key_of(labels: Mapping[bytes, Objects], classes: Sequence[str], camera: PatchSource) -> str:
    said = [(content, each.boxes, each.crowds, sorted(each.unknown & {*classes})) for content, each in labels.items()]
    return hashlib.sha256(ascii([sorted(said), classes, camera.lens.model_key]).encode()).hexdigest()[:16]


def train(
    labels: Mapping[bytes, Objects],
    classes: Sequence[str],
    camera: PatchSource,
    executor: Executor,
    name: str,
    report: Report,
) -> Trained:
    views = _views(_rarest_first(labels), camera, partial(report, "Embedding the labelled images' patches"))
    held_out = _held_out({shot.content: labels[shot.content] for shot in views})
    if not any(box.label in classes for content in held_out for box in labels[content].boxes):
        raise RselError("none of the images that have boxes can be read.")
    examples = [(shot, _example(labels[shot.content], classes, shot.turn, held_out[shot.content])) for shot in views]
    executor.run(calls.start_training, name, camera.lens, examples)
    while True:
        done, total, weights = executor.run(calls.train_some, name)
        report("Training the detector", done, total)
        if weights:
            return Trained(weights, held_out)


def _rarest_first(labels: Mapping[bytes, Objects]) -> list[bytes]:
    """Each class's images take turns, and so do those with no object. A digest's order is a random one."""
    seen, ranks = Counter[str](), {}
    for content in sorted(labels):
        seen.update(own := set(labels[content].labels) or {""})
        ranks[content] = min(seen[name] for name in own)
    return sorted(ranks, key=ranks.__getitem__)


def _views(contents: list[bytes], camera: PatchSource, report: "partial[None]") -> list[PatchRequest]:
    shots, views, total = (
        [PatchRequest(content, turn) for turn in range(len(AUGMENTATIONS)) for content in contents],
        [],
        0,
    )
    for shot, n_patches in camera.keep(shots):
        views.append(shot)
        total += n_patches
        if total >= (MOST_WITH_TURNS if shot.turn else MOST_LEARNT):
            break
        report(len(views), max(len(views) + 1, _expected(len(contents), total / len(views))))
    report(len(views), len(views))
    return views


def _expected(n_images: int, each: float) -> int:
    return int(max(min(n_images, MOST_LEARNT / each), min(len(AUGMENTATIONS) * n_images, MOST_WITH_TURNS / each)))


def _held_out(labels: Mapping[bytes, Objects]) -> dict[bytes, int | None]:
    """Each head keeps most of every class's images, since one that had none would vote the class down."""
    held_out: dict[bytes, int | None] = dict.fromkeys(labels)
    sizes = Counter(name for each in labels.values() for name in set(each.labels))
    # Another for each number of labels, so that in time each label is checked by a head that has not seen it.
    order = sorted(labels, key=lambda content: hashlib.sha256(content + len(labels).to_bytes(4)).digest())
    for head in range(N_HEADS if len(labels) >= LEAST_TO_HOLD_OUT else 0):
        gone, wanted = Counter[str](), round(len(labels) / HELD_OUT_ONE_IN)
        for content in order:
            own = set(labels[content].labels)
            if wanted and held_out[content] is None and all(2 * (gone[name] + 1) <= sizes[name] for name in own):
                held_out[content], wanted = head, wanted - 1
                gone.update(own)
    return held_out


def _example(label: Objects, classes: Sequence[str], turn: int, held_out: int | None) -> tuple:
    """A box of a class that is no longer listed is still no background."""
    listed = [box for box in label.boxes if box.label in classes]
    ignored = [*label.crowds, *(box for box in label.boxes if box.label not in classes)]
    codes, unknown = [classes.index(box.label) for box in listed], [name in label.unknown for name in classes]
    rects = (AUGMENTATIONS[turn].of(rects_of(each)) for each in (listed, ignored))
    how = held_out, turn > 0, AUGMENTATIONS[turn].is_upright
    return next(rects), np.array(codes, int), next(rects), np.array(unknown, np.float32), *how
