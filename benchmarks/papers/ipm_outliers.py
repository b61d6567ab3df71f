"""Table 1 and figures 2 and 4 of the IPM supplement: choosing 5 rows as outliers are added.

The outliers are random points of a random 20-dimensional subspace, as long as the mean item. The pool is a
fifth of the paper's 2,000, for the sake of DS3 and SMRS, and the shares of outliers are the paper's.
"""

from functools import partial
from typing import Any

import numpy as np
from ipm_methods import COLOURS, selectors, tune_smrs
from protocol import TITLES, Experiment, parser
from report import panels, print_table, save
from scipy.optimize import linear_sum_assignment

from rsel_backend.core.pool.geometry import normalise
from rsel_backend.evaluation.metrics import projection_error
from rsel_backend.progress import tracked

POOL, K, OUTLIER_RANK = 400, 5, 20
SHARES = (0.0, 0.05, 0.1, 0.15, 0.2, 0.25)
EIGENVECTOR_SHARE = 0.4
TUNING_SEED = 101


def draw(features: np.ndarray, seed: int, share: float) -> np.ndarray:
    """The items and then the outliers. One seed gives the same of both, whatever the share."""
    rng = np.random.default_rng(seed)
    items = features[rng.choice(len(features), POOL, replace=False)]
    outliers = rng.standard_normal((POOL, OUTLIER_RANK)) @ rng.standard_normal((OUTLIER_RANK, items.shape[1]))
    outliers = normalise(outliers) * np.linalg.norm(items, axis=1).mean()
    return np.vstack([items, outliers[: round(share * POOL)]], dtype=np.float32)


def correlation(before: np.ndarray, after: np.ndarray) -> float:
    """The supplement's correlation of two sets of picks, paired in the best order."""
    products = before @ after.T
    paired = products[linear_sum_assignment(products, maximize=True)].sum()
    return float(paired / (np.linalg.norm(before) * np.linalg.norm(after)))


def run(features: np.ndarray, seed: int, smrs_options: dict[str, Any]) -> list[list[list[float]]]:
    """For each method and share: the projection error, the correlation with the clean picks, the outliers picked."""
    pools, results = [draw(features, seed, share) for share in SHARES], []
    for select in selectors(smrs_options).values():
        chosen = [select(pool, K, np.random.default_rng(seed)) for pool in pools]
        results.append(
            [
                [projection_error(pool, picks), correlation(pool[chosen[0]], pool[picks]), int((picks >= POOL).sum())]
                for pool, picks in zip(pools, chosen, strict=True)
            ]
        )
    return results


def eigenvector_cosines(features: np.ndarray, seed: int) -> np.ndarray:
    before, after = (np.linalg.svd(draw(features, seed, share))[2][:3] for share in (0, EIGENVECTOR_SHARE))
    return np.abs((before * after).sum(axis=1), dtype=np.float64)


def main() -> None:
    experiment = Experiment(parser(__doc__, seeds=4).parse_args())
    figure, axes = panels(2, len(TITLES))
    for column, (name, title) in enumerate(TITLES.items()):
        features = experiment.load(name)[0]
        options = experiment.cached(("outlier tuning", name), partial(tune_smrs, draw(features, TUNING_SEED, 0.1), K))
        runs = [
            experiment.cached(("outliers", name, seed), partial(run, features, seed, options))
            for seed in tracked(title, experiment.seeds)
        ]
        for row, measure in enumerate(("Projection error", "Correlation with clean picks", "Outliers picked")):
            means = dict(zip(COLOURS, np.mean(runs, axis=0)[..., row], strict=True))
            header = [f"{title}: {measure}", *(f"{share:.0%}" for share in SHARES)]
            print_table(header, ([label, *values] for label, values in means.items()))
            if row < len(axes):
                for label, colour in list(COLOURS.items())[1:]:  # random picks would stretch the scale
                    axes[row, column].plot(100 * np.array(SHARES), means[label], ".-", color=colour, label=label)
                axes[row, column].set_ylabel(measure)
        axes[0, column].set_title(title)
        axes[1, column].set_xlabel("Outliers, as % of the items")
        cosines = np.mean([eigenvector_cosines(features, seed) for seed in experiment.seeds], axis=0)
        print_table(["Eigenvector", 1, 2, 3], [[f"Cosine after {EIGENVECTOR_SHARE:.0%} outliers", *cosines]])
    save(figure, experiment.arguments.plot)


if __name__ == "__main__":
    main()
