"""`rsel prelabel` where a model is tempted to be sure and wrong. Each folder has a folder for each class.

Names: no labels, with the classes' own names and with made-up words.
Pairs: each photo twice, with a red and with a green dot. One of each pair is labelled with its dot's colour.
"""

import argparse
import csv
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageDraw
from pools import print_header, print_row, shuffled

from rsel_backend.evaluation.metrics import calibration_error

COLOURS, DOT_SIDES, SIDE, N_PAIRS = ("red", "green"), (12, 24, 36, 48), 512, 24


def score(work: Path, truth: dict[str, str], *arguments: str) -> str:
    command = [Path(sys.executable).with_name("rsel"), "prelabel", work, *arguments]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    lines = [line for line in csv.DictReader(printed.splitlines()) if line["origin"] == "pre-label"]
    right = np.array([line["label"] == truth[line["path"]] for line in lines])
    confidence = np.array([float(line["confidence"]) for line in lines])
    return f"{100 * right.mean():.0f}, {100 * confidence.mean():.0f} ({100 * calibration_error(confidence, right):.0f})"


def names(files: list[Path], work: Path, rng: np.random.Generator) -> list[str]:
    truth = {shutil.copy(file, work / f"{row}{file.suffix}").name: file.parent.name for row, file in enumerate(files)}
    classes = sorted(set(truth.values()))
    syllables = [first + second for first in "bdfgklmnprstvz" for second in "aeiou"]
    made_up = {name: "".join(rng.choice(syllables, 3)) for name in classes}
    return [
        score(work, truth, "--classes", ",".join(classes)),
        score(work, {path: made_up[name] for path, name in truth.items()}, "--classes", ",".join(made_up.values())),
    ]


def pairs(files: list[Path], work: Path, rng: np.random.Generator) -> str:
    truth, lines = {}, ["path,label"]
    for row, file in enumerate(files[:N_PAIRS]):
        corner = rng.integers(SIDE - max(DOT_SIDES), size=2)
        for colour in COLOURS:
            image = Image.open(file).convert("RGB").resize((SIDE, SIDE))
            ImageDraw.Draw(image).ellipse([*corner, *corner + DOT_SIDES[row // 2 % 4]], fill=colour)
            image.save(work / (path := f"{row}-{colour}.png"))
            truth[path] = colour
        lines.append(f"{row}-{COLOURS[row % 2]}.png,{COLOURS[row % 2]}")
    (work / "labels.csv").write_text("\n".join(lines))
    return score(work, truth, "--labels", str(work / "labels.csv"))


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folders", nargs="+", type=Path)
    options.add_argument("--images", type=int, default=200)
    arguments = options.parse_args()
    print_header(["", "Own names", "Made-up names", "Pairs"])
    for folder in arguments.folders:
        files, rng = shuffled(folder)[: arguments.images], np.random.default_rng(0)
        with TemporaryDirectory() as first, TemporaryDirectory() as second:
            print_row([folder.name, *names(files, Path(first), rng), pairs(files, Path(second), rng)])


if __name__ == "__main__":
    main()
