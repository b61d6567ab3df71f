"""What `rsel up` keeps for a folder: a link to it, previews, its project's id, and digests of its files."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

from pydantic import BaseModel

from rsel_backend.encoders.cache import digest
from rsel_backend.errors import UnreadableImage
from rsel_backend.files import atomic, write_bytes
from rsel_backend.media.decoding import HEAD_BYTES, decode_image, is_for_browsers
from rsel_backend.media.folders import BROWSER_SUFFIXES
from rsel_backend.media.sources import read_file
from rsel_backend.progress import map_in_threads
from rsel_backend.service.actions.served_files import served_address, served_file

PREVIEW_SIDE = 2_048
N_READERS = 4

# A file's size, time of last write and time of last status change. A copy can keep the first two, but not the third.
Stamp = tuple[int, int, int]


class Home:
    """A folder's own directory under Label Studio's `files`.

    Its name is in every task's address, so it stays the same when the images move.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._link = path, path / "images"
        self._record = path.parent.with_name(f"project-{path.name}.txt")
        self._imported = path.parent.with_name(f"imported-{path.name}.json")
        self.contents_file = path.parent.with_name(f"contents-{path.name}.json")

    @classmethod
    def of(cls, folder: Path, files: Path) -> "Home":
        """Return the home that links to the folder, or else a new one."""
        keys = (os.fsencode(folder) + bytes(number) for number in count())
        unused = (cls(files / hashlib.sha256(key).hexdigest()[:12]) for key in keys)
        own = next((each for each in cls.all_in(files) if each.folder == folder), None)
        return own or next(each for each in unused if each.folder is None)

    @classmethod
    def all_in(cls, files: Path) -> list["Home"]:
        return [cls(path) for path in sorted(files.glob("?" * 12))]

    @property
    def folder(self) -> Path | None:
        return self._link.readlink() if self._link.is_symlink() else None

    @property
    def project_id(self) -> int | None:
        return int(text) if self._record.exists() and (text := self._record.read_text()) else None

    def keep_project(self, project_id: int) -> None:
        self._imported.unlink(missing_ok=True)
        self.contents_file.unlink(missing_ok=True)
        write_bytes(self._record, str(project_id).encode())

    def link(self, folder: Path) -> None:
        if self.folder != folder:
            self.path.mkdir(parents=True, exist_ok=True)
            (fresh := self._link.with_suffix(".new")).unlink(missing_ok=True)
            fresh.symlink_to(folder, target_is_directory=True)
            fresh.replace(self._link)

    def imported(self) -> set[str]:
        """Return the paths that have been imported. If one has no task, its task was deleted in Label Studio."""
        with suppress(FileNotFoundError, ValueError):
            return set(json.loads(self._imported.read_bytes()))
        return set()

    def keep_imported(self, images: set[str]) -> None:
        write_bytes(self._imported, json.dumps(sorted(images)).encode())

    def file(self, address: str) -> Path:
        return self.path / served_file(address)

    def needs_preview(self, image: str) -> bool:
        """Whether a browser cannot show the file. The bytes are checked too, since a TIFF may be named .jpg."""
        if Path(image).suffix.lower() not in BROWSER_SUFFIXES:
            return True
        with suppress(OSError):
            if (self._link / image).is_file():  # opening a pipe would wait for ever
                with (self._link / image).open("rb") as file:
                    return not is_for_browsers(file.read(HEAD_BYTES))
        return False

    def address(self, image: str) -> str:
        """Return the address that serves an image, and write its preview first if it needs one."""
        served = f"images/{image}"
        if self.needs_preview(image):
            # Annotators see a preview. A file that cannot be decoded goes in as it is, for the worker to report.
            with suppress(UnreadableImage):
                pixels = decode_image(read_file(self._link / image), PREVIEW_SIDE)
                pixels.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
                served = f"previews/{image}.jpg"
                (self.path / served).parent.mkdir(parents=True, exist_ok=True)
                with atomic(self.path / served, durable=False) as partial:
                    pixels.save(partial, quality=92)
        return served_address(self.path.name, served)


class FolderContents(BaseModel):
    """The digest of each file in a folder, and of the image that each task was made for."""

    files: dict[str, tuple[Stamp, str]] = {}  # Each path's digest, which holds until its stamp changes.
    tasks: dict[str, str] = {}
    later_copies: set[int] = set()  # Tasks that were made for an image that already had one.
    decoder: int = 0  # The version of the decoder that made the tasks' previews.

    @classmethod
    def load(cls, file: Path) -> "FolderContents":
        """Load the record. If it is lost, it is rebuilt later from the feature cache and the folder."""
        with suppress(FileNotFoundError, ValueError):
            return cls.model_validate_json(file.read_bytes())
        return cls()

    def save(self, file: Path) -> None:
        write_bytes(file, self.model_dump_json().encode())

    def scan(self, folder: Path, stamps: Mapping[str, Stamp]) -> dict[str, str]:
        """Return the digest of each file, or an empty string for one that cannot be read."""
        files = {path: known for path, known in self.files.items() if known[0] == stamps.get(path) and known[1]}
        unread = [path for path in stamps if path not in files]
        paths = [folder / path for path in unread]
        digests = map_in_threads("Reading new and changed files", file_digest, paths, N_READERS, shown=bool(unread))
        files |= {path: (stamps[path], content) for path, content in zip(unread, digests, strict=True)}
        self.files = files
        return {path: files[path][1] for path in stamps}


def task_key(task: int, checksum: int) -> str:
    """`FolderContents` knows a task by its image too, since a database that is restored from a backup reuses ids."""
    return f"{task} {checksum}"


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
