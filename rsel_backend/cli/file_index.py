"""A folder's images, or a project's, as the files of other tools name them."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from rsel_backend.copies.related import contents_of
from rsel_backend.encoders.embedding import read_file
from rsel_backend.formats.layout import Size
from rsel_backend.formats.path_finder import PathFinder
from rsel_backend.media.decoding import upright_size


class FileIndex:
    def __init__(
        self,
        paths: list[str],
        fetch: Callable[[int], bytes],
        beside: Path,
        folder: Path | None = None,
        known: Sequence[bytes | None] = (),
        addresses: Sequence[str] = (),
    ) -> None:
        """`beside` is where the file that names them lies. `known` has their contents, as far as they are known."""
        self.paths, self.folder, self.finder = paths, folder, PathFinder(paths, folder, beside, addresses)
        self._fetch, self._known = fetch, known or [None] * len(paths)

    @classmethod
    def of_folder(cls, folder: Path, paths: list[str], beside: Path) -> "FileIndex":
        return cls(
            paths, lambda position: read_file(folder / paths[position]), beside, folder if folder.is_dir() else None
        )

    def size(self, position: int) -> Size:
        return Size(*upright_size(self._fetch(position)))

    def contents(self) -> dict[int, bytes]:
        """Of those that can be read."""
        fetches = {position: partial(self._fetch, position) for position in range(len(self.paths))}
        return contents_of(dict(enumerate(self._known)), fetches, lambda *_: None)
