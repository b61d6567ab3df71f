"""How many right labels the dashboard lists as suspect, and how many flipped ones: suspects.py FOLDERS ...

From pixels, with the classes listed. Suspects are judged without the tuned encoder, so none is tuned.
"""

import argparse
from pathlib import Path

import numpy as np
from photos import Photos, inner_fit
from pools import print_header, print_row

N_LABELS, BATCH_SIZE, N_FLIPPED, N_RUNS = 260, 20, 13, 5


def shares(campaign, rows, truth):
    """Of the labels listed when all are right, and of the flipped ones when one in twenty is."""

    def listed(labels):
        campaign.unlabel(campaign.labels)
        campaign.label(rows, labels)
        return np.isin(rows, [each.row for each in inner_fit(campaign).suspects])

    names, codes = np.unique(truth, return_inverse=True)
    rng, found = np.random.default_rng(0), []
    for _ in range(N_RUNS):
        given, flipped = codes[rows], rng.permutation(len(rows))[:N_FLIPPED]
        given[flipped] += rng.integers(1, len(names), N_FLIPPED)
        found.append(listed(names[given % len(names)])[flipped])
    return 100 * listed(truth[rows]).mean(), 100 * np.mean(found)


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folders", nargs="+", type=Path)
    print_header(["", "Our picks: right ones listed", "Flipped ones", "Random labels: right ones", "Flipped ones"])
    table = []
    for folder in options.parse_args().folders:
        photos = Photos(folder)
        campaign = photos.campaign(tune=False)
        while len(campaign.labels) < N_LABELS:
            campaign.label(picks := campaign.propose(BATCH_SIZE), photos.truth[picks])
        both = np.array(list(campaign.labels)), np.arange(N_LABELS)
        table.append([each for rows in both for each in shares(campaign, rows, photos.truth)])
        print_row([photos.name, *table[-1]])
    print_row(["Mean", *np.mean(table, axis=0)])


if __name__ == "__main__":
    main()
