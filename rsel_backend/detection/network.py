"""A detector on frozen patches: two small heads, whose maps are averaged.

A head gives, for each quarter of a patch, how near it is to an object's centre, the distances to that object's edges,
and its class. Finding an object is apart from naming it, so all classes share what there is to learn of the first.
Its narrow layers blur classes that have few boxes, so a linear discriminant on the whole box has a say in the class.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import load, save
from scipy.special import softmax
from torch import nn
from torch.nn import functional

from rsel_backend.detection.network_shape import CELLS, CORE, DILATIONS, LEAST_SCORE, N_HEADS
from rsel_backend.encoders.pretrained.patches import PatchMap

WIDTH, FINE_WIDTH = 64, 32


class Maps(NamedTuple):
    """Each of shape (images, channels, rows, columns), in cells."""

    centres: torch.Tensor  # one channel, of log odds
    reaches: torch.Tensor  # to the left, top, right and bottom, in patches
    classes: torch.Tensor  # logits


class Detections(NamedTuple):
    rects: np.ndarray  # as shares of the image
    classes: np.ndarray
    scores: np.ndarray  # from 0 to 1, and not yet calibrated


def _block(n_in: int, n_out: int, side: int = 3, dilation: int = 1) -> nn.Module:
    layer = nn.Conv2d(n_in, n_out, side, padding=side // 2 * dilation, dilation=dilation, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(n_out), nn.ReLU(inplace=True))


class DetectionHead(nn.Module):
    mean: torch.Tensor
    deviation: torch.Tensor
    directions: torch.Tensor  # with the next, the discriminant
    offsets: torch.Tensor

    def __init__(self, n_features: int, n_classes: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(n_features))
        self.register_buffer("deviation", torch.ones(n_features))
        self.register_buffer("directions", torch.zeros(n_features, n_classes))
        self.register_buffer("offsets", torch.zeros(n_classes))
        self.narrow = _block(n_features, WIDTH, 1)
        self.context = nn.ModuleList(_block(WIDTH, WIDTH, dilation=each) for each in DILATIONS)
        self.split, self.naming = nn.Conv2d(WIDTH, FINE_WIDTH * CELLS**2, 1), nn.Conv2d(WIDTH, n_classes, 1)
        self.fine = nn.Sequential(_block(FINE_WIDTH, FINE_WIDTH), _block(FINE_WIDTH, FINE_WIDTH))
        self.last = nn.Conv2d(FINE_WIDTH, 5 + n_classes, 1)
        assert self.last.bias is not None
        self.last.bias.data[:5] = torch.tensor([-4, 0.5, 0.5, 0.5, 0.5])  # objects are rare, and a few patches wide
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, standardised: torch.Tensor) -> Maps:
        """From (images, rows, columns, d)."""
        coarse = self.narrow(standardised.permute(0, 3, 1, 2))
        for block in self.context:
            coarse = coarse + block(coarse)
        fine = self.last(self.fine(functional.pixel_shuffle(self.split(coarse), CELLS)))
        named = functional.interpolate(self.naming(coarse), scale_factor=CELLS, mode="bilinear")
        return Maps(fine[:, :1], fine[:, 1:5].clamp(max=5).exp(), fine[:, 5:] + named)


def cell_centres(n_rows: int, n_columns: int) -> np.ndarray:
    """(rows, columns, 2): x and y, in patches."""
    return (np.stack(np.meshgrid(np.arange(n_columns), np.arange(n_rows)), axis=-1).astype(np.float32) + 0.5) / CELLS


def within(planes: np.ndarray, rects: np.ndarray) -> np.ndarray:
    """From (rows, columns, d) to each rect's mean over its core, which is at least a patch wide."""
    sides = np.array(planes.shape[1::-1])
    middles = (rects[:, :2] + rects[:, 2:]) / 2 * sides
    halves = np.maximum((rects[:, 2:] - rects[:, :2]) / 2 * sides * CORE, 0.5)

    def shares(axis: int) -> np.ndarray:
        gaps = np.abs(np.arange(sides[axis]) + 0.5 - middles[:, axis, None])
        covered = np.clip(halves[:, axis, None] + 0.5 - gaps, 0, 1).astype(np.float32)
        return covered / covered.sum(axis=1, keepdims=True)

    weights = shares(1)[:, :, None] * shares(0)[:, None]
    return np.tensordot(weights, planes, 2)


def weights_of(heads: Sequence[DetectionHead]) -> bytes:
    return save({name: each.cpu().contiguous().clone() for name, each in nn.ModuleList(heads).state_dict().items()})


class Detector:
    def __init__(self, weights: bytes, where: str) -> None:
        state, self._where = load(weights), where
        with torch.random.fork_rng(devices=[]):
            self._heads = [DetectionHead(len(state["0.mean"]), len(state["0.naming.bias"])) for _ in range(N_HEADS)]
        (both := nn.ModuleList(self._heads)).load_state_dict(state)
        both.to(where).eval()

    @torch.no_grad()
    def detect(self, patches: PatchMap, most: int, only: int | None = None) -> Detections:
        """At each peak, the best first, by all heads or `only` one. Some may be of the same object."""
        heads = self._heads if only is None else [self._heads[only]]
        features = (torch.from_numpy(patches.features).to(self._where)[None] - heads[0].mean) / heads[0].deviation
        found = [head(features) for head in heads]
        centres = torch.cat([each.centres.sigmoid() for each in found]).mean(dim=0)
        reaches = torch.cat([each.reaches for each in found]).mean(dim=0)
        classes = torch.cat([each.classes.softmax(dim=1) for each in found]).mean(dim=0)
        peaks = ((functional.max_pool2d(centres, 3, 1, 1) == centres) & (centres > LEAST_SCORE))[0]
        places = torch.from_numpy(cell_centres(*peaks.shape)).to(self._where).permute(2, 0, 1)

        def at_peaks(values: torch.Tensor) -> np.ndarray:
            """The cells around a peak have a say too."""
            sums, total = (functional.avg_pool2d(each * centres**3, 3, 1, 1)[:, peaks] for each in (values, 1))
            return (sums / total).T.cpu().numpy()

        rects = at_peaks(torch.cat([places - reaches[:2], places + reaches[2:]])) / (patches.codes.shape[1::-1] * 2)
        rects, chances = rects.clip(0, 1), at_peaks(classes)
        named = torch.stack([features[0] @ head.directions + head.offsets for head in heads]).mean(dim=0)
        chances = softmax(np.log(chances + 1e-9) + within(named.cpu().numpy(), rects), axis=1)
        scores = centres[0, peaks].cpu().numpy() * np.sqrt(chances.max(axis=1))
        best = np.argsort(-scores, kind="stable")[:most]
        return Detections(rects[best], chances.argmax(axis=1)[best], scores[best])
