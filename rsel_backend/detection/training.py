"""Train the detector's heads on small windows of an image's patches and pixels."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch

from rsel_backend.detection.examples import AUGMENTATIONS, N_HEADS, PIXELS, Example
from rsel_backend.detection.graph import CELLS, CORE
from rsel_backend.detection.head_training import HeadTrainer, Scaled, cells_of, feature_moments, train_together
from rsel_backend.detection.network import DetectionHead, Targets, loss_of, targets_of, weights_of
from rsel_backend.encoders.pretrained.patches import TILE, PatchMap
from rsel_backend.jobs.training import TrainingState

LEAST_STEPS, STEPS_PER_BOX, MOST_STEPS = 300, 8, 2_400
PATCHES_PER_STEP = 1_150
DROPPED_FEATURES = 0.6  # With less dropout, a head learns which objects people happened to miss.
# These shares of the windows are turned or mirrored at random, and have no features. The features are not computed
# again, so both make the head learn from the pixels.
TURNED, PIXELS_ONLY = 0.5, 0.3
ON_OBJECTS = 0.6  # This share of the windows is placed on an object. The rest fall anywhere.
# Where a class depends on the way that it faces, the original image must outweigh its mirrored copies.
AUGMENTED_CLASS_WEIGHT = 0.5
# The encoder knows everyday things far less well on their side, so an upright image is drawn this many times as often.
UPRIGHT_REPEATS = 3
# The discriminant's covariance is shrunk towards a sphere. It is overconfident, so its logits are scaled down.
SHRINKAGE, DISCRIMINANT_WEIGHT = 0.5, 0.1


class _TrainingImage(NamedTuple):
    scaled: Scaled
    targets: np.ndarray
    middles: np.ndarray  # of its objects and of the spots that were judged empty, in patches
    points: np.ndarray  # its objects' standardised features
    class_weight: float
    example: Example


def train_heads(maps: Sequence[PatchMap], examples: Sequence[Example]) -> Iterator[TrainingState]:
    mean, deviation = feature_moments(maps)
    images, sides = [], []
    for patches, example in zip(maps, examples, strict=True):
        rects = example.rects * (patches.codes.shape[1::-1] * 2)
        scaled = Scaled.of(patches, mean, deviation)
        spots = rects if example.empty is None else np.vstack([rects, example.empty * (patches.codes.shape[1::-1] * 2)])
        targets, middles = targets_of(example, *patches.codes.shape[:2]), (spots[:, :2] + spots[:, 2:]) / 2
        points = scaled.affine[0] + scaled.affine[1] * box_means(patches.codes, example.rects)
        weight = AUGMENTED_CLASS_WEIGHT if example.augmentation else 1
        images.append(_TrainingImage(scaled, targets, middles, points, weight, example))
        sides += (rects[:, 2:] - rects[:, :2]).max(axis=1).tolist()
    images += [each for each in images if AUGMENTATIONS[each.example.augmentation].is_upright] * (UPRIGHT_REPEATS - 1)
    window = int(np.clip(2 * np.quantile(sides, 0.75), 6, min(12, TILE)))
    n_boxes = sum(len(each.rects) for each in examples if not each.augmentation)
    n_steps = min(LEAST_STEPS + STEPS_PER_BOX * n_boxes, MOST_STEPS)
    trainers = [_HeadTrainer(number, images, mean, deviation, window, n_steps) for number in range(N_HEADS)]
    yield from train_together(trainers, n_steps)
    yield TrainingState(n_steps, n_steps, weights_of([trainer.head for trainer in trainers]))


def box_means(planes: np.ndarray, rects: np.ndarray) -> np.ndarray:
    """Average (rows, columns, d) planes over the core of each labelled box, as the graph does for each detection."""
    sides = np.array(planes.shape[1::-1])
    middles = (rects[:, :2] + rects[:, 2:]) / 2 * sides
    halves = np.maximum((rects[:, 2:] - rects[:, :2]) / 2 * sides * CORE, 0.5)

    def weights(axis: int) -> np.ndarray:
        gaps = np.abs(np.arange(sides[axis]) + 0.5 - middles[:, axis, None])
        covered = np.clip(halves[:, axis, None] + 0.5 - gaps, 0, 1).astype(np.float32)
        return covered / covered.sum(axis=1, keepdims=True)

    return np.tensordot(weights(1)[:, :, None] * weights(0)[:, None], planes, 2)


def discriminant(points: np.ndarray, classes: np.ndarray, weights: np.ndarray, n_classes: int) -> list[np.ndarray]:
    """Return its directions and offsets. All classes get the same prior, because the head knows which are common."""
    members = (classes == np.arange(n_classes)[:, None]) * weights
    means = members @ points / np.maximum(members.sum(axis=1, keepdims=True), 1e-9)
    apart, identity = points - means[classes], np.eye(points.shape[1])
    # One imagined box of unit variance keeps this invertible when each class has a single box.
    spread = ((apart.T * weights) @ apart + identity) / (weights.sum() + 1)
    directions = np.linalg.solve((1 - SHRINKAGE) * spread + SHRINKAGE * spread.diagonal().mean() * identity, means.T)
    return [DISCRIMINANT_WEIGHT * each for each in (directions, -0.5 * (means.T * directions).sum(axis=0))]


class _HeadTrainer(HeadTrainer[DetectionHead]):
    def __init__(
        self, number: int, images: list[_TrainingImage], mean: np.ndarray, scale: np.ndarray, window: int, n_steps: int
    ) -> None:
        self._images = [image for image in images if image.example.held_out != number]
        self._whole = [image for image in self._images if image.example.empty is None]
        self._with_objects = [image for image in self._images if len(image.middles)] or self._whole
        self._window, n_classes = window, len(images[0].example.unknown)
        super().__init__(number, lambda: DetectionHead(len(mean), n_classes), n_steps)
        boxes = [(each.points, each.example.classes, [each.class_weight] * len(each.points)) for each in self._images]
        points, classes, weights = map(np.concatenate, zip(*boxes, strict=True))
        fitted = mean, scale, *discriminant(points, classes, weights.astype(np.float32), n_classes)
        head = self.head
        head.mean, head.deviation, head.directions, head.offsets = (self.tensor(each).float() for each in fitted)

    def loss(self) -> torch.Tensor:
        windows = [self._draw_window() for _ in range(PATCHES_PER_STEP // self._window**2)]
        codes, affine, pixels, *rest = map(np.stack, zip(*windows, strict=True))
        maps = self.maps(codes, affine, pixels, DROPPED_FEATURES)
        cells, *per_window = map(self.tensor, rest)
        return loss_of(maps, Targets._make([*cells[..., :4].unbind(-1), cells[..., 4:]]), *per_window)

    def _draw_window(self) -> tuple:
        rng, side = self._rng, self._window
        images = self._with_objects if (on_object := rng.random() < ON_OBJECTS) else self._whole
        image = images[int(rng.integers(len(images)))]
        size = np.array(image.scaled.patches.codes.shape[1::-1])
        if on_object and len(image.middles):
            middle = image.middles[rng.integers(len(image.middles))] + rng.uniform(-side / 3, side / 3, 2)
        else:
            middle = rng.random(2) * size
        corner = np.clip(middle + (1 - side) / 2, 0, size - side).astype(int)[::-1].tolist()
        codes, targets = (
            image.scaled.patches.codes[cells_of(corner, side, 1)],
            image.targets[cells_of(corner, side, CELLS)],
        )
        pixels = image.scaled.jittered(cells_of(corner, side, PIXELS), rng)
        if rng.random() < TURNED:
            codes, pixels, targets = turned(codes, pixels, targets, rng.random(3) < 0.5)
        affine = image.scaled.affine * np.float32(rng.random() >= PIXELS_ONLY)
        return codes, affine, pixels, targets, image.example.unknown, np.float32(image.class_weight)


def turned(codes: np.ndarray, pixels: np.ndarray, targets: np.ndarray, ways: np.ndarray) -> list[np.ndarray]:
    """`ways` says whether to mirror x, to mirror y, and to swap the axes. Each reorders the distances to the edges."""
    planes = [codes, pixels, targets]
    changes: tuple[tuple[Callable[[np.ndarray], np.ndarray], list[int]], ...] = (
        (np.fliplr, [2, 1, 0, 3]),
        (np.flipud, [0, 3, 2, 1]),
        (partial(np.swapaxes, axis1=0, axis2=1), [1, 0, 3, 2]),
    )
    for change, edges in compress(changes, ways):
        planes = list(map(change, planes))
        planes[2] = planes[2][..., [0, 1, 2, 3, *(4 + each for each in edges)]]
    return planes
