"""Turn the boxes of an image into masks, one for each."""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from rsel_backend.core.boxes.geometry import ious
from rsel_backend.encoders.cache import digest
from rsel_backend.labels.masks import Mask, MaskedObjects, Size
from rsel_backend.labels.objects import Objects
from rsel_backend.labels.shapes import Instance, Rect
from rsel_backend.media.decoding import upright_size
from rsel_backend.prompting.prompt import Prompt
from rsel_backend.prompting.prompter import Prompter

# A box that was only filled is probably wrong as a mask, and a low score has it reviewed early.
FILLED_SCORE = 0.1


class Outlined(NamedTuple):
    masks: MaskedObjects
    n_filled: int  # boxes in which the model found nothing, or only the mask of another box


def outlined(prompter: Prompter, data: bytes, boxes: Objects) -> Outlined:
    """A crowd is no one object, so its box is filled."""
    size, found = upright_size(data)[:2], []
    if boxes.instances:
        prompter.encode(content := digest(data), data)
        found = prompter.scored_masks(content, [Prompt(box=each.shape.bounds) for each in boxes.instances])
    scores, n_filled = dict[Instance, float](), 0
    for (box, box_score), (mask, expected_iou) in zip(boxes.with_scores, found, strict=True):
        if mask and Instance(box.label, mask) not in scores:
            # A mask that does not reach the edges of its box has probably left out a part of the object.
            fit = ious(np.array([mask.bounds]), np.array([box.shape.bounds]))[0, 0]
            scores[Instance(box.label, mask)] = box_score * min(expected_iou, fit)
        else:
            scores.setdefault(Instance(box.label, _filled(box.shape.bounds, size)), box_score * FILLED_SCORE)
            n_filled += 1
    crowds = sorted({Instance(each.label, _filled(each.shape.bounds, size)) for each in boxes.crowds})
    masks = replace(MaskedObjects.scored(scores.items()), unknown=boxes.unknown, crowds=tuple(crowds), size=size)
    return Outlined(masks, n_filled)


def _filled(rect: Rect, size: Size) -> Mask:
    """It has at least one pixel."""
    start, stop = np.rint(np.reshape(rect, (2, 2)) * size).astype(int)
    start = np.minimum(start, np.subtract(size, 1))
    width, height = np.maximum(stop - start, 1)
    return cast(Mask, Mask.of(np.ones((height, width), bool), size, (start[0], start[1])))
