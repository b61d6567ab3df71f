"""Train the segmenter's heads on small windows of an image's patches and pixels."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from rsel_backend.detection.examples import N_HEADS, Example
from rsel_backend.detection.head_training import HeadTrainer, Scaled, cells_of, feature_moments, train_together
from rsel_backend.detection.network import weights_of
from rsel_backend.encoders.pretrained.patches import PatchMap
from rsel_backend.jobs.training import TrainingState
from rsel_backend.segmentation.network import SegmentationHead, loss_of
from rsel_backend.segmentation.targets import CLASS_CELL, PIXELS, SHAPE_CELL, Targets, targets_of
from rsel_backend.segmentation.tuning import Find, tuned

LEAST_STEPS, STEPS_PER_IMAGE, MOST_STEPS = 400, 15, 1_500
WINDOW, WINDOWS_PER_STEP = 6, 8  # A window has this many patches along a side.
DROPPED_FEATURES = 0.5
ON_OBJECTS = 0.8  # This share of the windows is placed on an object. The rest fall anywhere.
# An object's score is halved at this share of the area of its class's small objects.
SPECK, SMALL_QUANTILE = 0.25, 0.1


class _TrainingImage(NamedTuple):
    scaled: Scaled
    targets: Targets
    example: Example


def train_heads(maps: Sequence[PatchMap], examples: Sequence[Example], find: Find) -> Iterator[TrainingState]:
    mean, deviation = feature_moments(maps)
    images = [
        _TrainingImage(Scaled.of(patches, mean, deviation), targets_of(example, *patches.codes.shape[:2]), example)
        for patches, example in zip(maps, examples, strict=True)
    ]
    originals = [each for each in images if not each.example.augmentation]
    n_steps = min(LEAST_STEPS + STEPS_PER_IMAGE * len(originals), MOST_STEPS)
    trainers = [_HeadTrainer(number, images, n_steps) for number in range(N_HEADS)]
    yield from train_together(trainers, n_steps)

    heads, small_areas = [trainer.head for trainer in trainers], _small_areas(originals)

    def weights(least_depth: float, threshold: float) -> bytes:
        fitted = [torch.tensor(each).float() for each in (mean, deviation, small_areas, [least_depth], [threshold])]
        for head in heads:
            head.mean, head.deviation, head.small_areas, head.least_depth, head.threshold = fitted
        return weights_of(heads)

    held_out = [(each.scaled.patches, each.example) for each in originals if each.example.held_out is not None]
    yield TrainingState(n_steps, n_steps, tuned(weights, held_out, find))


def _small_areas(images: Sequence[_TrainingImage]) -> np.ndarray:
    areas = np.concatenate([each.targets.areas for each in images])
    classes = np.concatenate([each.example.classes for each in images])
    by_class = (areas[classes == code] for code in range(len(images[0].example.unknown)))
    return np.array([SPECK * np.quantile(own if len(own) else areas, SMALL_QUANTILE) for own in by_class])


class _HeadTrainer(HeadTrainer[SegmentationHead]):
    def __init__(self, number: int, images: list[_TrainingImage], n_steps: int) -> None:
        own = [image for image in images if image.example.held_out != number]
        self._whole = [image for image in own if image.example.empty is None]
        self._with_objects = [image for image in own if image.targets.spots] or self._whole
        n_features, n_classes = images[0].scaled.affine.shape[1], len(images[0].example.unknown)
        super().__init__(number, lambda: SegmentationHead(n_features, n_classes), n_steps)

    def loss(self) -> torch.Tensor:
        windows = [self._draw_window() for _ in range(WINDOWS_PER_STEP)]
        codes, affine, pixels, *targets = map(np.stack, zip(*windows, strict=True))
        return loss_of(self.maps(codes, affine, pixels, DROPPED_FEATURES), *map(self.tensor, targets))

    def _draw_window(self) -> tuple:
        rng = self._rng
        images = self._with_objects if (on_object := rng.random() < ON_OBJECTS) else self._whole
        scaled, targets, example = images[int(rng.integers(len(images)))]
        sides = np.array(scaled.patches.codes.shape[:2])
        if on_object and targets.spots:
            middle = rng.choice(targets.spots[rng.integers(len(targets.spots))]) + rng.uniform(-1, 1, 2) * WINDOW / 3
        else:
            middle = rng.random(2) * sides
        corner = np.clip(middle + (1 - WINDOW) / 2, 0, sides - WINDOW).astype(int).tolist()
        cells = partial(cells_of, corner, WINDOW)
        shapes, classes = targets.shapes[:, *cells(PIXELS // SHAPE_CELL)], targets.classes[cells(PIXELS // CLASS_CELL)]
        # The features are not computed again for a mirrored window, which makes the head learn edges from the pixels.
        axes = tuple(np.flatnonzero(rng.random(2) < 0.5))
        planes = scaled.patches.codes[cells(1)], scaled.jittered(cells(PIXELS), rng), np.moveaxis(shapes, 0, 2), classes
        codes, pixels, shapes, classes = (np.flip(each, axes) for each in planes)
        return codes, scaled.affine, pixels, np.moveaxis(shapes, 2, 0), classes, example.unknown
