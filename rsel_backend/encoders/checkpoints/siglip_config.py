"""The sizes of a SigLIP image tower, and the input that it takes."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from rsel_backend.encoders.checkpoints.download import CONFIG

N_REGIONS = 20
# A model's config leaves out the values that it shares with the base model.
_BASE_CONFIG = {
    "hidden_size": 768,
    "hidden_act": "gelu_pytorch_tanh",
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "image_size": 224,
    "patch_size": 16,
    "layer_norm_eps": 1e-6,
}


def vision_config(folder: Path) -> dict[str, Any]:
    return _BASE_CONFIG | json.loads((folder / CONFIG).read_bytes()).get("vision_config", {})


def squashed(image: Image.Image, side: int) -> np.ndarray:
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR, reducing_gap=3))
