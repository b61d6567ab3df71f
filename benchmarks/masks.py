"""Masks from pixels, through the commands: pre-labels from random labels and from our picks, and the exported model."""

import argparse
import csv
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from mask_sets import MaskSet, answers_in
from pools import print_header, print_row

N_SCORED, POOL_SIZE, N_ROUNDS = 80, 150, 2


def run(images: MaskSet, n_labels: int, way: str, work: Path) -> tuple[float, float]:
    """Every `way` is scored on the same images, none of which shares a group with one that is labelled."""
    groups = [each["group"] for each in images.images]
    others = range(n_labels, len(groups))
    scored = [row for row in others if groups[row] not in groups[:n_labels]][:N_SCORED]
    pool = [row for row in range(len(groups)) if groups[row] not in {groups[each] for each in scored}][:POOL_SIZE]

    def rsel(command: str, rows: list[int], labelled: list[int], *flags: str) -> str:
        shutil.rmtree(work / "images", ignore_errors=True)
        (work / "images").mkdir()
        for row in rows:
            shutil.copy(images.paths[row], work / "images")
        (work / "labels.json").write_text(images.labels_file(labelled))
        words = ["model", "images"] if command == "predict" else ["images", "--kind", "masks"]
        words += ["--labels", "labels.json"] * bool(labelled)
        return subprocess.check_output(
            [Path(sys.executable).with_name("rsel"), command, *words, *flags], cwd=work, text=True
        )

    labelled, rows = [] if way == "picks" else pool[:n_labels], {images.paths[row].name: row for row in pool}
    while n_left := n_labels - len(labelled):
        picks = rsel("select", pool, labelled, "--budget", str(min(-(-n_labels // N_ROUNDS), n_left)))
        labelled += [rows[each["path"]] for each in csv.DictReader(picks.splitlines())]
    if way == "model":
        rsel("train", labelled, labelled)
    printed = rsel("predict", scored, []) if way == "model" else rsel("prelabel", labelled + scored, labelled)
    return images.scores(answers_in(json.loads(printed)), scored)


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folder", type=Path)
    options.add_argument("labels", type=int)
    options.add_argument("--seeds", nargs="+", type=int, default=[0])
    options.add_argument("--ways", nargs="+", default=["random", "picks", "model"])
    arguments = options.parse_args()
    print_header([f"{arguments.folder.name}, {arguments.labels} labels", "IoU of pixels", "F1 of objects"])
    for seed in arguments.seeds:
        for way in arguments.ways:
            with tempfile.TemporaryDirectory() as work:
                scores = run(MaskSet(arguments.folder, seed), arguments.labels, way, Path(work))
            print_row([f"{way}, seed {seed}", *(f"{each:.1f}" for each in scores)])


if __name__ == "__main__":
    main()
