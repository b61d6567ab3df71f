"""The stock SAM 2 of `transformers`, run in two halves and at any side that is a multiple of 32 pixels."""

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
    def encode(self, pixels: np.ndarray) -> np.ndarray:
        """Return (rows, columns, d) features. A patch holds its cells of all three maps, so that they are one array."""
        model, decoder = self._model, self._model.mask_decoder
        image = (torch.from_numpy(pixels).to(self._device) / 255 - self._mean) / self._std
        fine, middle, coarse = model.vision_encoder(image.permute(2, 0, 1)[None]).fpn_hidden_states
        maps = decoder.conv_s0(fine), decoder.conv_s1(middle), coarse + model.no_memory_embedding.view(-1, 1, 1)
        stacked = torch.cat([pixel_unshuffle(each[0], n) for each, n in zip(maps, _CELLS, strict=True)])
        return stacked.permute(1, 2, 0).contiguous().cpu().numpy()

    @torch.inference_mode()
    def decode(self, patches: PatchMap, points: np.ndarray, roles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        model, prompts = self._model, self._model.prompt_encoder
        codes, middles, steps = (torch.from_numpy(each).to(self._device) for each in patches[:3])
        d = model.mask_decoder.hidden_size
        maps = (middles + steps * codes).permute(2, 0, 1)[None].split([2 * d, d, d], dim=1)
        *finer, coarse = (pixel_shuffle(each, n) for each, n in zip(maps, _CELLS, strict=True))
        along = (torch.arange(len(codes), device=self._device) + 0.5) / len(codes)
        places = model.shared_image_embedding(torch.stack(torch.meshgrid(along, along, indexing="xy"), dim=-1))
        # The library takes the numbers of pixels at the side that the model was trained on, and adds half a pixel.
        at = torch.tensor(points * prompts.input_image_size - 0.5, dtype=torch.float32, device=self._device)
        tokens, _ = prompts(at[None], torch.tensor(roles, device=self._device)[None], None, None)
        logits, ious, *_ = model.mask_decoder(
            image_embeddings=coarse,
            image_positional_embeddings=places.permute(2, 0, 1)[None],
            sparse_prompt_embeddings=tokens,
            dense_prompt_embeddings=prompts.no_mask_embed.weight.view(1, -1, 1, 1),
            multimask_output=roles.shape[1] == 1,
            high_resolution_features=finer,
        )
        return logits[0].cpu().numpy(), ious[0].cpu().numpy()
