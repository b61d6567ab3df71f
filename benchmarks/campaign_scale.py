"""A campaign's time and memory against the size of its pool. Each size runs in a process of its own."""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from large_pools import large_pool, parser
from pools import print_header, print_row

from rsel_backend import Campaign
from rsel_backend.core.pool.geometry import nearest
from rsel_backend.evaluation.simulation import replay

BATCH_SIZE, N_ADDED, N_CHECKED = 50, 1_000, 1_000


def run(file: Path, truth: np.ndarray, n_rounds: int) -> dict[str, float]:
    features = np.load(file, mmap_mode="r")
    list(replay(Campaign(features[:1_000]), truth, BATCH_SIZE, 2))  # loads libraries and kernels
    marks = [time.perf_counter()]
    campaign = Campaign(features[:-N_ADDED])
    campaign.propose(1)
    marks.append(time.perf_counter())
    for result in replay(campaign, truth, BATCH_SIZE, n_rounds + 1):
        marks.append(time.perf_counter())
        accuracy = np.mean(result.labels == truth[:-N_ADDED])
    # The peak counts the pages of the mapped file too. Linux gives it in kB.
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    pool = campaign.state.loop.fit.model.pool
    checked = np.random.default_rng(0).choice(len(campaign), N_CHECKED, replace=False)
    exact = nearest(pool.adapted[checked], pool.adapted, pool.neighbours.rows.shape[1])[0]
    recall = (pool.neighbours.rows[checked, :, None] == exact[:, None, 1:]).any(axis=1).mean()
    del pool
    start = time.perf_counter()
    campaign.add(features[-N_ADDED:])
    campaign.propose(BATCH_SIZE)
    return {
        "Build, s": marks[1] - marks[0],
        f"Build and {n_rounds} rounds, s": marks[-2] - marks[0],
        "One more round, s": marks[-1] - marks[-2],
        "1,000 new rows and a round, s": time.perf_counter() - start,
        "Peak memory, GB": peak / 1e9,
        "Neighbours found, %": 100 * recall,
        "Pre-labels right, %": 100 * accuracy,
    }


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--rows", nargs="+", type=int, default=[10_000, 100_000])
    options.add_argument("--rounds", type=int, default=10)
    arguments = options.parse_args()
    first: dict[str, float] = {}
    for n_rows in arguments.rows:
        with TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as process:
            file = Path(folder) / "features.npy"
            truth = large_pool(arguments.files, n_rows + N_ADDED, file)[1]
            found = process.submit(run, file, truth, arguments.rounds).result()
        if not first:
            print_header(["Rows", *found])
        first = first or found
        cells = (f"{x:.1f}" + f" ({x / first[name]:.1f}x)" * name.endswith(", s") for name, x in found.items())
        print_row([f"{n_rows:,}", *cells])


if __name__ == "__main__":
    main()
