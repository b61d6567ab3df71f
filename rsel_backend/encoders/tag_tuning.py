"""Tuning for tags. Each has a direction, and an image is scored by the patches that point that way most."""

import torch
from torch import nn
from torch.nn import functional

from rsel_backend.encoders.pretrained.frozen_layers import N_BEST_PATCHES, TAG_SHARPNESS
from rsel_backend.encoders.tuning import BATCH_SIZE, TunedLayers, Tuner


class TunedTagLayers(TunedLayers):
    """From (n, tokens, d) to a score for each tag."""

    directions: nn.Parameter  # (tags, d + 1); the last is a bias
    centre: torch.Tensor

    def _resized(self, state: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        self.begin(state["directions"].float(), state["centre"].float())
        return state

    def begin(self, directions: torch.Tensor, centre: torch.Tensor) -> None:
        self.directions = nn.Parameter(directions)
        self.register_buffer("centre", centre)

    def logits(self, tokens: torch.Tensor) -> torch.Tensor:
        cosines = functional.normalize(self.patches(tokens) - self.centre, dim=2) @ self.directions[:, :-1].T
        return TAG_SHARPNESS * (
            cosines.topk(min(N_BEST_PATCHES, cosines.shape[1]), dim=1)[0].mean(dim=1) + self.directions[:, -1]
        )

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return torch.sigmoid(self.logits(tokens) / 2)


class TagTuner(Tuner):
    """Its `classes` are (n, tags): a chance, or -1 for unknown. Every patch is used: a tag may be in just one."""

    top: TunedTagLayers

    def _first_directions(self) -> nn.Parameter:
        with torch.no_grad():
            means = torch.cat([self.top.patches(part).mean(dim=1) for part in self.tokens.split(BATCH_SIZE)])
            ticked, centre = self.classes.clamp(min=0).float(), means.mean(dim=0)
            directions = functional.normalize(ticked.T @ (means - centre))
            self.top.begin(functional.pad(directions, (0, 1)), centre)
            shares = (ticked.sum(dim=0) + 0.5) / ((self.classes >= 0).sum(dim=0) + 1)
            typical = self.top.logits(self.tokens[: 4 * BATCH_SIZE]).mean(dim=0)
            self.top.directions[:, -1] = (torch.logit(shares) - typical) / TAG_SHARPNESS
        return self.top.directions

    def loss(self, step: int, rows: torch.Tensor) -> torch.Tensor:
        wanted = self.classes[rows]
        logits, known = self.top.logits(self.tokens[rows]), (wanted >= 0).float()
        total = functional.binary_cross_entropy_with_logits(logits, wanted.clamp(min=0).float(), known, reduction="sum")
        return total / len(rows)
