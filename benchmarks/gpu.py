"""Each step on a GPU, beside the same machine's CPU. Each folder has a folder for each class.

Each device has a new process and an empty cache. An encoder's time includes reading, decoding and caching, but not
loading it. Agreement is the mean cosine of the two devices' features, or the share of neighbours that both find.
"""

import argparse
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pools import print_header, print_row, shuffled

from rsel_backend import Campaign, embed_images
from rsel_backend.core.pool.geometry import normalise
from rsel_backend.core.pool.neighbours import Neighbours
from rsel_backend.encoders.cache import digest
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.jobs.encoding import Encoders
from rsel_backend.jobs.objective import ClassObjective
from rsel_backend.jobs.student import Student
from rsel_backend.jobs.tuning_calls import Schedule
from rsel_backend.jobs.worker import InlineExecutor

N_WARMING, N_LABELS, N_ROWS = 32, 300, 100_000
TUNING = f"Fine-tuning on {N_LABELS} labels"
NEIGHBOURS = f"Neighbours of {N_ROWS:,} rows"


def silent(*_: object) -> None:
    pass


def steps(paths: list[Path], truth: np.ndarray) -> dict[str, tuple[float, np.ndarray]]:
    """Return the seconds that each step takes, and its features."""
    encoders, found = Encoders(MediaSettings(), InlineExecutor()), {}
    contents = [digest(path.read_bytes()) for path in paths]
    files = {content: path.read_bytes for content, path in zip(contents, paths, strict=True)}
    classes, weights = dict(zip(contents, truth, strict=True)), encoders.settings.data_dir / "tuned.safetensors"
    student = Student(encoders, ClassObjective().tuner_factory, files, silent)

    def timed(name: str, work: Callable[[list], np.ndarray | None], items: list) -> None:
        work(items[:N_WARMING])
        start, features = time.perf_counter(), work(items[N_WARMING:])
        found[name] = time.perf_counter() - start, features

    def image_text(contents: list[bytes]) -> np.ndarray:
        encoders.embed_missing(encoders.image_text, {each: files[each] for each in contents}, silent)
        with encoders.cache(encoders.image_text.key) as cache:
            return np.stack(cache.all_of(contents))

    def tune(contents: list[bytes]) -> None:
        targets = np.unique_inverse([classes[each] for each in contents])[1]
        weights.write_bytes(student.train(student.crops(contents, 1, ""), targets, Schedule(), "", ""))

    timed("The first encoder", lambda some: embed_images(some, progress=False).features, paths)
    timed("The image-text encoder", image_text, list(files))
    timed("The student", lambda some: student.embed(some, None, ""), list(files))
    timed(TUNING, tune, list(files)[: N_WARMING + N_LABELS])
    found[TUNING] = found[TUNING][0], student.embed(list(files), weights, "")
    # Like real features, these rows vary in far fewer directions than they have columns.
    rng = np.random.default_rng(0)
    points = normalise(rng.standard_normal((N_ROWS, 24), np.float32) @ rng.standard_normal((24, 384), np.float32))
    start, rows = time.perf_counter(), Neighbours.of(points).rows
    found[NEIGHBOURS] = time.perf_counter() - start, rows
    return found


def whole_job(paths: list[Path], truth: np.ndarray) -> tuple[float, float]:
    """Return the seconds from files to tuned pre-labels, loading included, and the share that is right."""
    start = time.perf_counter()
    campaign = Campaign.from_images(paths, classes=sorted(set(truth)), tune=True, progress=False)
    campaign.label(range(N_LABELS), truth[:N_LABELS])
    right = (campaign.prelabel().labels == truth)[N_LABELS:].mean()
    return time.perf_counter() - start, right


def on_device(where: str, work: Callable, *arguments: object):
    with TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as process:
        os.environ.update(RSEL_DATA_DIR=folder, RSEL_DEVICE=where)
        return process.submit(work, *arguments).result()


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folders", nargs="+", type=Path)
    options.add_argument("--images", type=int, default=1_000)
    options.add_argument("--device", default="cuda")
    arguments = options.parse_args()
    paths = shuffled(*arguments.folders)[: arguments.images]
    truth, devices = np.array([path.parent.name for path in paths], object), ("cpu", arguments.device)
    on_cpu, on_gpu = (on_device(where, steps, paths, truth) for where in devices)
    print_header(["", "CPU, seconds", "GPU", "Speed", "Agreement"])
    for name, (seconds, features) in on_cpu.items():
        quicker, others = on_gpu[name]
        if name == NEIGHBOURS:
            agreement = (features[:, :, None] == others[:, None]).any(axis=2).mean()
        else:
            agreement = (normalise(features) * normalise(others)).sum(axis=1).mean()
        print_row([name, seconds, quicker, f"{seconds / quicker:.1f}x", f"{agreement:.3f}"])
    (seconds, right), (quicker, other) = (on_device(where, whole_job, paths, truth) for where in devices)
    print_row(
        ["Files to pre-labels", seconds, quicker, f"{seconds / quicker:.1f}x", f"{right:.1%} and {other:.1%} right"]
    )


if __name__ == "__main__":
    main()
