"""Tags from pixels: F1 with our picks and with random labels, and what each part earns.

Each folder holds images/ and boxes.json, which has each file's boxes as [class, x0, y0, x1, y1]. Features are cached
under RSEL_DATA_DIR. A third of the images is never labelled, and is scored. Tags that every image has are left out.
"""

import argparse
import json
import secrets
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from pools import print_header, print_row

from rsel_backend import embed_images
from rsel_backend.encoders.cache import digest
from rsel_backend.encoders.encoder import Encoder
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.evaluation.metrics import calibration_error
from rsel_backend.jobs.embedding_job import EmbeddingJob
from rsel_backend.jobs.encoding import Encoders
from rsel_backend.jobs.job import JobInput
from rsel_backend.jobs.prompts import words_for
from rsel_backend.jobs.worker import WorkerProcess
from rsel_backend.kinds.tags.estimator import Tagger
from rsel_backend.kinds.tags.objective import TagObjective
from rsel_backend.labels.tags import TagSet

POOL_SIZE, N_ROUNDS = 1_200, 4
# The selector, or None for random labels; and what is left out of the views.
RUNS = {
    "Random labels, the first encoder alone": (None, {"views"}),
    "With the image-text encoder": (None, {"names", "regions"}),
    "With regions": (None, {"names"}),
    "With the listed tags' names": (None, set()),
    "Joint picks": ("joint", set()),
    "IPM picks": ("ipm", set()),
}


class Scenes:
    def __init__(self, folder: Path, executor: WorkerProcess, tune: bool | None) -> None:
        index = json.loads((folder / "boxes.json").read_text())
        names = [sorted(index)[row] for row in np.random.default_rng(0).permutation(len(index))[:POOL_SIZE]]
        self.name, self.paths = folder.name, [folder / "images" / name for name in names]
        self.truth = [frozenset(box[0] for box in index[name]["boxes"]) for name in names]
        self.tags = sorted(frozenset().union(*self.truth) - frozenset.intersection(*self.truth))
        self.features, self._encoders = embed_images(self.paths).features, Encoders(MediaSettings(tune=tune), executor)
        self.contents = {row: digest(path.read_bytes()) for row, path in enumerate(self.paths)}
        self._untuned = None if tune is not False else self._study({}, "")

    def _study(self, labels: dict[int, str], scope: str) -> tuple:
        subject = JobInput(
            scope=scope,
            first_key=Encoder(MediaSettings().encoder).key,
            files={content: partial(Path.read_bytes, self.paths[row]) for row, content in self.contents.items()},
            confidence={},
            labels={self.contents[row]: label for row, label in labels.items()},
            words={name: words_for(name) for name in self.tags},
            teaching=TagObjective(self.tags),
        )
        *_, studied = (study := EmbeddingJob(self._encoders, subject, lambda *_: None)).run()
        if study.warnings:
            raise SystemExit(study.warnings[0])
        return studied.of_rows(self.contents)

    def run(self, selector: str | None, without: set[str], n_labels: int, seed: int) -> list[float]:
        """F1, the share of whole sets that is right, and the calibration error of that, in points."""
        order, scope = np.random.default_rng(seed).permutation(len(self.paths)), secrets.token_hex()
        scored, pool = np.split(order, [len(order) // 3])
        tagger = Tagger(self.features, selector or "joint", seed)
        tagger.list_tags(self.tags)
        tagger.skip(scored)

        def look() -> None:
            if "views" not in without:
                rows, views = self._untuned or self._study(tagger.labels, scope)
                tagger.see((rows, views._replace(**dict.fromkeys(without))))

        for _ in range(N_ROUNDS if selector else 1):
            if selector:
                look()
            picks = tagger.propose(n_labels // N_ROUNDS) if selector else pool[:n_labels]
            tagger.tag({row: TagSet(self.truth[row].intersection(self.tags)) for row in picks.tolist()})
        look()
        wanted = np.array([[tag in self.truth[row] for tag in self.tags] for row in scored])
        given, confidence = tagger.guessed.decided.given[scored], tagger.guessed.confidence[scored]
        f1, right = 2 * (given & wanted).sum() / (given.sum() + wanted.sum()), (given == wanted).all(axis=1)
        return [100 * f1, 100 * right.mean(), 100 * calibration_error(confidence, right)]


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folders", nargs="+", type=Path)
    options.add_argument("--labels", type=int, default=200)
    options.add_argument("--seeds", type=int, default=5)
    options.add_argument("--tune", action="store_true", help="tune as the product does, which takes minutes a run")
    options.add_argument("--runs", nargs="+", type=int, default=range(len(RUNS)), help="the lines to run, from 0")
    arguments = options.parse_args()
    with closing(WorkerProcess(0)) as executor:
        sets = [Scenes(folder, executor, None if arguments.tune else False) for folder in arguments.folders]
        print_header(["F1 ± its deviation; sets right (calibration error)", *(each.name for each in sets)])
        for name in map(list(RUNS).__getitem__, arguments.runs):
            tables = [
                np.array([each.run(*RUNS[name], arguments.labels, seed) for seed in range(arguments.seeds)])
                for each in sets
            ]
            cells = ("{1:.1f} ± {0:.1f}; {2:.0f} ({3:.0f})".format(own[:, 0].std(), *own.mean(0)) for own in tables)
            print_row([name, *cells])


if __name__ == "__main__":
    main()
