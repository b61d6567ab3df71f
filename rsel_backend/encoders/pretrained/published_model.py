"""Any `transformers` vision model, with the preprocessing and the pooling that it was published with."""

from collections.abc import Mapping, Sequence
from functools import partial
from inspect import signature
from itertools import groupby
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import AutoConfig, AutoModel
from transformers.models.auto.image_processing_auto import AutoImageProcessor
from transformers.utils import logging

from rsel_backend.encoders.checkpoints.torch_model import without_overflow
from rsel_backend.errors import InputError

Inputs = Mapping[str, np.ndarray]

DEFAULT_SIDE = 224
# A processor that scales the short side would blow a thin strip up to gigabytes.
MOST_ASPECT = 20
# These models have a class token, but were trained to be read through their pooler.
_POOLED = ("beit", "data2vec-vision")


class PublishedModel:
    def __init__(self, name: str, revision: str | None, device: str, number_format: str, *, download: bool) -> None:
        logging.set_verbosity_error()
        logging.enable_progress_bar() if download else logging.disable_progress_bar()
        source = {"revision": revision, "trust_remote_code": False, "local_files_only": not download}
        config = AutoConfig.from_pretrained(name, **source)
        if getattr(config, "is_encoder_decoder", False):
            raise InputError(
                f"a {config.model_type} is an encoder and a decoder, and gives no one vector for an image."
            )
        if hasattr(config, "mask_ratio"):  # MAE would hide three quarters of each image, at random.
            config.mask_ratio = 0.0
        model, loading = AutoModel.from_pretrained(name, config=config, output_loading_info=True, **source)
        self._two_towers = hasattr(model, "get_image_features") and hasattr(model, "text_model")
        self._parameters = signature(model.get_image_features if self._two_towers else model.forward).parameters
        if "pixel_values" not in self._parameters:
            raise InputError(f"a {config.model_type} does not take images.")
        if missing := sorted(key for key in loading["missing_keys"] if not _is_optional(key)):
            raise InputError(f"its files lack weights such as {missing[0]}, which would be random.")
        if self._two_towers:
            del model.text_model
        # By default it would use torchvision where that is installed, and features would differ between machines.
        self._processor = AutoImageProcessor.from_pretrained(name, backend="pil", **source)
        self._model = model.to(device, getattr(torch, number_format)).eval()
        self._by_class_token = config.model_type not in _POOLED and any(
            key.endswith("cls_token") for key, _ in model.named_parameters()
        )
        sizes = [dict(getattr(self._processor, key, None) or {}) for key in ("size", "crop_size")]
        self.side = max((int(side) for size in sizes for side in size.values() if side), default=DEFAULT_SIDE)
        self([self.prepare(Image.new("RGB", (64, 48), "grey"))])  # This refuses a model that we cannot run.

    def prepare(self, image: Image.Image) -> Inputs:
        if max(image.size) > (most := MOST_ASPECT * min(image.size)):
            image = image.resize((min(image.width, most), min(image.height, most)))
        inputs = dict(self._processor(images=[np.array(image)], input_data_format="channels_last", return_tensors="np"))
        if "pixel_attention_mask" not in self._parameters and "pixel_attention_mask" in inputs:
            inputs["attention_mask"] = inputs.pop("pixel_attention_mask")
        return {key: value for key, value in inputs.items() if key in self._parameters}

    def __call__(self, prepared: Sequence[Inputs]) -> np.ndarray:
        """Some processors keep each image's shape, so only images of one shape are batched together."""
        alike = groupby(prepared, lambda inputs: inputs["pixel_values"].shape)
        return np.concatenate([without_overflow(self._model, partial(self._encode, list(batch))) for _, batch in alike])

    def _encode(self, batch: list[Inputs]) -> torch.Tensor:
        model = self._model
        inputs = {
            key: torch.from_numpy(np.concatenate([each[key] for each in batch])).to(model.device) for key in batch[0]
        }
        inputs["pixel_values"] = inputs["pixel_values"].to(model.dtype)
        with torch.inference_mode():
            output = (model.get_image_features if self._two_towers else model)(**inputs)
            return self._pooled(output).flatten(1)

    def _pooled(self, output: Any) -> torch.Tensor:
        if isinstance(output, torch.Tensor):
            return output
        # A ViT's pooler is left out of most checkpoints, and untrained in others.
        if self._by_class_token and not self._two_towers and output.last_hidden_state.ndim == 3:
            return output.last_hidden_state[:, 0]
        if getattr(output, "pooler_output", None) is not None:
            return output.pooler_output
        hidden = output.last_hidden_state
        return hidden.mean(dim=(2, 3) if hidden.ndim == 4 else 1)


def _is_optional(key: str) -> bool:
    """A classifier's checkpoint leaves these weights out. They are unused, or start as the identity."""
    return any(part in key for part in ("pooler.", "mask_token", "num_batches_tracked"))
