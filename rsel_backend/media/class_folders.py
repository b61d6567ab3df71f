"""Images in a folder for each class: read labels from such paths, and make safe names for them."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from rsel_backend.errors import InputError
from rsel_backend.media.decoding import suffix_of

SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}
MAX_NAME_BYTES = 100
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)\s*(\..*)?", re.IGNORECASE)


def labels_from_paths(paths: list[str]) -> dict[int, str]:
    """Labels by position: the first folder that tells images apart, below any train and test folders."""
    folders = {row: PurePosixPath(path.replace("\\", "/")).parent.parts for row, path in enumerate(paths)}
    while True:
        folders = {row: parts for row, parts in folders.items() if parts}
        names = {parts[0] for parts in folders.values()}
        deeper = any(len(parts) > 1 for parts in folders.values())
        if not deeper or (len(names) > 1 and not {name.casefold() for name in names} <= SPLITS):
            return {row: parts[0] for row, parts in folders.items()}
        folders = {row: parts[1:] for row, parts in folders.items()}


def check_new_folder(folder: Path) -> None:
    if not folder.absolute().parent.is_dir():
        raise InputError(f"cannot write {folder}: the folder {folder.parent} does not exist")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is in the way: give a new or empty folder, so that no stale image stays in it")


def folder_names(classes: Iterable[str]) -> dict[str, str]:
    """A name for each class that is safe on any system, and distinct even where case is ignored."""
    names: dict[str, str] = {}
    taken = {"labels.csv", "certificate.json"}
    # Classes whose names need no change have first claim to them.
    for label in sorted(classes, key=lambda label: (_safe(label) != label, label)):
        name, number = _safe(label), 1
        while name.casefold() in taken:
            number += 1
            name = f"{_safe(label)} ({number})"
        names[label] = name
        taken.add(name.casefold())
    return names


def file_name(path: str, data: bytes) -> str:
    """A safe form of the image's own name. Loaders go by the suffix, so that follows the content."""
    name = PurePosixPath(path)
    return _safe(name.stem or "image") + (suffix_of(data) or f".{_safe(name.suffix[1:] or 'bin')}")


def _safe(name: str) -> str:
    """Letters, digits and mild punctuation, starting with a letter or digit: loaders pass over hidden names."""
    name = re.sub(r"[^\w .,()+&'#-]", "_", unicodedata.normalize("NFC", name))
    name = name.encode()[:MAX_NAME_BYTES].decode(errors="ignore").rstrip(" .")
    return name if name[:1].isalnum() and not _DEVICE.fullmatch(name) else f"class {name}".rstrip()
