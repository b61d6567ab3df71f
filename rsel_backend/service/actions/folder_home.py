"""What `rsel up` keeps for a folder: a link to it, its previews, its project's id, and what has been imported."""

import hashlib
import json
import os
from contextlib import suppress
from itertools import count
from pathlib import Path

from rsel_backend.encoders.embedding import read_file
from rsel_backend.errors import UnreadableImage
from rsel_backend.files import atomic, write_bytes
from rsel_backend.media.decoding import HEAD_BYTES, decode_image, is_for_browsers
from rsel_backend.media.folders import BROWSER_SUFFIXES
from rsel_backend.service.actions.served_files import served_address, served_file

PREVIEW_SIDE = 2_048


class Home:
    """A folder under Label Studio's `files`. Its name is in every task, so it stays when the images move."""

    def __init__(self, path: Path) -> None:
        self.path, self._link = path, path / "images"
        self._record = path.parent.with_name(f"project-{path.name}.txt")
        self._imported = path.parent.with_name(f"imported-{path.name}.json")
        self.contents_file = path.parent.with_name(f"contents-{path.name}.json")

    @classmethod
    def of(cls, folder: Path, files: Path) -> "Home":
        """The one that links to the folder, or else a new one."""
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
        """One of these that has no task was deleted in Label Studio."""
        with suppress(FileNotFoundError, ValueError):
            return set(json.loads(self._imported.read_bytes()))
        return set()

    def keep_imported(self, images: set[str]) -> None:
        write_bytes(self._imported, json.dumps(sorted(images)).encode())

    def file(self, address: str) -> Path:
        return self.path / served_file(address)

    def needs_preview(self, image: str) -> bool:
        """The suffix decides the type that a file is served as, but a TIFF or a HEIC may be named .jpg."""
        if Path(image).suffix.lower() not in BROWSER_SUFFIXES:
            return True
        with suppress(OSError):
            if (self._link / image).is_file():  # opening a pipe would wait for ever
                with (self._link / image).open("rb") as file:
                    return not is_for_browsers(file.read(HEAD_BYTES))
        return False

    def address(self, image: str) -> str:
        """Draws the image's preview, if it needs one."""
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
