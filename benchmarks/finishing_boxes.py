"""Finish a set of boxes from no labels, and count the images that people see and the boxes that they edit.

Three scripted annotators start from the plan's drafts, and answer with the set's own boxes.
"""

import argparse
from itertools import cycle
from pathlib import Path

import numpy as np
from box_sets import BoxSet
from pools import print_header, print_row

from rsel_backend import Campaign
from rsel_backend.labels.boxes import boxed
from rsel_backend.labels.objects import Objects

ANNOTATORS, BATCH_SIZE = "abc", 20


def finish(images: BoxSet, accuracy: float, seed: int) -> list[str]:
    def as_objects(row: int, boxes: list | None) -> Objects:
        return Objects.of(boxed(box[0], *np.divide(box[1:5], images.sizes[row] * 2)) for box in boxes or ())

    campaign = Campaign.from_images(images.paths, "boxes", images.classes, seed=seed)
    plan, asked, n_edits, n_idle = campaign.finish(accuracy), [], 0, 0
    for name in cycle(ANNOTATORS):
        rows = plan.next(BATCH_SIZE, annotator=name).tolist()
        if (n_idle := 0 if rows else n_idle + 1) == len(ANNOTATORS):
            break
        drafts = zip(rows, plan.drafts(rows), strict=True)
        n_edits += sum(as_objects(row, draft).n_edits(images.truth(row)) for row, draft in drafts)
        campaign.label(rows, [images.boxes[row] for row in rows], annotator=name, from_drafts=True)
        asked += rows
    errors = [as_objects(row, boxes).error(images.truth(row)) for row, boxes in enumerate(plan.labels)]
    shares = len(set(asked)) / len(images.paths), n_edits / sum(map(len, images.boxes)), 1 - np.mean(errors)
    return [str(len(asked)), *(f"{each:.1%}" for each in shares), str(plan.proven)]


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folder", type=Path)
    options.add_argument("--accuracy", type=float, default=0.9)
    options.add_argument("--seeds", nargs="+", type=int, default=[0])
    arguments = options.parse_args()
    print_header(["Seed", "Looks", "Images seen", "Edits, over drawing every box", "True mean F1", "Proven"])
    for seed in arguments.seeds:
        print_row([str(seed), *finish(BoxSet(arguments.folder, seed), arguments.accuracy, seed)])


if __name__ == "__main__":
    main()
