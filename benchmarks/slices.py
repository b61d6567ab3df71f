"""How well the estimate of a slice's accuracy does, beside the model's own confidence.

The slices are clusters of the features, so they differ in their classes and in how hard they are.
"""

import numpy as np
from pools import LabelledPool, parser, pools, print_header, print_row
from sklearn.cluster import KMeans

from rsel_backend import Campaign
from rsel_backend.core.certify.estimating import estimate_accuracy
from rsel_backend.core.pool.geometry import normalise

N_SLICES, BATCH_SIZE, STOPS = 8, 20, (100, 200, 400)


def measured(pool: LabelledPool) -> list[tuple[float, ...]]:
    """For each slice at each stop: its true accuracy, its mean confidence, and the estimate with its interval."""
    slices = KMeans(N_SLICES, n_init=1, random_state=pool.seed).fit_predict(normalise(pool.features))
    campaign, results = Campaign(pool.features, seed=pool.seed), []
    checked, was_right = np.full(len(slices), np.nan), np.zeros(len(slices), bool)
    while len(campaign.labels) < max(STOPS):
        picks, before = campaign.propose(BATCH_SIZE), campaign.prelabel()
        if campaign.labels:
            checked[picks], was_right[picks] = before.confidence[picks], before.labels[picks] == pool.truth[picks]
        campaign.label(picks, pool.truth[picks])
        if len(campaign.labels) in STOPS:
            now, is_open = campaign.prelabel(), ~np.isin(np.arange(len(slices)), list(campaign.labels))
            for is_own in (slices == each for each in range(N_SLICES)):
                rest, own = is_own & is_open, is_own & np.isfinite(checked)
                found = estimate_accuracy(now.confidence[rest], checked[own], was_right[own])
                results.append((np.mean(now.labels[rest] == pool.truth[rest]), now.confidence[rest].mean(), *found))
    return results


def main() -> None:
    arguments = parser(__doc__).parse_args()
    print_header(["", "Interval holds the truth", "Its width", "Error of the estimate", "Error of the confidence"])
    for file in arguments.files:
        results = [each for pool in pools(file, arguments) for each in measured(pool)]
        truth, confidence, value, low, high = 100 * np.transpose(results)
        errors = (float(np.abs(each - truth).mean()) for each in (value, confidence))
        n_held = np.sum((low - 1e-9 <= truth) & (truth <= high + 1e-9))
        print_row([file.stem, f"{n_held} of {len(truth)}", float(np.mean(high - low)), *errors])


if __name__ == "__main__":
    main()
