"""Keep the images of a project's releases, and give back the very bytes that were hashed.

A copy outlasts whatever happens to its file, so images are copied until the copies reach `RSEL_RELEASE_MEGABYTES`.
Further files in the folder of `rsel up` get a hard link, which takes no room, and outlasts a rename or a deletion but
not a write into the file. Anything else is looked for when it is needed. Every read is checked against the hash.
"""

import os
import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from rsel_backend.encoders.cache import digest
from rsel_backend.errors import RselError, UnreadableImage
from rsel_backend.files import write_bytes
from rsel_backend.media.folders import find_images
from rsel_backend.media.sources import read_file
from rsel_backend.progress import map_in_threads
from rsel_backend.service.actions.context import ProjectContext
from rsel_backend.service.actions.folder_home import FolderContents, Home, read_stamps, task_key
from rsel_backend.service.actions.served_files import original_address
from rsel_backend.service.settings import Settings
from rsel_backend.service.state.prelabels import checksum
from rsel_backend.service.state.releases import ReleaseBook
from rsel_backend.service.state.snapshot import Entry
from rsel_backend.studio.embedded import document_root
from rsel_backend.studio.images import ImageFetcher

MOST_OF_FREE_SPACE = 0.25  # One release's copies take at most this share of it.
DIGEST_BYTES = 32  # The cache's key for a video goes on after its digest.


class Kept(NamedTuple):
    entries: list[Entry]  # each with its `content`
    gone: list[Entry]  # Their files are no longer in the folder of `rsel up`.
    n_linked: int
    n_unkept: int  # the entries that have neither a copy nor a link


class ReleaseImages:
    """Any thread may call `fetch`."""

    def __init__(self, settings: Settings, book: ReleaseBook, fetcher: ImageFetcher | None = None) -> None:
        """With no `fetcher`, one is made when it is first needed, and `close` closes it."""
        self._fetcher = fetcher
        self._settings, self._copies, self._links = settings, book.folder / "copies", book.folder / "links"
        homes = Home.all_in(document_root(settings.studio_dir))
        self._homes = [each for each in homes if each.project_id == book.project_id]
        self._lock, self._stack = threading.Lock(), ExitStack()
        self._room = 0  # how many more bytes may be copied
        self._is_studio_down = False

    def keep(self, context: ProjectContext, entries: Sequence[Entry]) -> Kept:
        """Hash each entry's image, and copy or link it. An image that an earlier release has copied is not read."""
        self._room = self._measure_room()
        in_folder = {key: content for _, record in self._records for key, content in record.tasks.items()}
        with context.images() as images:

            def keep_one(entry: Entry) -> str | None:
                if content := in_folder.get(task_key(entry.task, checksum(entry.image))):
                    return content if self._keep_file(content) else None
                is_preview = original_address(entry.image) != entry.image
                known = b"" if is_preview else images.known.get(entry.task) or b""
                return self._keep_fetched(entry, known[:DIGEST_BYTES].hex())

            contents = map_in_threads("Keeping the release's images", keep_one, entries, 4, shown=len(entries) > 500)
        found = list(zip(entries, contents, strict=True))
        kept = [entry._replace(content=content) for entry, content in found if content is not None]
        uncopied = [each.content for each in kept if not _has(self._copies, each.content)]
        n_linked = sum(_has(self._links, content) for content in uncopied)
        return Kept(kept, [entry for entry, content in found if content is None], n_linked, len(uncopied) - n_linked)

    def fetch(self, entry: Entry) -> bytes:
        """Return the bytes that have the entry's hash, or raise `UnreadableImage`."""
        if not entry.content:
            raise UnreadableImage("it could not be read when the release was made")
        for data in self._candidates(entry):
            if digest(data).hex() == entry.content:
                return data
        unasked = ", and Label Studio could not be asked for it" if self._is_studio_down else ""
        raise UnreadableImage(f"its file has changed or gone since the release was made{unasked}")

    def close(self) -> None:
        self._stack.close()

    def _candidates(self, entry: Entry) -> Iterator[bytes]:
        for folder in (self._copies, self._links):
            with suppress(OSError):
                yield _place(folder, entry.content).read_bytes()
        with suppress(RselError):
            if file := self._file(entry.content):
                yield read_file(file)
        if not self._is_studio_down:
            try:
                yield self._connected().fetch(entry.task, original_address(entry.image))
            except RselError as error:
                self._is_studio_down |= not isinstance(error, UnreadableImage)

    def _keep_file(self, content: str) -> bool:
        """Return whether the folder still has a file with this digest."""
        if (file := self._file(content)) is None:
            return False
        if _has(self._copies, content):
            return True
        with suppress(UnreadableImage):
            if self._room > 0 and digest(data := read_file(file)).hex() == content and self._copy(content, data):
                return True
        with suppress(OSError):  # The link exists already, or the folder is on another file system.
            (link := _place(self._links, content)).parent.mkdir(parents=True, exist_ok=True)
            link.hardlink_to(file.resolve())
        return True

    def _keep_fetched(self, entry: Entry, known: str) -> str:
        """Return the image's digest. The one that is `known` from embedding saves a download that cannot be kept."""
        if known and (self._room <= 0 or _has(self._copies, known)):
            return known
        try:
            data = self._connected().fetch(entry.task, original_address(entry.image))
        except UnreadableImage:
            return known
        if not _has(self._copies, content := digest(data).hex()):
            self._copy(content, data)
        return content

    def _copy(self, content: str, data: bytes) -> bool:
        with self._lock:
            self._room -= len(data)
            if self._room < 0:
                return False
        (file := _place(self._copies, content)).parent.mkdir(parents=True, exist_ok=True)
        write_bytes(file, data)
        return True

    def _measure_room(self) -> int:
        for left_by_a_kill in self._copies.glob("*/.partial-*"):
            left_by_a_kill.unlink()
        n_used = sum(map(os.path.getsize, self._copies.glob("*/*")))
        n_free = shutil.disk_usage(self._copies.parent).free
        return min(self._settings.release_megabytes * 10**6 - n_used, int(MOST_OF_FREE_SPACE * n_free))

    def _file(self, content: str) -> Path | None:
        with self._lock:
            return self._files.get(content)

    @cached_property
    def _records(self) -> list[tuple[Home, FolderContents]]:
        return [(home, FolderContents.load(home.contents_file)) for home in self._homes]

    @cached_property
    def _files(self) -> dict[str, Path]:
        """The folder's files as they are now, by digest. Only those that have changed since its last scan are read."""
        files: dict[str, Path] = {}
        for home, record in self._records:
            if folder := home.folder:
                digests = record.scan(folder, read_stamps(folder, find_images(folder, quiet=True)))
                files |= {content: folder / path for path, content in digests.items()}
        return files

    def _connected(self) -> ImageFetcher:
        with self._lock:
            if self._fetcher is None:
                client = self._stack.enter_context(closing(self._settings.client()))
                self._fetcher = self._stack.enter_context(closing(self._settings.fetcher(client)))
            return self._fetcher


def _place(folder: Path, content: str) -> Path:
    return folder / content[:2] / content


def _has(folder: Path, content: str) -> bool:
    return bool(content) and _place(folder, content).is_file()
