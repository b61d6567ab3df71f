"""A preset, run by torch."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel
from transformers.utils import logging

from rsel_backend.media.presets import IMAGENET_MEAN, IMAGENET_STD


class TorchModel:
    def __init__(self, folder: Path, device: str, number_format: str) -> None:
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        model = AutoModel.from_pretrained(folder)
        self._model = model.to(device, getattr(torch, number_format)).eval()
        self._mean, self._std = (torch.tensor(each, device=device) for each in (IMAGENET_MEAN, IMAGENET_STD))

    def __call__(self, pixels: Sequence[np.ndarray]) -> np.ndarray:
        with torch.inference_mode():
            batch = (torch.from_numpy(np.stack(pixels)).to(self._mean.device) / 255 - self._mean) / self._std
            hidden = self._model(pixel_values=batch.permute(0, 3, 1, 2).to(self._model.dtype)).last_hidden_state
            features = hidden[:, 0].float().cpu().numpy()
        if not np.isfinite(features).all() and self._model.dtype == torch.float16:
            self._model.float()  # half precision has overflowed
            return self(pixels)
        return features
