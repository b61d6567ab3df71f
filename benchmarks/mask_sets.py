"""Sets with masks, and how guesses on them are scored.

A folder holds images/ and masks.json, which is COCO with RLE. Images of one `group` show the same thing.
"""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from pycocotools import mask as rle

from rsel_backend.labels.answer import f1_counts
from rsel_backend.labels.masks import Mask, MaskedObjects, masked


def answers_in(coco: dict) -> dict[str, MaskedObjects]:
    names = {each["id"]: each["name"] for each in coco["categories"]}
    found = {each["id"]: [] for each in coco["images"]}
    for each in coco["annotations"]:
        instance = masked(names[each["category_id"]], Mask.of(rle.decode(each["segmentation"])))
        found[each["image_id"]].append((instance, each.get("score", 1)))
    return {each["file_name"]: MaskedObjects.scored(found[each["id"]]) for each in coco["images"]}


class MaskSet:
    kind = "masks"

    def __init__(self, folder: Path, seed: int, n_images: int | None = None) -> None:
        self.coco = json.loads((folder / "masks.json").read_text())
        order = np.random.default_rng(seed).permutation(len(self.coco["images"]))[:n_images]
        self.images, self._answers = [self.coco["images"][row] for row in order], answers_in(self.coco)
        self.paths = [folder / "images" / each["file_name"] for each in self.images]
        self.classes = [each["name"] for each in self.coco["categories"]]

    def truth(self, row: int) -> MaskedObjects:
        return self._answers[self.paths[row].name].as_vote()

    def answer(self, row: int) -> list:
        return self.truth(row).to_python()

    def as_objects(self, row: int, given: list | None) -> MaskedObjects:
        return MaskedObjects.of(masked(each.label, each.mask) for each in given or ())

    def labels_file(self, rows: list[int]) -> str:
        ids = {self.images[row]["id"] for row in rows}
        annotations = [each for each in self.coco["annotations"] if each["image_id"] in ids]
        return json.dumps(self.coco | {"images": [self.images[row] for row in rows], "annotations": annotations})

    def scores(self, given: Mapping[str, MaskedObjects], rows: list[int]) -> tuple[float, float]:
        """The IoU of each class's pixels, averaged over the classes, and the F1 of objects at a mask IoU of 0.5."""
        pairs = [(given.get(self.paths[row].name, MaskedObjects()), self.truth(row)) for row in rows]
        inner, union = Counter(), Counter()
        for pair in pairs:
            for name in pair[0].classes | pair[1].classes:
                ours, true = (sum(mask.pixels for label, mask in each.instances if label == name) for each in pair)
                inner[name] += np.count_nonzero(ours * true)
                union[name] += np.count_nonzero(ours + true)
        n_right, n_all = np.sum([f1_counts(*pair) for pair in pairs], axis=0)
        present = {name for _, true in pairs for name in true.classes}
        return 100 * np.mean([inner[name] / union[name] for name in present]), 200 * n_right / n_all
