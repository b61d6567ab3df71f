"""What a student saves and loses, beside the slow encoders on every image. Each folder has a folder for each class.

It starts from an empty cache. The second run adds what the first left out, and its time includes the first's.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from photos import inner_fit
from pools import print_header, print_row, shuffled

from rsel_backend import Campaign
from rsel_backend.evaluation.metrics import calibration_error
from rsel_backend.jobs import embedding_job


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folders", nargs="+", type=Path)
    options.add_argument("--images", type=int, default=10_000)
    options.add_argument("--labels", type=int, default=300)
    arguments = options.parse_args()
    paths, labelled = shuffled(*arguments.folders)[: arguments.images], range(arguments.labels)
    truth, unseen, started = np.array([path.parent.name for path in paths], object), None, time.process_time()

    def report(name: str, campaign: Campaign) -> None:
        result = campaign.prelabel()
        right, rest = result.labels == truth, slice(arguments.labels, None)
        shares = right[rest].mean(), right[unseen].mean(), calibration_error(result.confidence[rest], right[rest])
        print_row([name, *(100 * float(each) for each in shares), (time.process_time() - started) / 60])

    print_header(["", "Right", "Right where the student alone looked", "Calibration error", "Processor minutes"])
    with TemporaryDirectory() as folder, patch.dict("os.environ", RSEL_DATA_DIR=folder):
        for name, least in ("With the student", embedding_job.LEAST_DISTILLED), ("Every image", len(paths)):
            with patch.object(embedding_job, "LEAST_DISTILLED", least):
                campaign = Campaign.from_images(paths, classes=sorted(set(truth)), merge_copies=False)
                campaign.label(labelled, truth[labelled])
                unseen = unseen or list(inner_fit(campaign).doubts)
                report(name, campaign)
        (alone := Campaign(campaign.state.loop.rows.features)).label(labelled, truth[labelled])
        report("The first encoder alone", alone)
    print(f"The slow encoders saw {len(paths) - len(unseen):,} of {len(paths):,} images.")


if __name__ == "__main__":
    main()
