"""What the benchmarks on labelled features share: arguments, pools and tables."""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

POOL_SIZE, N_ROUNDS, MAX_BATCH_SIZE = 3_000, 8, 50


class LabelledPool(NamedTuple):
    seed: int
    features: np.ndarray
    truth: np.ndarray

    @property
    def batch_size(self) -> int:
        return min(len(set(self.truth)), MAX_BATCH_SIZE)


def parser(description: str | None, *, seeds: int = 3, first_seed: int = 20) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("files", nargs="+", type=Path, help=".npz archives with the arrays features and labels")
    options.add_argument("--seeds", type=int, default=seeds, help="runs to average (default: %(default)s)")
    options.add_argument("--first-seed", type=int, default=first_seed)
    return options


def pools(file: Path, arguments: argparse.Namespace, size: int = POOL_SIZE) -> Iterator[LabelledPool]:
    with np.load(file) as archive:
        features, truth = archive["features"].astype(np.float32), archive["labels"].astype(str).astype(object)
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
        rows = np.random.default_rng(seed).permutation(len(truth))[:size]
        yield LabelledPool(seed, features[rows], truth[rows])


def shuffled(*folders: Path) -> list[Path]:
    paths = [path for folder in folders for path in sorted(folder.glob("*/*"))]
    return [paths[row] for row in np.random.default_rng(0).permutation(len(paths))]


def print_row(cells: Iterable[object]) -> None:
    print(
        "| " + " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def print_header(cells: Sequence[object]) -> None:
    """Start a Markdown table."""
    print_row(cells)
    print_row(["---"] * len(cells))
