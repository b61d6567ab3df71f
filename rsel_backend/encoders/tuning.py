"""DINOv2's last layers, tuned on a project's labels. They take the tokens of `Stem`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load, save
from torch import nn
from torch.nn import functional

from rsel_backend.device import device
from rsel_backend.encoders.pretrained.dinov2_config import dinov2_config, n_registers
from rsel_backend.encoders.pretrained.frozen_layers import N_TUNED_LAYERS
from rsel_backend.encoders.pretrained.torch_model import load_stock, without_registers
from rsel_backend.files import write_bytes

N_EPOCHS, BATCH_SIZE = 8, 16
# Images seen in all: the budget of time.
LEAST_SEEN, MOST_SEEN = 1_000, 8_000
LEARNING_RATE, CLASS_LEARNING_RATE = 1e-4, 3e-3
# Each step sees a random part of the patches. That is our only augmentation, and it makes a step twice as fast.
KEPT_PATCHES = 0.5
SHARPNESS, LABEL_SMOOTHING = 16, 0.1


class TunedLayers(nn.Module):
    """From (n, tokens, d) to (n, 2 * d): the class token, and the mean of the patches."""

    def __init__(self, pretrained: Path, tuned: Path | None = None, *, exact: bool = False) -> None:
        """An `exact` one runs in float32 on the CPU, so that a graph can be checked against it."""
        super().__init__()
        self.n_registers = n_registers(dinov2_config(pretrained))
        model = load_stock("AutoModel", pretrained)
        self.layers, self.norm = model.encoder.layer[-N_TUNED_LAYERS:], model.layernorm
        self.width, self._device = model.config.hidden_size, "cpu" if exact else device()
        if tuned:
            self.load_state_dict(self._resized(load(tuned.read_bytes())))
        self.to(self._device).eval()
        cuda = self._device == "cuda" and torch.cuda.is_bf16_supported()
        self._in_16_bits = not exact and (cuda or (self._device == "cpu" and torch.cpu._is_avx512_bf16_supported()))

    def _resized(self, state: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Make room for whatever else the weights hold."""
        return state

    def patches(self, tokens: torch.Tensor) -> torch.Tensor:
        """The class token and the patches that come out of the last layer."""
        tokens = tokens.to(self._device).float()
        with torch.autocast(self._device, torch.bfloat16, enabled=self._in_16_bits):
            for layer in self.layers:
                tokens = layer(tokens)
        return self.norm(without_registers(tokens, self.n_registers).float())

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.pooled(tokens)

    def pooled(self, tokens: torch.Tensor) -> torch.Tensor:
        tokens = self.patches(tokens)
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1)

    def encode(self, tokens: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return torch.cat([self(part) for part in torch.from_numpy(tokens).split(BATCH_SIZE)]).cpu().numpy()

    def save(self, file: Path) -> None:
        write_bytes(file, save({name: value.cpu().half() for name, value in self.state_dict().items()}))


class Tuner:
    """It always starts from the pretrained weights, so the result depends on today's labels alone."""

    def __init__(
        self,
        top: TunedLayers,
        tokens: np.ndarray,
        classes: np.ndarray,
        kept_patches: float = KEPT_PATCHES,
        learning_rate: float = LEARNING_RATE,
        n_seen: int | None = None,
    ) -> None:
        """`classes` are numbered from 0 with no gaps; or are (n, classes), with what each image is worth to each."""
        self.top, self.tokens, self._random = top, torch.from_numpy(tokens), torch.Generator().manual_seed(0)
        self._kept_patches, self._learning_rate = kept_patches, learning_rate
        self.n_steps = (n_seen or min(max(N_EPOCHS * len(tokens), LEAST_SEEN), MOST_SEEN)) // BATCH_SIZE
        self.classes = torch.from_numpy(classes).to(top.norm.weight.device)
        self._directions = self._first_directions()

    def _first_directions(self) -> nn.Parameter:
        features = torch.from_numpy(self.top.encode(self.tokens.numpy())).to(self.classes.device)
        self._centre = features.mean(dim=0)
        # Each class starts at its mean. From a random start, the first steps would wreck what the layers know.
        members = self.classes if self.classes.ndim == 2 else functional.one_hot(self.classes).float()
        means = members.T @ functional.normalize(features - self._centre)
        return nn.Parameter(functional.normalize(means))

    def steps(self) -> Iterator[int]:
        """Train, and yield how many of `n_steps` are done."""
        layers = [each for each in self.top.parameters() if each is not self._directions]
        groups = [{"params": layers}, {"params": [self._directions]}]
        optimiser = torch.optim.Adam(groups, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimiser, [self._learning_rate, CLASS_LEARNING_RATE], self.n_steps, pct_start=0.15, cycle_momentum=False
        )
        n = len(self.tokens)
        order = torch.cat(
            [torch.randperm(n, generator=self._random) for _ in range(self.n_steps * BATCH_SIZE // n + 1)]
        )
        for step, rows in enumerate(order.split(BATCH_SIZE)[: self.n_steps]):
            optimiser.zero_grad()
            self.loss(step, rows).backward()
            nn.utils.clip_grad_norm_(self.top.parameters(), 1)
            optimiser.step()
            schedule.step()
            yield step + 1

    def loss(self, step: int, rows: torch.Tensor) -> torch.Tensor:
        """Cross-entropy, which does better here than the joint paper's triplets: docs/benchmarks.md."""
        cosines = self.glimpse(self.tokens[rows]) @ functional.normalize(self._directions).T
        return functional.cross_entropy(SHARPNESS * cosines, self.classes[rows], label_smoothing=LABEL_SMOOTHING)

    def glimpse(self, tokens: torch.Tensor) -> torch.Tensor:
        """Features of unit length, from the class token, any registers, and a random part of the patches."""
        draws = torch.rand(tokens.shape[:2], generator=self._random)
        n_first = 1 + self.top.n_registers
        draws[:, :n_first] = torch.arange(-n_first, 0)  # They are always kept, and in their order.
        kept = draws.argsort(dim=1)[:, : n_first + round(self._kept_patches * (tokens.shape[1] - n_first))]
        return functional.normalize(self.top(tokens.take_along_dim(kept[..., None], dim=1)) - self._centre)
