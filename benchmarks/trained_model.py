"""`rsel train` with default settings, on new images: beside the pool's pre-labels, and a probe on stock DINOv2-small.

Each folder has a folder for each class. The next folder's images stand for another field. Features are cached under
RSEL_DATA_DIR, and so are the pools and the models.
"""

import argparse
import csv
import io
import shutil
import time
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from pools import print_header, print_row, shuffled
from sklearn.linear_model import LogisticRegression
from transformers import Dinov2Model

from rsel_backend import embed_images, predict_images
from rsel_backend.cli.main import app
from rsel_backend.encoders.checkpoints.download import model_folder
from rsel_backend.encoders.presets import IMAGENET_MEAN, IMAGENET_STD
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.evaluation.metrics import calibration_error

COLUMNS = ["Pre-labels", "Model", "Stock probe", "Calibration error", "Abstains", "Right on the rest"]


def rsel(*arguments: object) -> list[dict[str, str]]:
    with redirect_stdout(io.TextIOWrapper(printed := io.BytesIO())) as _open:
        app(list(map(str, arguments)), standalone_mode=False)
        return list(csv.DictReader(io.StringIO(printed.getvalue().decode())))


def pool_of(paths: list[Path], n_labels: int, home: Path) -> Path:
    """Names say nothing of the classes."""
    (home / "pool").mkdir(parents=True, exist_ok=True)
    for number, path in enumerate(paths):
        shutil.copyfile(path, home / "pool" / f"{number}{path.suffix}")
    lines = (f"{number}{path.suffix},{path.parent.name}\n" for number, path in enumerate(paths[:n_labels]))
    (home / "labels.csv").write_text("path,label\n" + "".join(lines))
    return home / "pool"


@torch.inference_mode()
def stock_probe(labelled: list[Path], new: list[Path]) -> float:
    """On the class token at 224 px. It gets the regularisation that is best on the new images."""
    model = Dinov2Model.from_pretrained(model_folder("facebook/dinov2-small")).eval()
    pixels = np.stack([Image.open(path).convert("RGB").resize((224, 224)) for path in labelled + new])
    batches = (
        (each / 255 - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_STD)
        for each in torch.tensor(pixels).split(16)
    )
    features = torch.cat([model(each.permute(0, 3, 1, 2)).pooler_output for each in batches]).numpy()
    (known, unknown), truth = np.split(features, [len(labelled)]), [path.parent.name for path in labelled + new]
    probes = (LogisticRegression(C=each, max_iter=500).fit(known, truth[: len(known)]) for each in (0.03, 1))
    return max(probe.score(unknown, truth[len(known) :]) for probe in probes)


def timed(work, *arguments, **options):
    started = time.monotonic()
    return work(*arguments, **options), time.monotonic() - started


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folders", nargs="+", type=Path)
    options.add_argument("--strange", type=Path, help="images from another field, in place of the next folder's")
    options.add_argument("--pool", type=int, default=1_100)
    options.add_argument("--labels", type=int, default=300)
    options.add_argument("--new", type=int, default=400)
    options.add_argument("--flags", nargs=argparse.REMAINDER, default=[], help="for `rsel train`, such as --small")
    arguments = options.parse_args()
    print_header(["", *COLUMNS, "Abstains on another field", "Speed over the encoder's", "Seconds to train"])
    for folder, other in zip(arguments.folders, [*arguments.folders[1:], arguments.folders[0]], strict=True):
        paths, home = shuffled(folder), MediaSettings().data_dir / "benchmark" / folder.name
        pool, new = pool_of(paths[: arguments.pool], arguments.labels, home), paths[arguments.pool :][: arguments.new]
        lines = [each for each in rsel("prelabel", pool, "--labels", home / "labels.csv") if each["origin"] != "person"]
        prelabels = np.mean([each["label"] == paths[int(Path(each["path"]).stem)].parent.name for each in lines])
        flags = ["--labels", home / "labels.csv", "-o", home / "model", "--force", *arguments.flags]
        seconds = timed(rsel, "train", pool, *flags)[1]
        found, ours = timed(predict_images, home / "model", new, progress=False)
        theirs = timed(embed_images, new, cache=False, progress=False)[1]
        table = [
            (each.labels == [path.parent.name], each.confidence, each.abstains)
            for path, each in found.predictions.items()
        ]
        right, confidence, abstains = map(np.array, zip(*table, strict=True))
        strange = predict_images(home / "model", shuffled(arguments.strange or other)[:200], progress=False)
        shares = [
            *(
                prelabels,
                right.mean(),
                stock_probe(paths[: arguments.labels], new),
                calibration_error(confidence, right),
            ),
            *(
                abstains.mean(),
                right[~abstains].mean(),
                np.mean([each.abstains for each in strange.predictions.values()]),
            ),
        ]
        print_row([folder.name, *(100 * float(each) for each in shares), f"{theirs / ours:.2f}", round(seconds)])


if __name__ == "__main__":
    main()
