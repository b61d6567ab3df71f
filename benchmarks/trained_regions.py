"""`rsel train` for tags or boxes, with default settings: its F1 on new images, beside that of their pre-labels.

The folder is as for box_sets.py. A fifth of it is new to the model.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
from box_sets import BoxSet
from pools import print_header, print_row
from trained_model import rsel, timed

from rsel_backend import BoxCampaign, embed_images, predict_images
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.formats.layout import Item, Size
from rsel_backend.formats.objects.writing import LAYOUTS
from rsel_backend.kinds.registry import kind_named
from rsel_backend.labels.objects import Objects
from rsel_backend.labels.tags import TagSet
from rsel_backend.text import csv_bytes


class Tags:
    def __init__(self, images: BoxSet, labelled: range, home: Path) -> None:
        self._images, self.flags = images, ["--labels", home / "labels.csv", "--classes", ",".join(images.classes)]
        lines = [(images.paths[row].name, TagSet(self._truth(row)).text) for row in labelled]
        (home / "labels.csv").write_bytes(csv_bytes(["path", "label"], lines))

    def prelabelled(self, pool: Path) -> float:
        """The new images join a copy of the pool, so that the pre-labels and the model are scored on the same ones."""
        grown = shutil.copytree(pool, pool.with_name("grown"), dirs_exist_ok=True)
        new = [Path(shutil.copy(self._images.paths[row], grown)).name for row in self._images.scored]
        labels = {each["path"]: each["label"] for each in rsel("prelabel", grown, "--kind", "tags", *self.flags)}
        return self.f1([labels[name] for name in new], self._images.scored)

    def f1(self, labels: list[str], rows) -> float:
        truths = list(map(self._truth, rows))
        everywhere = frozenset.intersection(*truths)  # which any model gets right
        given = (TagSet.from_text(text).ticked - everywhere for text in labels)
        pairs = [(ours, true - everywhere) for ours, true in zip(given, truths, strict=True)]
        return 2 * sum(len(ours & true) for ours, true in pairs) / sum(len(ours) + len(true) for ours, true in pairs)

    def _truth(self, row: int) -> frozenset[str]:
        return frozenset(self._images.truth(row).labels)


class Boxes:
    def __init__(self, images: BoxSet, labelled: range, home: Path) -> None:
        self._images, self._labelled, self.flags = images, labelled, ["--labels", home / "labels.json"]
        items = [
            Item(row, images.paths[row].name, Size(*images.sizes[row]), images.truth(row), "person", 1)
            for row in labelled
        ]
        (home / "labels.json").write_bytes(LAYOUTS["coco"].files(items, images.classes)["annotations.json"])

    def prelabelled(self, pool: Path) -> float:
        """On the new images themselves, since a detector does not lean on the pool."""
        campaign = BoxCampaign(self._images.paths[: self._labelled.stop], progress=False)
        campaign.label(self._labelled, [self._images.boxes[row] for row in self._labelled])
        prelabels = campaign.state.loop.prelabel().labels
        return self._images.f1([prelabels[row] for row in self._images.scored])

    def f1(self, labels: list[str], rows) -> float:
        return self._images.f1(list(map(Objects.from_text, labels)))


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("kind", choices=["tags", "boxes"])
    options.add_argument("folder", type=Path)
    options.add_argument("labels", type=int)
    options.add_argument("--pool", type=int, default=700)
    options.add_argument("--best", dest="flags", action="append_const", const="--best", default=[])
    options.add_argument("--small", dest="flags", action="append_const", const="--small")
    arguments = options.parse_args()
    images, name = BoxSet(arguments.folder, 0), arguments.kind
    home = MediaSettings().data_dir / "benchmark" / f"{images.name} {name}"
    (pool := home / "pool").mkdir(parents=True, exist_ok=True)
    for row in images.pool[: arguments.pool]:
        shutil.copy(images.paths[row], pool)
    kind = {"tags": Tags, "boxes": Boxes}[name](images, images.pool[: arguments.labels], home)
    prelabelled, new = kind.prelabelled(pool), [images.paths[row] for row in images.scored]
    rsel("train", pool, "--kind", name, *kind.flags, "-o", home / "model", "--force", *arguments.flags)
    found, ours = timed(predict_images, home / "model", new, progress=False)
    theirs, given = timed(embed_images, new, cache=False, progress=False)[1], found.predictions.values()
    own = kind_named(name)
    f1 = kind.f1([own.learner_type.trainer.answer(own.form_type.answer, each).text for each in given], images.scored)
    shares = prelabelled, f1, np.mean([each.abstains for each in given])
    print_header(["", "Pre-labels", "Model", "Abstains", "Speed over the encoder's"])
    print_row([f"{images.name}, {name}", *(100 * float(each) for each in shares), f"{theirs / ours:.2f}"])


if __name__ == "__main__":
    main()
