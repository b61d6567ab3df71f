"""The stock SAM 2 of `transformers`, run in two halves and at any side that is a multiple of 32 pixels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import pixel_shuffle, pixel_unshuffle

from rsel_backend.encoders.checkpoints.torch_model import load_stock
from rsel_backend.encoders.presets import IMAGENET_MEAN, IMAGENET_STD
from rsel_backend.encoders.pretrained.patches import PatchMap

# The decoder takes three feature maps, which have this many cells along the side of a patch.
_CELLS = (4, 2, 1)


class TorchSam:
    def __init__(self, folder: Path, device: str) -> None:
        self._model, self._device = load_stock("Sam2Model", folder).to(device), device
        self._mean, self._std = (torch.tensor(each, device=device) for each in (IMAGENET_MEAN, IMAGENET_STD))

    @torch.inference_mode()
    def encode(self, pixels: Sequence[np.ndarray]) -> np.ndarray:
        """Return (images, rows, columns, d). A patch holds its cells of all three maps, so that they are one array."""
        model, decoder = self._model, self._model.mask_decoder
        images = (torch.from_numpy(np.stack(pixels)).to(self._device) / 255 - self._mean) / self._std
        fine, middle, coarse = model.vision_encoder(images.permute(0, 3, 1, 2)).fpn_hidden_states
        maps = decoder.conv_s0(fine), decoder.conv_s1(middle), coarse + model.no_memory_embedding.view(-1, 1, 1)
        stacked = torch.cat([pixel_unshuffle(each, n) for each, n in zip(maps, _CELLS, strict=True)], dim=1)
        return stacked.permute(0, 2, 3, 1).contiguous().cpu().numpy()

    @torch.inference_mode()
    def decode(
        self, patches: PatchMap, tokens: np.ndarray, corners: np.ndarray, span: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Answer each prompt from its own square of patches, which starts at its corner and has `span` along a side.

        `tokens` is (prompts, points, 3). Returns the logits of those squares, and each answer's expected IoU.
        """
        model, prompts, d = self._model, self._model.prompt_encoder, self._model.mask_decoder.hidden_size
        at = corners[:, None, None] + np.stack(np.meshgrid(np.arange(span), np.arange(span)), axis=-1)
        features = self._tensor(patches.codes[at[..., 1], at[..., 0]]).mul_(self._tensor(patches.steps))
        maps = features.add_(self._tensor(patches.middles)).permute(0, 3, 1, 2).split([2 * d, d, d], dim=1)
        *finer, coarse = (pixel_shuffle(each, n) for each, n in zip(maps, _CELLS, strict=True))
        places = model.shared_image_embedding(self._tensor((at + 0.5) / len(patches.codes)))
        # The library takes the numbers of pixels at the side that the model was trained on, and adds half a pixel.
        points = self._tensor(tokens[:, None, :, :2].clip(0, 1) * prompts.input_image_size - 0.5)
        embedded, _ = prompts(points, self._tensor(tokens[:, None, :, 2]).long(), None, None)
        logits, ious, *_ = model.mask_decoder(
            image_embeddings=coarse,
            image_positional_embeddings=places.permute(0, 3, 1, 2),
            sparse_prompt_embeddings=embedded,
            dense_prompt_embeddings=prompts.no_mask_embed.weight.view(1, -1, 1, 1),
            multimask_output=tokens.shape[1] == 1,
            high_resolution_features=finer,
        )
        return logits[:, 0].cpu().numpy(), ious[:, 0].cpu().numpy()

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self._device)
