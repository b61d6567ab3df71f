"""The default campaign against the best public recipe for each data set, on tidy and untidy pools."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from pools import N_ROUNDS, LabelledPool, parser, pools, print_header, print_row
from rivals import SELECTORS, UNKNOWN, Rival
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from rsel_backend import Campaign
from rsel_backend.core.pool.geometry import nearest
from rsel_backend.evaluation.simulation import plain_probe, replay

OURS = "rsel"
# The clustering selectors are slow, so they run on the tidy pools alone.
QUICK_SELECTORS = ("random", "margin", "UHerding")

Scores = dict[str, list[float]]  # for each recipe, its score after each round


def contest(
    pool: LabelledPool,
    batch_size: int,
    selectors: Sequence[str] = QUICK_SELECTORS,
    wrong_share: float = 0.0,
    by_class: bool = False,
) -> Scores:
    names, truth = np.unique(pool.truth, return_inverse=True)
    rng = np.random.default_rng(pool.seed)
    shifts = rng.integers(1, len(names), len(truth)) * (rng.random(len(truth)) < wrong_share)
    answers, scores = (truth + shifts) % len(names), defaultdict(list)

    def score(guessed: np.ndarray, source: Sequence[int] | np.ndarray) -> float:
        if by_class:  # labelled rows count as right, or a rare class that is all labelled would have no score
            guessed[source] = truth[source]
            return balanced_accuracy_score(truth, guessed)
        return np.delete(guessed == truth, source).mean()

    campaign = Campaign(pool.features, seed=pool.seed)
    for result in replay(campaign, answers, batch_size, N_ROUNDS):
        scores[OURS].append(score(result.labels.astype(int), list(campaign.labels)))
    rival = Rival(pool.features, len(names), pool.seed)
    for selector in selectors:
        rival.known[:] = UNKNOWN
        for _ in range(N_ROUNDS):
            picks = rival.propose(selector, batch_size)
            rival.known[picks] = answers[picks]
            for classifier, guessed in rival.guesses():
                scores[f"{selector} + {classifier}"].append(score(guessed, np.flatnonzero(rival.known != UNKNOWN)))
    return scores


def long_tail(pool: LabelledPool) -> Scores:
    """Class sizes fall 50-fold, and the score is the mean over classes."""
    names, sizes = np.unique(pool.truth, return_counts=True)
    kept = np.maximum(np.median(sizes) * 50.0 ** -np.linspace(0, 1, len(names)), 3).round().astype(int)
    order = np.random.default_rng(pool.seed).permutation(names)
    rows = np.sort(np.concatenate([np.flatnonzero(pool.truth == n)[:k] for n, k in zip(order, kept, strict=True)]))
    tailed = LabelledPool(pool.seed, pool.features[rows], pool.truth[rows])
    return contest(tailed, min(pool.batch_size, len(rows) // 25), by_class=True)


def unseen_classes(pool: LabelledPool) -> Scores:
    """Half the classes have 10 labels. The score is the area under the ROC curve for finding the other half."""
    names, truth = np.unique(pool.truth, return_inverse=True)
    known = np.random.default_rng(pool.seed).permutation(len(names))[: len(names) // 2]
    source = np.concatenate([np.flatnonzero(truth == code)[:10] for code in known])
    campaign, rival = Campaign(pool.features, seed=pool.seed), Rival(pool.features, len(names), pool.seed)
    campaign.label(source, truth[source])
    rival.known[source] = truth[source]
    novelties = {
        OURS: campaign.prelabel().novelty,
        "distance to a label": nearest(rival.points, rival.points[source], 1)[1][:, 0],
        "a probe's doubt": 1 - rival.probe().predict_proba(rival.points).max(axis=1),
    }
    rest = np.delete(np.arange(len(truth)), source)
    return {name: [roc_auc_score(~np.isin(truth[rest], known), each[rest])] for name, each in novelties.items()}


def many_labels(pool: LabelledPool) -> Scores:
    """Two thirds of the pool, 2,000 rows, are labelled at random."""
    source = np.arange(2 * len(pool.truth) // 3)
    campaign = Campaign(pool.features, seed=pool.seed)
    campaign.label(source, pool.truth[source])
    guesses = {OURS: campaign.prelabel().labels, "probe": plain_probe(pool.features, source, pool.truth[source])}
    return {name: [np.delete(guessed == pool.truth, source).mean()] for name, guessed in guesses.items()}


CONDITIONS: dict[str, Callable[[LabelledPool], Scores]] = {
    "tidy": lambda pool: contest(pool, pool.batch_size, SELECTORS),
    "batches-of-20": lambda pool: contest(pool, 20),
    "long-tail": long_tail,
    "wrong-labels": lambda pool: contest(pool, pool.batch_size, wrong_share=0.1),
    "unseen-classes": unseen_classes,
    "many-labels": many_labels,
}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--only", nargs="+", choices=CONDITIONS, default=list(CONDITIONS))
    arguments = options.parse_args()
    warnings.simplefilter("ignore")  # the rivals' solvers stop early, as their authors ran them
    for condition in arguments.only:
        print_header([condition, OURS, "Best rival", "Its recipe", "Lead", "Round that matches any rival's last"])
        for file in arguments.files:
            runs = [CONDITIONS[condition](pool) for pool in pools(file, arguments)]
            curves = {name: 100 * np.mean([run[name] for run in runs], axis=0) for name in runs[0]}
            ours = curves.pop(OURS)
            best = max(curves, key=lambda name: curves[name].mean())
            level = np.flatnonzero(ours >= max(curve[-1] for curve in curves.values()))
            lead = f"{ours.mean() - curves[best].mean():+.1f}"
            print_row([file.stem, ours.mean(), curves[best].mean(), best, lead, level[0] + 1 if len(level) else "none"])
        print()


if __name__ == "__main__":
    main()
