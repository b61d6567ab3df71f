"""Where torch does its work. A GPU that fails is left for the CPU."""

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
    """That of `RSEL_DEVICE`; or else "cuda" or "mps" where present, or "cpu"."""
    wanted = os.environ.get("RSEL_DEVICE", "").strip().lower() or "auto"
    if wanted == "cpu":
        return wanted
    present = _present()
    if wanted != "auto" and wanted not in present:
        raise InputError(f"RSEL_DEVICE is {wanted!r}, but this machine offers: auto, {', '.join(present)}")
    chosen = present[0] if wanted == "auto" else wanted
    return chosen if chosen != "cpu" and _works(chosen) and chosen not in _failed else "cpu"


def or_cpu(work: Callable[[], T]) -> T:
    """`work` asks `device` itself. It runs once more if the GPU fails."""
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

    return ["cuda"] * torch.cuda.is_available() + ["mps"] * torch.backends.mps.is_available() + ["cpu"]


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
