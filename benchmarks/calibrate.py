"""Fit the weights in rsel_backend/core/learn/confidence.py, and score each data set on weights fitted without it."""

from collections.abc import Iterator

import numpy as np
from pools import N_ROUNDS, LabelledPool, parser, pools, print_header, print_row
from sklearn.linear_model import LogisticRegression

from rsel_backend import Campaign
from rsel_backend.core.learn.confidence import evidence
from rsel_backend.evaluation.metrics import calibration_error
from rsel_backend.evaluation.simulation import replay

SCORED_ROUNDS = (1, 2, 4, 8)
LATE_LABELS = 1_000

Sample = tuple[np.ndarray, np.ndarray]  # each unlabelled row's evidence, and whether its pre-label is right


def samples(pool: LabelledPool) -> Iterator[Sample]:
    """After some rounds of our picks, after many random labels, and with a quarter of the classes unlabelled."""
    campaign = Campaign(pool.features, seed=pool.seed)

    def sample() -> Sample:
        model, right = campaign._fit().model, campaign.prelabel().labels == pool.truth
        found = evidence(model.beliefs, model.novelty, model.source, model.beliefs.probabilities.argmax(axis=1))
        return np.delete(found, model.source.rows, axis=0), np.delete(right, model.source.rows)

    for number, _ in enumerate(replay(campaign, pool.truth, pool.batch_size, N_ROUNDS), 1):
        if number in SCORED_ROUNDS and len(campaign.labels) < len(campaign) / 2:
            yield sample()
    n_late = min(LATE_LABELS, len(pool.truth) // 2)
    campaign.label(range(n_late), pool.truth[:n_late])
    yield sample()
    names = np.random.default_rng(pool.seed).permutation(np.unique(pool.truth))
    source = np.concatenate([np.flatnonzero(pool.truth == name)[:5] for name in names[len(names) // 4 :]])
    campaign.unlabel(campaign.labels)
    campaign.label(source, pool.truth[source])
    yield sample()


def fit(found: list[Sample]) -> LogisticRegression:
    return LogisticRegression(fit_intercept=False, max_iter=1_000).fit(*map(np.concatenate, zip(*found, strict=True)))


def error(model: LogisticRegression, found: list[Sample]) -> float:
    return 100 * float(np.mean([calibration_error(model.predict_proba(rows)[:, 1], right) for rows, right in found]))


def main() -> None:
    arguments = parser(__doc__, seeds=2, first_seed=10).parse_args()
    sets = {file.stem: [each for pool in pools(file, arguments) for each in samples(pool)] for file in arguments.files}
    model = fit([each for found in sets.values() for each in found])
    print_header(["Calibration error", "Fitted on all", "Fitted on the others"])
    for name, found in sets.items():
        others = [each for other in sets if other != name for each in sets[other]]
        print_row([name, error(model, found), error(fit(others), found) if others else ""])
    print(f"\nWEIGHTS = np.array({model.coef_[0].round(2).tolist()})")


if __name__ == "__main__":
    main()
