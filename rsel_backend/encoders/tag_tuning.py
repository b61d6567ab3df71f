"""Fine-tuning for tags. Each tag has a direction, and an image is scored by the patches that are closest to it."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from rsel_backend.encoders.pretrained.frozen_layers import N_BEST_PATCHES, TAG_SHARPNESS
from rsel_backend.encoders.tuning import BATCH_SIZE, TunedLayers, Tuner


class TunedTagLayers(TunedLayers):
    """Maps (n, tokens, d) to a score for each tag."""

    directions: nn.Parameter  # (tags, d + 1), with the bias in the last column
    centre: torch.Tensor

    def load_state_dict(self, state_dict: Any, strict: bool = True, assign: bool = False) -> Any:
        # The shapes of these two depend on the number of tags.
        self.set_directions(state_dict["directions"].float(), state_dict["centre"].float())
        return super().load_state_dict(state_dict, strict, assign)

    def set_directions(self, directions: torch.Tensor, centre: torch.Tensor) -> None:
        self.directions = nn.Parameter(directions.to(self._device))
        self.register_buffer("centre", centre.to(self._device))

    def logits(self, tokens: torch.Tensor) -> torch.Tensor:
        cosines = functional.normalize(self.patches(tokens) - self.centre, dim=2) @ self.directions[:, :-1].T
        best = cosines.topk(min(N_BEST_PATCHES, cosines.shape[1]), dim=1)[0].mean(dim=1)
        return TAG_SHARPNESS * (best + self.directions[:, -1])

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return torch.sigmoid(self.logits(tokens) / 2)


class TagTuner(Tuner):
    """`classes` holds each tag's probability, or -1 if unknown. No patch is dropped, since a tag may be in only one."""

    layers: TunedTagLayers

    def _first_directions(self) -> nn.Parameter:
        with torch.no_grad():
            rows = torch.arange(len(self.tokens))
            means = torch.cat([self.layers.patches(self.batch(part)).mean(dim=1) for part in rows.split(BATCH_SIZE)])
            ticked, centre = self.classes.clamp(min=0).float(), means.mean(dim=0)
            directions = functional.normalize(ticked.T @ (means - centre))
            self.layers.set_directions(functional.pad(directions, (0, 1)), centre)
            shares = (ticked.sum(dim=0) + 0.5) / ((self.classes >= 0).sum(dim=0) + 1)
            typical = self.layers.logits(self.batch(rows[: 4 * BATCH_SIZE])).mean(dim=0)
            self.layers.directions[:, -1] = (torch.logit(shares) - typical) / TAG_SHARPNESS
        return self.layers.directions

    def loss(self, step: int, rows: torch.Tensor) -> torch.Tensor:
        wanted = self.classes[rows]
        logits, known = self.layers.logits(self.batch(rows)), (wanted >= 0).float()
        total = functional.binary_cross_entropy_with_logits(logits, wanted.clamp(min=0).float(), known, reduction="sum")
        return total / len(rows)
