"""DETR, fine-tuned on the random images of boxes.py for a given time, on the same cores.

It starts from its COCO weights with a new class layer. Its backbone is frozen and its features are kept, which gives it
many more steps. It gets the threshold that is best on the scored images, which we do not.
"""

import argparse
import re
import time
from pathlib import Path

import numpy as np
import torch
from box_sets import SCORES, BoxSet
from PIL import Image
from pools import print_header, print_row
from safetensors.torch import load_file
from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

from rsel_backend.encoders.checkpoints.download import model_folder
from rsel_backend.encoders.presets import IMAGENET_MEAN, IMAGENET_STD
from rsel_backend.labels.boxes import boxed
from rsel_backend.labels.objects import Objects
from rsel_backend.labels.shapes import Instance

MODEL, BATCH_SIZE, LEARNING_RATE = "facebook/detr-resnet-50", 2, 1e-4
# From timm's names for ResNet-50 to those of transformers, since timm would need torchvision.
RENAMES = {
    r"^conv1": "embedder.embedder.convolution",
    r"^bn1": "embedder.embedder.normalization",
    r"^layer(\d)": lambda found: f"encoder.stages.{int(found[1]) - 1}.layers",
    r"conv(\d)": lambda found: f"layer.{int(found[1]) - 1}.convolution",
    r"bn(\d)": lambda found: f"layer.{int(found[1]) - 1}.normalization",
    r"downsample.0": "shortcut.convolution",
    r"downsample.1": "shortcut.normalization",
}


def pretrained(n_classes: int) -> DetrForObjectDetection:
    config = DetrConfig(backbone_config=ResNetConfig(out_features=["stage4"]), num_labels=n_classes)
    model = DetrForObjectDetection.from_pretrained(
        folder := model_folder(MODEL), config=config, ignore_mismatched_sizes=True
    )
    state = {}
    for key, value in load_file(folder / "model.safetensors").items():
        if (name := key.partition("conv_encoder.model.")[2]) and "num_batches" not in name:
            for old, new in RENAMES.items():
                name = re.sub(old, new, name)
            state[name] = value
    model.model.backbone.model.load_state_dict(state)
    return model


class Peer:
    def __init__(self, images: BoxSet, side: int) -> None:
        self.images, self._side, self._kept = images, side, {}
        self.model = pretrained(len(images.classes))
        (backbone := self.model.model.backbone).requires_grad_(False)
        run = backbone.forward
        backbone.forward = lambda *given, **named: (
            self._kept.get(self._key) or self._kept.setdefault(self._key, run(*given, **named))
        )

    def __call__(self, row: int, mirrored: bool = False, *, learn: bool = False):
        image, truth = Image.open(self.images.paths[row]).convert("RGB"), self.images.truth(row)
        image = image.resize([round(each * self._side / max(image.size)) for each in image.size])
        pixels = (torch.tensor(np.asarray(image)) / 255 - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_STD)
        rects, self._key = torch.tensor(truth.bounds).float(), (row, mirrored)
        boxes = torch.cat([(rects[:, :2] + rects[:, 2:]) / 2, rects[:, 2:] - rects[:, :2]], dim=1)
        if mirrored:
            pixels, boxes[:, 0] = pixels.flip(1), 1 - boxes[:, 0]
        classes = torch.tensor(list(map(self.images.classes.index, truth.labels)), dtype=torch.long)
        return self.model(
            pixels.permute(2, 0, 1)[None], labels=[{"class_labels": classes, "boxes": boxes}] if learn else None
        )

    def train(self, rows: range, seconds: float, rng: np.random.Generator) -> int:
        """Returns how many images it saw."""
        new = list(self.model.class_labels_classifier.parameters())
        rest = [each for each in self.model.parameters() if each.requires_grad and all(each is not own for own in new)]
        optimiser, started, n_seen = (
            torch.optim.AdamW([{"params": rest}, {"params": new}], fused=True),
            time.monotonic(),
            0,
        )
        self.model.eval()  # without dropout, which only slows so short a run
        while (spent := (time.monotonic() - started) / seconds) < 1:
            for group, rate in zip(optimiser.param_groups, (LEARNING_RATE, 30 * LEARNING_RATE), strict=True):
                group["lr"] = rate * min(1, 3 * (1 - spent))
            optimiser.zero_grad()
            for row in rng.choice(rows, BATCH_SIZE).tolist():
                self(row, rng.random() < 0.5, learn=True).loss.backward()
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 0.1)
            optimiser.step()
            n_seen += BATCH_SIZE
        return n_seen

    @torch.no_grad()
    def candidates(self, row: int) -> list[tuple[Instance | None, float]]:
        found = self(row)
        self._kept.clear()
        (scores, classes), boxes = found.logits[0].softmax(dim=1)[:, :-1].max(dim=1), found.pred_boxes[0]
        rects = torch.cat([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2], dim=1).tolist()
        columns = zip(classes.tolist(), rects, scores.tolist(), strict=True)
        return [(boxed(self.images.classes[code], *rect), score) for code, rect, score in columns]


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folder", type=Path)
    options.add_argument("labels", type=int)
    options.add_argument("--seconds", type=float, default=180)
    options.add_argument("--side", type=int, default=640)
    options.add_argument("--seed", type=int, default=0)
    arguments = options.parse_args()
    torch.manual_seed(arguments.seed)
    peer = Peer(images := BoxSet(arguments.folder, arguments.seed), arguments.side)
    n_seen = peer.train(images.pool[: arguments.labels], arguments.seconds, np.random.default_rng(arguments.seed))
    found = list(map(peer.candidates, images.scored))
    every = list(map(Objects.scored, found))
    cuts = (
        [Objects.scored(each for each in own if each[1] >= cut) for own in found] for cut in np.arange(0.1, 1, 0.05)
    )
    drawn = max(cuts, key=images.f1)
    print_header([f"{images.name}, {arguments.labels} labels", *SCORES, "Images seen"])
    print_row(["DETR", *(f"{each:.1f}" for each in images.scores(drawn, every)), str(n_seen)])


if __name__ == "__main__":
    main()
