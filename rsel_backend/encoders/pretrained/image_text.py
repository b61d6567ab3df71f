"""A SigLIP model, which puts images and texts in one space."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from safetensors import safe_open

from rsel_backend.device import device, or_cpu
from rsel_backend.encoders.cache import OF_TEXTS
from rsel_backend.encoders.pretrained.download import WEIGHTS, Pretrained, model_folder
from rsel_backend.errors import InputError

TEXT_TOKENS = 64


class ImageTextEncoder(Pretrained):
    """Its images are squashed, as the model was trained. Each tower loads on first use."""

    _pooled = True  # or else the image tower gives the tokens that its head would take

    def __init__(self, name: str, *, portable: bool = False) -> None:
        super().__init__(name)
        self._device = "cpu" if portable else device()
        self._image_towers: dict[str, Any] = {}  # by device

    @property
    def key(self) -> str:
        return f"{self.version} {'int8' if self._device == 'cpu' else 'float16'}"

    @property
    def text_key(self) -> str:
        return self.pinned + OF_TEXTS

    @cached_property
    def folder(self) -> Path:
        """Where its files are, once they have been fetched."""
        model_type = json.loads((model_folder(self.pinned, WEIGHTS[:1]) / "config.json").read_bytes()).get("model_type")
        if model_type != "siglip":
            raise InputError(f"it is a {model_type}, and only a SigLIP of fixed resolution will do.")
        return model_folder(self.pinned, (*WEIGHTS, "tokenizer.json"))

    @cached_property
    def side(self) -> int:
        from rsel_backend.encoders.graphs.siglip_graph import vision_config

        return vision_config(self.folder)["image_size"]

    @cached_property
    def sharpness(self) -> float:
        """What turns a cosine into a logit."""
        with safe_open(self.folder / "model.safetensors", "np") as weights:
            return float(np.exp(weights.get_tensor("logit_scale").item()))

    def prepare(self, image: Image.Image) -> np.ndarray:
        from rsel_backend.encoders.graphs.siglip_graph import squashed

        return squashed(image, self.side)

    def encode(self, prepared: Sequence[np.ndarray]) -> np.ndarray:
        if self._device == "cpu":
            return self._graph.run(prepared)
        return or_cpu(lambda: self._encode_on(device(), prepared))

    def _encode_on(self, where: str, prepared: Sequence[np.ndarray]) -> np.ndarray:
        from rsel_backend.encoders.pretrained.torch_model import SiglipTower

        if where not in self._image_towers:
            self._image_towers = {where: SiglipTower(self.folder, where, pooled=self._pooled)}
        return self._image_towers[where](prepared)

    def encode_texts(self, texts: Sequence[str]) -> np.ndarray:
        """The tower is loaded for each call: its table of words is large, and is paged in only where it is read."""
        import torch

        from rsel_backend.encoders.pretrained.torch_model import load_stock

        # It was trained on lower case, and reads the last place, so the padding is part of the text.
        ids = torch.tensor([each.ids for each in self._tokenizer.encode_batch([text.lower() for text in texts])])
        tower = load_stock("SiglipTextModel", self.folder)
        with torch.inference_mode():
            return torch.cat([tower(input_ids=part).pooler_output for part in ids.split(16)]).float().numpy()

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        tokenizer.enable_truncation(TEXT_TOKENS)
        padding = tokenizer.token_to_id("</s>") or 0  # the first SigLIP pads with its end mark
        tokenizer.enable_padding(length=TEXT_TOKENS, pad_id=0 if tokenizer.token_to_id("<eos>") else padding)
        return tokenizer

    @cached_property
    def _graph(self) -> Any:
        from rsel_backend.encoders.graphs.siglip_graph import siglip_tower

        return siglip_tower(self.folder, pooled=self._pooled)
