"""How often a change in the arrivals is reported, and how often there is an alarm with no change.

Each folder has a folder for each class. A run draws proven images and an arrival at random. Some photos are darkened
or cropped in memory, and the features of all are cached under RSEL_DATA_DIR.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from pools import print_header, print_row, shuffled

from rsel_backend import embed_images
from rsel_backend.copies.search import CopySearch
from rsel_backend.copies.thumbnails import appearances
from rsel_backend.core.drift.changes import FALSE_ALARM_RATE, Cause
from rsel_backend.core.drift.windows import windows
from rsel_backend.encoders.cache import FeatureCache, digest
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.kinds.drift import Drift, Evidence, find_drift
from rsel_backend.kinds.presenter import Wording
from rsel_backend.labels.answer import OneClass
from rsel_backend.media.sources import reader

N_PROVEN, N_ARRIVALS, N_CHANGED = 1_500, 200, 40
N_DARKENED, N_CROPPED = 200, 100
MILD, STRONG = 0.7, 0.4  # the factors on each pixel's level
WRONG_LABELS = 0.05

# The proven rows, the arrivals, and those of them that are changed.
Draw = tuple[np.ndarray, np.ndarray, np.ndarray]


def darkened(image: Image.Image, factor: float) -> Image.Image:
    return image.point(lambda level: round(level * factor))


def cropped(image: Image.Image, corner: int) -> Image.Image:
    """Another shot of the same thing."""
    (width, height), (x, y) = image.size, (round(0.04 * side) for side in image.size)
    return image.crop((x, y, width, height) if corner else (0, 0, width - x, height - y))


class Photos:
    """The folder's photos come first. Each alteration then has a block of rows, in the order of their originals."""

    def __init__(self, folder: Path) -> None:
        paths = shuffled(folder)
        self.name, self.truth = folder.name, np.array([path.parent.name for path in paths])
        opened = [Image.open(path).convert("RGB") for path in paths[:N_DARKENED]]
        shots = [*paths, *(cropped(each, corner) for corner in (0, 1) for each in opened[:N_CROPPED])]
        images = [*shots, *(darkened(each, factor) for factor in (MILD, STRONG) for each in opened)]
        self.first_dark = {MILD: len(shots), STRONG: len(shots) + N_DARKENED}
        self.features, files = embed_images(images).features, list(map(reader, images))
        contents = {row: digest(file()) for row, file in enumerate(files)}
        with FeatureCache(MediaSettings().data_dir) as cache:
            self.measures = appearances(cache, contents, lambda row: files[row](), list(contents))
            unaltered = {row: contents[row] for row in range(len(shots))}
            self.copies = CopySearch(cache).find(unaltered, lambda row: files[row]())

    def compare(self, draw: Draw, rng: np.random.Generator, risk: float = FALSE_ALARM_RATE, *, pixels: bool) -> Drift:
        proven, arrivals = draw[0].tolist(), draw[1].tolist()
        names = np.where(
            rng.random(len(proven)) < WRONG_LABELS, rng.choice(self.truth, len(proven)), self.truth[proven]
        )
        labels = dict(zip(proven, map(OneClass, names.tolist()), strict=True))
        evidence = Evidence(self.features.__getitem__, labels)
        if pixels:
            evidence = evidence._replace(measures=self.measures.__getitem__, related=self.copies)
        return find_drift(proven, arrivals, evidence, Wording(), risk, rng)

    def mixed(self, changed: np.ndarray, left_out: np.ndarray, rng: np.random.Generator) -> Draw:
        rest = rng.permutation(np.setdiff1d(np.arange(len(self.truth)), left_out))
        usual = rest[N_PROVEN : N_PROVEN + N_ARRIVALS - len(changed)]
        return rest[:N_PROVEN], np.append(usual, changed), changed

    def unchanged(self, rng: np.random.Generator) -> Draw:
        return self.mixed(none := np.empty(0, np.intp), none, rng)

    def bursts(self, rng: np.random.Generator) -> Draw:
        originals = rng.permutation(N_CROPPED)[: N_ARRIVALS // 3]
        shots = np.concatenate([originals, *(originals + len(self.truth) + at * N_CROPPED for at in (0, 1))])
        return self.mixed(shots, originals, rng)

    def new_class(self, rng: np.random.Generator) -> Draw:
        names, sizes = np.unique(self.truth, return_counts=True)
        own = np.flatnonzero(self.truth == rng.choice(names[sizes >= N_CHANGED]))
        return self.mixed(rng.permutation(own)[:N_CHANGED], own, rng)

    def darker(self, factor: float, rng: np.random.Generator) -> Draw:
        originals = rng.permutation(N_DARKENED)[:N_CHANGED]
        return self.mixed(originals + self.first_dark[factor], originals, rng)

    def shifted(self, n_changed: int, rng: np.random.Generator) -> Draw:
        """So many of the arrivals come from a sixth of the classes."""
        names = rng.permutation(np.unique(self.truth))
        changed = rng.permutation(np.flatnonzero(np.isin(self.truth, names[: max(len(names) // 6, 1)])))[:n_changed]
        return self.mixed(changed, changed, rng)

    def alarms_over_checks(self, rng: np.random.Generator) -> bool:
        """Check as the backend does, after each of five unchanged batches of 100. A small proven set saves time."""
        proven, arrivals = np.split(rng.permutation(len(self.truth))[:1_000], 2)
        return any(
            self.compare((proven, arrivals[: 100 * n][-length:], arrivals[:0]), rng, risk, pixels=True)
            for n in range(1, 6)
            for length, risk in windows([100] * n, n - 1)
        )


def detection(photos: Photos, make: Callable, cause: Cause, seeds: range, *, pixels: bool = True) -> list[str]:
    """The risk is that of the backend's first check, which is half of what `Campaign.drift` allows."""
    n_reported, n_named, shown, chosen = 0, 0, [], []
    for rng in map(np.random.default_rng, seeds):
        draw = make(rng)
        if changes := photos.compare(draw, rng, windows([N_ARRIVALS], 0)[0][1], pixels=pixels).changes:
            n_reported, n_named = n_reported + 1, n_named + (changes[0].cause == cause)
            shown += np.isin(changes[0].rows, draw[2]).tolist()
            chosen += np.isin(changes[0].representatives, draw[2]).tolist()
    shares = [f"{np.mean(each):.0%}" if each and cause is not Cause.SHARES else "" for each in (shown, chosen)]
    return [f"{n_reported} of {len(seeds)}", str(n_named), *shares]


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folders", nargs="+", type=Path)
    options.add_argument("--runs", type=int, default=20, help="for each change; ten times as many have no change")
    options.add_argument("--first-seed", type=int, default=100)
    arguments = options.parse_args()
    sets = list(map(Photos, arguments.folders))

    def seeds(times: int) -> range:
        return range(arguments.first_seed, arguments.first_seed + times * arguments.runs)

    print_header(["", "Change", "Reported", "Named rightly", "Changed, of those shown", "Of the representatives"])
    for each in sets:
        print_row([each.name, "A new class", *detection(each, each.new_class, Cause.NEW_CLASS, seeds(1))])
        for factor, pixels in ((MILD, True), (STRONG, True), (STRONG, False)):
            found = detection(each, partial(each.darker, factor), Cause.CAMERA, seeds(1), pixels=pixels)
            print_row([each.name, f"Levels times {factor}{'' if pixels else ', features alone'}", *found])
        for n in (N_CHANGED, N_ARRIVALS // 2):
            found = detection(each, partial(each.shifted, n), Cause.SHARES, seeds(1))
            print_row([each.name, f"{n} from a sixth of the classes", *found])
    print_header(["False alarms", "One arrival", "Three shots of each photo", "Five checks"])
    for each in sets:
        alarms = [
            [bool(each.compare(make(rng), rng, pixels=True)) for rng in map(np.random.default_rng, seeds(times))]
            for make, times in ((each.unchanged, 10), (each.bursts, 2))
        ]
        alarms.append([each.alarms_over_checks(np.random.default_rng(seed)) for seed in seeds(2)])
        print_row([each.name, *(f"{sum(own)} of {len(own)}" for own in alarms)])


if __name__ == "__main__":
    main()
