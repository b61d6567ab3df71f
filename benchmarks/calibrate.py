"""Score `confidence` and the interval of accuracy, or fit the usual weights in rsel_backend/core/learn/confidence.py.

An archive may also hold `names` and `name_logits`, as `photos.py --archives` writes them.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from pools import N_ROUNDS, POOL_SIZE, parser, print_header, print_row

from rsel_backend import Campaign
from rsel_backend.core.embeddings import Embeddings
from rsel_backend.core.learn.confidence import (
    DEVIATIONS,
    WEIGHTS,
    Cases,
    accuracy_interval,
    cases,
    confidence,
    evidence,
    learnt_confidence,
)
from rsel_backend.core.learn.names import Names
from rsel_backend.evaluation.metrics import calibration_error

SCORED_ROUNDS, RANDOM_LABELS = (1, 2, 3, 4, 6, 8), (30, 60, 120, 300)
ROWS_PER_SAMPLE, N_NEWTON_STEPS = 450, 5


class Sample(NamedTuple):
    evidence: np.ndarray
    right: np.ndarray
    labelled: np.ndarray
    held_out: Cases

    @property
    def unlabelled(self) -> np.ndarray:
        return np.delete(np.arange(len(self.right)), self.labelled)


def samples(file: Path, seed: int) -> Iterator[Sample]:
    """After some rounds of our picks, after random labels, and with a quarter of the classes unlabelled."""
    with np.load(file) as archive:
        rows = np.random.default_rng(seed).permutation(len(archive["labels"]))[:POOL_SIZE]
        features, truth = (
            archive["features"][rows].astype(np.float32),
            archive["labels"][rows].astype(str).astype(object),
        )
        names = None
        if "names" in archive:
            names = Names(archive["names"].tolist(), archive["name_logits"][rows], len(archive["names"]))
    campaign = Campaign(features)

    def use(names: Names | None) -> None:
        loop = campaign.state.loop
        loop.estimator.embeddings = Embeddings(features, names, np.zeros(len(rows), bool), len(rows))
        loop.use(loop.context)

    use(names)

    def sample() -> Sample:
        model = (fit := campaign.state.loop.fit).model
        classes = model.predictions.probabilities.argmax(axis=1)
        right = np.array(fit._with_named(fit.classes), object)[classes] == truth
        found = evidence(model.predictions, model.novelty, model.source, classes)
        return Sample(found, right, model.source.rows, cases(model.held_out()))

    for number in range(1, N_ROUNDS + 1):
        picks = campaign.propose(min(max(len(set(truth)), 10), 50 if len(rows) == POOL_SIZE else 20))
        campaign.label(picks, truth[picks])
        if number in SCORED_ROUNDS:
            yield sample()
    classes = np.random.default_rng(seed).permutation(np.unique(truth))
    some_classes = np.concatenate([np.flatnonzero(truth == name)[:4] for name in classes[len(classes) // 4 :]])
    for source in (*map(np.arange, RANDOM_LABELS), some_classes):
        campaign.unlabel(campaign.labels)
        campaign.label(source, truth[source])
        yield sample()
        if names:  # again with the names of the labelled classes alone, as when none are listed
            met = np.isin(names.classes, truth[source])
            use(Names(np.array(names.classes)[met].tolist(), names.logits[:, met], met.sum(), False))
            yield sample()
            use(names)


def fit(found: list[Sample]) -> tuple[np.ndarray, np.ndarray]:
    """The usual weights and their deviations that do best on the unlabelled rows, after learning from the labels."""
    rng = np.random.default_rng(0)
    drawn = [rng.choice(each.unlabelled, ROWS_PER_SAMPLE) for each in found]
    rows, right = (_stacked([each[part][own] for each, own in zip(found, drawn, strict=True)]) for part in (0, 1))
    seen, seen_right = (_stacked([each.held_out[part] for each in found]) for part in (0, 1))
    usual = torch.zeros(rows.shape[2], requires_grad=True)
    log_deviations = torch.full_like(usual, -1, requires_grad=True)
    optimiser = torch.optim.LBFGS([usual, log_deviations], max_iter=80, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        weights, prior = usual.expand(len(found), -1), torch.diag(torch.exp(-2 * log_deviations))
        for _ in range(N_NEWTON_STEPS):
            fitted = torch.sigmoid(seen @ weights[..., None])
            slope = (seen * (seen_right[..., None] - fitted)).sum(dim=1) - (weights - usual) @ prior
            weights = weights + torch.linalg.solve(prior + seen.mT @ (seen * (fitted * (1 - fitted) + 0.02)), slope)
        total = torch.nn.functional.binary_cross_entropy_with_logits((rows @ weights[..., None])[..., 0], right)
        (total := total + 2e-5 * (log_deviations + 1).square().sum()).backward()
        return total

    optimiser.step(loss)
    return usual.detach().double().numpy(), log_deviations.detach().exp().double().numpy()


def _stacked(arrays: list[np.ndarray]) -> torch.Tensor:
    """Padded with rows of no evidence, which count for nothing."""
    return torch.nn.utils.rnn.pad_sequence([torch.tensor(each).float() for each in arrays], batch_first=True)


def scores(prior: tuple[np.ndarray, np.ndarray], found: list[Sample]) -> list[float]:
    """The error with the weights as they are and as learnt; how often the interval holds the truth; its width."""
    table = []
    for sample in found:
        rows, right = sample.evidence[sample.unlabelled], sample.right[sample.unlabelled]
        probabilities, spread = learnt_confidence(sample.evidence, sample.labelled, sample.held_out, prior=prior)[0]
        fixed, learnt = confidence(rows, rows[:0], *prior).probabilities, probabilities[sample.unlabelled]
        low, high = accuracy_interval(learnt, spread)
        errors = [calibration_error(each, right) for each in (fixed, learnt)]
        table.append([*errors, low <= right.mean() <= high, high - low])
    return (100 * np.mean(table, axis=0)).tolist()


def main() -> None:
    options = parser(__doc__, seeds=3, first_seed=10)
    options.add_argument("--fit", action="store_true", help="fit new weights to these sets, and score those")
    arguments = options.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    sets = {file: [each for seed in seeds for each in samples(file, seed)] for file in arguments.files}
    prior = fit([each for found in sets.values() for each in found]) if arguments.fit else (WEIGHTS, DEVIATIONS)
    print_header(["", "Error, fixed weights", "Error, learnt", "The interval holds", "Its width"])
    for file, found in sets.items():
        print_row([file.stem, *scores(prior, found)])
    for name, values in zip(("WEIGHTS", "DEVIATIONS"), prior, strict=True):
        print(f"{name} = np.array({values.round(2).tolist()})")


if __name__ == "__main__":
    main()
