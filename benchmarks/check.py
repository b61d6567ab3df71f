"""`rsel check` beside cleanvision and cleanlab, on class folders with planted faults. All run with their defaults.

cleanlab gets our features and a cross-validated logistic probe on them, and their time counts for it as for us. Any
finding about an image that has no planted fault is a false alarm, though the sets have some faults of their own.
"""

import argparse
import contextlib
import io
import json
import tempfile
import time
from pathlib import Path

import numpy as np
from cleanlab import Datalab
from cleanvision import Imagelab
from PIL import Image, ImageFilter
from pools import print_header, print_row, shuffled
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict
from typer.testing import CliRunner

from rsel_backend import embed_images
from rsel_backend.cli.main import app

N_EACH, N_FLIPPED = 12, 30
# Each fault: our checks, and the rivals' issues.
FAULTS = {
    "Copies": (["copies", "near_copies"], ["exact_duplicates", "near_duplicates", "near_duplicate"]),
    "Blank": (["blank"], ["low_information"]),
    "Dark": (["dark"], ["dark"]),
    "Overexposed": (["overexposed"], ["light"]),
    "Blurred": (["blurred"], ["blurry"]),
    "Tiny": (["tiny"], ["odd_size"]),
    "Outliers": (["outliers"], ["outlier"]),
    "Wrong labels": (["suspect_labels"], ["label"]),
}


def spoilt(image: Image.Image, fault: str, rng: np.random.Generator) -> Image.Image:
    pixels, side = np.asarray(image, float), max(image.size)
    match fault:
        case "Blank":
            pixels = rng.choice([0, 255, *rng.integers(0, 255, 2)]) + rng.normal(0, rng.choice([0, 1]), pixels.shape)
        case "Dark":
            pixels *= rng.uniform(0.03, 0.2)
        case "Overexposed":
            pixels = 255 - (255 - pixels) * rng.uniform(0.03, 0.15)
        case "Blurred":
            return image.filter(ImageFilter.GaussianBlur(max(2, side * rng.uniform(0.01, 0.03))))
        case "Tiny":
            return image.resize([max(1, round(each * rng.uniform(0.08, 0.2))) for each in image.size])
        case "Copies":
            margins = rng.uniform(0, 0.03, 4) * rng.integers(2) * np.tile(image.size, 2)
            size = np.multiply(image.size, rng.choice([1, 0.7])).astype(int).tolist()
            return image.resize(size, box=(*margins[:2], *(image.size - margins[2:])))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def plant(paths: list[Path], strangers: list[Path], folder: Path) -> tuple[dict[str, str], set[str]]:
    """Each planted fault by file, and the originals of the copies."""
    rng, classes = np.random.default_rng(0), sorted({path.parent.name for path in paths})
    faults = [*np.repeat(list(FAULTS)[:-1], N_EACH), *["Wrong labels"] * N_FLIPPED]
    planted, originals = {}, set()
    for number, path in enumerate(paths):
        fault, label = faults[number] if number < len(faults) else None, path.parent.name
        label = rng.choice([each for each in classes if each != label]) if fault == "Wrong labels" else label
        (folder / label).mkdir(exist_ok=True)
        file = folder / label / f"{number}{path.suffix}"
        file.write_bytes(path.read_bytes())
        image = Image.open(path).convert("RGB")
        if fault == "Copies":
            originals.add(file.name)
            (file := file.with_stem(f"{number}-copy")).write_bytes(path.read_bytes())
        if fault == "Outliers":
            Image.open(strangers[number]).convert("RGB").resize(image.size).save(file, quality=90)
        elif fault not in (None, "Wrong labels") and (fault != "Copies" or number % 3):
            spoilt(image, fault, rng).save(file, quality=int(rng.integers(70, 95)))
        planted |= {file.name: fault} if fault else {}
    return planted, originals


def ours(folder: Path) -> dict[str, set[str]]:
    with tempfile.TemporaryDirectory() as cache:
        done = CliRunner().invoke(
            app, ["check", str(folder), "--json"], env={"RSEL_DATA_DIR": cache}, catch_exceptions=False
        )
    return {
        name: {Path(each["path"]).name for each in own} for name, own in json.loads(done.stdout)["findings"].items()
    }


def theirs(folder: Path) -> dict[str, set[str]]:
    files = sorted(folder.glob("*/*"))
    names = [file.parent.name for file in files]
    features = embed_images(files, cache=False, progress=False).features
    with contextlib.redirect_stdout(io.StringIO()):
        (pixels := Imagelab(data_path=str(folder))).find_issues(verbose=False)
        labels = Datalab({"label": names}, label_name="label", verbosity=0)
        chances = cross_val_predict(
            LogisticRegression(C=0.1),
            features,
            names,
            cv=KFold(10, shuffle=True, random_state=0),
            method="predict_proba",
        )
        labels.find_issues(
            features=features, pred_probs=chances, issue_types={"label": {}, "outlier": {}, "near_duplicate": {}}
        )
    return {
        column[3:-6]: {Path(each).name for each in table.index[table[column]]}
        for table in (pixels.issues, labels.issues.set_axis(files))
        for column in table
        if column.startswith("is_")
    }


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folders", nargs="+", type=Path)
    options.add_argument("--strangers", nargs="+", type=Path, required=True, help="such folders, of other fields")
    options.add_argument("--images", type=int, default=700)
    arguments = options.parse_args()
    strangers = [path for own in zip(*map(shuffled, arguments.strangers), strict=False) for path in own]
    print_header(["Found (false alarms)", *FAULTS, "All", "Seconds"])
    for source in arguments.folders:
        with tempfile.TemporaryDirectory() as folder:
            planted, originals = plant(shuffled(source)[: arguments.images], strangers, Path(folder))
            for side, (name, run) in enumerate({"ours": ours, "rivals": theirs}.items()):
                started, found = time.monotonic(), run(Path(folder))
                flagged = {
                    fault: set().union(*(found.get(each, ()) for each in own[side])) for fault, own in FAULTS.items()
                }
                # A fault counts as found under any heading, since a dark image may be listed as blank.
                listed, fine = set().union(*flagged.values()), planted.keys() | originals
                hits = [planted[file] for file in listed & planted.keys()]
                cells = [f"{hits.count(fault)} ({len(own - fine)})" for fault, own in flagged.items()]
                print_row(
                    [
                        f"{source.name}, {name}",
                        *cells,
                        f"{len(hits)} ({len(listed - fine)})",
                        time.monotonic() - started,
                    ]
                )


if __name__ == "__main__":
    main()
