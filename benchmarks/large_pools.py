"""Pools of any size, made from real features."""

import argparse
from pathlib import Path

import numpy as np

from rsel_backend.core.pool.geometry import blocks, normalise

NOISE = 0.01


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("files", nargs="+", type=Path, help=".npz archives of features and labels, from one encoder")
    return options


def large_pool(files: list[Path], n_rows: int, mapped_to: Path | None = None) -> tuple[np.ndarray, np.ndarray]:
    """A sample of the joined sets' unit-length rows, and their labels. Past their number, rows repeat with noise."""
    archives = [np.load(file) for file in files]
    real = normalise(np.concatenate([archive["features"] for archive in archives]).astype(np.float32))
    names = np.array([f"{n}/{label}" for n, archive in enumerate(archives) for label in archive["labels"]], object)
    rng = np.random.default_rng(0)
    rows, shape = np.resize(rng.permutation(len(real)), n_rows), (n_rows, real.shape[1])
    pool = np.lib.format.open_memmap(mapped_to, "w+", np.float32, shape) if mapped_to else np.empty(shape, np.float32)
    for block in blocks(*shape):
        repeated = np.arange(block.start, block.stop)[:, None] >= len(real)
        pool[block] = real[rows[block]] + repeated * NOISE * rng.standard_normal(pool[block].shape, np.float32)
    return pool, names[rows]
