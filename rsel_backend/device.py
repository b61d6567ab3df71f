"""Choose the device that torch runs on, and fall back to the CPU if the GPU fails."""

import logging
import os
import re
from collections.abc import Callable
from functools import cache
from typing import TypeVar

from rsel_backend.errors import InputError

logger = logging.getLogger(__name__)

_FAULT = re.compile(r"cuda|cudnn|cublas|\bmps\b|out of memory", re.IGNORECASE)
_failed: set[str] = set()

T = TypeVar("T")


def device() -> str:
    """Return the device that `RSEL_DEVICE` names, or else the first of "cuda", "mps" and "cpu" that works."""
    wanted = os.environ.get("RSEL_DEVICE", "").strip().lower() or "auto"
    if wanted == "cpu":
        return wanted
    present = _present()
    if wanted != "auto" and wanted not in present:
        raise InputError(f"RSEL_DEVICE is {wanted!r}, but this machine offers: auto, {', '.join(present)}")
    chosen = present[0] if wanted == "auto" else wanted
    return chosen if chosen != "cpu" and _works(chosen) and chosen not in _failed else "cpu"


def or_cpu(work: Callable[[], T]) -> T:
    """Run `work`, and run it again on the CPU if the GPU fails. It must call `device` itself to learn where to run."""
    where = device()
    try:
        return work()
    except Exception as error:
        fault = error.__cause__ or error
        if where == "cpu" or not (isinstance(fault, RuntimeError) and _FAULT.search(str(fault))):
            raise
        _give_up(where, fault)
    return work()


@cache
def _present() -> list[str]:
    import torch

    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    return [name for name in available if available[name]]


@cache
def _works(where: str) -> bool:
    """A GPU that is too old for this build of torch is listed as available all the same."""
    import torch

    try:
        square = torch.ones(8, 8, dtype=torch.float16, device=where)
        return bool((square @ square).sum() > 0)
    except RuntimeError as error:
        _give_up(where, error)
        return False


def _give_up(where: str, error: BaseException) -> None:
    if where not in _failed:
        _failed.add(where)
        logger.warning("The GPU has failed (%s). Going on with the CPU.", str(error).partition("\n")[0][:200])


@cache
def has_bfloat16(where: str) -> bool:
    """Whether the device computes in bfloat16 itself. On any other, that is slower than float32."""
    import torch

    return (
        torch.cuda.is_bf16_supported() if where == "cuda" else where == "cpu" and torch.cpu._is_avx512_bf16_supported()
    )
