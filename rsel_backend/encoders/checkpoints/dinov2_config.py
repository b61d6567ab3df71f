"""Read a DINOv2's `config.json`, without loading torch or ONNX."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rsel_backend.encoders.checkpoints.download import CONFIG
from rsel_backend.errors import InputError

WITH_REGISTERS = "dinov2_with_registers"


def dinov2_config(folder: Path) -> dict[str, Any]:
    config = json.loads((folder / CONFIG).read_bytes())
    if (model_type := config.get("model_type")) not in ("dinov2", WITH_REGISTERS):
        raise InputError(f"the model in {folder} is a {model_type}. Set RSEL_TUNED_MODEL to a DINOv2, or unset it.")
    return config


def n_registers(config: Mapping[str, Any]) -> int:
    return config.get("num_register_tokens", 4) if config["model_type"] == WITH_REGISTERS else 0
