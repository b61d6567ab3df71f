"""Finish a set of boxes or masks from no labels, and count the images that people see and the objects that they edit.

Three scripted annotators start from the plan's drafts, and answer with the set's own objects.
"""

import argparse
from itertools import cycle
from pathlib import Path

import numpy as np
from box_sets import POOL_SIZE, BoxSet
from mask_sets import MaskSet
from pools import print_header, print_row

from rsel_backend import Campaign

ANNOTATORS, BATCH_SIZE = "abc", 20


def finish(images: BoxSet | MaskSet, accuracy: float, seed: int) -> list[str]:
    campaign, as_objects = Campaign.from_images(images.paths, images.kind, images.classes, seed=seed), images.as_objects
    plan, asked, n_edits, n_idle = campaign.finish(accuracy), [], 0, 0
    for name in cycle(ANNOTATORS):
        rows = plan.next(BATCH_SIZE, annotator=name).tolist()
        if (n_idle := 0 if rows else n_idle + 1) == len(ANNOTATORS):
            break
        drafts = zip(rows, plan.drafts(rows), strict=True)
        n_edits += sum(as_objects(row, draft).n_edits(images.truth(row)) for row, draft in drafts)
        campaign.label(rows, list(map(images.answer, rows)), annotator=name, from_drafts=True)
        asked += rows
    errors = [as_objects(row, boxes).error(images.truth(row)) for row, boxes in enumerate(plan.labels)]
    n_objects = sum(images.truth(row).n_parts for row in range(len(images.paths)))
    shares = len(set(asked)) / len(images.paths), n_edits / n_objects, 1 - np.mean(errors)
    return [str(len(asked)), *(f"{each:.1%}" for each in shares), str(plan.proven)]


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folder", type=Path)
    options.add_argument("--accuracy", type=float, default=0.9)
    options.add_argument("--seeds", nargs="+", type=int, default=[0])
    options.add_argument("--images", type=int, default=POOL_SIZE)
    arguments = options.parse_args()
    print_header(["Seed", "Looks", "Images seen", "Edits, over drawing every object", "True mean F1", "Proven"])
    for seed in arguments.seeds:
        images = (MaskSet if (arguments.folder / "masks.json").exists() else BoxSet)(
            arguments.folder, seed, arguments.images
        )
        print_row([str(seed), *finish(images, arguments.accuracy, seed)])


if __name__ == "__main__":
    main()
