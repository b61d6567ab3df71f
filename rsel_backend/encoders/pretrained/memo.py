"""Short facts about a model that are slow to work out. They are kept beside the hub's cache of models."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rsel_backend.files import write_bytes


def remembered(key: tuple[object, ...], work_out: Callable[[], str]) -> str:
    """Where that folder cannot be written, the fact is worked out each time."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import constants

    file = Path(constants.HF_ASSETS_CACHE, "rsel", hashlib.sha256(ascii(key).encode()).hexdigest()[:32])
    with suppress(OSError, ValueError):
        return file.read_bytes().decode()
    fact = work_out()
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        write_bytes(file, fact.encode())
    return fact
