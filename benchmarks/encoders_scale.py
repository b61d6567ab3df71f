"""What `rsel prelabel` costs with all its encoders and 300 labels, as the pool grows. It needs psutil.

The first size starts from what is cached under RSEL_DATA_DIR, and each later one from what the one before has left.
Past the folders' photos, files repeat with other bytes. Their first features are put in the cache, with a little noise,
so add the first encoder's time for them.
"""

import argparse
import csv
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from pools import print_header, print_row, shuffled

from rsel_backend.encoders.cache import digest
from rsel_backend.encoders.embedding import Embedder
from rsel_backend.encoders.settings import MediaSettings

N_LABELS = 300


def fill(pool: Path, photos: list[Path], start: int, stop: int) -> None:
    rng = np.random.default_rng(start)
    with closing(Embedder.for_settings(MediaSettings())) as embedder:
        made = {}
        for number in range(start, stop):
            data = photos[number % len(photos)].read_bytes()
            (pool / f"{number}.jpg").write_bytes(own := data + b"\0" * (number // len(photos)))
            if own != data and (vector := embedder.cache.by_content(digest(data))) is not None:
                made[digest(own)] = vector + rng.normal(0, 0.1 * vector.std(), len(vector)).astype(np.float32)
        embedder.cache.put(made, [])


def cost(*arguments: object) -> tuple[float, float, float]:
    """Seconds, seconds of a processor, and the most memory, over all of the command's processes."""
    started, used, peak = time.perf_counter(), {}, 0
    command = [Path(sys.executable).with_name("rsel"), *map(str, arguments)]
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                used |= {each.pid: sum(each.cpu_times()[:2]) for each in family}
                peak = max(peak, sum(each.memory_info().rss for each in family))
            time.sleep(0.5)
    if process.returncode:
        raise SystemExit(process.returncode)
    return time.perf_counter() - started, sum(used.values()), peak


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folders", nargs="+", type=Path, help="each with a folder for each class")
    options.add_argument("--sizes", nargs="+", type=int, default=[10_000, 100_000])
    arguments = options.parse_args()
    photos = shuffled(*arguments.folders)
    print_header(["Images", "Minutes", "Minutes of a processor", "Memory, GB", "Data folder, GB"])
    with TemporaryDirectory() as folder:
        pool, labels = Path(folder, "pool"), Path(folder, "labels.csv")
        pool.mkdir()
        with labels.open("w", newline="") as file:
            lines = [(f"{number}.jpg", path.parent.name) for number, path in enumerate(photos[:N_LABELS])]
            csv.writer(file).writerows([("path", "label"), *lines])
        for start, stop in zip([0, *arguments.sizes], arguments.sizes, strict=False):
            fill(pool, photos, start, stop)
            seconds, used, peak = cost("prelabel", pool, "--labels", labels)
            disk = sum(file.stat().st_size for file in MediaSettings().data_dir.rglob("*") if file.is_file())
            print_row([f"{stop:,}", seconds / 60, used / 60, peak / 1e9, disk / 1e9])


if __name__ == "__main__":
    main()
