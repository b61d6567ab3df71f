"""From pixels: what each part earns with random labels, and what tuning earns in the loop with our picks.

Each folder has a folder for each class. Features are cached under RSEL_DATA_DIR, and tuning starts afresh.
"""

import argparse
import secrets
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from pools import print_header, print_row
from rsel_backend.core.overlay import Overlay

from rsel_backend import Campaign, embed_images
from rsel_backend.core.hyperparameters import DEFAULTS
from rsel_backend.encoders.cache import digest
from rsel_backend.encoders.encoder import Encoder
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.evaluation.metrics import calibration_error
from rsel_backend.jobs.embedding_job import EmbeddingJob
from rsel_backend.jobs.encoding import Encoders
from rsel_backend.jobs.job import EmbeddingResult, JobInput
from rsel_backend.jobs.prompts import words_for
from rsel_backend.jobs.worker import WorkerProcess

POOL_SIZE, N_BATCHES, BATCH_SIZE = 1_500, 15, 20
# Each adds to the one before: the settings, whether names are read, and the hyperparameters.
PARTS = {
    "The first encoder, fixed confidence": ({"view_images": 0}, False, {"learn_confidence": False}),
    "Learnt confidence": ({"view_images": 0}, False, {}),
    "The image-text encoder": ({"tune": False}, False, {}),
    "The listed classes' names": ({"tune": False}, True, {}),
}


class Photos:
    def __init__(self, folder: Path, executor: WorkerProcess) -> None:
        paths = sorted(folder.glob("*/*"))
        self.paths = [paths[row] for row in np.random.default_rng(0).permutation(len(paths))[:POOL_SIZE]]
        self.name, self._executor = folder.name, executor
        self.truth = np.array([path.parent.name for path in self.paths], object)
        self.features = embed_images(self.paths).features
        self.contents = {row: digest(path.read_bytes()) for row, path in enumerate(self.paths)}

    def encoders(self, **settings: object) -> Encoders:
        return Encoders(MediaSettings(**settings), self._executor)

    def study(
        self, labels: dict[int, str], scope: str, named: bool = True, **settings: object
    ) -> EmbeddingResult | None:
        subject = JobInput(
            scope=scope,
            first_key=Encoder(MediaSettings().encoder).key,
            files={content: partial(Path.read_bytes, self.paths[row]) for row, content in self.contents.items()},
            confidence={},
            labels={self.contents[row]: label for row, label in labels.items()},
            words={name: words_for(name) if named else None for name in set(self.truth)},
        )
        study = EmbeddingJob(self.encoders(**settings), subject, lambda *_: None)
        *_, studied = None, *study.run()
        if study.warnings:
            raise SystemExit(study.warnings[0])
        return studied

    def seen(self, campaign: Campaign, scope: str, named: bool = True, **settings: object) -> Campaign | Overlay:
        studied = self.study(campaign.labels, scope, named, **settings)
        return (studied and studied.over(campaign, self.contents)) or campaign

    def scores(self, seen: Campaign | Overlay, labelled: list[int]) -> tuple[float, float]:
        """Accuracy and calibration error on the other images, in points."""
        result = seen.prelabel()
        right = np.delete(result.labels == self.truth, labelled)
        return 100 * right.mean(), 100 * calibration_error(np.delete(result.confidence, labelled), right)


def with_random_labels(photos: Photos, count: int, settings: dict, named: bool, changes: dict) -> str:
    campaign = Campaign(photos.features, _hyper=replace(DEFAULTS, **changes))
    campaign.label(range(count), photos.truth[:count])
    accuracy, error = photos.scores(photos.seen(campaign, secrets.token_hex(), named, **settings), list(range(count)))
    return f"{accuracy:.1f} ({error:.1f})"


def loop(photos: Photos, **settings: object) -> Iterator[tuple[float, float]]:
    """Views are ready for each round, as they are when annotators take longer over a batch than tuning does."""
    campaign, scope = Campaign(photos.features), secrets.token_hex()
    seen = photos.seen(campaign, scope, **settings)
    for _ in range(N_BATCHES):
        campaign.label(picks := seen.propose(BATCH_SIZE), photos.truth[picks])
        yield photos.scores(seen := photos.seen(campaign, scope, **settings), list(campaign.labels))


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folders", nargs="+", type=Path)
    options.add_argument("--loop", action="store_true", help="15 batches of 20 picks, in place of random labels")
    options.add_argument("--skip", type=int, default=0, help="leave out this many of each set's rows of the loop")
    options.add_argument("--labels", nargs="+", type=int, default=[60, 300])
    options.add_argument("--archives", type=Path, help="only write each set's views here, for calibrate.py")
    arguments = options.parse_args()
    with closing(WorkerProcess(0)) as executor:
        sets = [Photos(folder, executor) for folder in arguments.folders]
        if arguments.archives:
            for photos in sets:
                studied = photos.study({}, "")
                views = studied.views.of(np.array([studied.places[each] for each in photos.contents.values()]))
                names = {"names": views.names.classes, "name_logits": views.names.logits} if views.names else {}
                np.savez(
                    arguments.archives / photos.name, features=views.features, labels=photos.truth.astype(str), **names
                )
        elif arguments.loop:
            print_header(["", "", "After the last batch", "Mean over batches", "Calibration error, mean"])
            for photos in sets:
                for name, settings in (
                    ("First encoder", {"view_images": 0}),
                    ("No tuning", {"tune": False}),
                    ("Default", {}),
                )[arguments.skip :]:
                    table = np.array(list(loop(photos, **settings)))
                    print_row([photos.name, name, table[-1, 0], *table.mean(axis=0)])
        else:
            for count in arguments.labels:
                print_header([f"{count} labels: right (calibration error)", *(photos.name for photos in sets)])
                for name, part in PARTS.items():
                    print_row([name, *(with_random_labels(photos, count, *part) for photos in sets)])


if __name__ == "__main__":
    main()
