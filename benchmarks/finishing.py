"""Decisions to a finished set, from no labels: by the plan, and how good its forecasts were.

An archive has the arrays features and labels. A folder has a folder of images for each class, and goes through
`Campaign.from_images` with its classes listed.
"""

import argparse
from pathlib import Path

import numpy as np
from photos import Photos
from pools import print_header, print_row

from rsel_backend import Campaign

ACCURACY = 0.95


def run(source: Photos | Path, n_rows: int | None, seed: int) -> list[float]:
    """Decisions; the share right; and of the forecast made halfway, its three numbers over the truth."""
    if isinstance(source, Photos):
        campaign, truth = source.campaign(seed=seed), source.truth
    else:
        with np.load(source) as data:
            rows = np.sort(np.random.default_rng(seed).permutation(len(data["labels"]))[:n_rows])
            features, truth = data["features"][rows].astype(np.float32), data["labels"][rows].astype(str)
        campaign = Campaign(features, seed=seed)
    plan, forecasts = campaign.finish(ACCURACY), {}
    while len(rows := plan.next(max(20, len(truth) // 100))):
        forecasts[len(campaign.labels)] = plan.forecast()
        campaign.label(rows, truth[rows])
    total = len(campaign.labels)
    halfway = min(forecasts, key=lambda made: abs(made - total / 2))
    return [len(truth), total, 100 * np.mean(plan.labels == truth), *np.divide(forecasts[halfway], total - halfway)]


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("sources", nargs="+", type=Path, help="archives or folders")
    options.add_argument("--rows", type=int, help="of each archive")
    options.add_argument("--seeds", type=int, default=5)
    arguments = options.parse_args()
    print_header(
        ["", "Rows", "Decisions", "Least right", "Forecast over the truth", "Within a quarter", "In the interval"]
    )
    for path in arguments.sources:
        source = Photos(path) if path.is_dir() else path
        runs = np.array([run(source, arguments.rows, seed) for seed in range(arguments.seeds)])
        n_rows, decisions, right, middle, low, high = runs.T
        counts = (f"{each.sum()} of {len(each)}" for each in (abs(middle - 1) <= 0.25, (low <= 1) & (high >= 1)))
        spread = f"{middle.min():.2f} to {middle.max():.2f}"
        print_row([path.stem, f"{n_rows[0]:,.0f}", f"{decisions.mean():,.0f}", right.min(), spread, *counts])


if __name__ == "__main__":
    main()
