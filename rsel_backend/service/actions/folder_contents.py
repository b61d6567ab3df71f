"""What each file of a folder holds, and what each of its tasks was made for, as digests of their content."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from rsel_backend.encoders.cache import digest
from rsel_backend.encoders.embedding import read_file
from rsel_backend.errors import UnreadableImage
from rsel_backend.files import write_bytes
from rsel_backend.progress import map_in_threads

N_READERS = 4

# Size, and the times of the last write and the last change of status. A copy can keep the first two, but not the third.
Stamp = tuple[int, int, int]


class FolderContents(BaseModel):
    files: dict[str, tuple[Stamp, str]] = {}  # by path, so that a file is read again only once it has been touched
    tasks: dict[str, str] = {}
    later_copies: set[int] = set()  # tasks that were made for an image that already had one
    decoder: int = 0  # the version of the decoder that drew the tasks' previews

    @classmethod
    def load(cls, file: Path) -> "FolderContents":
        """If the file is lost, its content is found again from the feature cache and the folder."""
        with suppress(FileNotFoundError, ValueError):
            return cls.model_validate_json(file.read_bytes())
        return cls()

    def save(self, file: Path) -> None:
        write_bytes(file, self.model_dump_json().encode())

    def scan(self, folder: Path, stamps: Mapping[str, Stamp]) -> dict[str, str]:
        """The digest of each file, which is empty if the file cannot be read."""
        files = {path: known for path, known in self.files.items() if known[0] == stamps.get(path) and known[1]}
        unread = [path for path in stamps if path not in files]
        paths = [folder / path for path in unread]
        digests = map_in_threads("Reading new and changed files", file_digest, paths, N_READERS, shown=bool(unread))
        files |= {path: (stamps[path], content) for path, content in zip(unread, digests, strict=True)}
        self.files = files
        return {path: files[path][1] for path in stamps}


def read_stamps(folder: Path, images: Iterable[str]) -> dict[str, Stamp]:
    def stamp(file: Path) -> Stamp:
        with suppress(OSError):
            status = file.stat()
            return status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return 0, 0, 0

    return {image: stamp(folder / image) for image in images}


def file_digest(file: Path) -> str:
    with suppress(UnreadableImage):
        return digest(read_file(file)).hex()
    return ""
