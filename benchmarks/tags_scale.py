"""A round with 80 tags, beside a round with 80 single classes on the same rows. Each runs in a process of its own.

A round takes 50 more labels, pre-labels every row and picks a batch. An image has the tags of three rows, and the sum
of their features. Embeddings are made from those features too, at the product's sizes, for its budget of 10,000 images.
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from large_pools import large_pool, parser
from pools import print_header, print_row

from rsel_backend import Campaign, TagCampaign
from rsel_backend.core.embeddings import EmbeddedRows, Embeddings, side_by_side
from rsel_backend.core.learn.names import Names
from rsel_backend.core.pool.geometry import normalise
from rsel_backend.encoders.checkpoints.siglip_config import N_REGIONS
from rsel_backend.kinds.tags.regions import REGION_DIMENSIONS

N_TAGS, N_VIEWED, N_LABELS, BATCH_SIZE, N_ROUNDS = 80, 10_000, 300, 50, 4
NAMES = np.array([f"name {number}" for number in range(N_TAGS)])


def run(files: list[Path], n_rows: int, is_tags: bool, has_embeddings: bool) -> tuple[float, float]:
    """Seconds a round, and the peak of memory in GB."""
    (units, labels), rng = large_pool(files, n_rows), np.random.default_rng(0)
    codes = np.unique(labels, return_inverse=True)[1] % N_TAGS
    parts = np.column_stack([np.arange(n_rows), *(rng.permutation(n_rows) for _ in range(2 * is_tags))])
    features, truth = (
        sum(units[each] for each in parts.T),
        [set(NAMES[each]) if is_tags else NAMES[each[0]] for each in codes[parts]],
    )
    campaign = (TagCampaign if is_tags else Campaign)(features)
    if has_embeddings:
        rows = np.arange(min(n_rows, N_VIEWED))
        logits = rng.standard_normal((len(rows), N_TAGS), np.float32)
        logits[rows[:, None], codes[parts[rows]]] += 4
        both = side_by_side([features[rows], features[rows] @ rng.standard_normal((units.shape[1], 768), np.float32)])
        embeddings = Embeddings(
            both, Names(NAMES.tolist(), logits, N_TAGS), rows < 0, n_rows, None, (units.shape[1], 768)
        )
        if is_tags:
            shown = np.column_stack([parts[rows], rng.integers(len(rows), size=(len(rows), N_REGIONS - 2))])
            regions = normalise(units[:, :REGION_DIMENSIONS]).astype(np.float16)[shown]
            embeddings = embeddings._replace(regions=regions)
        loop = campaign.state.loop
        loop.use(loop.context._replace(job_result=EmbeddedRows(rows, embeddings)))
    picks, seconds = np.arange(N_LABELS), []
    for _ in range(1 + N_ROUNDS):
        start = time.perf_counter()
        campaign.label(picks, [truth[row] for row in picks])
        campaign.prelabel()
        picks = campaign.propose(BATCH_SIZE)
        seconds.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return float(np.mean(seconds[1:])), peak / 1e9


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--rows", nargs="+", type=int, default=[10_000, 100_000])
    arguments = options.parse_args()
    print_header(["Rows", "Embeddings", "Tags, s", "Classes, s", "Ratio", "Tags, GB", "Classes, GB"])
    for n_rows in arguments.rows:
        for has_embeddings in (False, True):
            with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as process:
                tags, classes = (
                    process.submit(run, arguments.files, n_rows, x, has_embeddings).result() for x in (1, 0)
                )
            ratio = f"{tags[0] / classes[0]:.2f}x"
            print_row(
                [f"{n_rows:,}", "All" if has_embeddings else "First", tags[0], classes[0], ratio, tags[1], classes[1]]
            )


if __name__ == "__main__":
    main()
