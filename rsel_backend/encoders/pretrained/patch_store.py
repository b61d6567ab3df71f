"""A cache of patch features on disk. They are large, so the least recently used are evicted."""

import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from rsel_backend.encoders.pretrained.patches import PatchMap
from rsel_backend.files import atomic


class PatchStore:
    def __init__(self, data_dir: Path, most_bytes: int) -> None:
        self._folder, self.most_bytes = data_dir / "patches", most_bytes

    def has(self, key: str) -> bool:
        return self._file(key).exists()

    def get(self, key: str) -> PatchMap | None:
        """A damaged file is deleted, and counts as missing."""
        file = self._file(key)
        try:
            with file.open("rb") as opened, np.load(opened) as arrays:
                os.utime(file)
                return PatchMap(**arrays)
        except (OSError, ValueError, EOFError, TypeError, BadZipFile):
            file.unlink(missing_ok=True)
            return None

    def put(self, key: str, patches: PatchMap) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with atomic(self._file(key), durable=False) as partial:
            np.savez(partial, **patches._asdict())

    def trim(self) -> None:
        files = {}
        for file in self._folder.glob("*.npz"):
            with suppress(FileNotFoundError):  # Another process may be trimming too.
                files[file] = file.stat()
        excess = sum(each.st_size for each in files.values()) - self.most_bytes
        for file in sorted(files, key=lambda file: files[file].st_mtime_ns):
            if excess <= 0:
                return
            file.unlink(missing_ok=True)
            excess -= files[file].st_size

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _file(self, key: str) -> Path:
        return self._folder / f"{hashlib.sha256(key.encode(errors='replace')).hexdigest()[:32]}.npz"
