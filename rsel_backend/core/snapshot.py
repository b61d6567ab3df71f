"""A NumPy archive of arrays plus one JSON document with the key `format`. Nothing in it is pickled."""

import json
import shutil
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile

import numpy as np

from rsel_backend.errors import InputError
from rsel_backend.files import atomic

File = str | PathLike[str] | IO[bytes]

_DAMAGE = (BadZipFile, EOFError, KeyError, TypeError, ValueError)


def write_snapshot(file: File, version: int, state: dict[str, Any], arrays: dict[str, Any]) -> None:
    """A file of an older format is first copied to NAME.format-N, since the release that wrote it cannot read ours."""
    if not isinstance(file, str | PathLike):
        np.savez(file, campaign=np.frombuffer(json.dumps({"format": version, **state}).encode(), np.uint8), **arrays)
        return
    if (earlier := _format_of(Path(file))) and earlier < version:
        with atomic(f"{file}.format-{earlier}") as backup:
            shutil.copy(file, backup)
    with atomic(file) as partial, partial.open("wb") as stream:
        write_snapshot(stream, version, state, arrays)


def read_snapshot(file: File, newest_version: int) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    try:
        with np.load(file) as archive:
            state, arrays = _state(archive), {name: archive[name] for name in archive if name != "campaign"}
    except _DAMAGE as error:
        raise InputError(f"{file} is damaged, or was not written by Campaign.save") from error
    if state["format"] > newest_version:
        raise InputError(
            f"{file} has format {state['format']}, and this release reads up to {newest_version}: upgrade rsel-backend"
        )
    return state, arrays


def _state(archive: Mapping[str, np.ndarray]) -> dict[str, Any]:
    return json.loads(archive["campaign"].tobytes())


def _format_of(file: Path) -> int | None:
    try:
        with np.load(file, mmap_mode="r") as archive:
            return int(_state(archive)["format"])
    except (OSError, *_DAMAGE):
        return None
