"""Memory, disk and time for boxes on a large pool, made of crops of a set's images. Give it an empty RSEL_DATA_DIR."""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from box_sets import BoxSet
from PIL import Image

from rsel_backend import BoxCampaign
from rsel_backend.encoders.settings import MediaSettings


def crop(images: BoxSet, side: int, file: Path, rng: np.random.Generator) -> list[tuple]:
    """Returns the boxes whose middles are in it."""
    row = rng.integers(len(images.paths))
    x, y = (rng.integers(max(1, each - side)) for each in images.sizes[row])
    Image.open(images.paths[row]).convert("RGB").crop((x, y, x + side, y + side)).save(file, quality=90)
    moved = [(name, *np.subtract(edges, (x, y, x, y)).tolist()) for name, *edges in images.boxes[row]]
    return [box for box in moved if 0 < box[1] + box[3] < 2 * side and 0 < box[2] + box[4] < 2 * side]


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folder", type=Path)
    options.add_argument("--images", type=int, default=10_000)
    options.add_argument("--labels", type=int, default=300)
    options.add_argument("--side", type=int, default=224)
    arguments, rng = options.parse_args(), np.random.default_rng(0)
    images = BoxSet(arguments.folder, 0)

    def timed(name, work):
        started, result = time.monotonic(), work()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        disk = sum(each.stat().st_size for each in MediaSettings().data_dir.rglob("*") if each.is_file()) / 1e9
        print(
            f"{name}: {time.monotonic() - started:.1f} s; so far {peak:.2f} GB of memory, {disk:.2f} GB of disk",
            flush=True,
        )
        return result

    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{number}.jpg") for number in range(arguments.images)]
        boxes = [crop(images, arguments.side, file, rng) for file in files]
        campaign = timed("Embedding whole images", lambda: BoxCampaign(files, progress=False))
        campaign.label(range(arguments.labels), boxes[: arguments.labels])
        timed("A detector, and picks", lambda: campaign.propose(20))
        timed("Boxes on the rest", campaign.prelabel)
        timed("A round on all that was found", lambda: (campaign.propose(20), campaign.prelabel()))


if __name__ == "__main__":
    main()
