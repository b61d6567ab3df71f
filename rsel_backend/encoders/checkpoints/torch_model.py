"""The stock `transformers` models, run by torch: on a GPU, to check our graphs, and where a graph fails that check."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from rsel_backend.encoders.checkpoints.dinov2_config import dinov2_config, n_registers
from rsel_backend.encoders.presets import IMAGENET_MEAN, IMAGENET_STD
from rsel_backend.errors import InputError


def load_stock(class_name: str, folder: Path) -> Any:
    """Load a model in float32, whatever precision its files have."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model, loading = getattr(transformers, class_name).from_pretrained(folder, output_loading_info=True)
    if missing := sorted(key for key in loading["missing_keys"] if "mask_token" not in key):
        raise InputError(f"the files in {folder} lack weights such as {missing[0]}, which would be random.")
    return model.float().eval()


def without_overflow(model: Any, run: Callable[[], torch.Tensor]) -> np.ndarray:
    """Return the result in float32. If half precision overflows, the model goes on in float32."""
    if not (found := run()).isfinite().all() and model.dtype == torch.float16:
        model.float()
        found = run()
    return found.float().cpu().numpy()


class TorchDinov2:
    """It gives the same results as the graphs that are built from `Dinov2`. A call gives the class tokens."""

    def __init__(self, folder: Path, device: str, number_format: str) -> None:
        self._n_registers = n_registers(dinov2_config(folder))
        self._model = load_stock("AutoModel", folder).to(device, getattr(torch, number_format))
        self._mean, self._std = (torch.tensor(each, device=device) for each in (IMAGENET_MEAN, IMAGENET_STD))

    @torch.inference_mode()
    def __call__(self, pixels: Sequence[np.ndarray]) -> np.ndarray:
        return without_overflow(
            self._model, lambda: self._model(pixel_values=self._batch(pixels)).last_hidden_state[:, 0]
        )

    @torch.inference_mode()
    def tokens(self, pixels: Sequence[np.ndarray], depth: int) -> np.ndarray:
        """Return all tokens after `depth` layers, registers included."""
        return without_overflow(self._model, lambda: self._after(pixels, [depth])[0])

    @torch.inference_mode()
    def states(self, pixels: Sequence[np.ndarray], depths: Sequence[int]) -> np.ndarray:
        """Return the class token and the patches after each of `depths` layers, normalised and side by side."""
        normed = [torch.layer_norm(each, each.shape[-1:], eps=1e-6) for each in self._after(pixels, depths)]
        return without_registers(torch.cat(normed, dim=-1), self._n_registers).cpu().numpy()

    def _after(self, pixels: Sequence[np.ndarray], depths: Sequence[int]) -> list[torch.Tensor]:
        states = [self._model.embeddings(self._batch(pixels))]
        for layer in self._model.encoder.layer[: max(depths)]:
            states.append(layer(states[-1]))
        return [states[depth] for depth in depths]

    def _batch(self, pixels: Sequence[np.ndarray]) -> torch.Tensor:
        batch = (torch.from_numpy(np.stack(pixels)).to(self._mean.device) / 255 - self._mean) / self._std
        return batch.permute(0, 3, 1, 2).to(self._model.dtype)


@lru_cache(maxsize=2)
def shared_dinov2(folder: Path, device: str, number_format: str) -> TorchDinov2:
    return TorchDinov2(folder, device, number_format)


def without_registers(tokens: torch.Tensor, n: int) -> torch.Tensor:
    """Registers lie between the class token and the patches, and describe no part of the image."""
    return torch.cat([tokens[:, :1], tokens[:, 1 + n :]], dim=1) if n else tokens


class TorchSiglip:
    """SigLIP's image tower. It gives (n, d) features if they are `pooled`, or else the tokens that its head takes."""

    def __init__(self, folder: Path, device: str, *, pooled: bool) -> None:
        number_format = torch.float32 if device == "cpu" else torch.float16
        self._model, self._pooled = load_stock("SiglipVisionModel", folder).to(device, number_format), pooled

    @torch.inference_mode()
    def __call__(self, pixels: Sequence[np.ndarray]) -> np.ndarray:
        batch = torch.from_numpy(np.stack(pixels)).to(self._model.device).permute(0, 3, 1, 2) / 127.5 - 1
        wanted = "pooler_output" if self._pooled else "last_hidden_state"
        return without_overflow(self._model, lambda: self._model(pixel_values=batch.to(self._model.dtype))[wanted])

    @torch.inference_mode()
    def pool(self, tokens: np.ndarray, members: np.ndarray) -> np.ndarray:
        """Pool the (tokens, d) of each group. `members` is a (groups, tokens) mask."""
        # Releases of transformers differ in how deeply the head is nested.
        head = next(each for name, each in self._model.named_modules() if name.split(".")[-1] == "head")
        return torch.cat([head(torch.from_numpy(tokens[None, each])) for each in members]).numpy()
