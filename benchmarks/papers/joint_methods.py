"""The methods of the joint paper's section 4.1, and the sweep over source classes that compares them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np
from baselines.dictionary import llr_sds, smrs
from baselines.features import cross_entropy_features, triplet_features
from baselines.kdpp import KDpp
from baselines.medoids import ds3a, k_medoids
from protocol import N_TARGETS, SOURCE_CLASSES, TITLES, Experiment, Split, middle_count
from report import panels, print_table, save

from rsel_backend import select_joint
from rsel_backend.core.pool.geometry import normalise
from rsel_backend.progress import tracked

TUNED = Path(__file__).with_name("tuned.json")
LOSSES = {"CE": cross_entropy_features, "T": triplet_features}
# SMRS and LLR-SDS cost O(n^3) a step, so they choose among this many random targets. All targets are scored.
CUT_POOL = 500
KDPP_DRAWS = 10


@dataclass(frozen=True)
class Method:
    """A selector on the features named by `loss`: "CE", "T", or None for the pretrained ones."""

    selector: str
    loss: str | None = None
    options: tuple[tuple[str, Any], ...] = ()
    training: tuple[str, int] = ("linear", 0)  # the head and its epochs

    @classmethod
    def tuned(cls, name: str, selector: str, loss: str, **extra: Any) -> "Method":
        settings = json.loads(TUNED.read_text())[name][loss]
        options = settings.get(selector, {}) | extra
        return cls(selector, loss, tuple(options.items()), (settings["head"], settings["epochs"]))

    def run(self, split: Split) -> list[float]:
        if self.selector == "joint":
            selection = select_joint(
                split.points[:N_TARGETS], split.k, split.points[N_TARGETS:], split.classes, seed=split.seed
            )
            return split.score(selection.features, selection.representatives)
        space = _features(split, self.loss, *self.training)
        draws = _select(self.selector, split, space, **dict(self.options))
        return np.mean([split.score(space, picks) for picks in draws], axis=0).tolist()


def measure(experiment: Experiment, split: Split, method: Method) -> list[float]:
    return experiment.cached((split.name, len(split.classes), split.seed, method), partial(method.run, split))


def sweep(experiment: Experiment, name: str, methods: dict[str, Method], counts: tuple[int, ...]) -> np.ndarray:
    """Recall and accuracy, of shape (methods, source counts, seeds, 2)."""
    scores = []
    for count, seed in tracked(TITLES[name], product(counts, experiment.seeds)):
        split = experiment.split(name, count, seed)
        scores.append([measure(experiment, split, method) for method in methods.values()])
    return np.reshape(scores, (len(counts), -1, len(methods), 2)).transpose(2, 0, 1, 3)


def compare(experiment: Experiment, methods: dict[str, dict[str, Method]], styles: dict[str, dict[str, Any]]) -> None:
    """Sweep each data set's methods, print them beside the last one, and plot those that have a style."""
    figure, axes = panels(2, len(methods))
    for column, (name, listed) in enumerate(methods.items()):
        counts = SOURCE_CLASSES[name]
        scores = sweep(experiment, name, listed, counts)
        print(f"{TITLES[name]}: recall / accuracy by source classes, {len(experiment.seeds)} seeds\n")
        rows = [
            [label, *map(_pair, own.mean(axis=1)), _pair(own.mean(axis=(0, 1))), _gap(own - scores[-1])]
            for label, own in zip(listed, scores, strict=True)
        ]
        print_table(["Method", *counts, "Mean", "Less the last row, ± standard error"], rows)
        for row, measure_name in enumerate(("Recall", "Accuracy")):
            for label, own in zip(listed, scores, strict=True):
                if label in styles:
                    axes[row, column].plot(counts, own[..., row].mean(axis=1), ".-", label=label, **styles[label])
            axes[row, column].set(xticks=counts, ylabel=measure_name)
        axes[0, column].set_title(TITLES[name])
        axes[1, column].set_xlabel("Classes in the source")
    save(figure, experiment.arguments.plot)


def at_middle(experiment: Experiment, name: str, methods: dict[str, Method]) -> dict[str, np.ndarray]:
    """Each method's mean recall and accuracy at the middle number of source classes."""
    scores = sweep(experiment, name, methods, (middle_count(name),))
    return dict(zip(methods, scores.mean(axis=(1, 2)), strict=True))


def _features(split: Split, loss: str | None, head: str, epochs: int) -> np.ndarray:
    if loss is None:
        return normalise(split.points)
    training, spaces = _training(split, loss, head)
    spaces.extend(islice(training, max(0, epochs - len(spaces))))
    return spaces[epochs - 1]


@lru_cache(maxsize=2)
def _training(split: Split, loss: str, head: str) -> tuple[Iterator[np.ndarray], list[np.ndarray]]:
    """A training run and the epochs that it has finished, shared by every method on the split."""
    source = np.arange(N_TARGETS, len(split.points))
    return LOSSES[loss](split.points, source, split.classes, split.rng(), head=head), []


def _select(
    selector: str, split: Split, space: np.ndarray, pool: int | None = None, **options: Any
) -> list[np.ndarray]:
    """The selector's picks: one set, or several draws from kDPP. The targets are in a random order."""
    target, source, k, rng = space[:N_TARGETS], space[N_TARGETS:], split.k, split.rng()
    match selector:
        case "k-medoids":
            return [k_medoids(target[:pool], k, rng)]
        case "DS3A":
            return [ds3a(target, k, source, rng)]
        case "kDPP":
            process = KDpp(target, **options)
            return [process.sample(k, rng) for _ in range(KDPP_DRAWS)]
        case "SMRS":
            return [smrs(target[: pool or CUT_POOL], k, **options)]
        case "LLR-SDS":
            return [llr_sds(target[: pool or CUT_POOL], k, **options)]
        case "search":
            selection = select_joint(target, k, source, split.classes, learn=False, seed=split.seed, **options)
            return [selection.representatives]
    raise ValueError(f"there is no selector named {selector!r}")


def _pair(scores: np.ndarray) -> str:
    return f"{scores[0]:.3f} / {scores[1]:.3f}"


def _gap(differences: np.ndarray) -> str:
    """A seed draws related splits at every count, so the seeds are the independent samples."""
    by_seed = differences.mean(axis=0)
    errors = by_seed.std(axis=0) / np.sqrt(max(len(by_seed) - 1, 1))
    return " / ".join(f"{mean:+.3f} ± {error:.3f}" for mean, error in zip(by_seed.mean(axis=0), errors, strict=True))
