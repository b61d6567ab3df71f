"""How often merged labels are right, with 1 to 5 votes an image: merging.py FILES ...

An archive with the arrays `votes` and `classes`, as for CIFAR-10H, is answered by draws from those real votes, and
any other by simulated people. The peers come with the extra `benchmarks`, and Cleanlab is under the AGPL.
A tie counts as a fair draw among the answers that have the most votes.
"""

import warnings

import numpy as np
import pandas as pd
from cleanlab.multiannotator import get_label_quality_multiannotator
from crowdkit.aggregation import DawidSkene
from pools import parser, print_header, print_row
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.preprocessing import normalize

from rsel_backend import Campaign

N_IMAGES, N_PEOPLE = 1_500, 5
# Each person's share of slips to another class. The last one of the second team answers at random.
TEAMS = {"unequal": (0.02, 0.05, 0.1, 0.2, 0.3), "one at random": (0.1, 0.1, 0.1, 0.1, None)}


def simulated(truth, slips, rng):
    """(images, people): what each person would answer."""
    n_classes, shape = truth.max() + 1, (len(truth), N_PEOPLE)
    slips = [1 - 1 / n_classes if each is None else each for each in slips]
    return (truth[:, None] + (rng.random(shape) < slips) * rng.integers(1, n_classes, shape)) % n_classes


def teams(archive, rows, truth, rng):
    if "votes" not in archive:
        return {name: simulated(truth, slips, rng) for name, slips in TEAMS.items()}
    # The archive does not say who voted, so the draws are dealt to five names.
    codes = np.argsort(np.argsort(archive["classes"].astype(str)))
    real = np.array([rng.permutation(np.repeat(codes, own))[:N_PEOPLE] for own in archive["votes"][rows].astype(int)])
    guesses = rng.integers(len(codes), size=len(rows))
    return {"real": real, "real, one at random": np.column_stack([real[:, 1:], guesses])}


def majority(table, n_classes):
    """(images, classes): an equal share for each answer that has the most votes."""
    counts = (table.to_numpy()[:, :, None] == np.arange(n_classes)).sum(axis=1)
    is_most = counts == counts.max(axis=1, keepdims=True)
    return is_most / is_most.sum(axis=1, keepdims=True)


def dawid_skene(table):
    votes = table.stack().dropna().astype(int).rename_axis(["task", "worker"]).reset_index(name="label")
    return DawidSkene(n_iter=100).fit_predict(votes).sort_index().to_numpy()


def crowdlab(table, features, shares, rng):
    """Its model is a logistic regression on the same features, cross-validated on the majority's labels."""
    labels, points = (shares * rng.uniform(1, 2, shares.shape)).argmax(axis=1), normalize(features - features.mean(0))
    probabilities = np.zeros(shares.shape)
    for rest, held in KFold(5).split(points):
        model = LogisticRegression(C=10, tol=1e-3).fit(points[rest], labels[rest])
        probabilities[np.ix_(held, model.classes_)] = model.predict_proba(points[held])
    options = {"return_detailed_quality": False, "return_annotator_stats": False, "verbose": False}
    return get_label_quality_multiannotator(table, probabilities, **options)["label_quality"]["consensus_label"]


def ours(campaign, table, truth, shares):
    campaign.unlabel(range(len(truth)))
    for person, answers in table.items():
        given = answers.dropna().astype(int)
        campaign.label(given.index, given.to_numpy(), annotator=str(person))
    labels = campaign.labels
    return [labels[row] == str(true) if row in labels else shares[row, true] for row, true in enumerate(truth)]


def scores(archive, seed):
    """Yield a team, a number of votes, and the percentage of right labels for each method."""
    rng = np.random.default_rng(seed)
    rows = rng.permutation(len(archive["labels"]))[:N_IMAGES]
    classes, truth = np.unique(archive["labels"][rows].astype(str), return_inverse=True)
    features = archive["features"][rows].astype(np.float32)
    campaign = Campaign(features, seed=seed)
    for team, answers in teams(archive, rows, truth, rng).items():
        turns = rng.random(answers.shape).argsort(axis=1)
        for n_votes in range(1, N_PEOPLE + 1):
            table = pd.DataFrame(np.where(turns < n_votes, answers, np.nan))
            shares = majority(table, len(classes))
            right = (
                shares[np.arange(len(truth)), truth],
                dawid_skene(table) == truth,
                crowdlab(table, features, shares, rng) == truth if n_votes > 1 else np.nan,  # It refuses single votes.
                ours(campaign, table, truth, shares),
            )
            yield team, n_votes, [100 * np.mean(each) for each in right]


def main():
    arguments = parser(__doc__, seeds=1).parse_args()
    warnings.simplefilter("ignore")
    print_header(["Images", "Team", "Votes an image", "Majority", "Dawid-Skene", "CROWDLAB", "Ours"])
    for file in arguments.files:
        archive, found = dict(np.load(file)), {}
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
            for team, n_votes, right in scores(archive, seed):
                found.setdefault((team, n_votes), []).append(right)
        for key, runs in found.items():
            print_row([file.stem, *key, *np.mean(runs, axis=0)])


if __name__ == "__main__":
    main()
