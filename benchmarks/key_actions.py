"""Section 4.2 of Wang et al.: key actions in a video, on archives with the arrays features, labels and video.

A split takes one video as the target, and half the categories of the others as the source. K is 2.5 times their
number. Frames are shuffled, so that no method can learn from their order.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from math import ceil
from pathlib import Path
from typing import NamedTuple

import numpy as np
from papers.baselines.dictionary import llr_sds, smrs
from papers.baselines.features import cross_entropy_features, triplet_features
from papers.baselines.kdpp import KDpp
from papers.baselines.medoids import ds3a, k_medoids
from pools import parser, print_header, print_row
from sklearn.decomposition import PCA

from rsel_backend import select_joint
from rsel_backend.core.pool.geometry import nearest
from rsel_backend.evaluation.metrics import assignment_accuracy, class_recall
from rsel_backend.progress import tracked

# The convex baselines need a small pool, so every method gets a sample of the target's frames.
N_TARGETS, PER_SOURCE_CLASS, MAX_DIMENSIONS = 300, 100, 128
EPOCHS, TUNING_SEEDS = (1, 2, 4, 8, 16), range(1_000, 1_010)
LOSSES = {"CE": cross_entropy_features, "T": triplet_features}
PEER = "CE + k-medoids"
SELECTORS: dict[str, Callable[[np.ndarray, int, np.ndarray, np.random.Generator], np.ndarray]] = {
    "k-medoids": lambda target, k, _, rng: k_medoids(target, k, rng),
    "kDPP": lambda target, k, _, rng: KDpp(target).sample(k, rng),
    "SMRS": lambda target, k, *_: smrs(target, k, alpha=3, spacing=0.6),
    "LLR-SDS": lambda target, k, *_: llr_sds(target, k, alpha=3, locality=0.2, spacing=0.6),
    "DS3A": ds3a,
}


class Split(NamedTuple):
    points: np.ndarray  # the target's and then the source's
    truth: np.ndarray
    classes: np.ndarray
    rng: np.random.Generator

    @property
    def k(self) -> int:
        return ceil(2.5 * len(set(self.classes)))

    def score(self, space: np.ndarray, picks: np.ndarray) -> tuple[float, float]:
        assignment = picks[nearest(space[: len(self.truth)], space[picks], 1)[0][:, 0]]
        return class_recall(self.truth, picks), assignment_accuracy(self.truth, assignment)

    def trained(self, loss: str) -> Iterator[np.ndarray]:
        source = np.arange(len(self.truth), len(self.points))
        return LOSSES[loss](self.points, source, self.classes, self.rng, head="linear")

    def baseline(self, selector: str, space: np.ndarray) -> tuple[float, float]:
        target, source = np.split(space, [len(self.truth)])
        return self.score(space, SELECTORS[selector](target, self.k, source, self.rng))

    def joint(self) -> tuple[float, float]:
        target, source = np.split(self.points, [len(self.truth)])
        selection = select_joint(target, self.k, source, self.classes)
        return self.score(selection.features, selection.representatives)


def splits(file: Path, seeds: range) -> Iterator[Split]:
    with np.load(file) as archive:
        features, labels, videos = archive["features"].astype(np.float32), archive["labels"], archive["video"]
    if features.shape[1] > MAX_DIMENSIONS:
        features = PCA(MAX_DIMENSIONS, random_state=0).fit_transform(features)
    for seed in seeds:
        rng, in_target = np.random.default_rng(seed), videos == np.unique(videos)[seed % len(set(videos))]
        names = rng.permutation(np.unique(labels[~in_target]))
        known = names[: (len(names) + seed % 2) // 2]  # of an odd number, each half in turn
        source = np.concatenate(
            [rng.permutation(np.flatnonzero(~in_target & (labels == n)))[:PER_SOURCE_CLASS] for n in known]
        )
        target = rng.permutation(np.flatnonzero(in_target))[:N_TARGETS]
        points = features[np.concatenate([target, source])]
        yield Split(
            points - points.mean(axis=0), labels[target], np.unique(labels[source], return_inverse=True)[1], rng
        )


def best_epochs(file: Path, loss: str) -> int:
    """Under k-medoids, on splits that are not reported."""
    scores = [
        [
            sum(split.baseline("k-medoids", space))
            for epoch, space in enumerate(islice(split.trained(loss), EPOCHS[-1]), 1)
            if epoch in EPOCHS
        ]
        for split in splits(file, TUNING_SEEDS)
    ]
    return EPOCHS[np.mean(scores, axis=0).argmax()]


def main() -> None:
    arguments = parser(__doc__, seeds=40, first_seed=0).parse_args()
    for file in arguments.files:
        epochs, runs = {loss: best_epochs(file, loss) for loss in LOSSES}, []
        for split in tracked(
            file.stem, splits(file, range(arguments.first_seed, arguments.first_seed + arguments.seeds))
        ):
            runs.append({"Joint": split.joint()})
            for loss in LOSSES:
                space = next(islice(split.trained(loss), epochs[loss] - 1, None))
                runs[-1] |= {f"{loss} + {selector}": split.baseline(selector, space) for selector in SELECTORS}
        print_header([file.stem, "Recall / accuracy", f"Less {PEER}, ± standard error"])
        for name in runs[0]:
            own, gaps = (
                np.array([run[name] for run in runs]),
                np.array([np.subtract(run[name], run[PEER]) for run in runs]),
            )
            margins = (f"{each.mean():+.3f} ± {each.std() / np.sqrt(len(each)):.3f}" for each in gaps.T)
            print_row([name, " / ".join(f"{mean:.3f}" for mean in own.mean(axis=0)), " / ".join(margins)])
        print()


if __name__ == "__main__":
    main()
