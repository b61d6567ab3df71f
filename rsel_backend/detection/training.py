"""Train a detector's heads on small windows of patch maps, each head on a core of its own."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from rsel_backend.detection.network import DetectionHead, Maps, cell_centres, weights_of, within
from rsel_backend.detection.network_shape import CELLS, N_HEADS
from rsel_backend.encoders.pretrained.patches import TILE, PatchMap

LEAST_STEPS, STEPS_PER_BOX, MOST_STEPS = 300, 8, 2_400
PATCHES_PER_STEP = 1_150
LEARNING_RATE, WEIGHT_DECAY = 6e-3, 0.1
DROPPED_FEATURES = 0.6  # with fewer, a head learns which objects people happened to miss
ON_OBJECTS = 0.6  # of the windows; the rest fall anywhere
# A centre is a Gaussian whose deviation is this share of the box's side, but at least so many patches.
SPREAD, LEAST_SPREAD, FAINTEST = 0.12, 0.3, 0.05
# A large object's cells together count for no more than this many.
CELLS_PER_OBJECT = 6
OVERLAP_WEIGHT, EDGE_WEIGHT, CLASS_WEIGHT = 2.0, 2.0, 0.5
# Where a class is told by the way that it faces, the true view must outvote the mirrored ones.
TURNED_CLASS_WEIGHT = 0.5
# The encoder knows everyday things far less well on their side, so an upright view counts as so many.
UPRIGHT_VIEWS = 3
# The discriminant's covariance is drawn this far towards a sphere. It is far too sure, so its logits are scaled down.
SHRINKAGE, DISCRIMINANT_WEIGHT = 0.5, 0.1


class Example(NamedTuple):
    """One view of a labelled image. Rects are shares of that view."""

    rects: np.ndarray
    classes: np.ndarray
    ignored: np.ndarray  # rects that are neither one object nor background
    unknown: np.ndarray  # for each class, whether it may have boxes missing
    held_out: int | None  # from that head
    is_turned: bool
    is_upright: bool = True  # as a view that is only mirrored still is

    @property
    def class_weight(self) -> float:
        return TURNED_CLASS_WEIGHT if self.is_turned else 1


class Targets(NamedTuple):
    """For each cell."""

    nearness: torch.Tensor
    share: torch.Tensor  # of its object's weight, which adds up to 1
    counts: torch.Tensor  # how much, towards the centres
    classes: torch.Tensor
    reaches: torch.Tensor


def targets_of(example: Example, n_rows: int, n_columns: int) -> np.ndarray:
    """(rows, columns, 8), in cells: the fields of `Targets`. A cell belongs to the object that it is nearest."""
    places, scale = cell_centres(CELLS * n_rows, CELLS * n_columns), (n_columns, n_rows) * 2
    table = np.zeros((*places.shape[:2], 8), np.float32)
    table[..., 2] = 1
    for rect in example.ignored * scale:
        table[((places >= rect[:2]) & (places <= rect[2:])).all(axis=-1), 2] = 0
    for rect, code in zip(example.rects * scale, example.classes, strict=True):
        middle, spread = (rect[:2] + rect[2:]) / 2, np.maximum(SPREAD * (rect[2:] - rect[:2]), LEAST_SPREAD)
        (x, y), (to_x, to_y) = (
            np.maximum(CELLS * (middle - 3 * spread), 0).astype(int),
            (CELLS * (middle + 3 * spread) + 1).astype(int),
        )
        near, part = places[y:to_y, x:to_x], table[y:to_y, x:to_x]
        bell = np.exp(-0.5 * np.square((near - middle) / spread).sum(axis=-1))
        bell = np.where(bell > FAINTEST * bell.max(), bell / bell.max(), 0)
        own = bell > part[..., 0]
        values = bell[own], bell[own] / bell.sum(), min(1, CELLS_PER_OBJECT / bell.sum()), code
        reaches = np.maximum(np.hstack([near[own] - rect[:2], rect[2:] - near[own]]), 0.05)
        part[own] = np.column_stack([*np.broadcast_arrays(*values), reaches])
    return table


def loss_of(maps: Maps, targets: Targets, unknown: torch.Tensor, class_weights: torch.Tensor) -> torch.Tensor:
    """The last two are for each window."""
    centres, (reaches, classes) = maps.centres[:, 0], (each.permute(0, 2, 3, 1) for each in maps[1:])
    on, counts = targets.share > 0, targets.counts
    if unknown.any():  # what looks like a class that was not asked about may well be an object
        counts = counts * (on + ~on * (1 - (classes.detach().softmax(dim=-1) * unknown[:, None, None]).sum(dim=-1)))
    misses = functional.binary_cross_entropy_with_logits(centres, targets.nearness, reduction="none")
    found = (counts * misses * (centres.sigmoid() - targets.nearness).square()).sum()
    ours, true = reaches[on], targets.reaches[on]
    inner, area, true_area = ((each[:, :2] + each[:, 2:]).prod(dim=1) for each in (torch.min(ours, true), ours, true))
    apart, off = 1 - inner / (area + true_area - inner), (ours - true).abs().sum(dim=1) / true.sum(dim=1)
    named = functional.cross_entropy(classes[on], targets.classes[on].long(), reduction="none", label_smoothing=0.05)
    named = named * class_weights[:, None, None].expand_as(on)[on]
    each = OVERLAP_WEIGHT * apart + EDGE_WEIGHT * off + CLASS_WEIGHT * named
    return (found + targets.share[on] @ each) / targets.share.sum().clamp(min=1)


class _View(NamedTuple):
    codes: np.ndarray
    affine: np.ndarray  # (2, d): what standardises them
    targets: np.ndarray
    middles: np.ndarray  # of its objects, in patches
    points: np.ndarray  # their standardised features
    example: Example


def discriminant(points: np.ndarray, classes: np.ndarray, weights: np.ndarray, n_classes: int) -> list[np.ndarray]:
    """Directions and offsets. All classes are taken to be as likely, since the head knows which are common."""
    members = (classes == np.arange(n_classes)[:, None]) * weights
    means = members @ points / np.maximum(members.sum(axis=1, keepdims=True), 1e-9)
    apart, identity = points - means[classes], np.eye(points.shape[1])
    # With a box of unit spread besides, for when each class has only one.
    spread = ((apart.T * weights) @ apart + identity) / (weights.sum() + 1)
    directions = np.linalg.solve((1 - SHRINKAGE) * spread + SHRINKAGE * spread.diagonal().mean() * identity, means.T)
    return [DISCRIMINANT_WEIGHT * each for each in (directions, -0.5 * (means.T * directions).sum(axis=0))]


class Training:
    """It starts from seeded weights, so the result depends on the examples alone."""

    def __init__(self, maps: Sequence[PatchMap], examples: Sequence[Example], where: str) -> None:
        sample = np.concatenate([each.features[::3, ::3].reshape(-1, len(each.steps))[:500] for each in maps[:40]])
        mean, deviation = sample.mean(axis=0), sample.std(axis=0) + 1e-3
        views, sides = [], []
        for patches, example in zip(maps, examples, strict=True):
            rects = example.rects * (patches.codes.shape[1::-1] * 2)
            affine = np.stack([patches.middles - mean, patches.steps]) / deviation
            targets = targets_of(example, *patches.codes.shape[:2])
            points = affine[0] + affine[1] * within(patches.codes, example.rects)
            views.append(_View(patches.codes, affine, targets, (rects[:, :2] + rects[:, 2:]) / 2, points, example))
            sides += (rects[:, 2:] - rects[:, :2]).max(axis=1).tolist()
        window = int(np.clip(2 * np.quantile(sides, 0.75), 6, min(12, TILE)))
        n_boxes = sum(len(each.rects) for each in examples if not each.is_turned)
        self.n_steps, self.n_done = min(LEAST_STEPS + STEPS_PER_BOX * n_boxes, MOST_STEPS), 0
        views += [view for view in views if view.example.is_upright] * (UPRIGHT_VIEWS - 1)
        self._trainers = []
        for number in range(N_HEADS):
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(number)
                head = DetectionHead(len(mean), len(examples[0].unknown))
            head.mean, head.deviation = torch.from_numpy(mean), torch.from_numpy(deviation)
            own = [view for view in views if view.example.held_out != number]
            head.directions, head.offsets = (torch.from_numpy(each).float() for each in _discriminant(own))
            self._trainers.append(_Trainer(head.to(where), own, window, self.n_steps, number))

    def advance(self, n_steps: int) -> None:
        n_steps, n_threads = min(n_steps, self.n_steps - self.n_done), torch.get_num_threads()
        try:
            with ThreadPoolExecutor(N_HEADS, "rsel-train") as pool:
                list(
                    pool.map(
                        lambda trainer: trainer.advance(n_steps, max(1, min(n_threads // N_HEADS, 4))), self._trainers
                    )
                )
        finally:
            torch.set_num_threads(n_threads)
        self.n_done += n_steps

    @property
    def weights(self) -> bytes:
        return weights_of([trainer.head for trainer in self._trainers])


def _discriminant(views: Sequence[_View]) -> list[np.ndarray]:
    parts = [(view.points, view.example.classes, [view.example.class_weight] * len(view.points)) for view in views]
    points, classes, weights = map(np.concatenate, zip(*parts, strict=True))
    return discriminant(points, classes, weights.astype(np.float32), len(views[0].example.unknown))


class _Trainer:
    def __init__(self, head: DetectionHead, views: Sequence[_View], window: int, n_steps: int, seed: int) -> None:
        self.head, self._views, self._window, self._rng = head, views, window, np.random.default_rng(seed)
        self._with_objects = [view for view in views if len(view.middles)] or views
        self._optimiser = torch.optim.AdamW(head.parameters(), weight_decay=WEIGHT_DECAY, fused=True)
        self._schedule = torch.optim.lr_scheduler.OneCycleLR(
            self._optimiser, LEARNING_RATE, n_steps, pct_start=0.1, cycle_momentum=False
        )

    def advance(self, n_steps: int, n_threads: int) -> None:
        torch.set_num_threads(n_threads)
        torch.set_flush_denormal(True)  # for this thread. Such numbers are many times slower.
        for _ in range(n_steps):
            self._optimiser.zero_grad()
            self._loss().backward()
            self._optimiser.step()
            self._schedule.step()

    def _loss(self) -> torch.Tensor:
        side, where = self._window, self.head.mean.device
        windows = [self._draw() for _ in range(PATCHES_PER_STEP // side**2)]
        codes = np.stack([view.codes[y : y + side, x : x + side] for view, x, y in windows])
        tables = [
            view.targets[CELLS * y : CELLS * (y + side), CELLS * x : CELLS * (x + side)] for view, x, y in windows
        ]
        affine, examples = np.stack([view.affine for view, _, _ in windows]), [view.example for view, _, _ in windows]
        kept = np.float32(1 - DROPPED_FEATURES)
        affine *= (self._rng.random(affine[:, :1].shape, np.float32) < kept) / kept
        class_weights = np.array([each.class_weight for each in examples], np.float32)
        arrays = (
            codes,
            affine[:, :, None, None],
            np.stack(tables),
            np.stack([each.unknown for each in examples]),
            class_weights,
        )
        raw, scaling, table, unknown, weights = (torch.from_numpy(each).to(where) for each in arrays)
        maps = self.head(torch.addcmul(scaling[:, 0], scaling[:, 1], raw.float()))
        return loss_of(maps, Targets._make([*table[..., :4].unbind(-1), table[..., 4:]]), unknown, weights)

    def _draw(self) -> tuple[_View, int, int]:
        rng, side = self._rng, self._window
        views = self._with_objects if (on_object := rng.random() < ON_OBJECTS) else self._views
        view = views[int(rng.integers(len(views)))]
        n_rows, n_columns = view.codes.shape[:2]
        if on_object and len(view.middles):
            x, y = view.middles[rng.integers(len(view.middles))] + rng.uniform(-side / 3, side / 3, 2)
        else:
            x, y = rng.random(2) * (n_columns, n_rows)
        return (
            view,
            int(min(max(x + (1 - side) / 2, 0), n_columns - side)),
            int(min(max(y + (1 - side) / 2, 0), n_rows - side)),
        )
