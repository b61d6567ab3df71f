"""Table 2 and figure 10 of the IPM supplement: a probe trained on 1 to 10 picks a class, and evenness.

Half of each class, up to 100 rows, is picked from, and the rest is held out. With --evenness, the picks are made
from the whole of each file with no labels.
"""

from collections.abc import Callable

import numpy as np
from papers.baselines.ds3 import ds3
from papers.baselines.medoids import k_medoids
from pools import LabelledPool, parser, pools, print_header, print_row

from rsel_backend.core.pool.geometry import normalise
from rsel_backend.core.select.subsets import SubsetSelector, reduced_groups
from rsel_backend.evaluation.simulation import plain_probe

MAX_PER_CLASS, COUNTS, EVEN_COUNTS = 100, range(1, 11), (40, 80)

# Takes features, labels, a number for each class and a seed.
Method = Callable[[np.ndarray, np.ndarray, int, int], np.ndarray]


def ours(selector: SubsetSelector) -> Method:
    def method(points, labels, k, seed):
        classes = [(np.flatnonzero(labels == label).tolist(), k) for label in np.unique(labels)]
        return np.concatenate(list(reduced_groups(points, classes, selector, seed)))

    return method


def baseline(select: Callable[[np.ndarray, int, np.random.Generator], np.ndarray]) -> Method:
    def in_each_class(points: np.ndarray, labels: np.ndarray, k: int, seed: int) -> np.ndarray:
        members, rng = (np.flatnonzero(labels == name) for name in np.unique(labels)), np.random.default_rng(seed)
        return np.concatenate(
            [rows[select(normalise(points[rows]), k, rng)] if k < len(rows) else rows for rows in members]
        )

    return in_each_class


METHODS: dict[str, Method] = {
    "The joint search": ours("joint"),
    "IPM": ours("ipm"),
    "k-medoids": baseline(k_medoids),
    "DS3": baseline(lambda points, k, _: ds3(points, k)),
    "Random": baseline(lambda points, k, rng: rng.choice(len(points), k, replace=False)),
}


def accuracies(pool: LabelledPool, method: Method) -> list[float]:
    members = [np.flatnonzero(pool.truth == name) for name in np.unique(pool.truth)]
    offered, scores = np.concatenate([rows[: min(len(rows) // 2, MAX_PER_CLASS)] for rows in members]), []
    for k in COUNTS:
        source = offered[method(pool.features[offered], pool.truth[offered], k, pool.seed)]
        scores.append(
            100 * np.delete(plain_probe(pool.features, source, pool.truth[source]) == pool.truth, offered).mean()
        )
    return scores


def evenness(pool: LabelledPool, method: Method, k: int) -> tuple[int, float]:
    """How many classes have a pick, and the standard deviation of their numbers of picks."""
    names, codes = np.unique(pool.truth, return_inverse=True)
    counts = np.bincount(codes[method(pool.features, np.full(len(codes), "all"), k, pool.seed)], minlength=len(names))
    return np.count_nonzero(counts), counts.std()


def main() -> None:
    options = parser(__doc__, seeds=2)
    options.add_argument("--evenness", action="store_true")
    options.add_argument("--without", nargs="+", choices=METHODS, default=[], help="methods to leave out")
    arguments = options.parse_args()
    if arguments.evenness:
        for file in arguments.files:
            print_header([file.stem, *(f"{k} picks: classes, deviation" for k in EVEN_COUNTS)])
            for name, method in METHODS.items():
                means = (
                    np.mean([evenness(pool, method, k) for pool in pools(file, arguments)], axis=0) for k in EVEN_COUNTS
                )
                print_row([name, *(f"{covered:.1f}, {deviation:.2f}" for covered, deviation in means)])
        return
    print_header(["", *(file.stem for file in arguments.files), "Mean", "1 a class", "5", "10"])
    for name, method in METHODS.items():
        if name in arguments.without:
            continue
        table = np.array(
            [
                np.mean([accuracies(pool, method) for pool in pools(file, arguments, 10**9)], axis=0)
                for file in arguments.files
            ]
        )
        print_row([name, *table.mean(axis=1), table.mean(), *table.mean(axis=0)[[0, 4, 9]]])


if __name__ == "__main__":
    main()
