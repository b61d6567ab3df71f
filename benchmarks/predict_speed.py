"""A model's speed over the default encoder's, on photos as they are and at 12 megapixels."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from embedding_speed import enlarged
from pools import print_header, print_row, shuffled
from trained_model import timed

from rsel_backend import embed_images, predict_images


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("model", type=Path, help="of classes or tags")
    options.add_argument("folder", type=Path)
    arguments = options.parse_args()
    paths = shuffled(arguments.folder)[-256:]
    embed_images(paths[:1], cache=False, progress=False)  # so that no import is timed
    print_header(["", "With --full-size", "By default", "Same labels, %", "Most that a chance moves"])
    with TemporaryDirectory() as scratch:
        for name, files in ("As they are", paths), ("12 megapixels", enlarged(paths, Path(scratch))):
            theirs = timed(embed_images, files, cache=False, progress=False)[1]
            runs = [
                timed(predict_images, arguments.model, files, shrink=each, progress=False) for each in (False, None)
            ]
            pairs = list(zip(*(found.predictions.values() for found, _ in runs), strict=True))
            same = 100 * float(np.mean([whole.labels == shrunk.labels for whole, shrunk in pairs]))
            moved = max(np.abs(whole.probabilities - shrunk.probabilities).max() for whole, shrunk in pairs)
            print_row([name, *(f"{theirs / ours:.2f}" for _, ours in runs), same, f"{moved:.2f}"])


if __name__ == "__main__":
    main()
