"""What the experiments share: arguments, data, the joint paper's splits, and a cache of finished runs."""

import argparse
import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from rsel_backend.core.pool.geometry import nearest
from rsel_backend.evaluation.metrics import assignment_accuracy, class_recall

SCENE, MNIST = "scene15-resnet18", "mnist"
TITLES = {SCENE: "Scene-15", MNIST: "MNIST"}
# Section 4.1 of Wang et al.
SOURCE_CLASSES = {SCENE: (6, 8, 10, 12, 14), MNIST: (4, 5, 6, 7, 8)}
N_TARGETS = 2_000
PER_SOURCE_CLASS = 100


@dataclass(frozen=True, eq=False)
class Split:
    """One run's data. `points` holds the target's rows and then the source's, centred."""

    name: str
    seed: int
    points: np.ndarray
    truth: np.ndarray  # the target's labels, for scoring alone
    classes: np.ndarray  # the source's, numbered from 0

    @cached_property
    def k(self) -> int:
        return len(np.unique(self.truth))

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def score(self, space: np.ndarray, picks: np.ndarray) -> list[float]:
        """Recall and accuracy, with each target given to its nearest pick in `space`."""
        assignment = picks[nearest(space[:N_TARGETS], space[picks], 1)[0][:, 0]]
        return [class_recall(self.truth, picks), assignment_accuracy(self.truth, assignment)]


class Experiment:
    """The command line of a script, and the data and cache that it names."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
        self._data: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def load(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        if name not in self._data:
            path = self.arguments.data / f"{name}.npz"
            if not path.is_file():
                raise SystemExit(f"{path} is missing: give a folder whose {path.name} has arrays features and labels")
            with np.load(path) as arrays:
                self._data[name] = arrays["features"].astype(np.float32), arrays["labels"]
        return self._data[name]

    def split(self, name: str, n_classes: int, seed: int) -> Split:
        """Draw the source's classes and items, and then the target from what is left."""
        features, labels = self.load(name)
        rng = np.random.default_rng(seed)
        known = rng.permutation(np.unique(labels))[:n_classes]
        source = np.ravel([rng.choice(np.flatnonzero(labels == c), PER_SOURCE_CLASS, replace=False) for c in known])
        target = rng.permutation(np.setdiff1d(np.arange(len(labels)), source))[:N_TARGETS]
        points = features[np.concatenate([target, source])]
        classes = np.unique(labels[source], return_inverse=True)[1]
        return Split(name, seed, points - points.mean(axis=0), labels[target], classes)

    def cached(self, key: object, compute: Callable[[], Any]) -> Any:
        """The result of `compute`, kept as JSON under `key` when there is a cache."""
        if self.arguments.cache is None:
            return compute()
        digest = hashlib.sha256(repr((self.arguments.data.resolve(), key)).encode()).hexdigest()
        path = self.arguments.cache / f"{digest[:24]}.json"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(compute()))
        return json.loads(path.read_text())


def parser(description: str | None, *, seeds: int = 8, first_seed: int = 0) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("data", type=Path, help=f"folder of {SCENE}.npz and {MNIST}.npz (arrays features and labels)")
    options.add_argument("--seeds", type=_positive, default=seeds, help="runs to average (default: %(default)s)")
    options.add_argument("--first-seed", type=int, default=first_seed)
    options.add_argument("--cache", type=Path, help="folder to keep and share runs in; empty it when the code changes")
    options.add_argument("--plot", type=Path, help="PNG file to draw the figure in, where there is one")
    return options


def middle_count(name: str) -> int:
    """The number of source classes at which settings are tuned and single figures are quoted."""
    return SOURCE_CLASSES[name][2]


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)
