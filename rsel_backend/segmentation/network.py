"""A head of the segmenter in torch, and its loss.

It is a small U-Net on the pixels, whose coarsest level is given the frozen patch features. The features know what an
object is, and the pixels know where its edge lies. For each cell it predicts whether that is in an object, whether it
is a border between two, how deep in its object it lies, and the class.
"""

from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

from rsel_backend.detection.graph import DILATIONS
from rsel_backend.detection.network import block
from rsel_backend.segmentation.targets import CLASS_CELL, FULL, PIXELS, SHAPE_CELL

COARSE_WIDTH, WIDTH, FINE_WIDTH = 64, 32, 16
BORDER_WEIGHT, BORDER_DICE_WEIGHT, DEPTH_WEIGHT, COARSE_WEIGHT, CLASS_WEIGHT = 2, 0.5, 2, 0.3, 0.5


class Maps(NamedTuple):
    """Logits, each of the shape (images, channels, rows, columns)."""

    shapes: torch.Tensor  # of being in an object, of being a border, and of the depth
    classes: torch.Tensor
    coarse: torch.Tensor  # of being in an object, by the features alone


class SegmentationHead(nn.Module):
    mean: torch.Tensor
    deviation: torch.Tensor
    small_areas: torch.Tensor  # An object of each class with this many pixels has its score halved.
    least_depth: torch.Tensor  # Objects grow from the pixels that lie at least this deep.
    threshold: torch.Tensor  # A pixel is in an object from this probability on.

    def __init__(self, n_features: int, n_classes: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(n_features))
        self.register_buffer("deviation", torch.ones(n_features))
        self.register_buffer("small_areas", torch.ones(n_classes))
        self.register_buffer("least_depth", torch.zeros(1))
        self.register_buffer("threshold", torch.full([1], 0.5))
        self.narrow = block(n_features, COARSE_WIDTH, 1)
        self.context = nn.ModuleList(block(COARSE_WIDTH, COARSE_WIDTH, dilation=each) for each in DILATIONS)
        self.coarse, self.split = nn.Conv2d(COARSE_WIDTH, 1 + n_classes, 1), nn.Conv2d(COARSE_WIDTH, 4 * WIDTH, 1)
        # A layer is named for the pixels along the side of its cells.
        self.down2, self.down4 = block(3, FINE_WIDTH, 4, stride=2), block(FINE_WIDTH, WIDTH, stride=2)
        self.mix4, self.down8 = block(WIDTH, WIDTH), block(WIDTH, WIDTH, stride=2)
        self.up8, self.up4, self.up2 = block(WIDTH, WIDTH), block(WIDTH, WIDTH), block(FINE_WIDTH, FINE_WIDTH)
        self.naming, self.thin = nn.Conv2d(WIDTH, n_classes, 1), nn.Conv2d(WIDTH, FINE_WIDTH, 1)
        self.last = nn.Conv2d(FINE_WIDTH, 3, 1)
        assert self.last.bias is not None
        self.last.bias.data[:] = torch.tensor([-2, -3, 0])  # Objects are rare, and borders more so.
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, features: torch.Tensor, pixels: torch.Tensor) -> Maps:
        """Both are standardised, and have the shape (images, rows, columns, channels)."""
        patches = self.narrow(features.permute(0, 3, 1, 2))
        for layer in self.context:
            patches = patches + layer(patches)
        by_2 = self.down2(pixels.permute(0, 3, 1, 2))
        by_4 = self.mix4(self.down4(by_2))
        by_8 = self.up8(self.down8(by_4) + functional.pixel_shuffle(self.split(patches), 2))
        by_4 = self.up4(by_4 + _enlarged(by_8, 2))
        fine = self.last(self.up2(by_2 + _enlarged(self.thin(by_4), 2))).float()
        coarse = self.coarse(patches).float()
        shapes = torch.cat([fine[:, :1] + _enlarged(coarse[:, :1], PIXELS // SHAPE_CELL), fine[:, 1:]], dim=1)
        return Maps(shapes, self.naming(by_4) + _enlarged(coarse[:, 1:], PIXELS // CLASS_CELL), coarse[:, :1])


def loss_of(maps: Maps, shapes: torch.Tensor, classes: torch.Tensor, unknown: torch.Tensor) -> torch.Tensor:
    """`shapes` and `classes` are those of `Targets`, and `unknown` has an entry for each class in each window."""
    inside, border, depth, counts = (shapes / FULL).unbind(1)
    if unknown.any():  # What looks like a class that was not labelled may well be an object.
        unasked = (maps.classes.detach().softmax(dim=1) * unknown[..., None, None]).sum(dim=1, keepdim=True)
        counts = counts * (1 - (1 - inside) * _enlarged(unasked, CLASS_CELL // SHAPE_CELL)[:, 0])
    entropy, (own, own_border, own_depth) = functional.binary_cross_entropy_with_logits, maps.shapes.unbind(1)
    coarse, coarse_counts = (functional.avg_pool2d(each[:, None], PIXELS // SHAPE_CELL) for each in (inside, counts))
    # Dice's loss in each window makes a thin crack count for as much as a large stain.
    missed = _dice_loss(own.sigmoid() * counts, inside, (1, 2)) * inside.any(dim=(1, 2))
    named = functional.cross_entropy(
        maps.classes, classes.long(), ignore_index=-1, reduction="none", label_smoothing=0.05
    )
    return (
        entropy(own, inside, counts)
        + missed.mean()
        + BORDER_WEIGHT * entropy(own_border, border, counts)
        + BORDER_DICE_WEIGHT * _dice_loss(own_border.sigmoid() * counts, border, (0, 1, 2))
        + DEPTH_WEIGHT * entropy(own_depth, depth, counts)
        + COARSE_WEIGHT * entropy(maps.coarse, coarse, coarse_counts)
        + CLASS_WEIGHT * (named.sum(dim=(1, 2)) / (classes >= 0).sum(dim=(1, 2)).clamp(min=1)).mean()
    )


def _dice_loss(given: torch.Tensor, true: torch.Tensor, axes: tuple[int, ...]) -> torch.Tensor:
    return 1 - (2 * (given * true).sum(axes) + 1) / ((given + true).sum(axes) + 1)


def _enlarged(planes: torch.Tensor, factor: int) -> torch.Tensor:
    return functional.interpolate(planes, scale_factor=factor, mode="bilinear")
