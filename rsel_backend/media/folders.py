"""Find the images in a folder."""

import logging
import os
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path

from rsel_backend.errors import InputError
from rsel_backend.text import count

logger = logging.getLogger(__name__)

BROWSER_SUFFIXES = {".avif", ".bmp", ".gif", ".ico", ".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".webp"}
SUFFIXES = BROWSER_SUFFIXES | {".heic", ".heif", ".jp2", ".pbm", ".pgm", ".ppm", ".tga", ".tif", ".tiff"}
# A NAS or an operating system keeps its thumbnails, bins and snapshots in these.
_SYSTEM_FOLDERS = {
    *("@eadir", "@tmp", "@sharebin", "@sharesnap", "#recycle", "#snapshot"),  # Synology
    *("@recycle", "@recently-snapshot", "@__thumb", "@transcode"),  # QNAP
    *("$recycle.bin", "recycler", "system volume information", "found.000"),
    *("__macosx", "network trash folder", "temporary items", "thevolumesettingsfolder"),
    *("lost+found", "~snapshot", "~snapshots"),
}
# Counting the images that were passed over stops here, because snapshots can hold millions.
MOST_COUNTED = 100_000


def find_images(folder: Path, *, quiet: bool = False) -> list[str]:
    """Return the images at any depth, as sorted relative paths with forward slashes."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder" if folder.exists() else f"{folder} does not exist")
    files, passed = _walk(folder)
    found = images_among(files)
    counted = islice(_files_under(passed), 0 if quiet else MOST_COUNTED)
    if images := [path for path, name in counted if _is_image(name)]:
        logger.info(
            "Passed over %s in hidden files or a system's folders, such as %a",
            count(len(images), "image"),
            images[0].relative_to(folder).as_posix(),
        )
    if not found:
        raise InputError(f"{folder} holds no images: looked at every depth for {', '.join(sorted(SUFFIXES))}")
    return found


def find_files(folder: Path) -> list[str]:
    """Like `find_images`, for files of any type and in no order. A folder that is gone has none."""
    return _walk(folder)[0]


def images_among(files: Iterable[str]) -> list[str]:
    return sorted(filter(_is_image, files))


def named_among(files: Iterable[str], names: Collection[str]) -> list[str]:
    """Return the files that have one of these lower-case names in any case."""
    return sorted(path for path in files if path.rpartition("/")[2].lower() in names)


def _walk(folder: Path) -> tuple[list[str], list[Path]]:
    """Return the relative paths of the files, and the hidden or system files and folders that were passed over."""
    found: list[str] = []
    passed: list[Path] = []
    visited: set[Path] = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()
        if real in visited:  # This is a link back to a folder that was already walked.
            folders.clear()
            continue
        visited.add(real)
        passed += [Path(parent, name) for name in sorted(folders + files) if _is_clutter(name)]
        folders[:] = sorted(name for name in folders if not _is_clutter(name))
        relative = Path(parent).relative_to(folder)
        found += [(relative / name).as_posix() for name in files if not _is_clutter(name)]
    return found, passed


def _is_image(name: str) -> bool:
    return Path(name).suffix.lower() in SUFFIXES


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.casefold() in _SYSTEM_FOLDERS


def _files_under(paths: list[Path]) -> Iterator[tuple[Path, str]]:
    for path in paths:
        names = (name for _, _, files in os.walk(path) for name in files) if path.is_dir() else [path.name]
        yield from ((path, name) for name in names)
