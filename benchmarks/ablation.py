"""What each part of the default campaign earns: accuracy of the pre-labels, as a mean over 8 rounds."""

from dataclasses import replace
from typing import Any

import numpy as np
from pools import N_ROUNDS, LabelledPool, parser, pools, print_header, print_row

from rsel_backend import Campaign
from rsel_backend.core.hyperparameters import DEFAULTS
from rsel_backend.evaluation.simulation import replay


class RandomPicks(Campaign):
    def propose(self, k: int) -> np.ndarray:
        rng = np.random.default_rng([self.state.loop.seed, len(self.labels), 1])
        return rng.choice(np.delete(np.arange(len(self)), list(self.labels)), k, replace=False)


def _with(**changes: Any) -> dict[str, Any]:
    return {"_hyper": replace(DEFAULTS, **changes)}


VARIANTS: dict[str, tuple[type[Campaign], dict[str, Any]]] = {
    "The defaults": (Campaign, {}),
    "Random picks": (RandomPicks, {}),
    '`selector="ipm"`': (Campaign, {"selector": "ipm"}),
    "No uncertainty weights": (Campaign, _with(weigh_by_uncertainty=False)),
    "No hinge in the search": (Campaign, _with(hinge_margin=0.0)),
    "No adaptation": (Campaign, _with(adaptation_passes=0)),
    "No smoothing": (Campaign, _with(smoothing=0.0)),
    "No self-training": (Campaign, _with(self_training_passes=0)),
    "No arbiter": (Campaign, _with(arbiter=False)),
    "No head": (Campaign, _with(head_epochs=0)),
    '`transfer="representative"`': (Campaign, {"transfer": "representative"}),
    "The same, with no head": (Campaign, {"transfer": "representative"} | _with(head_epochs=0)),
    '`selector="paper"`': (Campaign, {"selector": "paper"}),
}


def accuracy(pool: LabelledPool, make: type[Campaign], options: dict[str, Any]) -> float:
    campaign = make(pool.features, seed=pool.seed, **options)
    rounds = replay(campaign, pool.truth, pool.batch_size, N_ROUNDS)
    return 100 * np.mean([np.delete(each.labels == pool.truth, list(campaign.labels)).mean() for each in rounds])


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--only", nargs="+", default=[""], help="run the rows whose names hold one of these")
    arguments = options.parse_args()
    print_header(["", *(file.stem for file in arguments.files), "Mean"])
    for name, variant in VARIANTS.items():
        if any(part in name for part in arguments.only):
            means = [np.mean([accuracy(pool, *variant) for pool in pools(file, arguments)]) for file in arguments.files]
            print_row([name, *means, np.mean(means)])


if __name__ == "__main__":
    main()
