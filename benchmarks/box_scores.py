"""The scores of predicted boxes that only the benchmarks report: counts over all classes, and COCO's mAP."""

import io
import json
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import NamedTuple

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from rsel_backend.formats.layout import Item, Size
from rsel_backend.formats.objects.writing import LAYOUTS
from rsel_backend.labels.objects import MAX_OBJECTS, Objects


class MatchCounts(NamedTuple):
    n_right: int
    n_drawn: int
    n_true: int
    n_edits: int  # each moves, renames, deletes or adds one box


def tally(guess: Objects, truth: Objects) -> MatchCounts:
    hits, counted = guess.matches(truth)
    return MatchCounts(int((hits >= 0).sum()), int(counted.sum()), len(truth.instances), guess.n_edits(truth))


def coco_evaluation(guesses: Sequence[Objects], truths: Sequence[Objects]) -> COCOeval:
    """Matches the guesses at each IoU from 0.5 to 0.95, with no limit on an image's boxes."""
    classes = sorted({each.label for answer in (*guesses, *truths) for each in answer.instances + answer.crowds})
    with redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_coco(truths, classes), _coco(guesses, classes), "bbox")
        evaluation.params.maxDets, evaluation.params.areaRng = [MAX_OBJECTS], evaluation.params.areaRng[:1]
        evaluation.evaluate()
        evaluation.accumulate()
    return evaluation


def mean_precisions(guesses: Sequence[Objects], truths: Sequence[Objects]) -> np.ndarray:
    """Returns the mAP at each IoU from 0.5 to 0.95, over the classes that have a true box."""
    precisions = coco_evaluation(guesses, truths).eval["precision"]
    return precisions.mean(axis=(1, 2, 3, 4), where=precisions >= 0)


def _coco(answers: Sequence[Objects], classes: Sequence[str]) -> COCO:
    # IoU does not depend on the image's size, and this one keeps every digit of an edge.
    items = [Item(number, "", Size(10_000, 10_000), each, "person", None) for number, each in enumerate(answers)]
    coco = COCO()
    coco.dataset = json.loads(LAYOUTS["coco"].files(items, classes)["annotations.json"])
    coco.createIndex()
    return coco
