"""What the training of any heads on patch features has in common. Each head gets a core of its own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import nn

from rsel_backend.detection.graph import NOISE
from rsel_backend.device import device, has_bfloat16
from rsel_backend.encoders.pretrained.patches import PatchMap
from rsel_backend.jobs.training import TrainingState

STEPS_PER_CALL = 50
LEARNING_RATE, WEIGHT_DECAY = 6e-3, 0.1
CONTRAST, TINT, BRIGHTNESS = 0.25, 0.1, 0.25  # the deviations of a window's random changes

H = TypeVar("H", bound=nn.Module)


def feature_moments(maps: Sequence[PatchMap]) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the deviation of each feature, from a sample of the patches."""
    sample = np.concatenate([each.features[::3, ::3].reshape(-1, len(each.steps))[:500] for each in maps[:40]])
    return sample.mean(axis=0), sample.std(axis=0) + 1e-3


class Scaled(NamedTuple):
    """An image's patches, with what standardises their features and their pixels."""

    patches: PatchMap
    affine: np.ndarray  # the (2, d) offsets and scales of the codes
    colour: np.ndarray  # the mean of the pixels
    contrast: float

    @classmethod
    def of(cls, patches: PatchMap, mean: np.ndarray, deviation: np.ndarray) -> Self:
        affine, pixels = np.stack([patches.middles - mean, patches.steps]) / deviation, patches.pixels.reshape(-1, 3)
        return cls(patches, affine, pixels.mean(axis=0).astype(np.float32), float(pixels.std(axis=0).mean()) + NOISE)

    def jittered(self, window: tuple[slice, ...], rng: np.random.Generator) -> np.ndarray:
        """Return a window of the standardised pixels, in a random light."""
        gain = (np.exp(rng.normal(0, CONTRAST) + rng.normal(0, TINT, 3)) / self.contrast).astype(np.float32)
        return (self.patches.pixels[window] - self.colour) * gain + np.float32(rng.normal(0, BRIGHTNESS))


def cells_of(corner: Sequence[int], side: int, n: int) -> tuple[slice, ...]:
    """Index a square window of patches, in a map that has `n` cells along the side of each."""
    return tuple(slice(n * start, n * (start + side)) for start in corner)


class HeadTrainer(ABC, Generic[H]):
    """A head starts from seeded weights, so the result depends on the examples alone."""

    def __init__(self, number: int, new_head: Callable[[], H], n_steps: int) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(number)
            self.head = new_head().to(device())
        self._rng = np.random.default_rng(number)
        self._optimiser = torch.optim.AdamW(self.head.parameters(), weight_decay=WEIGHT_DECAY, fused=True)
        self._schedule = torch.optim.lr_scheduler.OneCycleLR(
            self._optimiser, LEARNING_RATE, n_steps, pct_start=0.1, cycle_momentum=False
        )

    @abstractmethod
    def loss(self) -> torch.Tensor:
        """The loss on a new batch of windows."""

    def advance(self, n_steps: int, n_threads: int) -> None:
        torch.set_num_threads(n_threads)
        torch.set_flush_denormal(True)  # Denormal numbers are many times slower. This affects only our thread.
        for _ in range(n_steps):
            self._optimiser.zero_grad()
            self.loss().backward()
            self._optimiser.step()
            self._schedule.step()

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(next(self.head.parameters()).device)

    def maps(self, codes: np.ndarray, affine: np.ndarray, pixels: np.ndarray, dropped: float) -> Any:
        """Run the head. `affine` has each window's offsets and scales. The `dropped` share of its features become 0."""
        kept = np.float32(1 - dropped)
        scaling = self.tensor(affine * ((self._rng.random(affine[:, :1].shape, np.float32) < kept) / kept))
        features = torch.addcmul(scaling[:, 0, None, None], scaling[:, 1, None, None], self.tensor(codes).float())
        where = features.device.type
        with torch.autocast(where, torch.bfloat16, enabled=has_bfloat16(where)):
            return self.head(features, self.tensor(pixels))


def train_together(trainers: Sequence[HeadTrainer], n_steps: int) -> Iterator[TrainingState]:
    """Yield the progress before each few steps."""
    for n_done in range(0, n_steps, STEPS_PER_CALL):
        yield TrainingState(n_done, n_steps)
        _advance_together(trainers, min(STEPS_PER_CALL, n_steps - n_done))


def _advance_together(trainers: Sequence[HeadTrainer], n_steps: int) -> None:
    n_threads = torch.get_num_threads()
    each = max(1, min(n_threads // len(trainers), 4))
    try:
        with ThreadPoolExecutor(len(trainers), "rsel-train") as pool:
            list(pool.map(lambda trainer: trainer.advance(n_steps, each), trainers))
    finally:
        torch.set_num_threads(n_threads)
