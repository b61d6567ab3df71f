"""The sizes of a SigLIP image tower, and the input that it takes."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from rsel_backend.encoders.checkpoints.download import CONFIG

N_REGIONS = 20
# The model knows small pictures on a plain ground far better than blurred ones that fill its view.
MOST_ENLARGEMENT, GREY = 3, 128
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


def letterboxed(image: Image.Image, side: int) -> np.ndarray:
    """Like `squashed`, but a side that would grow by more than `MOST_ENLARGEMENT` is centred on grey instead."""
    width, height = (min(side, MOST_ENLARGEMENT * each) for each in image.size)
    if min(width, height) == side:
        return squashed(image, side)
    canvas, corner = Image.new("RGB", (side, side), (GREY,) * 3), ((side - width) // 2, (side - height) // 2)
    canvas.paste(image.resize((width, height), Image.Resampling.BICUBIC), corner)
    return np.asarray(canvas)
