"""What withholding doubtful labels gains in the accuracy of pre-labels: withholding.py FILES ...

Three simulated people take turns to label the campaign's picks, one vote an image. Each run is made twice: with their
names, and with none, so that every vote is taken on trust.
"""

import numpy as np
from pools import parser, pools, print_header, print_row

from rsel_backend import Campaign
from rsel_backend.evaluation.team import Annotator, SimulatedTeam

POOL_SIZE, BATCH_SIZE, N_VOTES = 2_000, 50, (150, 450)


def teams(pool):
    classes, points = np.unique(pool.truth), pool.features - pool.features.mean(axis=0)
    means = np.stack([points[pool.truth == each].mean(axis=0) for each in classes])
    means /= np.linalg.norm(means, axis=1, keepdims=True)
    alike = tuple(classes[list(divmod(np.triu(means @ means.T + 1, 1).argmax(), len(classes)))])
    return {
        "perfect": [Annotator()] * 3,
        "mixed": [Annotator(0.02), Annotator(0.08), Annotator(0.03, alike, 0.5)],
        "hasty": [Annotator(0.1)] * 3,
        "one at random": [Annotator(0.03), Annotator(0.03), Annotator(1 - 1 / len(classes))],
    }


def covered(campaign, truth):
    """For each annotator, whether their interval holds the share of their answers that are right, in whole percent."""
    for record in campaign.annotators():
        right = [own[record.name] == truth[row] for row, own in campaign.votes.items() if record.name in own]
        yield round(record.accuracy.low, 2) <= round(np.mean(right), 2) <= round(record.accuracy.high, 2)


def accuracies(pool, annotators, coverage, *, is_named):
    """Yield the percentage of right pre-labels among the unlabelled rows after each of `N_VOTES`."""
    campaign, team = Campaign(pool.features, seed=pool.seed), SimulatedTeam(pool.truth, annotators, pool.seed)
    while team.n_decisions < max(N_VOTES):
        picks = campaign.propose(BATCH_SIZE)
        for turn, name in enumerate(team.annotators):
            rows = picks[turn :: len(annotators)]
            campaign.label(rows, team.answers(rows, name), annotator=name if is_named else None)
        if team.n_decisions in N_VOTES:
            yield 100 * np.delete(campaign.prelabel().labels == pool.truth, list(campaign.labels)).mean()
            coverage += covered(campaign, pool.truth) if is_named else []


def main():
    arguments, coverage = parser(__doc__, seeds=2).parse_args(), []
    print_header(["Images", "Team", *(f"{n} votes: {way}" for n in N_VOTES for way in ("on trust", "withheld"))])
    for file in arguments.files:
        found = {}
        for pool in pools(file, arguments, POOL_SIZE):
            for name, annotators in teams(pool).items():
                both = [list(accuracies(pool, annotators, coverage, is_named=each)) for each in (False, True)]
                found.setdefault(name, []).append(np.transpose(both).ravel())
        for name, runs in found.items():
            print_row([file.stem, name, *np.mean(runs, axis=0)])
    print(f"\n{sum(coverage)} of {len(coverage)} intervals held their annotator's accuracy.")


if __name__ == "__main__":
    main()
