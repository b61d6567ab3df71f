"""From pixels: what each part earns with random labels, and what tuning earns in the loop with our picks.

Each folder has a folder for each class. Features are cached under RSEL_DATA_DIR, and tuning starts afresh.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from pools import print_header, print_row

from rsel_backend import Campaign, embed_images
from rsel_backend.core.embeddings import Embeddings
from rsel_backend.core.hyperparameters import DEFAULTS
from rsel_backend.evaluation.metrics import calibration_error

POOL_SIZE, N_BATCHES, BATCH_SIZE = 1_500, 15, 20
# Each part adds to the one before.
PARTS = {
    "The first encoder, fixed confidence": lambda photos: Campaign(
        photos.features, _hyper=replace(DEFAULTS, learn_confidence=False)
    ),
    "Learnt confidence": lambda photos: Campaign(photos.features),
    "The image-text encoder": lambda photos: photos.campaign(named=False, tune=False),
    "The listed classes' names": lambda photos: photos.campaign(tune=False),
}
LOOPS = {
    "First encoder": lambda photos: Campaign(photos.features),
    "No tuning": lambda photos: photos.campaign(tune=False),
    "Default": lambda photos: photos.campaign(),
}


class Photos:
    def __init__(self, folder: Path) -> None:
        paths = sorted(folder.glob("*/*"))
        self.paths = [paths[row] for row in np.random.default_rng(0).permutation(len(paths))[:POOL_SIZE]]
        self.name, self.truth = folder.name, np.array([path.parent.name for path in self.paths], object)
        self.features = embed_images(self.paths).features

    def campaign(self, *, named: bool = True, **options: object) -> Campaign:
        """Copies are kept apart, so that every method is scored on the same images."""
        classes = sorted(set(self.truth))
        campaign = Campaign.from_images(self.paths, classes=classes, merge_copies=False, progress=False, **options)
        if not named:
            campaign.state.loop.estimator.words = dict.fromkeys(classes)
        return campaign

    def scores(self, campaign: Campaign) -> tuple[float, float]:
        """The accuracy and the calibration error on the unlabelled images, in points."""
        result, labelled = campaign.prelabel(), list(campaign.labels)
        right = np.delete(result.labels == self.truth, labelled)
        return 100 * right.mean(), 100 * calibration_error(np.delete(result.confidence, labelled), right)


def inner_fit(campaign: Campaign):
    """The model behind a campaign from images. With copies kept apart, it has the same rows."""
    return campaign.state.loop.fit.trained()


def embeddings_of(campaign: Campaign) -> Embeddings:
    return inner_fit(campaign).data.context.job_result.embeddings


def with_random_labels(photos: Photos, campaign: Campaign, count: int) -> str:
    campaign.label(range(count), photos.truth[:count])
    return "{:.1f} ({:.1f})".format(*photos.scores(campaign))


def loop(photos: Photos, campaign: Campaign) -> Iterator[tuple[float, float]]:
    """Tuning ends before each round, as it does when annotators take longer over a batch than tuning takes."""
    for _ in range(N_BATCHES):
        campaign.label(picks := campaign.propose(BATCH_SIZE), photos.truth[picks])
        yield photos.scores(campaign)


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folders", nargs="+", type=Path)
    options.add_argument("--loop", action="store_true", help="15 batches of 20 picks, in place of random labels")
    options.add_argument("--skip", type=int, default=0, help="leave out this many of each set's rows of the loop")
    options.add_argument("--labels", nargs="+", type=int, default=[60, 300])
    options.add_argument("--archives", type=Path, help="only write each set's embeddings here, for calibrate.py")
    arguments = options.parse_args()
    sets = list(map(Photos, arguments.folders))
    if arguments.archives:
        for photos in sets:
            found = embeddings_of(photos.campaign())
            names = {"names": found.names.classes, "name_logits": found.names.logits} if found.names else {}
            np.savez(
                arguments.archives / photos.name, features=found.features, labels=photos.truth.astype(str), **names
            )
    elif arguments.loop:
        print_header(["", "", "After the last batch", "Mean over batches", "Calibration error, mean"])
        for photos in sets:
            for name, start in list(LOOPS.items())[arguments.skip :]:
                table = np.array(list(loop(photos, start(photos))))
                print_row([photos.name, name, table[-1, 0], *table.mean(axis=0)])
    else:
        for count in arguments.labels:
            print_header([f"{count} labels: right (calibration error)", *(photos.name for photos in sets)])
            for name, start in PARTS.items():
                print_row([name, *(with_random_labels(photos, start(photos), count) for photos in sets)])


if __name__ == "__main__":
    main()
