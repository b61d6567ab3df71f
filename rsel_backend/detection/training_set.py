"""Choose the images that the detector trains on, their number of patches, and those that each head holds out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from rsel_backend.core.boxes.geometry import areas
from rsel_backend.detection import calls
from rsel_backend.detection.calls import PatchRequest
from rsel_backend.detection.examples import AUGMENTATIONS, N_HEADS, Example
from rsel_backend.detection.patch_source import PatchSource
from rsel_backend.encoders.cache import digest
from rsel_backend.errors import RselError
from rsel_backend.jobs.encoding import Report, StepReport
from rsel_backend.jobs.training import run_training
from rsel_backend.labels.masks import masks_of
from rsel_backend.labels.objects import Objects
from rsel_backend.labels.shapes import bounds_of

LEAST_PATCHES, USUAL_PATCHES, MOST_PATCHES = 256, 512, 16_384  # for each image
# The smallest class's boxes should be this many patches wide. Large and median boxes set a limit to that.
SMALL_SIDE, LARGE_SIDE, MIDDLING_SIDE = 2.2, 24, 2
MOST_TRAINING_PATCHES = 600_000  # for all images together, augmented ones included
MOST_JUDGED_PATCHES = 150_000  # for the images that have only verdicts on crops
# Each head holds out one image in five, once there are enough.
HELD_OUT_ONE_IN, LEAST_TO_HOLD_OUT = 5, 6


def patches_for(labels: Mapping[bytes, Objects], classes: Sequence[str]) -> int:
    """Return how many patches to cut an image into. It is a power of two, so it seldom changes as labels arrive."""
    boxes = [box for each in labels.values() for box in each.instances if box.label in classes]
    if not boxes:
        return USUAL_PATCHES
    sides, names = np.sqrt(areas(bounds_of(boxes))), np.array([box.label for box in boxes], object)
    smallest = min(np.median(sides[names == name]) for name in set(names))
    most = max(LARGE_SIDE / np.quantile(sides, 0.9), MIDDLING_SIDE / np.median(sides))
    return int(np.clip(2 ** np.round(2 * np.log2(min(SMALL_SIDE / smallest, most))), LEAST_PATCHES, MOST_PATCHES))


def train(
    labels: Mapping[bytes, Objects],
    verdicts: Mapping[bytes, Objects],
    classes: Sequence[str],
    source: PatchSource,
    name: str,
    report: Report,
) -> tuple[bytes, dict[bytes, int | None]]:
    """Return the weights, and for each labelled training image the head that held it out, if any did.

    `verdicts` are about single spots of other images. A box with no class there is a spot that holds no object.
    """
    embedding = partial(report, "Embedding the labelled images' patches")
    judged = _stored(list(map(PatchRequest, _rarest_first(verdicts))), source, MOST_JUDGED_PATCHES, embedding)
    contents = _rarest_first(labels)
    wanted = [PatchRequest(each, number) for number in range(len(AUGMENTATIONS)) for each in contents]
    n_enough = source.settings.architecture.augmented_patches
    requests = _stored(wanted, source, MOST_TRAINING_PATCHES, embedding, n_enough)
    held_out = _held_out({request.content: labels[request.content] for request in requests})
    if not any(box.label in classes for content in held_out for box in labels[content].instances):
        raise RselError("none of the images that have objects can be read.")
    examples = [
        (each, _example(labels[each.content], classes, held_out[each.content], each.augmentation)) for each in requests
    ]
    examples += [(each, _judged_example(verdicts[each.content], classes)) for each in judged]
    training = partial(calls.train, source.settings, examples)
    return run_training(source.executor, name, training, partial(report, "Training the detector")), held_out


def _rarest_first(labels: Mapping[bytes, Objects]) -> list[bytes]:
    """Interleave the images of each class, and those with no object. Sorting by digest shuffles them."""
    seen, ranks = Counter[str](), {}
    for content in sorted(labels):
        seen.update(own := set(labels[content].labels) or {""})
        ranks[content] = min(seen[name] for name in own)
    return sorted(ranks, key=ranks.__getitem__)


def _stored(
    wanted: list[PatchRequest], source: PatchSource, most: int, report: StepReport, enough: int | None = None
) -> list[PatchRequest]:
    """Store the images' patches in that order, until there are `most`. Augmented images stop at `enough`."""
    stored, total = [], 0
    for request, n_patches in source.store(wanted):
        stored.append(request)
        total += n_patches
        most = min(most, enough) if enough and request.augmentation else most
        if total >= most:
            break
        expected = min(len(wanted), most * len(stored) // total)
        report(len(stored), max(len(stored) + 1, expected))
    if stored:
        report(len(stored), len(stored))
    return stored


def _held_out(labels: Mapping[bytes, Objects]) -> dict[bytes, int | None]:
    """Each head trains on at least half of every class's images. One that had none would vote that class down."""
    held_out: dict[bytes, int | None] = dict.fromkeys(labels)
    sizes = Counter(name for each in labels.values() for name in set(each.labels))
    # The order changes with the number of labels, so in time every label is checked by a head that has not seen it.
    order = sorted(labels, key=lambda content: digest(content + len(labels).to_bytes(4)))
    for head in range(N_HEADS if len(labels) >= LEAST_TO_HOLD_OUT else 0):
        gone, wanted = Counter[str](), round(len(labels) / HELD_OUT_ONE_IN)
        for content in order:
            own = set(labels[content].labels)
            if wanted and held_out[content] is None and all(2 * (gone[name] + 1) <= sizes[name] for name in own):
                held_out[content], wanted = head, wanted - 1
                gone.update(own)
    return held_out


def _example(label: Objects, classes: Sequence[str], held_out: int | None, augmentation: int) -> Example:
    """A box whose class is no longer listed is ignored, because it is not background either."""
    listed = [box for box in label.instances if box.label in classes]
    unlisted = [*label.crowds, *(box for box in label.instances if box.label not in classes)]
    rects, ignored = (AUGMENTATIONS[augmentation].apply(bounds_of(each)) for each in (listed, unlisted))
    codes = np.array([classes.index(box.label) for box in listed], int)
    unknown = np.array([name in label.unknown for name in classes], np.float32)
    return Example(rects, codes, ignored, unknown, held_out, augmentation, None, masks_of(listed), masks_of(unlisted))


def _judged_example(verdicts: Objects, classes: Sequence[str]) -> Example:
    empty = [box for box in verdicts.instances if not box.label]
    return _example(verdicts, classes, None, 0)._replace(empty=bounds_of(empty), empty_masks=masks_of(empty))
