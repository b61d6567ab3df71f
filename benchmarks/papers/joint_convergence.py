"""Figure 6 of Wang et al.: the swaps that a search makes, and hard triplets and accuracy over 32 epochs."""

from functools import partial

import numpy as np
from baselines.best_swap import best_swap_search
from protocol import N_TARGETS, TITLES, Experiment, Split, middle_count, parser
from report import BLUE, GREY, RED, panels, print_table, save

from rsel_backend.core.pool.geometry import normalise
from rsel_backend.core.select.facility import Problem, Solution
from rsel_backend.core.select.joint import MAX_EPOCHS, MIN_HARD_TRIPLETS, JointRun
from rsel_backend.progress import tracked

PAPER_EPOCHS, MARGIN = 32, 0.5


class ScoredRun(JointRun):
    """Algorithm 2, scoring each search."""

    def __init__(self, split: Split) -> None:
        super().__init__(split.points, N_TARGETS, split.classes, split.k, MARGIN, 11, split.rng())
        self.split = split
        self.accuracies: list[float] = []

    def search(self) -> Solution:
        solution = super().search()
        self.accuracies.append(self.split.score(self.space, solution.representatives)[1])
        return solution


def trace(split: Split) -> dict[str, list[float]]:
    run = ScoredRun(split)
    run.learn("linear", PAPER_EPOCHS, jointly=True)
    run.search()
    space = normalise(split.points)
    problem = Problem(space[:N_TARGETS], space[N_TARGETS:], split.classes, MARGIN)
    return {
        "swaps as printed": [best_swap_search(problem, split.k, split.rng())[1]],
        "swaps": [run.swaps[0], float(np.mean(run.swaps[1:]))],
        # A run that stops early keeps its last values.
        "hard": np.pad(run.hard_triplets, (0, PAPER_EPOCHS - len(run.hard_triplets)), "edge").tolist(),
        "accuracy": np.pad(run.accuracies, (0, PAPER_EPOCHS + 1 - len(run.accuracies)), "edge").tolist(),
    }


def main() -> None:
    experiment = Experiment(parser(__doc__, seeds=4).parse_args())
    figure, axes = panels(1, 2)
    swaps, epochs = [], []
    for (name, title), colour in zip(TITLES.items(), (RED, BLUE), strict=True):
        runs = [
            experiment.cached(("trace", name, seed), partial(trace, experiment.split(name, middle_count(name), seed)))
            for seed in tracked(title, experiment.seeds)
        ]
        means = {key: np.mean([run[key] for run in runs], axis=0) for key in runs[0]}
        swaps.append([title, *means["swaps as printed"], *means["swaps"]])
        epochs.append([title, *means["hard"][[0, -1]], *means["accuracy"][[0, 8, MAX_EPOCHS, -1]]])
        axes[0].plot(means["hard"], color=colour, label=f"{title}, {middle_count(name)} classes in the source")
        axes[1].plot(means["accuracy"], color=colour)
    print_table(["Swaps", "Algorithm 1 as printed", "Our first search", "Our later searches"], swaps)
    print_table(["", "Hard triplets at first", "at last", "Accuracy at epoch 0", 8, MAX_EPOCHS, PAPER_EPOCHS], epochs)
    axes[0].axhline(MIN_HARD_TRIPLETS, color=GREY, linestyle="--", label="Stopping threshold")
    axes[1].axvline(MAX_EPOCHS, color=GREY, linestyle=":")
    axes[0].axvline(MAX_EPOCHS, color=GREY, linestyle=":", label="Default max_epochs")
    axes[0].set(xlabel="Epoch", ylabel="Hard triplets", ylim=0)
    axes[1].set(xlabel="Epoch", ylabel="Accuracy")
    save(figure, experiment.arguments.plot, legend_columns=2)


if __name__ == "__main__":
    main()
