"""How many made copies are found, and how many distinct images are merged: copies.py FOLDERS ...

With --defects, a folder has `images/` and `boxes.json`, and each board gets a twin with one defect painted out.
"""

import argparse
import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageEnhance
from pools import print_header, print_row

from rsel_backend.copies.search import CopySearch
from rsel_backend.encoders.cache import FeatureCache, digest
from rsel_backend.media.decoding import decode_image
from rsel_backend.media.folders import find_images
from rsel_backend.media.thumbnails import SIDE, make_thumbnail

WAYS = ("re-saved", "resized", "cropped", "burst")


def made_copy(photo, way, rng):
    width, height = photo.size
    if way == "resized":
        scale = max(rng.uniform(0.4, 0.9), min(0.9, 64 / min(photo.size)))
        return photo.resize((round(scale * width), round(scale * height)), Image.Resampling.LANCZOS)
    if way == "re-saved":
        return photo
    left, top, right, bottom = rng.uniform(0, 0.05, 4) * [width, height, width, height]
    if way == "burst":
        photo = ImageEnhance.Brightness(photo.rotate(rng.uniform(-1.5, 1.5), Image.Resampling.BICUBIC))
        noisy = np.asarray(photo.enhance(rng.uniform(0.9, 1.1))) + rng.normal(0, 2, (height, width, 3))
        photo = Image.fromarray(noisy.clip(0, 255).astype(np.uint8))
        left, top, right, bottom = (0.015 * max(width, height) + 0.6 * each for each in (left, top, right, bottom))
    return photo.crop((round(left), round(top), round(width - right), round(height - bottom)))


def with_copies(files, n_copies, work, rng):
    made = {}
    for number, row in enumerate(rng.permutation(len(files))[:n_copies].tolist()):
        file = work / f"{number}.jpg"
        made_copy(Image.open(files[row]).convert("RGB"), WAYS[number % 4], rng).save(
            file, quality=int(rng.integers(50, 95))
        )
        made[file] = row
    return made


def with_twins(folder, files, n_twins, work, rng):
    boxes, made = json.loads((folder / "boxes.json").read_text()), {}
    for row in rng.permutation(len(files))[:n_twins].tolist():
        pixels, own = np.array(Image.open(files[row]).convert("L")), boxes[files[row].name]["boxes"]
        # A box has a margin of about ten pixels. A pinhole or a speck lies alone in its middle.
        for _, left, top, right, bottom in own:
            patch = pixels[int(top) + 5 : int(bottom) - 5, int(left) + 5 : int(right) - 5]
            rim = np.concatenate([patch[0], patch[-1], patch[:, 0], patch[:, -1]])
            if rim.std() < 20 < patch.std():
                patch[:] = np.median(rim)
                Image.fromarray(pixels).save(file := work / f"twin-{row}.jpg", quality=90)
                made[file] = row
                break
    return made


def measure(folder, n_copies, defects):
    files, rng = [folder / path for path in find_images(folder)], np.random.default_rng(0)
    with TemporaryDirectory() as work:
        made = with_copies(files, n_copies, Path(work), rng)
        twins = with_twins(folder, files, n_copies, Path(work), rng) if defects else {}
        data, cache = [file.read_bytes() for file in [*files, *made, *twins]], FeatureCache(None)
    contents = dict(enumerate(map(digest, data)))
    cache.put_thumbnails({contents[row]: make_thumbnail(decode_image(each, SIDE)) for row, each in enumerate(data)})
    started = time.process_time()
    groups = CopySearch(cache).find(contents, data.__getitem__)
    seconds, first = time.process_time() - started, {row: group[0] for group in groups for row in group}
    joined = [
        first.get(row, -1) == first.get(own) for row, own in enumerate([*made.values(), *twins.values()], len(files))
    ]
    merged = [row for row in range(len(files)) if first.get(row, row) != row]
    n_across = sum(files[row].parent != files[first[row]].parent for row in merged)
    return [
        folder.name,
        100 * np.mean(joined[: len(made)]),
        f"{100 * len(merged) / len(files):.2f} ({n_across})",
        f"{sum(joined[len(made) :])} of {len(twins)}" if twins else "",
        1_000 * seconds / len(data),
    ]


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folders", nargs="+", type=Path)
    options.add_argument("--copies", type=int, default=400)
    options.add_argument("--defects", action="store_true")
    arguments = options.parse_args()
    print_header(["", "Copies found, %", "Others merged, % (across classes)", "Twins merged", "ms an image"])
    for folder in arguments.folders:
        print_row(measure(folder, arguments.copies, arguments.defects))


if __name__ == "__main__":
    main()
