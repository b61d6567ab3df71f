"""Boxes from pixels, with our picks and with random images. Patches are cached under RSEL_DATA_DIR.

"Seconds" are for the last detector, and for its boxes on all the images of the run.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from box_sets import SCORES, BoxSet
from pools import print_header, print_row

from rsel_backend import BoxCampaign
from rsel_backend.detection.detections import Role, checksum
from rsel_backend.labels.objects import Objects


def run(images: BoxSet, selector: str, n_labels: int, n_rounds: int, seed: int) -> list[float]:
    at_random = selector == "random"
    paths = images.paths[: len(images.scored) + n_labels] if at_random else images.paths
    campaign = BoxCampaign(paths, images.classes, "joint" if at_random else selector, seed, progress=False)
    campaign.skip(images.scored)
    while n_left := n_labels - len(campaign.labels):
        picks = images.pool[:n_labels] if at_random else campaign.propose(min(-(-n_labels // n_rounds), n_left))
        campaign.label(picks, [images.boxes[row] for row in picks])
    started = time.monotonic()
    campaign.prelabel()
    seconds, result = time.monotonic() - started, campaign.state.loop.estimator.result
    contents, names = campaign.state.loop.estimator.pixels.contents, {checksum(name): name for name in images.classes}
    found = [result.detections[contents[row]] for row in images.scored]
    candidates = [Objects.scored(each.instances(names, Role.PREDICTED, Role.UNCERTAIN)) for each in found]
    return [*images.scores([each.objects(names) for each in found], candidates), seconds]


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folder", type=Path)
    options.add_argument("labels", type=int)
    options.add_argument("--seeds", nargs="+", type=int, default=range(3))
    options.add_argument("--rounds", type=int, default=3)
    options.add_argument("--selectors", nargs="+", default=["joint", "random"], help="joint, ipm or random")
    arguments = options.parse_args()
    print_header([f"{arguments.folder.name}, {arguments.labels} labels", *SCORES, "Seconds"])
    for selector in arguments.selectors:
        table = []
        for seed in arguments.seeds:
            table.append(run(BoxSet(arguments.folder, seed), selector, arguments.labels, arguments.rounds, seed))
            print_row([f"{selector}, seed {seed}", *(f"{each:.1f}" for each in table[-1])])
        print_row([selector, *(f"{each:.1f}" for each in np.mean(table, axis=0))])


if __name__ == "__main__":
    main()
