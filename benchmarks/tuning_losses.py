"""What to tune the encoder on: cross-entropy, the joint paper's triplets with its alternation, or both.

All take as many steps from the same random labels. A score is the accuracy of `Campaign` on the tuned features alone.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch
from photos import Photos
from pools import print_header, print_row
from torch.nn import functional

from rsel_backend import Campaign, select_joint
from rsel_backend.core.learn import triplets
from rsel_backend.core.pool.geometry import distances, nearest, normalise
from rsel_backend.encoders.cache import digest
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.encoders.tuning import BATCH_SIZE, KEPT_PATCHES, TunedLayers, Tuner
from rsel_backend.jobs.encoding import Encoders
from rsel_backend.jobs.objective import class_tuner
from rsel_backend.jobs.student import Student
from rsel_backend.jobs.tuning_calls import CachedTokens, Schedule
from rsel_backend.jobs.worker import InlineExecutor

N_LABELS, N_TARGETS, N_SELECTIONS = 300, 300, 4
MARGIN, REPRESENTATIVES_PER_CLASS = 0.5, 2.5


class Alternating(Tuner):
    """Select representatives in today's features, train on the three kinds of triplet, and select again."""

    def __init__(
        self, layers: TunedLayers, tokens: np.ndarray, classes: np.ndarray, *, with_entropy: bool, **options: float
    ) -> None:
        """`tokens` are those of the source, and then of the target."""
        super().__init__(layers, tokens[: len(classes)], classes, Schedule().n_epochs, **options)
        self._all, self._with_entropy, self._rng = tokens, with_entropy, np.random.default_rng(0)

    def loss(self, step: int, rows: torch.Tensor) -> torch.Tensor:
        if step % -(-self.n_steps // N_SELECTIONS) == 0:
            self._triplets = np.stack(self._select())
        batch = self._triplets[:, self._rng.integers(self._triplets.shape[1], size=BATCH_SIZE // 2)]
        mapped = self.augmented_features(torch.from_numpy(self._all[batch.ravel()])).reshape(*batch.shape, -1)
        loss = functional.triplet_margin_loss(*mapped, margin=MARGIN)
        return loss + super().loss(step, rows) if self._with_entropy else loss

    def _select(self) -> triplets.Triplets:
        features, classes = self.layers.encode(self._all), self.classes.cpu().numpy()
        space, source = normalise(features - features.mean(axis=0)), np.arange(len(classes))
        targets, n_classes = np.arange(len(classes), len(space)), classes.max() + 1
        k = min(round(REPRESENTATIVES_PER_CLASS * n_classes), len(targets) // 2)
        selection = select_joint(space[targets], k, space[source], classes, learn=False)
        chosen, table = (
            targets[selection.representatives],
            distances(space[source], space[targets[selection.representatives]]),
        )
        costs = np.stack([table[classes == code].mean(axis=0) for code in range(n_classes)])
        matched = np.array([list(selection.labels).index(str(code)) for code in range(n_classes)])
        slots, gaps = nearest(space[targets], space[chosen], 2)
        return triplets.join(
            triplets.source_triplets(space, source, classes, self._rng),
            triplets.matched_triplets(source, classes, chosen, costs, matched, self._rng),
            triplets.target_triplets(triplets.Triplets(targets, *chosen[slots].T), gaps[:, 0], self._rng),
        )


def scores(photos: Photos, **options: float) -> list[float]:
    contents = [digest(path.read_bytes()) for path in photos.paths]
    files = {each: partial(Path.read_bytes, path) for each, path in zip(contents, photos.paths, strict=True)}
    student = Student(Encoders(MediaSettings(), InlineExecutor()), class_tuner, files, lambda *_: None)
    tokens = CachedTokens(student.backbone, student.crops(contents, 1, "")).all()
    classes = np.unique(photos.truth[:N_LABELS], return_inverse=True)[1]
    tuners = [
        lambda layers: None,
        lambda layers: Tuner(layers, tokens[:N_LABELS], classes, Schedule().n_epochs, **options),
        *(
            partial(Alternating, tokens=tokens[: N_LABELS + N_TARGETS], classes=classes, with_entropy=each, **options)
            for each in (False, True)
        ),
    ]
    found = []
    for make in tuners:
        if tuner := make(layers := TunedLayers(student.backbone.frozen().folder)):
            list(tuner.steps())
        campaign = Campaign(layers.encode(tokens))
        campaign.label(range(N_LABELS), photos.truth[:N_LABELS])
        found.append(photos.scores(campaign)[0])
    return found


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folders", nargs="+", type=Path, help="each with a folder for each class")
    options.add_argument("--kept-patches", type=float, default=KEPT_PATCHES)
    options.add_argument("--learning-rate", type=float, default=Schedule().learning_rate)
    arguments = vars(options.parse_args())
    print_header(["", "Untuned", "Cross-entropy", "Triplets", "Both"])
    for folder in arguments.pop("folders"):
        print_row([folder.name, *scores(Photos(folder), **arguments)])


if __name__ == "__main__":
    main()
