"""What an audit of 300 certifies at 95% and 95% after 8 rounds."""

import numpy as np
from pools import N_ROUNDS, LabelledPool, parser, pools, print_header, print_row

from rsel_backend import Campaign
from rsel_backend.evaluation.simulation import replay

AUDIT_SIZE = 300


def run(pool: LabelledPool) -> tuple[float, float]:
    """The share of unlabelled rows accepted, and the share of those that is right."""
    campaign = Campaign(pool.features, seed=pool.seed)
    list(replay(campaign, pool.truth, pool.batch_size, N_ROUNDS))
    rows = campaign.audit(AUDIT_SIZE)
    campaign.label(rows, pool.truth[rows])
    certificate = campaign.certify()
    right = certificate.labels == pool.truth[certificate.rows]
    accepted = len(right) / (len(campaign) - len(campaign.labels))
    return accepted, right.mean() if len(right) else np.nan


def main() -> None:
    arguments = parser(__doc__, seeds=10, first_seed=0).parse_args()
    print_header(["", "Accepted, %", "Least and most", "Least right, %"])
    for file in arguments.files:
        accepted, right = np.transpose([run(pool) for pool in pools(file, arguments)])
        extremes = f"{accepted.min():.0%} to {accepted.max():.0%}"
        print_row([file.stem, 100 * accepted.mean(), extremes, 100 * np.nanmin(right)])


if __name__ == "__main__":
    main()
