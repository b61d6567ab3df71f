"""Models from the hub. One that was fetched once needs no network."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rsel_backend.errors import InputError

logger = logging.getLogger(__name__)

WEIGHTS = ("config.json", "model.safetensors")


def model_folder(name: str, files: Sequence[str] = WEIGHTS) -> Path:
    """`name` is a folder or a hub id. The size of any download is logged before it starts."""
    if Path(name).is_dir():
        return Path(name)
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download

    with suppress(OSError):
        return Path([hf_hub_download(name, file, local_files_only=True) for file in files][-1]).parent
    announce(name, files)
    return Path([hf_hub_download(name, file) for file in files][-1]).parent


def announce(name: str, patterns: Sequence[str]) -> None:
    from huggingface_hub import snapshot_download

    try:
        listed = snapshot_download(name, allow_patterns=list(patterns), dry_run=True)
    except Exception as error:  # the hub's client raises many kinds, and the same for a wrong name as for no network
        raise InputError(
            "no model of that name has been downloaded, and the hub gives none. Check its spelling, and that "
            "huggingface.co can be reached."
        ) from error
    if n_bytes := sum(each.file_size or 0 for each in listed if each.will_download):
        logger.info("Downloading the model %s, once: %s MB", name, f"{max(1, round(n_bytes / 10**6)):,}")
