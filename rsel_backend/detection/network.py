"""The detector's heads in torch, with their training targets and their loss.

The detector is two small heads on frozen patch features and on the pixels, whose maps are averaged. The pixels show
details that the features blur, such as a nick in a wire. For each cell, which is a quarter of a patch, a head predicts
its nearness to an object's centre, its distances to that object's edges, and the class. All classes share what is
learnt about finding objects. The narrow layers confuse classes that have few boxes, so a linear discriminant on each
box's mean features is added to its class logits.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import save
from torch import nn
from torch.nn import functional

from rsel_backend.detection.examples import Example
from rsel_backend.detection.graph import CELLS, DILATIONS

WIDTH, FINE_WIDTH, PIXEL_WIDTH = 64, 32, 16
# A centre is a Gaussian. Its deviation is a share of the box's side, with a minimum in patches, and its tail is cut.
SPREAD, LEAST_SPREAD, FAINTEST = 0.12, 0.3, 0.05
# A large object's cells together count for no more than this many.
CELLS_PER_OBJECT = 6
OVERLAP_WEIGHT, EDGE_WEIGHT, CLASS_WEIGHT = 2.0, 2.0, 0.5


class Maps(NamedTuple):
    """A head's predictions. Each has the shape (images, channels, rows of cells, columns of cells)."""

    centres: torch.Tensor  # one channel, of log odds
    distances: torch.Tensor  # to the left, top, right and bottom, in patches
    classes: torch.Tensor  # logits


def block(n_in: int, n_out: int, side: int = 3, dilation: int = 1, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(n_in, n_out, side, stride, (side - 1) // 2 * dilation, dilation=dilation, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(n_out), nn.ReLU(inplace=True))


class DetectionHead(nn.Module):
    mean: torch.Tensor
    deviation: torch.Tensor
    directions: torch.Tensor  # This and `offsets` are the linear discriminant.
    offsets: torch.Tensor

    def __init__(self, n_features: int, n_classes: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(n_features))
        self.register_buffer("deviation", torch.ones(n_features))
        self.register_buffer("directions", torch.zeros(n_features, n_classes))
        self.register_buffer("offsets", torch.zeros(n_classes))
        self.narrow = block(n_features, WIDTH, 1)
        self.context = nn.ModuleList(block(WIDTH, WIDTH, dilation=each) for each in DILATIONS)
        self.split, self.naming = nn.Conv2d(WIDTH, FINE_WIDTH * CELLS**2, 1), nn.Conv2d(WIDTH, n_classes, 1)
        self.down = nn.Sequential(
            block(3, PIXEL_WIDTH, 4, stride=2),
            block(PIXEL_WIDTH, PIXEL_WIDTH),
            block(PIXEL_WIDTH, FINE_WIDTH, stride=2),
            block(FINE_WIDTH, FINE_WIDTH),
        )
        self.fine = nn.Sequential(block(FINE_WIDTH, FINE_WIDTH), block(FINE_WIDTH, FINE_WIDTH))
        self.last = nn.Conv2d(FINE_WIDTH, 5 + n_classes, 1)
        assert self.last.bias is not None
        self.last.bias.data[:5] = torch.tensor([-4, 0.5, 0.5, 0.5, 0.5])  # Objects are rare, and a few patches wide.
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, features: torch.Tensor, pixels: torch.Tensor) -> Maps:
        """Both are standardised, and have the shape (images, rows, columns, channels)."""
        coarse = self.narrow(features.permute(0, 3, 1, 2))
        for layer in self.context:
            coarse = coarse + layer(coarse)
        cells = functional.pixel_shuffle(self.split(coarse), CELLS) + self.down(pixels.permute(0, 3, 1, 2))
        fine = self.last(self.fine(cells)).float()
        named = functional.interpolate(self.naming(coarse).float(), scale_factor=CELLS, mode="bilinear")
        return Maps(fine[:, :1], fine[:, 1:5].clamp(max=5).exp(), fine[:, 5:] + named)


def weights_of(heads: Sequence[nn.Module]) -> bytes:
    return save({name: each.cpu().contiguous().clone() for name, each in nn.ModuleList(heads).state_dict().items()})


class Targets(NamedTuple):
    """Each has a value for every cell."""

    nearness: torch.Tensor
    share: torch.Tensor  # The shares of an object's cells add up to 1.
    counts: torch.Tensor  # the cell's weight in the loss for centres
    classes: torch.Tensor
    distances: torch.Tensor


def targets_of(example: Example, n_rows: int, n_columns: int) -> np.ndarray:
    """Return the 8 values of `Targets` for each cell. A cell belongs to the object whose centre it is nearest."""
    cells = np.stack(np.meshgrid(np.arange(CELLS * n_columns), np.arange(CELLS * n_rows)), axis=-1)
    places, scale = (cells.astype(np.float32) + 0.5) / CELLS, (n_columns, n_rows) * 2
    table = np.zeros((*places.shape[:2], 8), np.float32)
    is_whole = example.empty is None
    table[..., 2] = is_whole
    for rect in (example.ignored if example.empty is None else example.empty) * scale:
        table[((places >= rect[:2]) & (places <= rect[2:])).all(axis=-1), 2] = not is_whole
    for rect, code in zip(example.rects * scale, example.classes, strict=True):
        middle, spread = (rect[:2] + rect[2:]) / 2, np.maximum(SPREAD * (rect[2:] - rect[:2]), LEAST_SPREAD)
        x, y = np.maximum(CELLS * (middle - 3 * spread), 0).astype(int)
        to_x, to_y = (CELLS * (middle + 3 * spread) + 1).astype(int)
        near, part = places[y:to_y, x:to_x], table[y:to_y, x:to_x]
        bell = np.exp(-0.5 * np.square((near - middle) / spread).sum(axis=-1))
        bell = np.where(bell > FAINTEST * bell.max(), bell / bell.max(), 0)
        own = bell > part[..., 0]
        values = bell[own], bell[own] / bell.sum(), min(1, CELLS_PER_OBJECT / bell.sum()), code
        distances = np.maximum(np.hstack([near[own] - rect[:2], rect[2:] - near[own]]), 0.05)
        part[own] = np.column_stack([*np.broadcast_arrays(*values), distances])
    return table


def loss_of(maps: Maps, targets: Targets, unknown: torch.Tensor, class_weights: torch.Tensor) -> torch.Tensor:
    """`unknown` and `class_weights` have an entry for each image."""
    centres, (distances, classes) = maps.centres[:, 0], (each.permute(0, 2, 3, 1) for each in maps[1:])
    on, counts = targets.share > 0, targets.counts
    if unknown.any():  # What looks like a class that was not labelled may well be an object.
        counts = counts * (on + ~on * (1 - (classes.detach().softmax(dim=-1) * unknown[:, None, None]).sum(dim=-1)))
    misses = functional.binary_cross_entropy_with_logits(centres, targets.nearness, reduction="none")
    found = (counts * misses * (centres.sigmoid() - targets.nearness).square()).sum()
    ours, true = distances[on], targets.distances[on]
    inner, area, true_area = ((each[:, :2] + each[:, 2:]).prod(dim=1) for each in (torch.min(ours, true), ours, true))
    apart, off = 1 - inner / (area + true_area - inner), (ours - true).abs().sum(dim=1) / true.sum(dim=1)
    named = functional.cross_entropy(classes[on], targets.classes[on].long(), reduction="none", label_smoothing=0.05)
    named = named * class_weights[:, None, None].expand_as(on)[on]
    each = OVERLAP_WEIGHT * apart + EDGE_WEIGHT * off + CLASS_WEIGHT * named
    return (found + targets.share[on] @ each) / targets.share.sum().clamp(min=1)
