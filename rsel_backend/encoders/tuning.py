"""Fine-tune DINOv2's last layers on a project's labels. They take the tokens that `FrozenLayers` gives."""

from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from safetensors.torch import load, save
from torch import nn
from torch.nn import functional

from rsel_backend.device import device, has_bfloat16
from rsel_backend.encoders.checkpoints.dinov2_config import dinov2_config, n_registers
from rsel_backend.encoders.checkpoints.torch_model import load_stock, without_registers
from rsel_backend.encoders.pretrained.frozen_layers import N_TUNED_LAYERS

BATCH_SIZE = 16
# These bound the number of images that a training sees, over all epochs, and so the time that it takes.
LEAST_SEEN, MOST_SEEN = 1_000, 8_000
CLASS_LEARNING_RATE = 3e-3
# Each step sees a random part of the patches, which augments the images and makes a step twice as fast.
KEPT_PATCHES = 0.5
SHARPNESS, LABEL_SMOOTHING = 16, 0.1
# The classes start at the means of about this many examples in all, and of at least so many each.
N_FIRST_EXAMPLES, LEAST_FIRST_EXAMPLES = 200, 3


class Tokens(Protocol):
    """Each example's tokens. They are read a batch at a time, since all of them could take gigabytes."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


class TunedLayers(nn.Module):
    """Maps (n, tokens, d) to the (n, d) class tokens."""

    def __init__(self, pretrained: Path, tuned: bytes | None = None, *, exact: bool = False) -> None:
        """An `exact` one runs in float32 on the CPU, so that a graph can be checked against it."""
        super().__init__()
        self.n_registers = n_registers(dinov2_config(pretrained))
        model = load_stock("AutoModel", pretrained)
        self.layers, self.norm = model.encoder.layer[-N_TUNED_LAYERS:], model.layernorm
        self.width, self._device = model.config.hidden_size, "cpu" if exact else device()
        if tuned:
            self.load_state_dict(load(tuned))
        self.to(self._device).eval()
        self._in_16_bits = not exact and has_bfloat16(self._device)

    def patches(self, tokens: torch.Tensor) -> torch.Tensor:
        """Return the class token and the patches that come out of the last layer."""
        tokens = tokens.to(self._device).float()
        with torch.autocast(self._device, torch.bfloat16, enabled=self._in_16_bits):
            for layer in self.layers:
                tokens = layer(tokens)
        return self.norm(without_registers(tokens, self.n_registers).float())

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.patches(tokens)[:, 0]

    def pooled(self, tokens: torch.Tensor) -> torch.Tensor:
        """Return the class token beside the mean of the patches. The loss takes both, so that every patch learns."""
        tokens = self.patches(tokens)
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1)

    def encode(self, tokens: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return torch.cat([self(part) for part in torch.from_numpy(tokens).split(BATCH_SIZE)]).cpu().numpy()

    def weights(self) -> bytes:
        return save({name: value.cpu().half() for name, value in self.state_dict().items()})


class Tuner:
    """Tuning always starts from the pretrained weights, so the result depends on the current labels alone."""

    def __init__(
        self,
        layers: TunedLayers,
        tokens: Tokens,
        classes: np.ndarray,
        n_epochs: float,
        learning_rate: float,
        kept_patches: float = KEPT_PATCHES,
    ) -> None:
        """`classes` holds class numbers from 0 with no gaps, or is an (n, classes) array of soft labels."""
        self.layers, self.tokens, self._random = layers, tokens, torch.Generator().manual_seed(0)
        self._kept_patches, self._learning_rate = kept_patches, learning_rate
        self.n_steps = min(max(round(n_epochs * len(tokens)), LEAST_SEEN), MOST_SEEN) // BATCH_SIZE
        self.classes = torch.from_numpy(classes).to(layers.norm.weight.device)
        self._directions = self._first_directions()

    def batch(self, rows: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(self.tokens[rows.numpy()])

    def _first_directions(self) -> nn.Parameter:
        """Each class starts at its mean. From a random start, the first steps would wreck the pretrained features."""
        members = self.classes if self.classes.ndim == 2 else functional.one_hot(self.classes).float()
        n_each = min(max(N_FIRST_EXAMPLES // members.shape[1], LEAST_FIRST_EXAMPLES), len(members))
        rows = members.argsort(dim=0, descending=True, stable=True)[:n_each].unique().cpu()
        with torch.no_grad():
            features = torch.cat([self.layers.pooled(self.batch(part)) for part in rows.split(BATCH_SIZE)])
        self._centre = features.mean(dim=0)
        means = members[rows].T @ functional.normalize(features - self._centre)
        return nn.Parameter(functional.normalize(means))

    def steps(self) -> Iterator[int]:
        """Train, and yield how many of `n_steps` are done."""
        pretrained = [each for each in self.layers.parameters() if each is not self._directions]
        optimiser = torch.optim.Adam([{"params": pretrained}, {"params": [self._directions]}], fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimiser, [self._learning_rate, CLASS_LEARNING_RATE], self.n_steps, pct_start=0.15, cycle_momentum=False
        )
        n_epochs = self.n_steps * BATCH_SIZE // len(self.tokens) + 1
        order = torch.cat([torch.randperm(len(self.tokens), generator=self._random) for _ in range(n_epochs)])
        for step, rows in enumerate(order.split(BATCH_SIZE)[: self.n_steps]):
            optimiser.zero_grad()
            self.loss(step, rows).backward()
            nn.utils.clip_grad_norm_(self.layers.parameters(), 1)
            optimiser.step()
            schedule.step()
            yield step + 1

    def loss(self, step: int, rows: torch.Tensor) -> torch.Tensor:
        """We use cross-entropy, which beats the joint paper's triplet loss in `benchmarks/tuning_losses.py`."""
        cosines = self.augmented_features(self.batch(rows)) @ functional.normalize(self._directions).T
        return functional.cross_entropy(SHARPNESS * cosines, self.classes[rows], label_smoothing=LABEL_SMOOTHING)

    def augmented_features(self, tokens: torch.Tensor) -> torch.Tensor:
        """Return features of unit length, from the class token, any registers, and a random part of the patches."""
        draws = torch.rand(tokens.shape[:2], generator=self._random)
        n_first = 1 + self.layers.n_registers
        draws[:, :n_first] = torch.arange(-n_first, 0)  # They are always kept, and in their order.
        kept = draws.argsort(dim=1)[:, : n_first + round(self._kept_patches * (tokens.shape[1] - n_first))]
        return functional.normalize(self.layers.pooled(tokens.take_along_dim(kept[..., None], dim=1)) - self._centre)
