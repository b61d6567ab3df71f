"""The images of a campaign that was made from pixels."""

import hashlib
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rsel_backend.encoders.cache import digest
from rsel_backend.encoders.embedding import embed_all
from rsel_backend.encoders.settings import MediaSettings
from rsel_backend.errors import InputError
from rsel_backend.jobs.encoding import Fetch
from rsel_backend.jobs.tuning_record import Record, TuningFolder
from rsel_backend.kinds.from_pixels import Pixels
from rsel_backend.media.sources import ImageSource, reader


class Images:
    """Each image is known by its row."""

    def __init__(self, settings: MediaSettings, *, progress: bool = True) -> None:
        self.settings, self.progress = settings, progress
        self.files: dict[int, Fetch] = {}
        self.paths: dict[int, str] = {}  # of those that are not in memory
        self._contents: dict[int, bytes] = {}
        self._scope = ""

    def add(self, sources: Mapping[int, ImageSource]) -> np.ndarray:
        """Take in these images, and return their features. If one cannot be read, none is taken."""
        paths = {
            row: str(Path(each).absolute()) for row, each in sources.items() if isinstance(each, str | os.PathLike)
        }
        return self._add({row: reader(each) for row, each in sources.items()}, paths)

    def start_tuning_afresh(self, options: object) -> None:
        """Name the folder for tuned weights, and clear what an earlier campaign with the same `options` left there.

        That campaign's labels would otherwise decide which encoders and which detector serve this one.
        """
        self._scope = hashlib.sha256(b"".join([ascii(options).encode(), *sorted(self._contents.values())])).hexdigest()
        (folder := TuningFolder(self.settings.data_dir, self._scope)).write(Record())
        folder.detector.unlink(missing_ok=True)

    def drop(self, rows: list[int]) -> None:
        for row in rows:
            for known in (self.files, self.paths, self._contents):
                known.pop(row, None)

    def pixels(self) -> Pixels:
        pixels = Pixels(self.files, self._contents, scope=self._scope)
        return pixels.with_copies(self.settings) if self.settings.merge_copies else pixels

    def saved(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """A file is saved as its path and its digest. An image that is in memory is saved whole."""
        entries = [[row, self.paths.get(row), content.hex()] for row, content in self._contents.items()]
        options = self.settings.model_dump(include={"encoder", "merge_copies", "tune"})
        in_memory = self.files.keys() - self.paths.keys()
        arrays = {f"image_{row}": np.frombuffer(self.files[row](), np.uint8) for row in in_memory}
        return {"entries": entries, "scope": self._scope, "options": options}, arrays

    @classmethod
    def loaded(cls, saved: dict[str, Any], arrays: dict[str, np.ndarray], folder: Path | None) -> "Images":
        """`folder` takes the place of the one that held all the files."""
        images, entries = cls(MediaSettings(**saved["options"])), saved["entries"]
        images._scope, paths = saved["scope"], {row: path for row, path, _ in entries if path}
        if folder and paths:
            earlier = os.path.commonpath([Path(path).parent for path in paths.values()])
            paths = {row: str(folder.absolute() / Path(path).relative_to(earlier)) for row, path in paths.items()}
        files = {row: reader(paths[row]) if path else arrays[f"image_{row}"].tobytes for row, path, _ in entries}
        images._add(files, paths, "If the files have moved, give their new `folder`.")
        if changed := [row for row, _, content in entries if images._contents[row].hex() != content]:
            raise InputError(
                f"{paths[changed[0]]} is not the image that was saved ({len(changed):,} have changed), so its label "
                "may not hold. Put the earlier files back."
            )
        return images

    def _add(self, files: dict[int, Fetch], paths: dict[int, str], remedy: str = "Leave those out.") -> np.ndarray:
        contents: dict[int, bytes] = {}

        def fetch(row: int) -> bytes:
            data = files[row]()
            contents[row] = digest(data)
            return data

        outcomes = embed_all([partial(fetch, row) for row in files], self.settings, progress=self.progress)
        if failures := [(row, each) for row, each in zip(files, outcomes, strict=True) if isinstance(each, str)]:
            row, reason = failures[0]
            name = paths.get(row, f"image {row}")
            raise InputError(f"cannot read {name}: {reason}. {len(failures):,} cannot be read. {remedy}")
        self.files |= files
        self.paths |= paths
        self._contents |= {row: contents[row] for row in files}
        return np.stack(outcomes)
