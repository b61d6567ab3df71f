"""What an audit of 300 certifies at 95% and 95% after 8 rounds, and how well wrong labels are found."""

import numpy as np
from pools import N_ROUNDS, LabelledPool, parser, pools, print_header, print_row

from rsel_backend import Campaign
from rsel_backend.core.campaign import review
from rsel_backend.evaluation.simulation import replay

AUDIT_SIZE = 300
N_LABELS, N_FLIPPED = 500, 50


def run(pool: LabelledPool) -> tuple[float, float, int]:
    """The share of unlabelled rows accepted, the share of those that is right, and the flipped labels found."""
    campaign = Campaign(pool.features, seed=pool.seed)
    list(replay(campaign, pool.truth, pool.batch_size, N_ROUNDS))
    rows = campaign.audit(AUDIT_SIZE)
    campaign.label(rows, pool.truth[rows])
    certificate = campaign.certify()
    right = certificate.labels == pool.truth[certificate.rows]
    accepted = len(right) / (len(campaign) - len(campaign.labels))

    names, answers = np.unique(pool.truth[:N_LABELS], return_inverse=True)
    answers[:N_FLIPPED] += np.random.default_rng(pool.seed).integers(1, len(names), N_FLIPPED)
    campaign.unlabel(campaign.labels)
    campaign.label(range(N_LABELS), names[answers % len(names)])
    n_found = sum(suspect.row < N_FLIPPED for suspect in review(campaign).suspects[:N_FLIPPED])
    return accepted, right.mean() if len(right) else np.nan, n_found


def main() -> None:
    arguments = parser(__doc__, seeds=10, first_seed=0).parse_args()
    print_header(["", "Accepted, %", "Least and most", "Least right, %", "Flipped among the 50 most suspect", "Least"])
    for file in arguments.files:
        accepted, right, found = np.transpose([run(pool) for pool in pools(file, arguments)])
        extremes = f"{accepted.min():.0%} to {accepted.max():.0%}"
        print_row([file.stem, 100 * accepted.mean(), extremes, 100 * np.nanmin(right), found.mean(), int(found.min())])


if __name__ == "__main__":
    main()
