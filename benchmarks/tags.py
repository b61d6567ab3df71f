"""Tags from pixels: F1 with our picks and with random labels, and what each part earns.

Each folder holds images/ and boxes.json, which has each file's boxes as [class, x0, y0, x1, y1]. Features are cached
under RSEL_DATA_DIR. A third of the images is never labelled, and is scored. Tags that every image has are left out.
Macro F1 is the mean over the tags that a scored image has.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from photos import embeddings_of
from pools import print_header, print_row

from rsel_backend import Campaign, TagCampaign, embed_images
from rsel_backend.core.embeddings import EmbeddedRows
from rsel_backend.evaluation.metrics import calibration_error

POOL_SIZE, N_ROUNDS = 1_200, 4
# The selector, or None for random labels; and what is left out of the embeddings.
RUNS = {
    "Random labels, the first encoder alone": (None, {"embeddings"}),
    "With the image-text encoder": (None, {"names", "regions"}),
    "With regions": (None, {"names"}),
    "With the listed tags' names": (None, set()),
    "Joint picks": ("joint", set()),
    "IPM picks": ("ipm", set()),
}


class Scenes:
    def __init__(self, folder: Path, n_images: int, tune: bool | None, listed: bool) -> None:
        index = json.loads((folder / "boxes.json").read_text())
        names = [sorted(index)[row] for row in np.random.default_rng(0).permutation(len(index))[:n_images]]
        self.name, self.paths = folder.name, [folder / "images" / name for name in names]
        self.truth = [frozenset(box[0] for box in index[name]["boxes"]) for name in names]
        self.tags = sorted(frozenset().union(*self.truth) - frozenset.intersection(*self.truth))
        self._tune, self._listed = tune, self.tags if listed else []

    def _campaign(self, selector: str, without: set[str], seed: int) -> Campaign:
        """Copies are kept apart, so that every method is scored on the same images."""
        if not without:
            options = {"selector": selector, "seed": seed, "tune": self._tune, "merge_copies": False, "progress": False}
            return Campaign.from_images(self.paths, "tags", self._listed, **options)
        campaign = TagCampaign(embed_images(self.paths).features, self._listed, selector, seed)
        if "embeddings" not in without:
            kept = embeddings_of(self._campaign(selector, set(), seed))._replace(**dict.fromkeys(without))
            loop = campaign.state.loop
            loop.use(loop.context._replace(job_result=EmbeddedRows(np.arange(len(campaign)), kept)))
        return campaign

    def run(self, selector: str | None, without: set[str], n_labels: int, seed: int) -> list[float]:
        """Macro F1, micro F1, the share of whole sets that is right, and the calibration error of that, in points."""
        order = np.random.default_rng(seed).permutation(len(self.paths))
        scored, pool = np.split(order, [len(order) // 3])
        campaign = self._campaign(selector or "joint", without, seed)
        campaign.skip(scored)
        for _ in range(N_ROUNDS if selector else 1):
            picks = campaign.propose(n_labels // N_ROUNDS) if selector else pool[:n_labels]
            campaign.label(picks, [self.truth[row].intersection(self.tags) for row in picks])
        result = campaign.prelabel()
        wanted, given = (
            np.array([[tag in sets[row] for tag in self.tags] for row in scored])
            for sets in (self.truth, result.labels)
        )
        confidence = result.confidence[scored]
        hits, sizes, met = 2 * (given & wanted).sum(axis=0), given.sum(axis=0) + wanted.sum(axis=0), wanted.any(axis=0)
        f1s, right = (np.mean(hits[met] / sizes[met]), hits.sum() / sizes.sum()), (given == wanted).all(axis=1)
        return [100 * each for each in (*f1s, right.mean(), calibration_error(confidence, right))]


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folders", nargs="+", type=Path)
    options.add_argument("--labels", type=int, default=200)
    options.add_argument("--images", type=int, default=POOL_SIZE, help="the most to take from each folder")
    options.add_argument("--unlisted", action="store_true", help="a tag is not known until a label has it")
    options.add_argument("--seeds", type=int, default=5)
    options.add_argument("--tune", action="store_true", help="tune as the product does, which takes minutes a run")
    options.add_argument("--runs", nargs="+", type=int, default=range(len(RUNS)), help="the lines to run, from 0")
    arguments = options.parse_args()
    tune = None if arguments.tune else False
    sets = [Scenes(folder, arguments.images, tune, not arguments.unlisted) for folder in arguments.folders]
    print_header(["Macro F1 ± its deviation; micro F1; sets right (calibration error)", *(each.name for each in sets)])
    for name in map(list(RUNS).__getitem__, arguments.runs):
        tables = [
            np.array([each.run(*RUNS[name], arguments.labels, seed) for seed in range(arguments.seeds)])
            for each in sets
        ]
        cells = (
            "{1:.1f} ± {0:.1f}; {2:.1f}; {3:.0f} ({4:.0f})".format(own[:, 0].std(), *own.mean(0)) for own in tables
        )
        print_row([name, *cells])


if __name__ == "__main__":
    main()
