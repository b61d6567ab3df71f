"""A folder's images, as the files of other tools name them."""

from pathlib import Path

from rsel_backend.cli.labels_file import PathFinder
from rsel_backend.kinds.layout import Size
from rsel_backend.media.decoding import upright_size
from rsel_backend.media.embedding import read_file


class FolderAlbum:
    def __init__(self, folder: Path, paths: list[str], beside: Path) -> None:
        self._folder, self.paths, self._finder = folder, paths, PathFinder(paths, folder, beside)

    def find(self, path: str) -> int:
        return self._finder.find(path, "")

    def size(self, position: int) -> Size:
        return Size(*upright_size(read_file(self._folder / self.paths[position])))
