"""A tuned encoder as a checkpoint that `transformers` loads, for people who train it further."""

import json

import numpy as np
from PIL.Image import Resampling
from safetensors.numpy import save

from rsel_backend.encoders.tuned_graph import TunedDinov2
from rsel_backend.model.folder import ENCODER_FILES


def checkpoint(encoder: TunedDinov2) -> dict[str, bytes]:
    """Return its files by name. The weights are stored in half precision, as tuning leaves them."""
    # A config can name the folder that it came from, which is private.
    config = {name: value for name, value in encoder.config.items() if name != "_name_or_path"}
    weights = {name: each.astype(np.float16) for name, each in encoder.weights.items()}
    preprocessing = {
        "image_processor_type": "BitImageProcessor",
        "size": {"height": encoder.resolution, "width": encoder.resolution},
        "resample": Resampling.BICUBIC,
        "do_center_crop": False,
        "image_mean": encoder.pixel_mean,
        "image_std": encoder.pixel_deviation,
    }
    files = _json(config), save(weights, {"format": "pt"}), _json(preprocessing)
    return dict(zip(ENCODER_FILES, files, strict=True))


def _json(fields: dict) -> bytes:
    return json.dumps(fields, indent=2).encode() + b"\n"
